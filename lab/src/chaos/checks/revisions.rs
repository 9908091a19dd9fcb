//! Revisions name the order in which calls took effect, across all keys. Clients rely on that beyond the
//! linearizability of each key: a controller compares the revisions of different objects.
//!
//! With the order given, no search is needed. Each call gets a revision at which its answer was true, and which is not
//! before that of any call that had ended when it began. Taking the earliest such revision never harms a later call,
//! so one pass decides.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use kelpie_api::Name;

use crate::chaos::history::{Answer, Call, Request, Seen, Verb, Version};
use crate::chaos::journal::Journal;

/// The values of one key by revision; `None` where it was deleted.
type Versions<'a> = BTreeMap<u64, Option<&'a Name>>;

/// Values that are empty were there before the first call.
pub fn check(calls: &[Call], journal: &Journal) -> Vec<String> {
    let mut order = Order { keys: BTreeMap::new(), landed: BTreeMap::new(), journal, violations: Vec::new() };
    order.gather(calls);
    order.attribute(calls);

    let mut by_start: Vec<&Call> = calls.iter().collect();
    by_start.sort_by_key(|call| call.began);
    let (mut floor, mut open) = (0, BinaryHeap::new());
    for call in by_start {
        while let Some(&Reverse((_, revision))) = open.peek().filter(|Reverse((ended, _))| *ended < call.began) {
            floor = u64::max(floor, revision);
            open.pop();
        }
        match order.place(call, floor) {
            Some(_) if call.answer == Answer::Unknown => {}
            Some(revision) => open.push(Reverse((call.ended, revision))),
            None => order.violations.push(format!(
                "{} fits no revision from {floor} on, which an earlier answer had shown",
                describe(call)
            )),
        }
    }
    order.violations
}

fn describe(call: &Call) -> String {
    let Call { server, began, key, request, answer, .. } = call;
    format!("{request:?} of {key} on API server {server} at {began:.3?}, answered {answer:?},")
}

struct Order<'a> {
    keys: BTreeMap<&'a Name, Versions<'a>>,
    /// The revision of each write that took effect, by its key and its value.
    landed: BTreeMap<(&'a Name, Option<&'a Name>), u64>,
    journal: &'a Journal<'a>,
    violations: Vec<String>,
}

impl<'a> Order<'a> {
    /// Collects every version that anybody was told of.
    fn gather(&mut self, calls: &'a [Call]) {
        for (_, seen) in self.journal.steps() {
            match seen {
                Seen::List(_, state) => state.values().for_each(|it| self.note(&it.name, it.revision, Some(&it.value))),
                Seen::Change(change) => {
                    let value = (change.verb != Verb::Deleted).then_some(&change.object.value);
                    self.note(&change.object.name, change.object.revision, value);
                }
                Seen::Bookmark(_) => {}
            }
        }
        for call in calls {
            match &call.answer {
                Answer::Stored(version) => self.note(&call.key, version.revision, Some(&version.value)),
                Answer::Listed(_, entries) => {
                    entries.iter().for_each(|(key, version)| self.note(key, version.revision, Some(&version.value)));
                }
                _ => {}
            }
        }
    }

    fn note(&mut self, key: &'a Name, revision: u64, value: Option<&'a Name>) {
        let known = *self.keys.entry(key).or_default().entry(revision).or_insert(value);
        if known != value {
            self.violations.push(format!("{key} was both {known:?} and {value:?} at revision {revision}"));
        }
    }

