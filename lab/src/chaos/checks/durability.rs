//! No acknowledged write is lost: at the end, every API server holds it or something later.

use std::collections::{BTreeMap, BTreeSet};

use crate::chaos::history::{Answer, Call, Request, State};

/// `finals` holds each server's list of ConfigMaps, or `None` if it could not be read.
pub fn check(calls: &[Call], finals: &[Option<State>]) -> Vec<String> {
    let mut newest = BTreeMap::new();
    for (key, version) in calls.iter().filter_map(|call| Some((&call.key, call.written()?))) {
        let known = newest.entry(key).or_insert(version);
        *known = std::cmp::max_by_key(*known, version, |version| version.revision);
    }
    let deletes = || calls.iter().filter(|call| call.request == Request::Delete);
    let may_be_gone: BTreeSet<_> = deletes()
        .filter(|call| matches!(call.answer, Answer::Deleted | Answer::Unknown))
        .map(|call| &call.key)
        .collect();

    let mut violations = Vec::new();
    for (server, state) in finals.iter().enumerate() {
        let Some(state) = state else {
            violations.push(format!("API server {server} does not answer, so it cannot show what it has kept"));
            continue;
        };
        for (key, written) in &newest {
            let found = match state.get(*key) {
                None if may_be_gone.contains(key) => continue,
                None => "nothing".to_owned(),
                Some(held) if held.revision > written.revision || held.version() == **written => continue,
                Some(held) => format!("{:?} from revision {}", held.value, held.revision),
            };
            let (value, revision) = (&written.value, written.revision);
            violations.push(format!(
                "{key} was acknowledged as {value:?} at revision {revision}, but API server {server} holds {found}"
            ));
        }
        let undone = deletes().filter(|call| call.answer == Answer::Deleted && state.contains_key(&call.key));
        violations
            .extend(undone.map(|call| format!("{} was deleted, but API server {server} still holds it", call.key)));
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::checks::expect;
    use crate::chaos::history::sketch::*;
    use crate::chaos::history::state_of;

    #[test]
    fn finds_what_was_acknowledged_and_is_not_there() {
        for (case, delete, held, want) in [
            ("kept", None, Some(entry("a", 7, "new")), ""),
            ("overwritten by an unanswered write", None, Some(entry("a", 9, "newer")), ""),
            ("gone", None, None, "holds nothing"),
            ("rolled back", None, Some(entry("a", 5, "old")), "holds \"old\" from revision 5"),
            ("another value under its revision", None, Some(entry("a", 7, "other")), "holds \"other\""),
            ("deleted", Some(Answer::Deleted), None, ""),
            ("perhaps deleted", Some(Answer::Unknown), None, ""),
            ("gone before its delete", Some(Answer::Missing), None, "holds nothing"),
            ("back from the dead", Some(Answer::Deleted), Some(entry("a", 7, "new")), "still holds it"),
        ] {
            let mut calls = vec![
                call(0..3, "a", Request::Update("new".into()), stored(7, "new")),
                call(1..4, "a", Request::Update("old".into()), stored(5, "old")),
            ];
            calls.extend(delete.map(|answer| call(5..6, "a", Request::Delete, answer)));
            expect(case, &check(&calls, &[Some(state_of(held))]), want);
        }
        expect("a silent server", &check(&[], &[Some(State::new()), None]), "API server 1 does not answer");
    }
}
