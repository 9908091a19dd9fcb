//! Tables over the planner and the status. Times are seconds; a pod starts at 0.

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::pod::memory::Health;
use crate::pod::status::{Host, status};
use crate::runtime::{Exit, RuntimeKind};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

struct Case {
    meta: Meta,
    pod: Pod,
    observed: Observed,
    memory: Memory,
    gone: bool,
    node_is_ready: bool,
}

/// A pod in a live sandbox, `s0`. Containers named `init…` are init containers, and `side…` sidecars.
fn pod(policy: &str, names: &[&str]) -> Case {
    let container = |name: &&str| json!({"name": name, "image": "i", "restartPolicy": name.starts_with("side").then_some("Always")});
    let (init, plain): (Vec<&str>, Vec<&str>) =
        names.iter().partition(|name| name.starts_with("init") || name.starts_with("side"));
    let list = |names: Vec<&str>| names.iter().map(container).collect::<Value>();
    let spec = json!({"restartPolicy": policy, "initContainers": list(init), "containers": list(plain)});
    let pod = Pod::deserialize(json!({"spec": spec})).unwrap();
    let memory = Memory::recall(&pod, at(0));
    let case =
        Case { meta: Meta::default(), pod, observed: Observed::default(), memory, gone: false, node_is_ready: true };
    case.sandboxes(&[SandboxState::Ready])
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn sandboxes(self, states: &[SandboxState]) -> Self {
        let sandbox = |(state, attempt)| Sandbox { id: format!("s{attempt}").into(), attempt, state, ip: None };
        self.with(|case| case.observed.sandboxes = states.iter().copied().zip(0..).map(sandbox).collect())
    }

    fn has(mut self, name: &str, attempt: u32, state: State) -> Self {
        let run = Run { name: name.into(), image: "i".into(), attempt, crashes: attempt };
        let id = format!("{name}{attempt}").into();
        self.observed.containers.push(Container { id, sandbox: "s0".into(), run, image_id: "i".into(), state });
        self.memory.absorb(&self.observed, at(0));
        self
    }

    fn running(self, name: &str) -> Self {
        self.has(name, 0, State::Running { started_at: at(0) }).health(name, true, None)
    }

    /// At second 100, after a short run.
    fn exited(self, name: &str, attempt: u32, code: i32) -> Self {
        self.has(name, attempt, State::Exited(Exit::new(code, at(99), at(100))))
    }

    fn health(self, name: &str, good: bool, failed: Option<Check>) -> Self {
        self.with(|case| case.memory.record_mut(name).unwrap().health = Health { started: good, ready: good, failed })
    }

    fn deleted(mut self, second: i64, grace: i64) -> Self {
        (self.meta.deletion_timestamp, self.meta.deletion_grace_period_seconds) =
            (Some(at(second + grace).into()), Some(grace));
        self.memory.ending = ending(self.view(), at(second));
        self
    }

    fn view(&self) -> View<'_> {
        View {
            meta: &self.meta,
            pod: &self.pod,
            gone: self.gone,
            observed: &self.observed,
            memory: &self.memory,
            busy: false,
        }
    }

    fn look(&mut self, now: i64) {
        self.memory.absorb(&self.observed, at(now));
        self.memory.ending = ending(self.view(), at(now));
    }

    fn plan(&mut self, now: i64) -> String {
        self.look(now);
        let Plan { steps, wake_at } = plan(self.view(), at(now));
        let word = |step| match step {
            Step::RunSandbox { attempt } => format!("run s{attempt}"),
            Step::Start { created: Some(id), .. } => format!("resume {id}"),
            Step::Start { run, .. } => format!("start {}{}", run.name, run.attempt),
            Step::Stop { id, kill_at, .. } => format!("stop {id} by {}", kill_at.as_second()),
            Step::StopSandbox(id) => format!("stop {id}"),
            Step::Kill(id) => format!("kill {id}"),
            Step::Remove(id) | Step::RemoveSandbox(id) => format!("remove {id}"),
        };
        steps
            .into_iter()
            .map(word)
            .chain(wake_at.map(|time| format!("wake {}", time.as_second())))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// Also stores it, as the API would.
    fn report(&mut self, now: i64) -> Value {
        self.look(now);
        let host = Host { ip: [127, 0, 0, 1].into(), runtime: RuntimeKind::Docker, is_ready: self.node_is_ready };
        let told = json!(status(self.view(), host, at(now)));
        self.pod.status = Deserialize::deserialize(&told).unwrap();
        assert_eq!(status(self.view(), host, at(now)), self.pod.status, "a stored status needs no second write");
        told
    }
}

fn check(cases: Vec<(&str, Case, i64, &str)>) {
    for (name, mut case, now, want) in cases {
        assert_eq!(case.plan(now), want, "{name}");
    }
}

