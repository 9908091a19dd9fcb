//! Watches have no gap, repeat or step back, however often they move to another server.

use std::collections::BTreeMap;

use crate::chaos::history::{Call, Change, Seen, State, Stream, Verb};
use crate::chaos::journal::{Journal, coverage};

/// Judges the watchers of one kind against each other, and against the writes that were acknowledged.
pub fn check(streams: &[Stream], journal: &Journal, calls: &[Call]) -> Vec<String> {
    let agreed: BTreeMap<u64, &Change> = journal.changes().map(|change| (change.object.revision, change)).collect();
    let mut due: BTreeMap<u64, _> = agreed.iter().map(|(revision, change)| (*revision, &change.object.name)).collect();
    due.extend(calls.iter().filter_map(|call| Some((call.written()?.revision, &call.key))));

    let mut violations = Vec::new();
    for stream in streams {
        let mut complain = |what: String| violations.push(format!("{} {what}", stream.watcher));
        let (mut position, mut state, mut received) = (0, State::new(), BTreeMap::new());
        for (_, seen) in &stream.seen {
            let revision = seen.revision();
            match seen {
                Seen::Change(change) => {
                    let name = &change.object.name;
                    if received.insert(revision, name).is_some() {
                        complain(format!("got revision {revision} twice"));
                    } else if revision <= position {
                        complain(format!("stepped back from revision {position} to a change at {revision}"));
                    } else if state.contains_key(name) == (change.verb == Verb::Added) {
                        let had = if change.verb == Verb::Added { "already had" } else { "did not have" };
                        complain(format!("got {:?} at revision {revision} for {name}, which it {had}", change.verb));
                    } else if agreed.get(&revision) != Some(&change) {
                        complain(format!("and another watcher disagree about revision {revision}"));
                    }
                }
                _ if revision < position => complain(format!("stepped back from revision {position} to {revision}")),
                _ => {}
            }
            position = position.max(revision);
            seen.apply_to(&mut state);
        }
        let promised = coverage(stream).into_iter().flat_map(|part| due.range(part));
        for (revision, name) in promised.filter(|(revision, name)| received.get(*revision) != Some(*name)) {
            complain(format!("missed the change of {name} at revision {revision}"));
        }
        if !stream.is_complete {
            complain(format!("stopped at revision {position}, and never came to agree with a list"));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::checks::expect;
    use crate::chaos::history::Request;
    use crate::chaos::history::Seen::Bookmark;
    use crate::chaos::history::sketch::*;

    fn judge(streams: &[Stream], calls: &[Call]) -> Vec<String> {
        check(streams, &Journal::of(streams), calls)
    }

    #[test]
    fn a_watcher_gets_what_another_got() {
        let (one, two, three) =
            (|| added(entry("a", 2, "x")), || modified(entry("a", 4, "y")), || modified(entry("a", 6, "z")));
        let of = |rest: Vec<Seen>| stream([list(1, [])].into_iter().chain(rest));
        for (case, seen, want) in [
            ("every change", vec![one(), Bookmark(3), two(), Bookmark(4), three()], ""),
            ("a list after a 410", vec![one(), list(5, [entry("a", 4, "y")]), three()], ""),
            ("a gap", vec![one(), three()], "missed the change of a at revision 4"),
            ("a gap at the end", vec![one(), two()], "missed the change of a at revision 6"),
            ("a gap before a 410", vec![one(), Bookmark(5), list(6, [entry("a", 6, "z")])], "at revision 4"),
            ("a repeat", vec![one(), two(), two(), three()], "got revision 4 twice"),
            ("changes out of order", vec![one(), three(), two()], "stepped back"),
            ("a bookmark ahead of a change", vec![one(), Bookmark(5), two(), three()], "stepped back"),
            ("a bookmark that goes back", vec![one(), two(), Bookmark(3), three()], "stepped back"),
            ("a list from the past", vec![one(), two(), list(3, [entry("a", 2, "x")])], "stepped back"),
            ("another value", vec![one(), modified(entry("a", 4, "?")), three()], "disagree about revision 4"),
        ] {
            expect(case, &judge(&[of(vec![one(), two(), three()]), of(seen)], &[]), want);
        }
    }

    #[test]
    fn a_gap_shows_even_if_every_watcher_has_it() {
        let idle = stream([list(1, [])]);
        let acknowledged = [call(0..1, "a", Request::Create("x".into()), stored(2, "x"))];
        expect("an acknowledged write", &judge(std::slice::from_ref(&idle), &acknowledged), "missed the change of a");
        expect("a lost create", &judge(&[stream([list(1, []), deleted(object("a", 3))])], &[]), "did not have");
        expect(
            "a lost delete",
            &judge(&[stream([list(1, [object("a", 1)]), added(object("a", 3))])], &[]),
            "already had",
        );
        expect("a stalled watcher", &judge(&[Stream { is_complete: false, ..idle }], &[]), "never came to agree");
    }
}
