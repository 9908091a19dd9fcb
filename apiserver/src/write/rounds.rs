//! Takes a batch of writes to its end, in as few commits as it can.
//!
//! Each round plans what is left on one snapshot and commits it in one call. Nearly every batch needs
//! one round. A write goes on to the next if a condition failed, if its answer is not yet confirmed,
//! or if it reads what an earlier write of this round changes.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use kelpie_api::{Key, Revision, Status, kinds};
use kelpie_proto::store::transaction_result::Outcome as Verdict;
use kelpie_proto::store::{Condition, Origin, Transaction};
use kelpie_proto::trace::Span;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{Mutex, MutexGuard};

use super::{Caller, Done, Draft, Outcome, Reply, Write, plan};
use crate::cache::{Snapshot, TableName};
use crate::link::{self, MAX_BATCH_BYTES};
use crate::server::Server;

/// A write that loses this many races is told to try again itself.
const MAX_CONFLICTS: u32 = 64;
/// Plans wait only for webhooks; this is how many calls to them one batch has open.
const MAX_PLANS_AT_ONCE: usize = 16;
const HEAVY_BODY_BYTES: usize = 128 << 10;
const TURN_STRIPES: usize = 1024;
/// The holder of a turn may be waiting for a webhook that is itself waiting for a turn.
const MAX_TURN_WAIT: Duration = Duration::from_secs(1);

/// Writers who lose a race for one object take turns, or a hundred of them would cost five thousand commits.
pub struct Turns(Vec<Mutex<()>>);

impl Turns {
    pub fn new() -> Self {
        Self((0..TURN_STRIPES).map(|_| Mutex::new(())).collect())
    }

    fn stripe(&self, write: &Write) -> &Mutex<()> {
        let hash = foldhash::fast::FixedState::default().hash_one((&write.target.namespace, &write.target.name));
        &self.0[hash as usize % TURN_STRIPES]
    }

    /// A newcomer joins the queue if there is one, or it could beat the holder of the turn every time. But all
    /// creates in a namespace have the same target and different objects, so their queue would never end.
    fn has_queue(&self, write: &Write) -> bool {
        !write.target.name.is_empty() && self.stripe(write).try_lock().is_err()
    }

    async fn wait(&self, write: &Write) -> Option<MutexGuard<'_, ()>> {
        tokio::time::timeout(MAX_TURN_WAIT, self.stripe(write).lock()).await.ok()
    }
}

impl Server {
    /// One outcome for each write. After an error, any of them may still commit.
    pub async fn write(&self, caller: &Caller, writes: &[Write]) -> Result<Vec<Outcome>, Status> {
        let mut batch = Batch {
            server: self,
            caller,
            writes,
            outcomes: writes.iter().map(|_| None).collect(),
            conflicts: vec![0; writes.len()],
            spans: writes.iter().enumerate().filter_map(|(index, write)| Some((index, span(write)?))).collect(),
            confirmed: false,
        };
        let mut turn = match writes {
            [write] if self.turns.has_queue(write) => self.turns.wait(write).await,
            _ => None,
        };
        while batch.outcomes.iter().any(Option::is_none) {
            if let ([write], [1], None) = (writes, &batch.conflicts[..], &turn) {
                turn = self.turns.wait(write).await;
            }
            batch.round().await?;
        }
        Ok(batch.outcomes.into_iter().flatten().collect())
    }

    pub async fn write_one(&self, caller: &Caller, write: Write) -> Result<Outcome, Status> {
        self.write(caller, &[write]).await?.pop().ok_or_else(|| Status::internal("a write has no outcome"))
    }
}

struct Batch<'a> {
    server: &'a Server,
    caller: &'a Caller,
    writes: &'a [Write],
    outcomes: Vec<Option<Outcome>>,
    conflicts: Vec<u32>,
    /// Of the writes that are traced, by index. They end with the batch.
    spans: HashMap<usize, Span>,
    /// The store has answered since the batch arrived, so every later snapshot is a linearizable read.
    confirmed: bool,
}

/// What one round has planned.
#[derive(Default)]
struct Round {
    transactions: Vec<Transaction>,
    /// For each transaction: its write, and the outcome if it is applied.
    committing: Vec<(usize, Outcome)>,
    /// Writes that commit nothing, with what their plans read.
    answered: Vec<(usize, Outcome, Vec<Condition>)>,
}

