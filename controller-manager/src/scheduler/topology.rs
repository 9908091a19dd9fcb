//! Running counts of pods by topology domain, for affinity, anti-affinity and spread.
//!
//! Rules work both ways. A *census* counts the pods that a newcomer's rule is about; it is started when
//! first needed. A *stance* is a rule of pods that are already seated, and counts those that hold it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use kelpie_api::node::{Effect, Node, Toleration};
use kelpie_api::pod::{NodeSelector, Pod, PodAffinityTerm};
use kelpie_api::{Labels, Meta, Name, Selector};
use kelpie_client::{Change, Ref, View};

use crate::counts::adjust;
use crate::selector_index::SelectorIndex;

/// Beyond this many, all are dropped, and those still needed are started again.
const MAX_CENSUSES: usize = 4096;

pub type CensusId = usize;

/// The pods that a term is about.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subjects {
    pub selector: Selector,
    pub namespaces: Vec<Name>,
    pub namespace_selector: Option<Selector>,
}

impl Subjects {
    /// `None` for a term without a selector, which is about nobody.
    pub fn of(term: &PodAffinityTerm, holder: &Meta) -> Option<Self> {
        let own_only = term.namespaces.is_empty() && term.namespace_selector.is_none();
        Some(Self {
            selector: term.label_selector.clone()?,
            namespaces: if own_only { vec![holder.namespace.clone()] } else { term.namespaces.clone() },
            namespace_selector: term.namespace_selector.clone(),
        })
    }

    fn covers(&self, namespace: &Name, namespaces: &HashMap<Name, Labels>) -> bool {
        let selected = |selector: &Selector| selector.matches(namespaces.get(namespace).unwrap_or(&Labels::default()));
        self.namespaces.contains(namespace) || self.namespace_selector.as_ref().is_some_and(selected)
    }

    fn include(&self, pod: &Meta, namespaces: &HashMap<Name, Labels>) -> bool {
        self.covers(&pod.namespace, namespaces) && self.selector.matches(&pod.labels)
    }

    fn file<K: Clone + Ord + std::hash::Hash>(&self, index: &mut SelectorIndex<K>, owner: K) {
        let namespace = match &self.namespaces[..] {
            [only] if self.namespace_selector.is_none() => only.clone(),
            _ => Name::default(),
        };
        index.insert(owner, &namespace, &self.selector);
    }
}

/// The nodes that a spread constraint takes into account.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub required_labels: Vec<Name>,
    pub node_selector: Labels,
    pub node_affinity: Option<NodeSelector>,
    /// `None` if taints are ignored.
    pub tolerations: Option<Box<[Toleration]>>,
}

impl Scope {
    fn includes(&self, node: Ref<Node>) -> bool {
        let mut hard_taints = node.spec.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        self.required_labels.iter().all(|key| node.meta.labels.get(key).is_some())
            && node.meta.labels.includes(&self.node_selector)
            && self.node_affinity.as_ref().is_none_or(|required| required.matches(node.meta))
            && (self.tolerations.as_ref())
                .is_none_or(|all| hard_taints.all(|taint| all.iter().any(|one| one.tolerates(taint))))
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Query {
    /// A pod counts if it is among all of these. If there are none, no pod does.
    pub subjects: Vec<Subjects>,
    pub key: Name,
    /// Set for a spread constraint, which also leaves terminating pods out.
    pub scope: Option<Scope>,
}

impl Query {
    fn is_about(&self, pod: &Meta, namespaces: &HashMap<Name, Labels>) -> bool {
        !self.subjects.is_empty() && self.subjects.iter().all(|subjects| subjects.include(pod, namespaces))
    }

    fn domain_of<'a>(&self, pod: &Meta, node: Ref<'a, Node>, namespaces: &HashMap<Name, Labels>) -> Option<&'a str> {
        let in_scope = self.scope.as_ref().is_none_or(|scope| !pod.is_terminating() && scope.includes(node));
        node.meta.labels.get(&self.key).filter(|_| in_scope && self.is_about(pod, namespaces))
    }
}

/// A number of pods for each value of one node label.
#[derive(Default)]
pub struct Domains {
    /// The hasher is fixed so that the same history gives the same placements.
    counts: std::collections::HashMap<Name, u32, FixedState>,
    /// For each count above zero, how many domains have it.
    histogram: BTreeMap<u32, usize>,
}

impl Domains {
    pub fn count(&self, domain: &str) -> u32 {
        self.counts.get(domain).copied().unwrap_or(0)
    }

    pub fn occupied(&self) -> impl ExactSizeIterator<Item = &Name> {
        self.counts.keys()
    }

    /// The lowest count, given how many domains there are in all.
    pub fn least(&self, domains: usize) -> u32 {
        self.histogram.keys().next().copied().filter(|_| self.counts.len() >= domains).unwrap_or(0)
    }

