//! Small calls over streams that stay open, one call at a time on each.
//!
//! A unary call sends headers both ways, and wakes several tasks and each peer more than once. For a single
//! change that is most of the cost. On a line, a call is one message each way, and otherwise the same: a
//! failure ends the line with its status, and a caller that gives up drops the line, which cancels the work.

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::{Response, Status, Streaming};

/// A stream keeps a buffer as large as its largest message, so larger ones are better sent as unary calls.
pub const MAX_LINE_MESSAGE_BYTES: usize = 32 << 10;
/// Further lines are closed after their call.
const MAX_IDLE_LINES: usize = 4;

#[derive(Debug)]
struct Line<Q, A> {
    server: usize,
    requests: mpsc::Sender<Q>,
    answers: Streaming<A>,
}

/// The idle lines of one method.
#[derive(Debug)]
pub struct Lines<Q, A>(Mutex<Vec<Line<Q, A>>>);

impl<Q, A> Default for Lines<Q, A> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: Message, A: Message> Lines<Q, A> {
    /// Sends a request on an idle line to the server with this id, or else on one that `open` makes.
    pub async fn call<F>(
        &self,
        server: usize,
        request: Q,
        open: impl FnOnce(ReceiverStream<Q>) -> F,
    ) -> Result<A, Status>
    where
        F: Future<Output = Result<Response<Streaming<A>>, Status>>,
    {
        let closed = || Status::unavailable("the server closed the stream");
        let mut line = match self.take(server) {
            Some(line) => {
                line.requests.try_send(request).map_err(|_| closed())?;
                line
            }
            None => {
                let (requests, queued) = mpsc::channel(1);
                requests.try_send(request).map_err(|_| closed())?;
                Line { server, requests, answers: open(ReceiverStream::new(queued)).await?.into_inner() }
            }
        };
        let answer = line.answers.message().await?.ok_or_else(closed)?;
        let mut idle = self.0.lock();
        if idle.len() < MAX_IDLE_LINES && answer.encoded_len() <= MAX_LINE_MESSAGE_BYTES {
            idle.push(line);
        }
        Ok(answer)
    }

    /// Also drops the lines that have ended meanwhile, and those to other servers.
    fn take(&self, server: usize) -> Option<Line<Q, A>> {
        let mut idle = self.0.lock();
        while let Some(mut line) = idle.pop() {
            // Without a budget, a task would take an ended line for a quiet one.
            let is_quiet = tokio::task::unconstrained(line.answers.message()).now_or_never().is_none();
            if line.server == server && is_quiet {
                return Some(line);
            }
        }
        None
    }
}

/// The server's end of a line. It ends at the first failure, and between calls once `stop` is cancelled.
pub fn answer_each<Q, A, F>(
    requests: Streaming<Q>,
    stop: CancellationToken,
    answer: impl Fn(Q) -> F + Send + 'static,
) -> BoxStream<'static, Result<A, Status>>
where
    Q: Send + 'static,
    A: Send + 'static,
    F: Future<Output = Result<A, Status>> + Send,
{
    let requests = Box::pin(requests.take_until(stop.cancelled_owned()));
    let answers = stream::try_unfold((requests, answer), |(mut requests, answer)| async move {
        let Some(request) = requests.next().await.transpose()? else { return Ok(None) };
        let answering = answer(request);
        Ok(Some((answering.await?, (requests, answer))))
    });
    answers.boxed()
}
