//! What a runtime with real processes offers to users: logs, and conversations with processes.

use bytes::Bytes;
use kelpie_proto::stream::{Logs, Process, input, output};
use tokio::sync::mpsc;

use super::{Result, RuntimeError};

/// What the user types. It ends only when the user has gone; the end of standard input is an item.
pub(crate) type Inputs = mpsc::Receiver<input::Item>;

/// The way to the user. Sending waits while the user is slow, and fails once the user has gone.
pub(crate) struct Outputs(pub mpsc::Sender<output::Item>);

impl Outputs {
    pub async fn send(&self, item: output::Item) -> Result<()> {
        self.0.send(item).await.map_err(|_| RuntimeError("the user has gone".into()))
    }

    pub async fn stdout(&self, data: impl Into<Bytes>) -> Result<()> {
        self.send(output::Item::Stdout(data.into())).await
    }
}

#[tonic::async_trait]
pub(crate) trait Streams: Send + Sync {
    /// Both of a container's outputs, as one. Following ends when the container does.
    async fn logs(&self, id: &str, options: &Logs, outputs: &Outputs) -> Result<()>;
    /// Runs a command in a container, or attaches to its own process. Returns the command's exit code.
    async fn converse(&self, id: &str, process: &Process, inputs: Inputs, outputs: &Outputs) -> Result<i32>;
    /// A process that holds the sandbox's namespaces.
    async fn sandbox_pid(&self, id: &str) -> Result<i64>;
}