    fn adjust(&mut self, domain: &str, sign: i32) {
        let count = adjust(&mut self.counts, domain.into(), sign);
        let before = count.wrapping_add_signed(-sign);
        if let Some(domains) = self.histogram.get_mut(&before) {
            *domains -= 1;
            if *domains == 0 {
                self.histogram.remove(&before);
            }
        }
        if count > 0 {
            *self.histogram.entry(count).or_default() += 1;
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Stance {
    subjects: Subjects,
    pub key: Name,
    /// How much its holders attract their subjects; `None` if they forbid them.
    pub weight: Option<i32>,
}

#[derive(Default)]
pub struct Topology {
    /// Set whenever a count changes or is forgotten.
    pub changed: bool,
    namespaces: HashMap<Name, Labels>,
    censuses: Vec<(Arc<Query>, Domains)>,
    census_ids: HashMap<Arc<Query>, CensusId>,
    census_index: SelectorIndex<CensusId>,
    domain_counts: HashMap<(Name, Scope), usize>,
    stances: HashMap<Arc<Stance>, Domains>,
    stance_index: SelectorIndex<Arc<Stance>>,
}

impl Topology {
    pub fn observe_namespace(&mut self, change: &Change) {
        let meta = &change.object().meta;
        let before = match change.after() {
            Some(_) => self.namespaces.insert(meta.name.clone(), meta.labels.clone()),
            None => self.namespaces.remove(&meta.name),
        };
        if before.as_ref() != change.after().map(|namespace| &namespace.meta.labels) {
            self.changed = true;
            let mut subjects = self.censuses.iter().flat_map(|(query, _)| &query.subjects);
            if subjects.any(|subjects| subjects.namespace_selector.is_some()) {
                self.forget_censuses();
            }
        }
    }

    /// Must not be called while a [`CensusId`] is in use.
    pub fn trim(&mut self) {
        if self.censuses.len() > MAX_CENSUSES {
            self.forget_censuses();
        }
    }

    fn forget_censuses(&mut self) {
        (self.censuses, self.census_ids, self.census_index, self.domain_counts) = Default::default();
        self.changed = true;
    }

    pub fn forget_domains(&mut self) {
        self.domain_counts.clear();
    }

    /// `node_of` says where the pod with a UID is seated.
    pub fn census<'a>(
        &mut self,
        query: Query,
        view: &View,
        node_of: impl Fn(&Name) -> Option<Ref<'a, Node>>,
    ) -> CensusId {
        if let Some(id) = self.census_ids.get(&query) {
            return *id;
        }
        let (id, query, mut domains) = (self.censuses.len(), Arc::new(query), Domains::default());
        if let Some(subjects) = query.subjects.first() {
            let mut namespaces: Vec<&Name> = subjects.namespaces.iter().collect();
            if subjects.namespace_selector.is_some() {
                namespaces.extend(self.namespaces.keys().filter(|name| subjects.covers(name, &self.namespaces)));
            }
            namespaces.sort();
            namespaces.dedup();
            for pod in namespaces.into_iter().flat_map(|namespace| view.select::<Pod>(namespace, &subjects.selector)) {
                let domain = node_of(&pod.meta.uid).and_then(|node| query.domain_of(pod.meta, node, &self.namespaces));
                domain.into_iter().for_each(|domain| domains.adjust(domain, 1));
            }
            subjects.file(&mut self.census_index, id);
        }
        self.census_ids.insert(query.clone(), id);
        self.censuses.push((query, domains));
        id
    }

    /// The label that a census goes by, and its counts.
    pub fn counts(&self, id: CensusId) -> (&Name, &Domains) {
        let (query, domains) = &self.censuses[id];
        (&query.key, domains)
    }

    pub fn would_count(&self, id: CensusId, pod: &Meta) -> bool {
        self.censuses[id].0.is_about(pod, &self.namespaces)
    }

    pub fn domain_count<'a>(&mut self, id: CensusId, nodes: impl Iterator<Item = Ref<'a, Node>>) -> usize {
        let Query { key, scope: Some(scope), .. } = &*self.censuses[id].0 else { return 0 };
        *self.domain_counts.entry((key.clone(), scope.clone())).or_insert_with(|| {
            let values = nodes.filter(|node| scope.includes(*node)).filter_map(|node| node.meta.labels.get(key));
            values.collect::<HashSet<_>>().len()
        })
    }

    /// What seated pods think of a newcomer.
    pub fn stances_towards(&self, pod: &Meta) -> impl Iterator<Item = (&Stance, &Domains)> {
        let candidates = self.stance_index.candidates(&pod.namespace, &pod.labels).into_iter();
        candidates
            .filter(|stance| stance.subjects.include(pod, &self.namespaces))
            .map(|one| (&**one, &self.stances[one]))
    }

    /// Counts a pod in if `sign` is 1, and out if it is -1.
    pub fn count(&mut self, pod: Ref<Pod>, node: Ref<Node>, sign: i32) {
        for id in self.census_index.candidates(&pod.meta.namespace, &pod.meta.labels) {
            let (query, domains) = &mut self.censuses[*id];
            if let Some(domain) = query.domain_of(pod.meta, node, &self.namespaces) {
                domains.adjust(domain, sign);
                self.changed = true;
            }
        }
        for stance in stances_of(pod) {
            let Some(domain) = node.meta.labels.get(&stance.key) else { continue };
            let stance = Arc::new(stance);
            let domains = self.stances.entry(stance.clone()).or_insert_with(|| {
                stance.subjects.file(&mut self.stance_index, stance.clone());
                Domains::default()
            });
            domains.adjust(domain, sign);
            if domains.counts.is_empty() {
                self.stances.remove(&stance);
                self.stance_index.remove(&stance);
            }
            self.changed |= stance.weight.is_none();
        }
    }
}

fn stances_of(pod: Ref<'_, Pod>) -> impl Iterator<Item = Stance> {
    let terms = pod.value.spec.affinity.iter().flat_map(|affinity| {
        let (near, apart) = (&affinity.pod_affinity, &affinity.pod_anti_affinity);
        // What a seated pod required cannot be required of its subjects, so it only draws them a little.
        (near.required.iter().map(|term| (term, Some(1))))
            .chain(apart.required.iter().map(|term| (term, None)))
            .chain(near.preferred.iter().map(|term| (&term.pod_affinity_term, Some(term.weight))))
            .chain(apart.preferred.iter().map(|term| (&term.pod_affinity_term, Some(-term.weight))))
    });
    terms.filter_map(move |(term, weight)| {
        Some(Stance { subjects: Subjects::of(term, pod.meta)?, key: term.topology_key.clone(), weight })
    })
}