impl Batch<'_> {
    async fn round(&mut self) -> Result<(), Status> {
        let link = &self.server.link;
        let Round { transactions, committing, answered } = self.plan(self.server.recent().await?).await;
        let Caller { user, manager, controller, .. } = self.caller;
        let program = controller.as_ref().unwrap_or(manager);
        let results =
            if transactions.is_empty() { Vec::new() } else { link.commit(transactions, &user.name, program).await? };
        if !answered.is_empty() {
            // A commit passes through the log, so its revision is as good as a read's.
            let now = match results.last() {
                Some(result) => Revision(result.revision),
                None => link.revision().await?,
            };
            let current = self.server.cache.reach(now).await?;
            for (index, outcome, read) in answered {
                if outcome.revision >= now || still_holds(&outcome, &read, &current) {
                    self.outcomes[index] = Some(outcome);
                }
            }
            self.confirmed = true;
        }
        self.confirmed |= !results.is_empty();
        for ((index, outcome), result) in committing.into_iter().zip(results) {
            self.outcomes[index] = self.judge(index, outcome, result.outcome(), Revision(result.revision));
        }
        Ok(())
    }

    async fn plan(&mut self, snapshot: Arc<Snapshot>) -> Round {
        let (server, caller, writes) = (self.server, self.caller, self.writes);
        // Of several writes to one object only the first is planned, which keeps them in order.
        let mut targets = HashSet::default();
        let is_first = |&index: &usize| {
            let target = &writes[index].target;
            target.name.is_empty() || targets.insert((&target.plural, &target.namespace, &target.name))
        };
        let ready: Vec<usize> =
            (0..writes.len()).filter(|&index| self.outcomes[index].is_none()).filter(is_first).collect();
        let plan_one = |index: usize| {
            let mut draft = Draft::new(snapshot.clone());
            async move {
                let write = &writes[index];
                (index, aside_if(is_heavy(write), plan::plan(server, caller, write, &mut draft)).await, draft)
            }
        };
        let mut plans = stream::iter(ready).map(plan_one).buffered(MAX_PLANS_AT_ONCE);

        let (mut round, mut bytes, mut last_trace) = (Round::default(), 0, None);
        // The keys that earlier writes change in this round, or may change in a later one.
        let mut unsettled = HashSet::<String>::default();
        while bytes < MAX_BATCH_BYTES
            && let Some((index, result, draft)) = plans.next().await
        {
            let Draft { mut transaction, warnings, fenced, .. } = draft;
            let write = &writes[index];
            if result.is_err() || write.dry_run {
                transaction.operations.clear();
            }
            let outcome = Outcome { result, warnings, revision: snapshot.revision, fenced };
            let must_wait = transaction.conditions.iter().any(|condition| unsettled.contains(&condition.key));
            if writes.len() > 1 {
                unsettled.extend(transaction.operations.iter().map(|operation| operation.key.clone()));
                unsettled.extend(transaction.operations.is_empty().then(|| target_key(write)));
                // Heartbeats share this thread.
                tokio::task::consume_budget().await;
            }
            if must_wait {
                continue;
            } else if transaction.operations.is_empty() && self.confirmed {
                self.outcomes[index] = Some(outcome);
            } else if transaction.operations.is_empty() {
                round.answered.push((index, outcome, transaction.conditions));
            } else {
                // An origin also holds for the transactions after it, so a trace needs one to start and one to end.
                let trace = self.spans.get(&index).map(Span::trace);
                if std::mem::replace(&mut last_trace, trace) != trace {
                    transaction.origin = Some(Origin { trace, ..Origin::default() });
                }
                bytes += link::weight(&transaction);
                round.transactions.push(transaction);
                round.committing.push((index, outcome));
            }
        }
        round
    }

    /// The outcome of a write that went to the store, or `None` to plan it again.
    fn judge(&mut self, index: usize, mut outcome: Outcome, verdict: Verdict, revision: Revision) -> Option<Outcome> {
        outcome.revision = revision;
        match verdict {
            Verdict::Applied => {
                if let Ok(Done { reply: Reply::Stored(stored), .. }) = &mut outcome.result {
                    stored.revision = revision;
                }
            }
            Verdict::ConditionFailed if self.conflicts[index] < MAX_CONFLICTS => {
                self.conflicts[index] += 1;
                return None;
            }
            Verdict::ConditionFailed => {
                let message = "the object, or one that it depends on, changes too often; try again";
                outcome.result = Err(Status::new(409, "Conflict", message));
            }
            Verdict::NoSpace => {
                let message = "the store is out of space; delete objects, or raise its quota or free its disk";
                outcome.result = Err(Status::new(507, "InsufficientStorage", message));
            }
            Verdict::Unspecified => outcome.result = Err(Status::internal("the store gave an unknown answer")),
        }
        Some(outcome)
    }
}

fn span(write: &Write) -> Option<Span> {
    let (trace, target) = (write.trace?, &write.target);
    let parts = [&target.plural, &target.namespace, &target.name, &target.subresource].map(|part| part.as_str());
    let parts: Vec<&str> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    trace.span(write.action.verb(), &parts.join("/"), Instant::now())
}

/// Whether a plan may compute for tens of milliseconds: it has a large body, or compiles a schema's rules.
fn is_heavy(write: &Write) -> bool {
    write.body.len() > HEAVY_BODY_BYTES || write.target.plural == kinds::CUSTOM_RESOURCE_DEFINITION.plural
}

/// Hands this thread's other tasks, heartbeats among them, to another while a heavy plan computes.
async fn aside_if<T>(heavy: bool, plan: impl Future<Output = T>) -> T {
    let aside = heavy && Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread;
    let mut plan = std::pin::pin!(plan);
    std::future::poll_fn(|context| match aside {
        true => tokio::task::block_in_place(|| plan.as_mut().poll(context)),
        false => plan.as_mut().poll(context),
    })
    .await
}

fn target_key(write: &Write) -> String {
    let target = &write.target;
    let table = TableName { group: target.group.clone(), plural: target.plural.clone() };
    table.store_key(&Key::new(target.namespace.clone(), target.name.clone()))
}

/// Whether an answer from an older snapshot can stand without being planned again.
fn still_holds(outcome: &Outcome, read: &[Condition], current: &Snapshot) -> bool {
    match &outcome.result {
        // "Nothing changed", or a dry run. A review may have read anything.
        Ok(Done { reply: Reply::Stored(_), .. }) => {
            read.iter().all(|condition| current.revision_of(&condition.key).0 == condition.revision)
        }
        Ok(_) => false,
        // A webhook that has just timed out is not worth a second wait.
        Err(status) => status.code >= 500,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::Target;

    #[tokio::test]
    async fn newcomers_queue_for_a_contended_object_but_not_to_create_one() {
        let turns = Turns::new();
        for (name, queues) in [("contended", true), ("", false)] {
            let write = Write { target: Target::of(&kinds::CONFIG_MAP, "default", name), ..Write::default() };
            assert!(!turns.has_queue(&write));
            let _turn = turns.wait(&write).await.unwrap();
            assert_eq!(turns.has_queue(&write), queues, "{name:?}");
        }
    }
}
