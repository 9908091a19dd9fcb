//! A cluster in miniature for the tests of workloads: a model, nodes that run its pods, and
//! controllers that lag and crash at random. A seed replays a run.
//!
//! A pod's image decides what it does: `bad*` never gets ready, `succeed*` and `fail*` exit at once, and
//! any other gets ready.

use std::sync::Arc;
use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::pod::{Phase, Pod};
use kelpie_api::{Kind, kinds};
use kelpie_client::testing::Model;
use kelpie_client::{Controller, Object, Ref, Update, View, Write};
use serde_json::{Value, json};

use super::{Process, Subject, active, condition, erase, find, image, read, template};

/// Far more than any test needs. Controllers that take more are in a loop.
const MAX_STEPS: usize = 50_000;

pub struct Simulation {
    pub model: Model,
    pub random: fastrand::Rng,
    /// Whether nodes act. Without them, pods stay as they are made and never finish terminating.
    pub has_nodes: bool,
    processes: Vec<Box<dyn Process>>,
    /// How much of the history [`Self::news`] has handed out.
    reported: usize,
}

impl Simulation {
    pub fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self { model: Model::default(), random, has_nodes: true, processes: Vec::new(), reported: 0 }
    }

    pub fn with<C: Controller>(mut self, make: fn() -> C) -> Self {
        self.processes.push(Box::new(Subject::new(make, &self.model)));
        self
    }

    pub fn view(&self) -> &View {
        self.model.view()
    }

    pub fn find(&self, kind: &Kind, name: &str) -> Option<Arc<Object>> {
        find(kind, name, &self.model)
    }

    /// Null if there is no such object.
    pub fn get(&self, kind: &Kind, name: &str) -> Value {
        read(kind, name, &self.model)
    }

    pub fn names(&self, kind: &Kind) -> Vec<String> {
        self.view().objects_of(kind).map(|object| object.meta.name.to_string()).collect()
    }

    pub fn edit(&mut self, kind: &Kind, name: &str, patch: Value) {
        let object = self.find(kind, name).unwrap();
        self.model.merge(&object, &patch);
    }

    pub fn delete(&mut self, kind: &Kind, name: &str) {
        self.model.apply(&Write::delete(&self.find(kind, name).unwrap()));
    }

    /// `Status/Reason`, or nothing if the object named `web` has no such condition.
    pub fn condition(&self, kind: &Kind, wanted: &str) -> String {
        let found = Some(condition(&self.get(kind, "web"), wanted)).filter(Value::is_object);
        found.map(|found| format!("{}/{}", found["status"].text(), found["reason"].text())).unwrap_or_default()
    }

    /// Of the active pods, sorted.
    pub fn images(&self) -> Vec<String> {
        let mut images: Vec<String> = active(self.view()).map(|pod| image(pod.object)).collect();
        images.sort();
        images
    }

    pub fn any_active_pod(&mut self) -> Option<Arc<Object>> {
        let pods: Vec<_> = active(self.model.view()).map(|pod| pod.object.clone()).collect();
        self.random.choice(pods)
    }

    /// Has a node end a pod.
    pub fn exit(&mut self, pod: &Object, code: i32) {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": self.model.now().time()}});
        let status = json!({
            "phase": if code == 0 { "Succeeded" } else { "Failed" },
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": [{"name": "main", "state": state}],
        });
        self.model.merge(pod, &json!({"status": status}));
    }

    /// Deletes some pod, or has it fail.
    pub fn harm_a_pod(&mut self) {
        match self.any_active_pod() {
            Some(pod) if self.random.bool() => self.exit(&pod, 1),
            Some(pod) => drop(self.model.apply(&Write::delete(&pod))),
            None => {}
        }
    }

    /// The revisions since the last call.
    pub fn news(&mut self) -> Vec<Update> {
        let from = std::mem::replace(&mut self.reported, self.model.history().len());
        self.model.history()[from..].to_vec()
    }

    /// Takes up to `most` steps in a random order. Controllers see changes late, and crash after any write.
    pub fn churn(&mut self, most: usize) {
        for _ in 0..self.random.usize(..=most) {
            let process = self.random.usize(..self.processes.len());
            match self.random.u8(..40) {
                0 => self.processes[process].restart(&self.model),
                1 => self.model.advance(Duration::from_millis(self.random.u64(..1500))),
                2..12 => drop(self.run_a_pod()),
                12..22 => drop(self.processes[process].observe(&self.model, self.random.usize(1..8))),
                _ => drop(self.processes[process].act(&mut self.model)),
            }
        }
    }

    /// Runs until nothing more happens without time passing.
    pub fn settle(&mut self) {
        for _ in 0..MAX_STEPS {
            let mut busy = self.run_a_pod();
            for process in &mut self.processes {
                busy |= process.observe(&self.model, usize::MAX) | process.act(&mut self.model);
            }
            if !busy {
                return;
            }
        }
        panic!("never at rest; the last change was {:?}", self.model.history().last().map(|last| &last.changes));
    }

    /// Lets this many seconds pass, stopping at every timer.
    pub fn pass(&mut self, seconds: u64) {
        let mut left = Duration::from_secs(seconds);
        for _ in 0..MAX_STEPS {
            self.settle();
            if left.is_zero() {
                return;
            }
            let next =
                self.processes.iter().filter_map(|process| process.next_timer(&self.model)).fold(left, Duration::min);
            self.model.advance(next);
            left -= next;
        }
        panic!("timers fire without end");
    }

    /// As on a change of leader.
    pub fn restart(&mut self) {
        self.processes.iter_mut().for_each(|process| process.restart(&self.model));
    }

    /// Neither a new leader nor the passing of time finds anything to write.
    pub fn assert_quiet(&mut self) {
        let before = self.model.history().len();
        self.restart();
        self.pass(1000);
        let writes: Vec<_> = self.model.history()[before..].iter().map(|update| &update.changes).collect();
        assert!(writes.is_empty(), "after coming to rest: {writes:?}");
    }

    /// Takes one pod one step through its life. Returns whether any had a step to take.
    fn run_a_pod(&mut self) -> bool {
        let has_step = |pod: &Ref<Pod>| match pod.meta.deletion_grace_period_seconds {
            Some(grace) => grace > 0 || !pod.is_finished(),
            None => pod.status.phase == Phase::Pending,
        };
        let view = self.model.view().clone();
        let waiting: Vec<Ref<Pod>> = view.list().filter(|pod| self.has_nodes && has_step(pod)).collect();
        let Some(pod) = self.random.choice(waiting) else { return false };
        if pod.meta.is_terminating() && pod.is_finished() {
            erase(pod.object, &mut self.model);
        } else if pod.meta.is_terminating() {
            self.exit(pod.object, 143);
        } else {
            self.start(pod);
        }
        true
    }

    fn start(&mut self, pod: Ref<Pod>) {
        let image = image(pod.object);
        if pod.spec.node_name.is_empty() {
            let required = pod.spec.affinity.as_ref().and_then(|affinity| affinity.node_affinity.required.as_ref());
            let node = required.map_or("node", |required| &required.terms[0].match_fields[0].values[0]);
            self.model.apply(&Write::bind(pod.object, node));
        } else if image.starts_with("succeed") || image.starts_with("fail") {
            self.exit(pod.object, i32::from(image.starts_with("fail")));
        } else {
            // The node's clock is wrong, which must not matter.
            let time = self.model.now().time().plus_seconds(-7200);
            let ready = json!({"type": "Ready", "status": if image.starts_with("bad") { "False" } else { "True" }, "lastTransitionTime": time});
            self.model
                .merge(pod.object, &json!({"status": {"phase": "Running", "startTime": time, "conditions": [ready]}}));
        }
    }

    /// Makes a pod that no controller has made.
    pub fn add_pod(&mut self, name: &str, image: &str) -> Arc<Object> {
        let mut pod = template(image);
        pod["metadata"]["name"] = json!(name);
        self.model.create(&kinds::POD, pod)
    }
}
