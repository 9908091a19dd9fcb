//! Requests that wait out a busy server, as a real client's do. The waiting counts as latency.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::Method;
use kelpie_client::Backoff;
use serde_json::Value;

use crate::rest::{Error, JSON, MERGE_PATCH, Reply, Rest};

const WHILE_BUSY: Backoff = Backoff { first: Duration::from_millis(10), most: Duration::from_secs(1) };

#[derive(Clone)]
pub struct Api {
    pub rest: Rest,
    patience: Duration,
}

impl Api {
    pub fn new(rest: &Rest, patience: Duration) -> Self {
        Self { rest: rest.with_timeout(patience), patience }
    }

    /// The same user and server, on a connection of its own.
    pub fn apart(&self) -> Self {
        self.to(self.rest.address())
    }

    pub fn to(&self, address: &str) -> Self {
        Self { rest: self.rest.to(address), patience: self.patience }
    }

    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        self.send(Method::POST, collection, JSON, object.to_string().into()).await.map(drop)
    }

    pub async fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.send(Method::PATCH, path, MERGE_PATCH, patch.to_string().into()).await.map(drop)
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, JSON, Bytes::new()).await.map(drop)
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.send(Method::GET, path, JSON, Bytes::new()).await
    }

    /// Tries again only after a 429, which has no effect. Anything else would hide a fault, or count a write twice.
    pub async fn send(&self, method: Method, path: &str, form: &'static str, body: Bytes) -> Result<Reply> {
        let (started, mut refusals) = (Instant::now(), 0);
        loop {
            match self.rest.send(method.clone(), path, form, body.clone()).await {
                Err(error) if error.code() == Some(429) && started.elapsed() < self.patience => refusals += 1,
                answer => return answer.with_context(|| format!("{method} {path}")),
            }
            tokio::time::sleep(WHILE_BUSY.after(refusals)).await;
        }
    }
}

/// `None` for a 404.
pub fn found<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.downcast_ref().and_then(Error::code) == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}
