use super::*;
use crate::chaos::checks::expect;
use crate::chaos::history::Answer::*;
use crate::chaos::history::Request::*;
use crate::chaos::history::sketch::*;

const NO_FIT: &str = "fits no revision";

/// The keys `a` and `b` start out empty, at revisions 1 and 2.
fn judge(changes: Vec<Seen>, calls: &[Call]) -> Vec<String> {
    let streams = [stream([list(2, [entry("a", 1, ""), entry("b", 2, "")])].into_iter().chain(changes))];
    check(calls, &Journal::of(&streams))
}

fn set(key: &str, revision: u64, value: &str) -> Seen {
    modified(entry(key, revision, value))
}

fn listed(revision: u64, a: (u64, &str)) -> Answer {
    let version = |(revision, value): (u64, &str)| Version { revision, value: value.into() };
    Listed(revision, vec![("a".into(), version(a)), ("b".into(), version((2, "")))])
}

#[test]
fn a_call_must_fit_an_acknowledged_write() {
    let write = call(2..4, "a", Update("x".into()), stored(5, "x"));
    for (case, other, want) in [
        ("a fresh read", call(5..6, "a", Get, stored(5, "x")), ""),
        ("an old value during the write", call(3..6, "a", Get, stored(1, "")), ""),
        ("a stale read", call(5..6, "a", Get, stored(1, "")), NO_FIT),
        ("a read from the future", call(0..1, "a", Get, stored(5, "x")), NO_FIT),
        ("a value that nobody wrote", call(5..6, "a", Get, stored(6, "y")), "no client asked"),
        ("two values of one revision", call(5..6, "a", Get, stored(5, "y")), "was both"),
        ("a 404 for what exists", call(5..6, "a", Get, Missing), NO_FIT),
        ("a 404 for what does not", call(5..6, "c", Get, Missing), ""),
        ("a fresh list", call(5..6, "", List, listed(8, (5, "x"))), ""),
        ("a stale list", call(5..6, "", List, listed(4, (1, ""))), NO_FIT),
        ("a list that lacks a change", call(5..6, "", List, listed(8, (1, ""))), NO_FIT),
        ("a conflict over an old revision", call(5..6, "a", Swap(1, "y".into()), Conflict), ""),
        ("a conflict over the current one", call(5..6, "a", Swap(5, "y".into()), Conflict), NO_FIT),
        ("a swap from the current revision", call(5..6, "a", Swap(5, "y".into()), stored(6, "y")), ""),
        ("a swap from an old one", call(5..6, "a", Swap(1, "y".into()), stored(6, "y")), NO_FIT),
        ("a second create", call(5..6, "a", Create("y".into()), stored(6, "y")), NO_FIT),
        ("a later write with an earlier revision", call(5..6, "b", Update("y".into()), stored(4, "y")), NO_FIT),
        ("two keys with one revision", call(3..6, "b", Update("y".into()), stored(5, "y")), "another key's"),
        ("a delete that never shows", call(5..6, "a", Delete, Deleted), NO_FIT),
    ] {
        expect(case, &judge(vec![set("a", 5, "x")], &[write.clone(), other]), want);
    }
}

#[test]
fn an_unanswered_write_lands_once_at_any_later_time_or_never() {
    let write = |answer| call(2..3, "a", Update("x".into()), answer);
    let (old, new) = (|at| call(at..at + 1, "a", Get, stored(1, "")), |at| call(at..at + 1, "a", Get, stored(5, "x")));
    for (case, changes, calls, want) in [
        ("never", vec![], vec![write(Unknown), old(4)], ""),
        ("late", vec![set("a", 5, "x")], vec![write(Unknown), old(4), new(6)], ""),
        ("and is undone", vec![set("a", 5, "x")], vec![write(Unknown), new(4), old(6)], NO_FIT),
        ("before it was sent", vec![set("a", 5, "x")], vec![new(0), write(Unknown)], NO_FIT),
        ("twice", vec![set("a", 5, "x"), set("a", 7, "x")], vec![write(Unknown)], "already been applied"),
        ("although refused", vec![set("a", 5, "x")], vec![write(Conflict)], "was refused"),
    ] {
        expect(case, &judge(changes, &calls), want);
    }
}

#[test]
fn keys_share_one_order() {
    let calls = [
        call(0..9, "a", Update("x".into()), stored(5, "x")),
        call(0..9, "b", Update("y".into()), stored(6, "y")),
        call(1..2, "b", Get, stored(6, "y")),
        call(3..4, "a", Get, stored(1, "")),
    ];
    expect("each key alone is in order", &judge(vec![set("a", 5, "x"), set("b", 6, "y")], &calls), NO_FIT);
}

#[test]
fn a_deleted_key_stays_deleted() {
    for (answer, want) in [(Missing, ""), (stored(1, ""), NO_FIT)] {
        let calls = [call(0..1, "a", Delete, Deleted), call(2..3, "a", Get, answer)];
        expect("a read after a delete", &judge(vec![deleted(entry("a", 5, ""))], &calls), want);
    }
}

#[test]
fn a_blind_spot_excuses_only_what_it_can_hide() {
    let relist = || vec![list(9, [entry("b", 2, "")])];
    let unseen = [call(0..1, "a", Delete, Deleted), call(2..3, "a", Get, Missing)];
    expect("a delete that no watcher saw", &judge(relist(), &unseen), "");
    let stale = [call(0..1, "a", Update("x".into()), stored(5, "x")), call(2..3, "a", Get, stored(1, ""))];
    expect("a stale read", &judge(relist(), &stale), NO_FIT);
}
