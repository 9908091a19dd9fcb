//! Each key's history is linearizable: every call takes effect at one moment between its start and its answer.
//!
//! porcupine searches for such moments. It takes no revision's word for the order, which `revisions` judges.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use kelpie_api::Name;
use porcupine_rs::{CheckResult, Model, Operation};

use crate::chaos::history::{Answer, Call, Request, Seen, Verb, Version};
use crate::chaos::journal::Journal;

/// The search needs memory by the square of its length, so a longer history is cut at the next lull.
const STRETCH_CALLS: usize = 200;
/// A stretch takes milliseconds. One that takes this long is reported as undecided, never as sound.
const SEARCH_LIMIT: Duration = Duration::from_secs(60);

/// What a key holds.
type Held = Option<Version>;

#[derive(Clone, Debug)]
enum Step {
    /// How the key was before the stretch.
    Begin(Held),
    Read(Held),
    Create(Version),
    Update(Held),
    Swap(u64, Version),
    Exists,
    IsNotAt(u64),
}

impl Step {
    /// What the key holds afterwards, if the step alone tells.
    fn leaves(&self) -> Option<Held> {
        match self {
            Self::Begin(held) | Self::Read(held) | Self::Update(held) => Some(held.clone()),
            Self::Create(version) | Self::Swap(_, version) => Some(Some(version.clone())),
            Self::Exists | Self::IsNotAt(_) => None,
        }
    }
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Held;
    type Op = Step;
    type Metadata = ();

    fn init() -> Held {
        None
    }

    fn step(held: &Held, step: &Step) -> (bool, Held) {
        let revision = held.as_ref().map(|version| version.revision);
        let possible = match step {
            Step::Begin(_) => true,
            Step::Read(read) => read == held,
            Step::Create(_) => held.is_none(),
            Step::Update(_) | Step::Exists => held.is_some(),
            Step::Swap(expected, _) => revision == Some(*expected),
            Step::IsNotAt(expected) => revision != Some(*expected),
        };
        (possible, step.leaves().unwrap_or_else(|| held.clone()))
    }
}

pub fn check(calls: &[Call], journal: &Journal) -> Vec<String> {
    let first = journal.steps().find_map(|(_, seen)| if let Seen::List(_, state) = seen { Some(state) } else { None });
    let mut violations = Vec::new();
    for (key, steps) in steps_by_key(calls, journal) {
        let held = first.and_then(|state| Some(state.get(key)?.version()));
        for stretch in stretches(held, steps) {
            let verdict = match porcupine_rs::check_operations_timeout(&stretch, SEARCH_LIMIT) {
                CheckResult::Ok => continue,
                CheckResult::Illegal => "fit no order",
                CheckResult::Unknown => "could not be decided in time",
            };
            let [from, to] = [&stretch[1], &stretch[stretch.len() - 1]].map(|it| it.call_time as f64 / 1e9);
            violations
                .push(format!("the {} calls about {key} from {from:.3} s to {to:.3} s {verdict}", stretch.len() - 1));
        }
    }
    violations
}

/// An unanswered write counts if its effect was seen, and has ended by then. Any other may never have happened, and is
/// left out, together with the later refusals that it could explain. That keeps the search short.
fn steps_by_key<'a>(calls: &'a [Call], journal: &Journal<'a>) -> BTreeMap<&'a Name, Vec<Operation<Register>>> {
    let effects = effects(calls, journal);
    let mut in_doubt = HashMap::new();
    let mut by_start: Vec<&Call> = calls.iter().collect();
    by_start.sort_by_key(|call| call.began);
    for call in by_start.iter().filter(|call| call.is_write() && call.answer == Answer::Unknown) {
        if !effects.contains_key(&(&call.key, call.value())) {
            in_doubt.entry(&call.key).or_insert(call.began);
        }
    }
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for call in by_start {
        let mut add = |key, ended, step| keys.entry(key).or_default().push(operation(call.began, ended, step));
        let write = |held: Held| match (&call.request, held) {
            (Request::Create(_), Some(version)) => Step::Create(version),
            (Request::Swap(expected, _), Some(version)) => Step::Swap(*expected, version),
            (_, held) => Step::Update(held),
        };
        let (ended, step) = match (&call.request, &call.answer) {
            (_, Answer::Listed(_, entries)) => {
                entries.iter().for_each(|(key, version)| add(key, call.ended, Step::Read(Some(version.clone()))));
                continue;
            }
            (Request::Get, Answer::Stored(version)) => (call.ended, Step::Read(Some(version.clone()))),
            (_, Answer::Stored(version)) => (call.ended, write(Some(version.clone()))),
            (_, Answer::Deleted) => (call.ended, write(None)),
            (_, Answer::Unknown) => match effects.get(&(&call.key, call.value())).filter(|_| call.is_write()) {
                Some((seen, held)) => (call.began.max(*seen), write(held.clone())),
                None => continue,
            },
            _ if in_doubt.get(&call.key).is_some_and(|since| *since <= call.ended) => continue,
            (_, Answer::Missing) => (call.ended, Step::Read(None)),
            (Request::Create(_), Answer::Conflict) => (call.ended, Step::Exists),
            (Request::Swap(expected, _), Answer::Conflict) => (call.ended, Step::IsNotAt(*expected)),
            // A server may give up on a patch that keeps losing to others.
            (_, Answer::Conflict) => continue,
        };
        add(&call.key, ended, step);
    }
    keys
}

/// By key and value, or none for a delete: when a write's effect was first seen, and what it was.
type Effects<'a> = HashMap<(&'a Name, Option<&'a Name>), (Duration, Held)>;

