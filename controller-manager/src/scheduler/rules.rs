//! A pod's rules about other pods, and theirs about it, as checks on a node's labels.

use kelpie_api::pod::{Pod, PodAffinityTerm, TopologySpread};
use kelpie_api::{Labels, Meta, Name, Operator, Requirement};
use kelpie_client::{Ref, View};

use super::cluster::Cluster;
use super::obstacle::Obstacle;
use super::topology::{CensusId, Domains, Query, Scope, Subjects, Topology};

/// What a rule asks of the count in a node's domain.
#[derive(Clone, Copy)]
enum Test {
    /// At most `skew` above the lowest of `domains` counts.
    Within {
        skew: u32,
        domains: usize,
    },
    /// As low as may be.
    Even,
    /// Above zero.
    Near,
    /// Anything, provided that the node has the label.
    Labelled,
    Zero(Obstacle),
    /// As high as may be, or as low if the weight is negative.
    Weighted(i32),
}

/// One pod's own rules. They hold for a whole turn, while the counts move.
pub struct Rules(Vec<(CensusId, Test)>);

/// A rule, with the counts of this moment.
pub struct Check<'a> {
    pub key: &'a Name,
    counts: &'a Domains,
    test: Test,
}

/// How well a node does by the rules that are only wishes.
#[derive(Clone, Copy, Default)]
pub struct Fit {
    pub attraction: i64,
    pub crowding: u64,
}

impl Rules {
    pub fn of(pod: Ref<Pod>, cluster: &mut Cluster, view: &View) -> Self {
        cluster.topology.trim();
        let mut rules = Vec::new();
        for spread in &pod.spec.topology_spread_constraints {
            let census = cluster.census(spread_query(pod, spread), view);
            rules.push((census, spread_test(pod.meta, spread, census, cluster)));
        }
        let Some(affinity) = &pod.spec.affinity else { return Self(rules) };
        let (near, apart) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
        let mut add = |about: &[PodAffinityTerm], term: &PodAffinityTerm, test| {
            let subjects: Option<_> = about.iter().map(|term| Subjects::of(term, pod.meta)).collect();
            let query = Query { subjects: subjects.unwrap_or_default(), key: term.topology_key.clone(), scope: None };
            rules.push((cluster.census(query, view), test));
        };
        // As upstream, required terms are met only by a pod that meets them all.
        near.required.iter().for_each(|term| add(&near.required, term, Test::Near));
        let preferred = [(&near.preferred, 1), (&apart.preferred, -1)].into_iter().flat_map(|(terms, sign)| {
            terms.iter().map(move |term| (&term.pod_affinity_term, Test::Weighted(sign * term.weight)))
        });
        for (term, test) in
            apart.required.iter().map(|term| (term, Test::Zero(Obstacle::AntiAffinity))).chain(preferred)
        {
            add(std::slice::from_ref(term), term, test);
        }
        Self(rules)
    }

    /// The node labels that the rules go by.
    pub fn keys<'a>(&self, topology: &'a Topology) -> impl Iterator<Item = &'a Name> {
        self.0.iter().map(|(census, _)| topology.counts(*census).0)
    }

    pub fn checks<'a>(&self, pod: &Meta, topology: &'a Topology) -> Vec<Check<'a>> {
        // The first of a group that must stay together has nobody to join.
        let mut near = self.0.iter().filter(|(_, test)| matches!(test, Test::Near));
        let is_first = near
            .all(|(census, _)| topology.counts(*census).1.occupied().len() == 0 && topology.would_count(*census, pod));
        let own = self.0.iter().map(|&(census, test)| {
            let (key, counts) = topology.counts(census);
            Check { key, counts, test: if is_first && matches!(test, Test::Near) { Test::Labelled } else { test } }
        });
        let others = topology.stances_towards(pod).map(|(stance, counts)| Check {
            key: &stance.key,
            counts,
            test: stance.weight.map_or(Test::Zero(Obstacle::Repelled), Test::Weighted),
        });
        own.chain(others).collect()
    }
}

impl Check<'_> {
    /// The lowest count, if this bounds the skew above it.
    pub fn floor(&self) -> Option<u32> {
        if let Test::Within { domains, .. } = self.test { Some(self.counts.least(domains)) } else { None }
    }

    /// The domains that this draws the pod to.
    pub fn attractions(&self) -> impl Iterator<Item = &Name> {
        matches!(self.test, Test::Weighted(1..)).then(|| self.counts.occupied()).into_iter().flatten()
    }
}

pub fn judge<'a>(checks: impl IntoIterator<Item = &'a Check<'a>>, node: &Labels) -> Result<Fit, Obstacle> {
    let mut fit = Fit::default();
    for Check { key, counts, test } in checks {
        match (*test, node.get(key).map(|domain| counts.count(domain))) {
            (Test::Within { .. }, None) => return Err(Obstacle::SpreadLabel),
            (Test::Within { skew, domains }, Some(count)) if count - count.min(counts.least(domains)) > skew => {
                return Err(Obstacle::Spread);
            }
            (Test::Near, None | Some(0)) | (Test::Labelled, None) => return Err(Obstacle::Affinity),
            (Test::Zero(obstacle), Some(1..)) => return Err(obstacle),
            (Test::Even, count) => fit.crowding += u64::from(count.unwrap_or(u32::MAX)),
            (Test::Weighted(weight), Some(count)) => fit.attraction += i64::from(weight) * i64::from(count),
            _ => {}
        }
    }
    Ok(fit)
}

fn spread_test(pod: &Meta, spread: &TopologySpread, census: CensusId, cluster: &mut Cluster) -> Test {
    if spread.when_unsatisfiable == "ScheduleAnyway" {
        return Test::Even;
    }
    let domains = cluster.domain_count(census);
    // With too few domains, the missing ones count as empty.
    let domains = domains.max(spread.min_domains.and_then(|least| least.try_into().ok()).unwrap_or(0));
    let itself = u32::from(cluster.topology.would_count(census, pod));
    Test::Within { skew: spread.max_skew.unsigned_abs().saturating_sub(itself), domains }
}

fn spread_query(pod: Ref<Pod>, spread: &TopologySpread) -> Query {
    let spec = &pod.spec;
    let selector = spread.label_selector.clone().map(|mut selector| {
        selector.requirements.extend(spread.match_label_keys.iter().filter_map(|key| {
            let values = vec![pod.meta.labels.get(key)?.into()];
            Some(Requirement { key: key.clone(), operator: Operator::In, values })
        }));
        selector
    });
    // Here, unlike elsewhere, an empty selector counts nobody.
    let subjects = selector.filter(|selector| !selector.is_empty()).map(|selector| Subjects {
        selector,
        namespaces: vec![pod.meta.namespace.clone()],
        namespace_selector: None,
    });
    let alike =
        spec.topology_spread_constraints.iter().filter(|other| other.when_unsatisfiable == spread.when_unsatisfiable);
    let selects = spread.node_affinity_policy != "Ignore";
    let scope = Scope {
        required_labels: alike.map(|other| other.topology_key.clone()).collect(),
        node_selector: if selects { spec.node_selector.clone() } else { Labels::default() },
        node_affinity: spec.affinity.as_ref().filter(|_| selects).and_then(|all| all.node_affinity.required.clone()),
        tolerations: (spread.node_taints_policy == "Honor").then(|| spec.tolerations.clone()),
    };
    Query { subjects: subjects.into_iter().collect(), key: spread.topology_key.clone(), scope: Some(scope) }
}
