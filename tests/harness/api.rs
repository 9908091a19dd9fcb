//! Blocking REST calls. Objects are in the namespace `default`.

use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use http::{Method, Request};
use http_body_util::BodyExt;
use kelpie_api::json::Json;
use kelpie_api::{Kind, Status, kinds};
use kelpie_client::{Client, Error, Kubeconfig, Reply};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use super::{is_ready, wait_for};

pub const MERGE: &str = "application/merge-patch+json";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
pub struct Api {
    pub client: Client,
}

impl Api {
    pub fn new(kubeconfig: &Kubeconfig) -> Self {
        let _inside = RUNTIME.enter();
        Self { client: kubeconfig.client().unwrap() }
    }

    /// For the parts of a test that use the asynchronous client.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        RUNTIME.block_on(future)
    }

    /// Runs in the background until the handle is dropped.
    pub fn spawn<F: Future<Output: Send> + Send + 'static>(&self, future: F) -> AbortOnDropHandle<F::Output> {
        AbortOnDropHandle::new(RUNTIME.spawn(future))
    }

    /// One try. A patch is a merge patch.
    pub fn request(&self, method: Method, path: &str, body: &Value) -> Result<Reply, Error> {
        let content_type = if method == Method::PATCH { MERGE } else { "application/json" };
        self.block_on(self.client.rest(method, path, content_type, body))
    }

    /// The answer to a request that must be refused.
    #[track_caller]
    pub fn refusal(&self, method: Method, path: &str, body: &Value) -> Status {
        match self.request(method, path, body) {
            Err(Error::Refused(status)) => status,
            other => panic!("{path} was not refused: {other:?}"),
        }
    }

    /// Waits out an outage, which only a read can safely do.
    #[track_caller]
    pub fn read(&self, path: &str) -> Option<Value> {
        wait_for(path, || match self.request(Method::GET, path, &Value::Null) {
            Ok(reply) => Some(Some(reply.body)),
            Err(Error::Refused(Status { code: 404, .. })) => Some(None),
            Err(Error::Unavailable(_) | Error::Refused(Status { code: 503, .. })) => None,
            Err(refused) => panic!("GET {path}: {refused}"),
        })
    }

    #[track_caller]
    pub fn get(&self, kind: &Kind, name: &str) -> Option<Value> {
        self.read(&kind.path("default", name))
    }

    #[track_caller]
    pub fn list(&self, kind: &Kind) -> Vec<Value> {
        self.read(&kind.path("default", "")).expect("the kind is served")["items"].items().to_vec()
    }

    #[track_caller]
    pub fn create(&self, kind: &Kind, object: &Value) -> Value {
        self.request(Method::POST, &kind.path("default", ""), object).unwrap().body
    }

    #[track_caller]
    pub fn patch(&self, kind: &Kind, name: &str, patch: &Value) -> Value {
        self.request(Method::PATCH, &kind.path("default", name), patch).unwrap().body
    }

    #[track_caller]
    pub fn delete(&self, kind: &Kind, name: &str) {
        self.request(Method::DELETE, &kind.path("default", name), &Value::Null).unwrap();
    }

    /// Waits for exactly `count` pods, all ready.
    #[track_caller]
    pub fn settled(&self, count: usize) -> Vec<Value> {
        wait_for(&format!("exactly {count} pods, all ready"), || {
            Some(self.list(&kinds::POD)).filter(|pods| pods.len() == count && pods.iter().all(is_ready))
        })
    }

    /// Watches from the kind's current state. `query` holds further parameters, such as `resourceVersion=7`.
    #[track_caller]
    pub fn watch(&self, kind: &Kind, query: &str) -> Watch {
        let request =
            Request::get(format!("{}?watch=true&{query}", kind.path("default", ""))).body(Bytes::new()).unwrap();
        let response = self.block_on(self.client.http(request)).unwrap();
        assert_eq!(response.status(), 200);
        let events = Arc::new(Mutex::new(Vec::new()));
        let (mut body, collected) = (response.into_body(), events.clone());
        let reader = RUNTIME.spawn(async move {
            let mut unread = Vec::new();
            while let Some(Ok(frame)) = body.frame().await {
                unread.extend(frame.into_data().unwrap_or_default());
                let whole_lines = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
                let lines: Vec<u8> = unread.drain(..whole_lines).collect();
                collected
                    .lock()
                    .unwrap()
                    .extend(serde_json::Deserializer::from_slice(&lines).into_iter().map(Result::unwrap));
            }
        });
        Watch { events, reader }
    }
}

/// Collects events in the background until it is dropped.
pub struct Watch {
    events: Arc<Mutex<Vec<Value>>>,
    reader: JoinHandle<()>,
}

impl Watch {
    /// Each has a `type` and an `object`.
    pub fn events(&self) -> Vec<Value> {
        self.events.lock().unwrap().clone()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.reader.abort();
    }
}
