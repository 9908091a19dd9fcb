//! Binds pods to nodes.
//!
//! Nothing here scans the cluster for a pod. [`cluster`] keeps what each node holds, change by change;
//! [`queue`] lines up pods that are alike, so that they share their preparation and their failure; a
//! [`pool`] keeps the nodes that a kind of pod may use, emptiest first; and a [`search`] looks at the first
//! few of them. A chosen node is charged at once, not when the binding shows in the view, so batches in
//! flight never promise the same room twice.

mod cluster;
mod host;
mod obstacle;
mod pool;
mod queue;
mod rules;
mod search;
mod storage;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use kelpie_api::pod::Pod;
use kelpie_api::{Condition, Name, Revision, kinds};
use kelpie_client::{Backoff, Change, Controller, Event, Now, Object, Outcome, Plan, Ref, View, Wake, Write};

use self::cluster::Cluster;
use self::obstacle::Diagnosis;
use self::pool::Pools;
use self::queue::{LineId, Queue};
use self::search::{Choice, Search};
use crate::edit::status_with;
use crate::volumes::claims_of;

/// Batches in flight: two can be with the API server while a third comes back through the watch.
const LANES: usize = 3;
/// One call to the API server.
const MAX_BATCH: usize = 500;
/// For a pod whose write was refused. The first refusal is usually a conflict, and is not waited out.
const RETRY: Backoff = Backoff { first: Duration::from_millis(20), most: Duration::from_secs(10) };

#[derive(Default)]
pub struct Scheduler {
    cluster: Cluster,
    pools: Pools,
    queue: Queue,
    /// Pods, by UID as everywhere here, whose binding is on its way. They have their seat in `cluster`.
    binding: HashSet<Name>,
    /// Pods that keep a seat while their volumes are made, and their claims' revisions when they took it.
    reserved: BTreeMap<Name, Vec<Revision>>,
    /// For each lane, the pod that each write in flight is for.
    in_flight: [Vec<Name>; LANES],
    refused: Vec<Name>,
    failures: HashMap<Name, u32>,
    retries: BTreeSet<(Duration, Name)>,
}

/// A plan in the making.
#[derive(Default)]
struct Batch {
    plan: Plan,
    pods: Vec<Name>,
}

impl Batch {
    fn write(&mut self, pod: &Object, write: Write) {
        self.pods.push(pod.meta.uid.clone());
        self.plan.write(write);
    }

    fn room(&self) -> usize {
        MAX_BATCH.saturating_sub(self.pods.len())
    }
}

impl Controller for Scheduler {
    /// A lane. Which pods it takes is up to the queue, which knows their priorities.
    type Key = usize;
    const NAME: &'static str = "default-scheduler";
    const URGENT: bool = true;

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<usize>) {
        if change.is(&kinds::POD) {
            self.observe_pod(change);
        } else if change.is(&kinds::NODE) {
            self.cluster.observe_node(change);
        } else if change.is(&kinds::NAMESPACE) {
            self.cluster.topology.observe_namespace(change);
        } else if storage::is_concerned(change) {
            self.cluster.news.storage = true;
        } else {
            return;
        }
        let somebody_waits = self.queue.has_parked() || !self.reserved.is_empty();
        if self.queue.has_ready() || somebody_waits && self.cluster.has_news() {
            wake.keys(0..LANES);
        }
    }

    fn plan(&mut self, lane: &usize, view: &View, now: Now) -> Plan {
        let mut batch = Batch::default();
        self.retry_refused(view, now);
        let news = self.cluster.take_news();
        if news.storage || news.nodes {
            self.revisit_reserved(news.nodes, view, &mut batch);
        }
        self.queue.unpark(&news, &self.cluster, now.uptime);
        while batch.room() > 0
            && let Some(line) = self.queue.take_turn()
        {
            self.serve(line, view, now, &mut batch);
        }
        let timers = self.retries.first().map(|(due, _)| *due).into_iter().chain(self.queue.next_due());
        batch.plan.wake_in = timers.min().map(|due| due.saturating_sub(now.uptime));
        self.in_flight[*lane] = batch.pods;
        batch.plan
    }

    fn settled(&mut self, lane: &usize, writes: &[Write], outcomes: &[Outcome], wake: &mut Wake<usize>) {
        for ((uid, write), outcome) in std::mem::take(&mut self.in_flight[*lane]).into_iter().zip(writes).zip(outcomes)
        {
            // A binding that committed has been observed by now, even if its outcome is unknown.
            if write.subresource == "binding" && self.binding.remove(&uid) {
                self.cluster.unseat(&uid);
            }
            if !outcome.is_done() {
                self.refused.push(uid);
                wake.key(*lane);
            }
        }
    }
}

/// Whether the pod is this scheduler's to bind now.
fn is_pending(pod: Ref<Pod>) -> bool {
    let spec = &pod.spec;
    spec.node_name.is_empty()
        && pod.is_active(pod.meta)
        && spec.scheduling_gates.is_empty()
        && (spec.scheduler_name.is_empty() || spec.scheduler_name == Scheduler::NAME)
}

impl Scheduler {
    fn observe_pod(&mut self, change: &Change) {
        let uid = &change.object().meta.uid;
        let pod = change.after().and_then(|pod| pod.cast::<Pod>());
        if let Some(pod) = pod.filter(|pod| is_pending(*pod)) {
            match self.cluster.seat_of(uid) {
                Some(host) => self.cluster.seat(pod, host),
                None => self.queue.put(pod),
            }
            return;
        }
        self.queue.remove(uid);
        self.binding.remove(uid);
        self.reserved.remove(uid);
        self.failures.remove(uid);
        match pod.filter(|pod| !pod.spec.node_name.is_empty() && !pod.is_finished()) {
            Some(pod) => {
                let host = self.cluster.host_named(&pod.spec.node_name);
                self.cluster.seat(pod, host);
            }
            None => self.cluster.unseat(uid),
        }
    }

