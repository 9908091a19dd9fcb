//! What a run measures. It is shown, and never judged.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use crate::chaos::Record;
use crate::chaos::cluster::Role;
use crate::chaos::faults::Strike;
use crate::chaos::history::{Answer, Call, State};
use crate::chaos::journal::Journal;
use crate::chaos::workloads::{DAEMON, DB, SCALED, STEADY, STEADY_REPLICAS, WEB};

/// To the millisecond.
pub fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

/// The requests that began in one second of the run.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Second {
    pub api: u32,
    pub api_errors: u32,
    pub application: u32,
    pub application_errors: u32,
}

pub fn requests(record: &Record) -> Vec<Second> {
    let times = record.calls.iter().map(|call| call.began).chain(record.visits.iter().map(|(began, _)| *began));
    let mut seconds = vec![Second::default(); times.max().map_or(0, |last| last.as_secs() as usize + 1)];
    for call in &record.calls {
        let second = &mut seconds[call.began.as_secs() as usize];
        second.api += 1;
        second.api_errors += u32::from(call.answer == Answer::Unknown);
    }
    for (began, served) in &record.visits {
        let second = &mut seconds[began.as_secs() as usize];
        second.application += 1;
        second.application_errors += u32::from(!served);
    }
    seconds
}

pub fn ready_replicas(pods: &Journal) -> BTreeMap<String, Vec<(f64, i64)>> {
    let (mut series, mut state, mut now) = (BTreeMap::<String, Vec<(f64, i64)>>::new(), State::new(), Duration::ZERO);
    for (at, seen) in pods.steps() {
        now = now.max(at);
        seen.apply_to(&mut state);
        for app in [WEB, STEADY, DB, DAEMON] {
            let ready = state.values().filter(|pod| pod.app == app && pod.ready && pod.is_active()).count() as i64;
            let points = series.entry(app.to_owned()).or_default();
            if points.last().is_none_or(|(_, last)| *last != ready) {
                points.push((seconds(now), ready));
            }
        }
    }
    series
}

/// For each resizing of the busy ReplicaSet: when it was seen, and when its controller was seen to have acted on it.
pub fn reactions(sets: &Journal) -> Vec<(Duration, Duration)> {
    let (mut reactions, mut waiting, mut newest) = (Vec::new(), BTreeMap::new(), 0);
    for (at, size) in
        sets.timed_changes().filter(|(_, it)| it.object.app == SCALED).map(|(at, it)| (at, it.object.size))
    {
        if size.generation > newest {
            newest = size.generation;
            waiting.insert(newest, at);
        }
        let unanswered = waiting.split_off(&(size.observed_generation + 1));
        reactions.extend(std::mem::replace(&mut waiting, unanswered).into_values().map(|asked| (asked, at)));
    }
    reactions
}

/// Seconds from the moment that a fault had taken hold. Faults overlap, so one may be blamed for another's delay.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Recovery {
    /// Until a write that began after it was acknowledged.
    pub writes_seconds: Option<f64>,
    /// Until a controller had acted on a change that was made after it.
    pub controllers_seconds: Option<f64>,
    /// Until the Deployment that is left alone was whole again, if a node's fault cost it a pod.
    pub replicas_seconds: Option<f64>,
}

impl Recovery {
    pub fn of(
        strike: &Strike,
        calls: &[Call],
        reactions: &[(Duration, Duration)],
        ready: &BTreeMap<String, Vec<(f64, i64)>>,
    ) -> Self {
        let landed = strike.landed;
        let written = calls.iter().filter(|call| call.began >= landed && call.written().is_some());
        let reacted = reactions.iter().find(|(asked, _)| *asked >= landed);
        let steady = ready.get(STEADY).filter(|_| strike.fault.role == Role::Node).map_or(&[][..], Vec::as_slice);
        let span = seconds(strike.began)..=seconds(strike.undone.unwrap_or(landed));
        let dip = steady.iter().position(|(at, count)| span.contains(at) && *count < STEADY_REPLICAS);
        let whole = dip.and_then(|dip| steady[dip..].iter().find(|(_, count)| *count >= STEADY_REPLICAS));
        Self {
            writes_seconds: written.map(|call| call.ended - landed).min().map(seconds),
            controllers_seconds: reacted.map(|(_, done)| seconds(done.saturating_sub(landed))),
            replicas_seconds: whole.map(|(at, _)| seconds(Duration::from_secs_f64(*at).saturating_sub(landed))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::cluster::Action;
    use crate::chaos::history::sketch::*;
    use crate::chaos::history::{Object, Request, Size};
    use crate::chaos::schedule::{Fault, Whom};

    #[test]
    fn recovery_counts_only_work_that_began_after_the_fault() {
        let [began, undone] = [10, 30].map(Duration::from_secs);
        let fault = Fault { at: began, hold: undone, action: Action::Kill, role: Role::Node, whom: Whom::Any, draw: 0 };
        let strike = Strike { fault, victims: Vec::new(), began, landed: began, undone: Some(undone) };
        let write = |seconds, answer| call(seconds, "a", Request::Update("x".into()), answer);
        let calls = [write(9..11, stored(1, "x")), write(10..11, Answer::Unknown), write(11..12, stored(2, "x"))];

        let set = |at, generation, observed_generation| {
            let size = Size { replicas: 1, generation, observed_generation };
            modified(Object { app: SCALED.into(), size, ..object(SCALED, at) })
        };
        let sets = [stream([set(9, 2, 1), set(11, 2, 2), set(12, 3, 2), set(13, 4, 2), set(14, 4, 4)])];
        let pod = |name, at, ready| Object { app: STEADY.into(), ready, ..object(name, at) };
        let all = list(1, ["a", "b", "c"].map(|name| pod(name, 1, true)));
        let pods =
            [stream([all, modified(pod("a", 15, false)), added(pod("d", 25, false)), modified(pod("d", 26, true))])];

        let ready = ready_replicas(&Journal::of(&pods));
        assert_eq!(ready[STEADY], [(1.0, 3), (15.0, 2), (26.0, 3)]);
        let recovery = Recovery::of(&strike, &calls, &reactions(&Journal::of(&sets)), &ready);
        let Recovery { writes_seconds, controllers_seconds, replicas_seconds } = recovery;
        assert_eq!([writes_seconds, controllers_seconds, replicas_seconds], [2.0, 4.0, 16.0].map(Some));
    }
}
