//! No StatefulSet identity runs twice.
//!
//! The API can never show two pods of one name, so it is asked something else: whether a name was reused before its
//! node had said that the last holder had ended. The runtimes are asked what really ran.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use kelpie_api::Name;

use crate::chaos::history::{Change, Sighting, Verb};
use crate::chaos::journal::Journal;
use crate::chaos::workloads::DB;

pub fn check_api(pods: &Journal) -> Vec<String> {
    let (mut unaccounted, mut violations) = (HashMap::new(), Vec::new());
    for Change { verb, object: pod } in pods.changes().filter(|change| change.object.app == DB) {
        match verb {
            Verb::Deleted if !pod.node.is_empty() && !pod.finished => drop(unaccounted.insert(&pod.name, &pod.node)),
            Verb::Added => violations.extend(unaccounted.remove(&pod.name).map(|node| {
                let (name, revision) = (&pod.name, pod.revision);
                format!("{name} was created again at revision {revision}, before {node} had said that it had ended")
            })),
            _ => {}
        }
    }
    violations
}

/// All that is certain of one container's life. Nodes are not looked at in the same instant, so a container that
/// ended and one that then began may well be seen in one round.
struct Life<'a> {
    node: &'a Name,
    started_by: Duration,
    lasted_until: Duration,
}

/// The sightings hold only the StatefulSet's running containers, one for each pod.
pub fn check_runtimes(sightings: &[Sighting]) -> Vec<String> {
    let mut identities = BTreeMap::<&str, BTreeMap<&str, Life>>::new();
    for Sighting { node, began, ended, containers } in sightings {
        for container in containers {
            let first = Life { node, started_by: *ended, lasted_until: *began };
            let life = identities.entry(&container.pod).or_default().entry(&container.id).or_insert(first);
            life.lasted_until = *began;
        }
    }
    let mut violations = Vec::new();
    for (name, lives) in identities {
        let lives: Vec<&Life> = lives.values().collect();
        let pairs = lives.iter().enumerate().flat_map(|(index, a)| lives[..index].iter().map(move |b| (a, b)));
        for (a, b) in pairs.filter(|(a, b)| a.started_by <= b.lasted_until && b.started_by <= a.lasted_until) {
            let at = a.started_by.max(b.started_by);
            violations.push(format!("{name} was running both on {} and on {} at {at:.1?}", b.node, a.node));
        }
    }
    violations
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::chaos::checks::expect;
    use crate::chaos::cluster::Container;
    use crate::chaos::history::Object;
    use crate::chaos::history::sketch::*;

    #[test]
    fn a_name_is_reused_only_after_its_pod_has_ended() {
        for (case, node, finished, want) in
            [("ended", "n", true, ""), ("never placed", "", false, ""), ("forced", "n", false, "before n had said")]
        {
            let pod = |revision| Object { app: DB.into(), ..object("db-0", revision) };
            let last = Object { node: node.into(), finished, ..pod(3) };
            let streams = [stream([list(1, [pod(1)]), deleted(last), added(pod(4))])];
            expect(case, &check_api(&Journal::of(&streams)), want);
        }
    }

    #[test]
    fn two_containers_of_one_name_never_overlap() {
        let seen = |node: &str, pod: &str, second| Sighting {
            node: node.into(),
            began: Duration::from_secs(second),
            ended: Duration::from_secs(second + 1),
            containers: vec![Container { id: node.to_owned(), pod: pod.to_owned(), ..Container::default() }],
        };
        for (case, second, want) in [
            ("one after the other", seen("b", "db-0", 8), ""),
            ("a handover within one round", seen("b", "db-0", 6), ""),
            ("another name", seen("b", "db-1", 3), ""),
            ("both at once", seen("b", "db-0", 3), "db-0 was running both on a and on b"),
        ] {
            expect(case, &check_runtimes(&[seen("a", "db-0", 0), seen("a", "db-0", 6), second]), want);
        }
    }
}
