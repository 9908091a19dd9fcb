//! Gathers writes into batches without a timer: whatever arrived during the last call forms the next.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kelpie_api::Revision;
use kelpie_proto::control::{self, WriteRequest, WriteResponse};
use tokio::sync::{Semaphore, mpsc, oneshot};

use crate::connection::parse_status;
use crate::leadership::Term;
use crate::{Client, Error, Outcome, Write, meters};

/// Callers beyond this many wait for room.
const MAX_QUEUED_GROUPS: usize = 4096;
/// Large enough to make a disk sync cheap, small enough that the services work on different batches at once.
const MAX_BATCH_OBJECTS: usize = 500;
const MAX_BATCH_BYTES: usize = 2 << 20;
/// One batch can be prepared while another waits for the disk.
const MAX_CALLS_IN_FLIGHT: usize = 2;
/// An admission webhook may take 30 s.
const WRITE_TIMEOUT: Duration = Duration::from_secs(40);
/// How often a slow call checks whether the rest of the client has given up on its server.
const ABANDON_CHECK: Duration = Duration::from_millis(250);

/// The outcomes of a group of writes, one for each copy of each.
pub(crate) struct Receipt {
    pub outcomes: Vec<Outcome>,
    /// A view at this revision reflects every outcome that is known.
    pub revision: Revision,
}

struct Group {
    writes: Vec<control::Write>,
    term: Option<Term>,
    reply: oneshot::Sender<Receipt>,
    queued: Instant,
}

/// Sends writes from any number of tasks in shared batches. Controllers need none: they return writes in a plan.
#[derive(Clone)]
pub struct Writer {
    queue: mpsc::Sender<Group>,
}

impl Writer {
    /// Starts a task that lives as long as any clone does.
    pub fn new(client: Client, field_manager: &str) -> Self {
        Self::of_controller(client, field_manager, "")
    }

    /// History names the controller as the author of what this writes.
    pub(crate) fn of_controller(client: Client, field_manager: &str, controller: &'static str) -> Self {
        let (queue, groups) = mpsc::channel(MAX_QUEUED_GROUPS);
        tokio::spawn(Arc::new(Sender { client, field_manager: field_manager.to_owned(), controller }).run(groups));
        Self { queue }
    }

    /// Makes one try at each write, in order; returns an outcome for each copy of each.
    pub async fn write_all(&self, writes: &[Write]) -> Vec<Outcome> {
        self.send(writes, None).await.outcomes
    }

    pub async fn write(&self, write: Write) -> Outcome {
        self.write_all(&[write]).await.pop().unwrap_or(Outcome::Unknown)
    }

    pub(crate) async fn send(&self, writes: &[Write], term: Option<Term>) -> Receipt {
        let writes: Vec<_> = writes.iter().map(Write::encode).collect();
        let objects = count_objects(&writes);
        let (reply, receipt) = oneshot::channel();
        // The task ends only with the runtime; the lost reply then stands for the failure.
        let _ = self.queue.send(Group { writes, term, reply, queued: Instant::now() }).await;
        receipt.await.unwrap_or_else(|_| Receipt { outcomes: vec![Outcome::Unknown; objects], revision: Revision(0) })
    }
}

fn count_objects(writes: &[control::Write]) -> usize {
    writes.iter().map(|write| write.copies.max(1) as usize).sum()
}

/// What one call carries so far.
#[derive(Default)]
struct Load {
    objects: usize,
    bytes: usize,
}

impl Load {
    /// Adds the writes if they fit. Anything fits in an empty call.
    fn admit(&mut self, writes: &[control::Write]) -> bool {
        let was_empty = self.objects == 0;
        self.objects += count_objects(writes);
        self.bytes += writes.iter().map(|write| write.body.len()).sum::<usize>();
        was_empty || (self.objects <= MAX_BATCH_OBJECTS && self.bytes <= MAX_BATCH_BYTES)
    }
}

struct Sender {
    client: Client,
    field_manager: String,
    controller: &'static str,
}

