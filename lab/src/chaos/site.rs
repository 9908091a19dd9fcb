//! Where a run takes place: a cluster's API servers, and a namespace of the run's own.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use kelpie_client::Kubeconfig;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::News;
use super::history::{Object, State, revision_of, state_of};
use crate::rest::{Error, Reply, Rest};

/// Long enough to wait out an election, and short enough that many writes are left unanswered.
pub const BRISK: Duration = Duration::from_secs(2);
/// For requests while no fault is in place, to a machine that may be very busy.
pub const PATIENT: Duration = Duration::from_secs(15);
pub const RETRY: Duration = Duration::from_millis(200);

pub struct Site<'a, C> {
    pub cluster: &'a C,
    pub servers: Vec<Rest>,
    pub namespace: String,
    pub patience: Duration,
    pub tell: &'a dyn Fn(News),
    /// The server that answered last.
    preferred: Cell<usize>,
}

impl<'a, C> Site<'a, C> {
    pub fn new(cluster: &'a C, kubeconfig: &Kubeconfig, patience: Duration, tell: &'a dyn Fn(News)) -> Result<Self> {
        let rest = Rest::new(kubeconfig)?.with_timeout(BRISK);
        let servers = kubeconfig.addresses.iter().map(|address| rest.to(address)).collect();
        let namespace = format!("kelpie-chaos-{:06x}", fastrand::u32(..1 << 24));
        Ok(Self { cluster, servers, namespace, patience, tell, preferred: Cell::new(0) })
    }

    pub fn begin(&self, stage: &str) {
        (self.tell)(News::Stage(stage));
    }

    pub fn say(&self, line: &str) {
        (self.tell)(News::Line(line));
    }

    pub fn path(&self, kind: &Kind, name: &str) -> String {
        kind.path(&self.namespace, name)
    }

    /// One try. If the server fails, the next request goes to another.
    pub async fn ask(&self, request: impl AsyncFn(&Rest) -> Result<Reply, Error>) -> Result<Value, Error> {
        let index = self.preferred.get();
        let answer = request(&self.servers[index]).await.and_then(|reply| reply.parse());
        if answer.as_ref().is_err_and(is_outage) && self.preferred.get() == index {
            self.preferred.set((index + 1) % self.servers.len());
        }
        answer
    }

    /// Tries until a server gives a real answer, or patience runs out.
    pub async fn insist(&self, request: impl AsyncFn(&Rest) -> Result<Reply, Error>) -> Result<Value, Error> {
        let deadline = Instant::now() + self.patience;
        loop {
            match self.ask(async |server| request(&server.with_timeout(PATIENT)).await).await {
                Err(error) if is_outage(&error) && Instant::now() < deadline => sleep(RETRY).await,
                answer => return answer,
            }
        }
    }

    pub async fn create(&self, kind: &Kind, object: &Value) -> Result<()> {
        match self.insist(async |server| server.post(&self.path(kind, ""), object).await).await {
            // An earlier try has made it.
            Err(error) if error.code() != Some(409) => {
                Err(anyhow!("cannot create the {} {}: {error}", kind.kind, object["metadata"]["name"]))
            }
            _ => Ok(()),
        }
    }

    pub async fn delete_namespace(&self) -> Result<(), Error> {
        match self.insist(async |server| server.delete(&kinds::NAMESPACE.path("", &self.namespace)).await).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Has the cluster clear up after a run that was cut short, without waiting for it.
    pub async fn abandon(&self) {
        if !matches!(tokio::time::timeout(PATIENT, self.delete_namespace()).await, Ok(Ok(()))) {
            self.say(&format!("The namespace {} could not be deleted; delete it with kubectl.", self.namespace));
        }
    }
}

/// Whether the error says nothing about the request.
pub fn is_outage(error: &Error) -> bool {
    error.code().is_none_or(|code| code == 429 || code >= 500)
}

/// A list's revision, and its objects.
pub fn read_list(list: &Value) -> (u64, State) {
    (revision_of(list), state_of(list["items"].items().iter().map(Object::of)))
}