#[test]
fn starts_containers_in_order() {
    let all = || pod("Always", &["init", "side", "a", "b"]);
    let ready = || all().exited("init", 0, 0).running("side");
    check(vec![
        ("the sandbox comes first", all().sandboxes(&[]), 0, "run s0"),
        ("then an init container", all(), 0, "start init0"),
        ("not without volumes", all().with(|case| case.memory.awaited_volumes = Some("".into())), 0, ""),
        ("which must finish", all().running("init"), 0, ""),
        ("and succeed", all().exited("init", 0, 1), 100, "start init1"),
        ("then the sidecar", all().exited("init", 0, 0), 100, "start side0"),
        ("which must pass its startup probe", ready().health("side", false, None), 100, ""),
        ("then the rest together", ready(), 100, "start a0, start b0"),
        ("an interrupted start is resumed", ready().running("a").has("b", 0, State::Created), 100, "resume b0"),
        ("what runs is left alone", ready().running("a").running("b"), 100, ""),
    ]);
}

#[test]
fn restarts_by_policy_with_back_off() {
    let exited = |policy, attempt, code| pod(policy, &["a"]).exited("a", attempt, code);
    let new_image = |case: &mut Case| case.pod.spec.containers[0].image = "j".into();
    let condemn = |case: &mut Case| case.memory.records[0].condemned = true;
    let fail = |case: &mut Case| Failure::note(&mut case.memory.records[0].failure, "Why", String::new(), at(5));
    let long_run = State::Exited(Exit::new(1, at(0), at(600)));
    check(vec![
        ("Always, at once", exited("Always", 0, 0), 100, "start a1"),
        ("OnFailure after a failure", exited("OnFailure", 0, 1), 100, "start a1"),
        ("OnFailure after a success", exited("OnFailure", 0, 0), 100, "stop s0"),
        ("OnFailure after a clean exit that a probe caused", exited("OnFailure", 0, 0).with(condemn), 100, "start a1"),
        ("Never", exited("Never", 0, 1), 100, "stop s0"),
        (
            "a sidecar whatever the policy",
            pod("Never", &["side", "a"]).exited("side", 0, 0).running("a"),
            100,
            "start side1",
        ),
        ("one second early", exited("Always", 1, 1), 109, "wake 110"),
        ("exactly due", exited("Always", 1, 1), 110, "start a2"),
        ("it doubles", exited("Always", 3, 1), 100, "wake 140"),
        ("up to five minutes", exited("Always", 4000, 1), 100, "wake 400"),
        ("a long run clears it", pod("Always", &["a"]).has("a", 7, long_run), 600, "start a8"),
        ("as does a new image", exited("Always", 7, 1).with(new_image), 100, "start a8"),
        ("a new image replaces what runs", pod("Always", &["a"]).running("a").with(new_image), 1, "stop a0 by 31"),
        (
            "as does a failed probe",
            pod("Always", &["a"]).running("a").health("a", true, Some(Check::Liveness)),
            1,
            "stop a0 by 31",
        ),
        ("a failed start waits", pod("Always", &["a"]).with(fail), 5, "wake 6"),
        ("two runs are kept", exited("Always", 0, 1).exited("a", 1, 1).exited("a", 2, 1), 100, "remove a0, wake 120"),
        (
            "a removed container",
            pod("Always", &["a"]).running("a").with(|case| case.observed.containers.clear()),
            9,
            "start a1",
        ),
    ]);
}

#[test]
fn replaces_a_lost_sandbox() {
    use SandboxState::{Broken, Ready, Stopped};
    let dead = |policy| pod(policy, &["init", "a"]).exited("init", 0, 0).exited("a", 0, 137);
    check(vec![
        ("its containers stop first", pod("Always", &["a"]).running("a").sandboxes(&[Stopped]), 1, "stop a0 by 31"),
        ("its address is freed", dead("Always").sandboxes(&[Broken]), 100, "stop s0"),
        ("a new one is made", dead("Always").sandboxes(&[Stopped]), 100, "run s1"),
        ("and initialized again", dead("Always").sandboxes(&[Stopped, Ready]), 100, "start init1"),
        ("with no back-off", pod("Always", &["a"]).exited("a", 7, 137).sandboxes(&[Stopped, Ready]), 100, "start a8"),
        ("an empty one goes", pod("Always", &["a"]).sandboxes(&[Stopped, Ready]), 0, "remove s0, start a0"),
        ("Never runs nothing twice", pod("Never", &["init", "a"]).exited("init", 0, 0).sandboxes(&[Stopped]), 100, ""),
    ]);
}