impl Sender {
    async fn run(self: Arc<Self>, mut queue: mpsc::Receiver<Group>) {
        let calls = Arc::new(Semaphore::new(MAX_CALLS_IN_FLIGHT));
        let mut left_over = None;
        while let Ok(call) = calls.clone().acquire_owned().await {
            if left_over.is_none() {
                left_over = queue.recv().await;
            }
            let Some(first) = left_over.take() else { return };
            let mut load = Load::default();
            load.admit(&first.writes);
            let mut batch = vec![first];
            while let Ok(next) = queue.try_recv() {
                if next.term != batch[0].term || !load.admit(&next.writes) {
                    left_over = Some(next);
                    break;
                }
                batch.push(next);
            }
            let sender = self.clone();
            tokio::spawn(async move {
                sender.send_batch(batch).await;
                drop(call);
            });
        }
    }

    async fn send_batch(&self, batch: Vec<Group>) {
        let term = batch[0].term.clone();
        meters::WRITE_WAIT.observe(batch[0].queued.elapsed().as_secs_f64());
        let (mut writes, mut replies) = (Vec::new(), Vec::new());
        for group in batch {
            replies.push((count_objects(&group.writes), group.reply));
            writes.extend(group.writes);
        }
        // Only a single group that is too large for one call takes more than one round.
        let mut whole = Receipt { outcomes: Vec::new(), revision: Revision(0) };
        while !writes.is_empty() {
            let mut load = Load::default();
            let fitting = writes.iter().take_while(|write| load.admit(std::slice::from_ref(write))).count();
            let rest = writes.split_off(fitting);
            let part = self.send_call(std::mem::replace(&mut writes, rest), term.as_ref()).await;
            whole.outcomes.extend(part.outcomes);
            whole.revision = whole.revision.max(part.revision);
        }
        let mut outcomes = whole.outcomes.into_iter();
        for (objects, reply) in replies {
            let _ =
                reply.send(Receipt { outcomes: outcomes.by_ref().take(objects).collect(), revision: whole.revision });
        }
    }

    async fn send_call(&self, writes: Vec<control::Write>, term: Option<&Term>) -> Receipt {
        let objects = count_objects(&writes);
        let request = WriteRequest {
            writes,
            field_manager: self.field_manager.clone(),
            fence: term.map(Term::fence),
            controller: self.controller.to_owned(),
        };
        let end_term = || term.into_iter().for_each(Term::end);
        let all = |outcome| Receipt { outcomes: vec![outcome; objects], revision: Revision(0) };
        let sent = Instant::now();
        let answer = self.call(request).await;
        meters::WRITE_CALL.observe(sent.elapsed().as_secs_f64());
        match answer {
            Ok(response) if response.results.len() == objects => {
                if response.fenced {
                    end_term();
                }
                Receipt {
                    outcomes: response.results.into_iter().map(outcome).collect(),
                    revision: Revision(response.revision),
                }
            }
            Err(Error::Refused(status)) => all(Outcome::Refused(status)),
            unanswered => {
                tracing::debug!(error = ?unanswered.err(), objects, "the outcome of some writes is unknown");
                // They may still be on their way. Once the term has ended they can no longer commit.
                end_term();
                all(Outcome::Unknown)
            }
        }
    }

    /// A write has a long deadline, so it also gives up when the watch or a heartbeat has left its server.
    async fn call(&self, request: WriteRequest) -> Result<WriteResponse, Error> {
        let endpoints = self.client.endpoints();
        let (server, _) = endpoints.current();
        let abandoned = async {
            while endpoints.current().0 == server {
                tokio::time::sleep(ABANDON_CHECK).await;
            }
        };
        tokio::select! {
            biased;
            answer = self.client.write(WRITE_TIMEOUT, request) => answer,
            () = abandoned => Err(Error::Unavailable("the client moved to another server".to_owned())),
        }
    }
}

fn outcome(result: control::WriteResult) -> Outcome {
    if result.code >= 400 {
        return Outcome::Refused(parse_status(result.code, &result.body));
    }
    let reply = (!result.body.is_empty()).then(|| serde_json::from_slice(&result.body).ok()).flatten();
    Outcome::Done { name: result.name.into(), reply: reply.unwrap_or_default() }
}