    /// Every version must come from a call of its own that was not refused.
    fn attribute(&mut self, calls: &'a [Call]) {
        let writes = calls.iter().filter(|call| call.is_write());
        let writers: BTreeMap<_, _> = writes.map(|call| ((&call.key, call.value()), call)).collect();
        let mut owners = BTreeMap::new();
        for (&key, versions) in &self.keys {
            for (&revision, &value) in versions.iter().filter(|(_, value)| value.is_none_or(|text| !text.is_empty())) {
                let what = value.map_or("was deleted".to_owned(), |value| format!("became {value:?}"));
                let (earlier, rival) = (self.landed.insert((key, value), revision), owners.insert(revision, key));
                let why = match writers.get(&(key, value)).map(|call| &call.answer) {
                    None => "no client asked for that",
                    Some(Answer::Conflict | Answer::Missing) => "that write was refused",
                    Some(_) if earlier.is_some() => "that write had already been applied",
                    Some(_) if rival.is_some() => "another key's change has that revision",
                    Some(_) => continue,
                };
                self.violations.push(format!("{key} {what} at revision {revision}, but {why}"));
            }
        }
    }

    /// The earliest revision from `floor` on at which the call can have taken effect.
    fn place(&self, call: &Call, floor: u64) -> Option<u64> {
        let key = &call.key;
        match (&call.request, &call.answer) {
            (Request::Get | Request::List, Answer::Unknown) => Some(floor),
            (Request::Get, Answer::Stored(read)) => self.first(key, floor, |held| held == Some(read.revision)),
            (Request::List, Answer::Listed(revision, entries)) => {
                (*revision >= floor && self.list(key, *revision) == *entries).then_some(*revision)
            }
            (_, Answer::Missing) => self.first_or_unseen(key, floor, |held| held.is_none()),
            (Request::Swap(expected, _), Answer::Conflict) => {
                self.first_or_unseen(key, floor, |held| held != Some(*expected))
            }
            (Request::Create(_), Answer::Conflict) => self.first_or_unseen(key, floor, |held| held.is_some()),
            // A server may give up on a patch that keeps losing to others.
            (_, Answer::Conflict) => Some(floor),
            _ => self.place_write(call, floor),
        }
    }

    fn place_write(&self, call: &Call, floor: u64) -> Option<u64> {
        let Some(&revision) = self.landed.get(&(&call.key, call.value())) else {
            let is_unseen = call.answer == Answer::Deleted && !self.journal.covers(floor..u64::MAX);
            return (call.answer == Answer::Unknown || is_unseen).then_some(floor);
        };
        let before = self.held_at(&call.key, revision.saturating_sub(1));
        let applies = match call.request {
            Request::Create(_) => before.is_none(),
            Request::Swap(expected, _) => before == Some(expected),
            _ => before.is_some() || !self.journal.covers(0..revision),
        };
        (applies && revision > floor).then_some(revision)
    }

    /// The revision of the value that a key had at `revision`, if it had one.
    fn held_at(&self, key: &Name, revision: u64) -> Option<u64> {
        let (revision, value) = self.keys.get(key)?.range(..=revision).next_back()?;
        value.map(|_| *revision)
    }

    fn first(&self, key: &Name, floor: u64, fits: impl Fn(Option<u64>) -> bool) -> Option<u64> {
        let later = self.keys.get(key).into_iter().flat_map(|versions| versions.range(floor..).map(|(at, _)| *at));
        std::iter::once(floor).chain(later).find(|revision| fits(self.held_at(key, *revision)))
    }

    /// For an answer that names no version, and so may be about one that nobody saw.
    fn first_or_unseen(&self, key: &Name, floor: u64, fits: impl Fn(Option<u64>) -> bool) -> Option<u64> {
        let found = self.first(key, floor, fits);
        let since = self.held_at(key, floor).unwrap_or_default();
        if self.journal.covers(since..found.unwrap_or(u64::MAX)) { found } else { Some(floor) }
    }

    fn list(&self, prefix: &Name, revision: u64) -> Vec<(Name, Version)> {
        let keys = self.keys.range::<&Name, _>(prefix..).take_while(|(key, _)| key.starts_with(prefix.as_str()));
        keys.filter_map(|(&key, versions)| {
            let (&revision, &value) = versions.range(..=revision).next_back()?;
            Some((key.clone(), Version { revision, value: value?.clone() }))
        })
        .collect()
    }
}

#[cfg(test)]
mod tests;