fn effects<'a>(calls: &'a [Call], journal: &Journal<'a>) -> Effects<'a> {
    let mut effects = Effects::new();
    let mut note = |at: Duration, key: &'a Name, held: Option<(u64, &'a Name)>| {
        let version = held.map(|(revision, value)| Version { revision, value: value.clone() });
        let first = effects.entry((key, held.map(|(_, value)| value))).or_insert((at, version));
        first.0 = first.0.min(at);
    };
    for (at, change) in journal.timed_changes() {
        let object = &change.object;
        note(at, &object.name, (change.verb != Verb::Deleted).then_some((object.revision, &object.value)));
    }
    for call in calls {
        match &call.answer {
            Answer::Stored(version) => note(call.ended, &call.key, Some((version.revision, &version.value))),
            Answer::Listed(_, entries) => {
                entries.iter().for_each(|(key, it)| note(call.ended, key, Some((it.revision, &it.value))));
            }
            _ => {}
        }
    }
    effects
}

fn operation(began: Duration, ended: Duration, op: Step) -> Operation<Register> {
    let [call_time, return_time] = [began, ended].map(|time| time.as_nanos() as i64);
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}

/// Cuts after a call that overlapped no other and told what the key holds: every order has it at that place.
fn stretches(held: Held, steps: Vec<Operation<Register>>) -> Vec<Vec<Operation<Register>>> {
    let begin = |held| {
        vec![Operation {
            call_time: -2,
            return_time: -1,
            ..operation(Duration::ZERO, Duration::ZERO, Step::Begin(held))
        }]
    };
    let (mut done, mut stretch) = (Vec::new(), begin(held));
    let (mut busy_until, mut known) = (-1, None);
    for step in steps {
        let is_lull = step.call_time > busy_until;
        if let Some(held) = known.take().filter(|_| is_lull && stretch.len() > STRETCH_CALLS) {
            done.push(std::mem::replace(&mut stretch, begin(held)));
        }
        known = step.op.leaves().filter(|_| is_lull);
        busy_until = busy_until.max(step.return_time);
        stretch.push(step);
    }
    done.push(stretch);
    done
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::checks::expect;
    use crate::chaos::history::Answer::*;
    use crate::chaos::history::Request::*;
    use crate::chaos::history::sketch::*;

    const NO_FIT: &str = "fit no order";

    /// The key `a` starts out empty, at revision 1.
    fn judge(changes: Vec<Seen>, calls: &[Call]) -> Vec<String> {
        check(calls, &Journal::of(&[stream([list(1, [entry("a", 1, "")])].into_iter().chain(changes))]))
    }

    #[test]
    fn a_call_must_fit_an_acknowledged_write() {
        let old = Version { revision: 1, value: "".into() };
        for (case, other, want) in [
            ("a fresh read", call(5..6, "a", Get, stored(5, "x")), ""),
            ("an old value during the write", call(3..6, "a", Get, stored(1, "")), ""),
            ("a stale read", call(5..6, "a", Get, stored(1, "")), NO_FIT),
            ("a read from the future", call(0..1, "a", Get, stored(5, "x")), NO_FIT),
            ("a stale list", call(5..6, "", List, Listed(4, vec![("a".into(), old)])), NO_FIT),
            ("a 404 for what exists", call(5..6, "a", Get, Missing), NO_FIT),
            ("a conflict over an old revision", call(5..6, "a", Swap(1, "y".into()), Conflict), ""),
            ("a conflict over the current one", call(5..6, "a", Swap(5, "y".into()), Conflict), NO_FIT),
            ("a lost update", call(5..6, "a", Swap(1, "y".into()), stored(6, "y")), NO_FIT),
            ("a second create", call(5..6, "a", Create("y".into()), stored(6, "y")), NO_FIT),
        ] {
            expect(case, &judge(vec![], &[call(2..4, "a", Update("x".into()), stored(5, "x")), other]), want);
        }
    }

    #[test]
    fn an_unanswered_write_lands_late_or_never() {
        let write = || call(2..3, "a", Update("x".into()), Unknown);
        let read = |at, revision, value| call(at..at + 1, "a", Get, stored(revision, value));
        let landed = || vec![modified(entry("a", 7, "x"))];
        for (case, changes, calls, want) in [
            ("never", vec![], vec![write(), read(4, 1, "")], ""),
            ("late", landed(), vec![write(), read(4, 1, ""), read(8, 7, "x")], ""),
            ("unseen by all", vec![], vec![write(), call(4..5, "a", Swap(1, "y".into()), Conflict)], ""),
            ("and is undone", landed(), vec![write(), read(4, 7, "x"), read(6, 1, "")], NO_FIT),
            ("for a watcher only", landed(), vec![write(), read(8, 1, "")], NO_FIT),
        ] {
            expect(case, &judge(changes, &calls), want);
        }
    }

    #[test]
    fn a_stale_read_is_found_on_either_side_of_a_cut() {
        let write =
            |at: u64| call(4 * at..4 * at + 1, "a", Update(at.to_string().into()), stored(at + 2, &at.to_string()));
        let sound: Vec<Call> = (0..3 * STRETCH_CALLS as u64).map(write).collect();
        expect("no stale read", &judge(vec![], &sound), "");
        for at in STRETCH_CALLS as u64 - 2..STRETCH_CALLS as u64 + 2 {
            let stale = call(4 * at + 2..4 * at + 3, "a", Get, write(at - 1).answer);
            expect("a stale read", &judge(vec![], &[sound.clone(), vec![stale]].concat()), NO_FIT);
        }
    }
}