#[test]
fn stops_gracefully_and_removes_last() {
    let all = || pod("Always", &["side", "sideb", "a"]).running("side").running("sideb");
    let still = || pod("Always", &["a"]).exited("a", 0, 0).sandboxes(&[SandboxState::Stopped]).deleted(100, 30);
    let told = |case: &mut Case| drop(case.report(100));
    let limited = || pod("Always", &["a"]).running("a").with(|case| case.pod.spec.active_deadline_seconds = Some(9));
    check(vec![
        ("ordinary containers first", all().running("a").deleted(0, 30), 1, "stop a0 by 30, wake 30"),
        ("then the last sidecar", all().exited("a", 0, 0).deleted(100, 30), 101, "stop sideb0 by 130, wake 130"),
        ("all of them when time is up", all().deleted(0, 30), 30, "stop side0 by 30, stop sideb0 by 30, wake 32"),
        ("a shorter grace wins", pod("Always", &["a"]).running("a").deleted(0, 30).deleted(5, 1), 8, "kill a0"),
        (
            "a longer one does not",
            pod("Always", &["a"]).running("a").deleted(0, 3).deleted(1, 99),
            1,
            "stop a0 by 3, wake 3",
        ),
        ("a huge one is safe", pod("Always", &["a"]).exited("a", 0, 0).deleted(0, 1 << 36), 1, "stop s0"),
        ("nothing goes before the status is stored", still(), 100, ""),
        ("then the containers", still().with(told), 100, "remove a0"),
        ("then the sandbox", still().with(told).with(|case| case.observed.containers.clear()), 100, "remove s0"),
        (
            "an orphan gets no grace",
            pod("Always", &[]).has("a", 0, State::Running { started_at: at(0) }).with(|case| case.gone = true),
            5,
            "stop a0 by 5, wake 7",
        ),
        (
            "a finished pod never starts",
            pod("Always", &["a"]).sandboxes(&[]).with(|case| case.pod.status.phase = Phase::Failed),
            0,
            "",
        ),
        ("before the deadline", limited(), 8, "wake 9"),
        ("at the deadline", limited(), 9, "stop a0 by 39, wake 39"),
    ]);
}

#[test]
fn the_status_tells_the_truth() {
    let still = |case: Case| case.sandboxes(&[SandboxState::Stopped]);
    let one = |policy| pod(policy, &["a"]);
    let overdue = |case: &mut Case| {
        case.pod.spec.active_deadline_seconds = Some(1);
        case.look(50);
    };
    let gated = |case: &mut Case| {
        case.pod.spec.readiness_gates = Box::new([spec::ReadinessGate { condition_type: "x".into() }])
    };
    for (name, mut case, phase, state, is_ready) in [
        ("new", one("Always"), "Pending", "ContainerCreating", false),
        ("initializing", pod("Always", &["init", "a"]).running("init"), "Pending", "PodInitializing", false),
        ("running", one("Always").running("a"), "Running", "", true),
        ("failing its probe", one("Always").running("a").health("a", false, None), "Running", "", false),
        ("behind a gate", one("Always").running("a").with(gated), "Running", "", false),
        ("without its sandbox", still(one("Always").running("a")), "Running", "", false),
        ("crashing", one("Always").exited("a", 2, 1), "Running", "CrashLoopBackOff", false),
        ("done, but holding an address", one("Never").exited("a", 0, 0), "Running", "Completed", false),
        ("done", still(one("Never").exited("a", 0, 0)), "Succeeded", "Completed", false),
        ("failed", still(one("Never").exited("a", 0, 2)), "Failed", "Error", false),
        (
            "its init container failed",
            still(pod("Never", &["init", "a"]).exited("init", 0, 1)),
            "Failed",
            "PodInitializing",
            false,
        ),
        ("overdue", still(one("Never").with(overdue).exited("a", 0, 0)), "Failed", "Completed", false),
    ] {
        let status = case.report(100);
        let told = &status["containerStatuses"][0]["state"];
        let reason = told["waiting"]["reason"].as_str().or(told["terminated"]["reason"].as_str()).unwrap_or_default();
        let got = (status["phase"].as_str().unwrap(), reason, case.pod.status.conditions.is_true("Ready"));
        assert_eq!(got, (phase, state, is_ready), "{name}");
    }
}

#[test]
fn a_new_agent_carries_on_from_the_status() {
    for (name, mut case, want) in [
        (
            "running",
            pod("Always", &["a"])
                .exited("a", 0, 1)
                .has("a", 1, State::Running { started_at: at(100) })
                .health("a", true, None),
            "",
        ),
        ("backing off", pod("Always", &["a"]).exited("a", 3, 1), "wake 140"),
        ("partly done", pod("Never", &["a", "b"]).exited("a", 0, 0).running("b"), ""),
    ] {
        let before = case.report(101);
        // Even if somebody has pruned the dead containers.
        case.observed.containers.retain(Container::is_running);
        case.memory = Memory::recall(&case.pod, at(102));
        assert_eq!((case.plan(102).as_str(), case.report(102)), (want, before), "{name}");
    }
}

#[test]
fn a_run_that_vanished_with_its_node_starts_again_at_once() {
    let mut case = pod("Always", &["a"]).has("a", 7, State::Running { started_at: at(100) });
    case.report(101);
    case.observed.containers.clear();
    case.memory = Memory::recall(&case.pod, at(102));
    assert_eq!(case.plan(102), "start a8");
}

#[test]
fn readiness_returns_only_with_the_node() {
    let mut case = pod("Always", &["a"]).running("a");
    case.pod.status.conditions.set(kelpie_api::Condition::new("Ready", false, "NodeNotReady", ""), at(1).into());
    for node_is_ready in [false, true] {
        case.node_is_ready = node_is_ready;
        case.report(2);
        assert_eq!(case.pod.status.conditions.is_true("Ready"), node_is_ready);
    }
}