    /// Sends pods whose writes failed to the back of the queue, after a delay of their own.
    fn retry_refused(&mut self, view: &View, now: Now) {
        let pending = |uid: &Name| view.by_uid(uid)?.cast::<Pod>().filter(|pod| is_pending(*pod));
        for uid in std::mem::take(&mut self.refused).into_iter().filter(|uid| pending(uid).is_some()) {
            self.queue.remove(&uid);
            let failures = self.failures.entry(uid.clone()).or_default();
            self.retries.insert((now.uptime + RETRY.after(*failures), uid));
            *failures = failures.saturating_add(1);
        }
        while let Some((_, uid)) = self.retries.first().filter(|(due, _)| *due <= now.uptime).cloned() {
            self.retries.pop_first();
            if let Some(pod) = pending(&uid).filter(|_| !self.binding.contains(&uid)) {
                self.reserved.remove(&uid);
                self.cluster.unseat(&uid);
                self.queue.put(pod);
            }
        }
    }

    /// Places again each pod that waits for volumes and may have them now. It gives up its seat only for
    /// as long as that takes, so that no other pod gets it.
    fn revisit_reserved(&mut self, even_if_unchanged: bool, view: &View, batch: &mut Batch) {
        for (uid, claims) in std::mem::take(&mut self.reserved) {
            let Some(pod) = view.by_uid(&uid).and_then(|pod| pod.cast::<Pod>()) else { continue };
            if !even_if_unchanged && claims == storage::claim_revisions(pod, view) {
                self.reserved.insert(uid, claims);
                continue;
            }
            self.cluster.unseat(&uid);
            let search = Search::new(pod, &mut self.cluster, &mut self.pools, view);
            match search.ok().and_then(|mut search| search.choose(&self.cluster, &mut self.pools)) {
                Some(choice) => self.place(pod, choice, view, batch),
                None => self.queue.put(pod),
            }
        }
    }

    /// Places the pods of one line until the batch is full or one does not fit, and then neither would the rest.
    fn serve(&mut self, line: LineId, view: &View, now: Now, batch: &mut Batch) {
        let Some(exemplar) = self.queue.front(line).cloned() else { return };
        let Some(exemplar) = exemplar.cast::<Pod>() else { return };
        let mut search = match Search::new(exemplar, &mut self.cluster, &mut self.pools, view) {
            Ok(search) => search,
            Err(diagnosis) => return self.explain(line, &diagnosis, now, batch),
        };
        while let Some(object) = self.queue.front(line).cloned() {
            if batch.room() == 0 {
                return self.queue.make_ready(line);
            }
            let Some((pod, choice)) = object.cast::<Pod>().zip(search.choose(&self.cluster, &mut self.pools)) else {
                return self.explain(line, &search.diagnose(&self.cluster), now, batch);
            };
            self.queue.remove(&pod.meta.uid);
            self.place(pod, choice, view, batch);
        }
    }

    fn place(&mut self, pod: Ref<Pod>, choice: Choice, view: &View, batch: &mut Batch) {
        self.cluster.seat(pod, choice.host);
        let (uid, node) = (pod.meta.uid.clone(), &self.cluster.host(choice.host).name);
        if let Some(requests) = choice.volume_requests {
            self.reserved.insert(uid, storage::claim_revisions(pod, view));
            return requests.into_iter().for_each(|write| batch.write(pod.object, write));
        }
        self.binding.insert(uid);
        let event =
            Event::normal(pod.object, "Scheduled", format!("Successfully assigned {} to {node}", pod.meta.key()));
        // Unchanged, because the node was chosen for these labels and requests.
        let mut write = Write::bind(pod.object, node).if_unchanged(pod.object).on_success(event);
        // A claim that is being deleted is let go as soon as no bound pod uses it.
        let claims = claims_of(pod).filter_map(|claim| view.object(&kinds::PERSISTENT_VOLUME_CLAIM, &claim));
        write = claims.fold(write, |write, claim| write.while_alive(claim));
        if self.failures.contains_key(&pod.meta.uid) {
            write = write.on_failure(Event::warning(pod.object, "FailedScheduling", "Binding rejected: "));
        }
        batch.write(pod.object, write);
    }

    fn explain(&mut self, line: LineId, diagnosis: &Diagnosis, now: Now, batch: &mut Batch) {
        for object in self.queue.park(line, diagnosis, batch.room(), now.uptime) {
            if let Some(write) = mark_unschedulable(&object, &diagnosis.message, now) {
                batch.write(&object, write);
            }
        }
    }
}

fn mark_unschedulable(object: &Arc<Object>, message: &str, now: Now) -> Option<Write> {
    let pod = object.cast::<Pod>()?;
    let mut conditions = pod.status.conditions.clone();
    let condition = Condition::new("PodScheduled", false, "Unschedulable", message);
    conditions.set(Condition { observed_generation: Some(pod.meta.generation), ..condition }, now.time());
    (conditions != pod.status.conditions).then(|| {
        Write::status(object, status_with(object, &conditions)).on_success(Event::warning(
            object,
            "FailedScheduling",
            message,
        ))
    })
}
