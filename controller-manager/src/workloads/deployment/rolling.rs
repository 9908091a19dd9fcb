//! The arithmetic of RollingUpdate and Recreate, and of scaling in the middle of either.

use std::cmp::Reverse;

use kelpie_api::pod::Pod;
use kelpie_client::View;

use super::model::{self, StrategyType};
use super::versions::{DESIRED_REPLICAS, MAX_REPLICAS, Versions};

/// The size with which the current version's ReplicaSet is created.
pub fn first_size(versions: &Versions) -> i64 {
    let spec = &versions.deployment.spec;
    match spec.strategy.kind {
        _ if versions.head().is_none() => spec.replicas,
        StrategyType::RollingUpdate if versions.are_drained() => room(versions).min(spec.replicas),
        _ => 0,
    }
}

/// How many more pods the surge allows.
fn room(versions: &Versions) -> i64 {
    let spec = &versions.deployment.spec;
    (spec.replicas + spec.max_surge() - versions.total()).max(0)
}

pub fn roll(versions: &mut Versions) {
    let Some(current) = versions.head() else { return };
    let spec = &versions.deployment.value.spec;
    versions[current].size = (versions[current].size + room(versions)).min(spec.replicas);
    shrink(versions, spec.min_available(), |index| if index == current { spec.replicas } else { 0 });
}

/// Brings the versions that are larger than their `target` closer to it, oldest first, while
/// `min_available` pods stay available.
pub fn shrink(versions: &mut Versions, min_available: i64, target: impl Fn(usize) -> i64) {
    let (large, rest): (Vec<usize>, Vec<usize>) = versions.indexes().partition(|&i| versions[i].size > target(i));
    // Unavailable pods go first, since nothing is lost with them. But they may yet recover, so they too
    // go only as far as the new pods have proved themselves.
    let unproven: i64 = rest.iter().map(|&index| versions[index].size - versions[index].available()).sum();
    let mut allowed = versions.total() - unproven - min_available;
    for &index in &large {
        let version = &mut versions[index];
        let cut = (version.size - version.available().max(target(index))).min(allowed).max(0);
        version.size -= cut;
        allowed -= cut;
    }
    let mut spare = versions.iter().map(|version| version.available()).sum::<i64>() - min_available;
    for index in large {
        let cut = (versions[index].size - target(index)).min(spare).max(0);
        versions[index].size -= cut;
        spare -= cut;
    }
}

pub fn recreate(versions: &mut Versions, view: &View) {
    let Some(current) = versions.head() else { return };
    let mut clear = true;
    for index in 0..current {
        let old = &mut versions[index];
        old.awaited = !old.is_in_use() && view.controlled_by::<Pod>(old.set.object).any(|pod| !pod.is_finished());
        clear &= !old.is_in_use() && !old.awaited;
        old.size = 0;
    }
    if clear {
        versions[current].size = versions.deployment.spec.replicas;
    }
}

/// Follows a change of `replicas` without advancing the rollout. Returns whether that took a write.
pub fn follow_scale(versions: &mut Versions) -> bool {
    let spec = &versions.deployment.value.spec;
    let active: Vec<usize> = versions.indexes().filter(|&index| versions[index].size > 0).collect();
    let is_outdated = |&index: &usize| {
        model::number(versions[index].set.meta, DESIRED_REPLICAS).is_some_and(|desired| desired != spec.replicas)
    };
    let rescaled = active.iter().any(is_outdated);
    let is_finished = |index: usize| versions.is_current(index) && versions[index].available() >= spec.replicas;
    match (active.as_slice(), versions.head()) {
        // A Recreate that was paused while it waited for old pods has to go on waiting.
        ([], Some(head)) if spec.paused && (spec.strategy.kind != StrategyType::Recreate || is_idle(versions)) => {
            versions[head].size = spec.replicas;
        }
        ([only], _) if rescaled || spec.paused => versions[*only].size = spec.replicas,
        (_, Some(head)) if rescaled && is_finished(head) && !spec.strategy.is_gated() => {
            active.iter().for_each(|&index| versions[index].size = if index == head { spec.replicas } else { 0 });
        }
        _ if rescaled && spec.strategy.kind == StrategyType::RollingUpdate => scale_in_proportion(versions, active),
        _ => {}
    }
    versions.scaled = true;
    rescaled || versions.iter().any(|version| version.size != version.set.spec.replicas)
}

/// Whether the Deployment's sets were emptied by scaling it to nothing, not by a rollout.
fn is_idle(versions: &Versions) -> bool {
    let head = versions.iter().next_back();
    head.is_some_and(|head| model::number(head.set.meta, DESIRED_REPLICAS) == Some(0))
}

/// Every version keeps its share, so that scaling neither hastens a bad rollout nor undoes a good one.
fn scale_in_proportion(versions: &mut Versions, mut active: Vec<usize>) {
    let spec = &versions.deployment.value.spec;
    let (allowed, total) = (if spec.replicas > 0 { spec.replicas + spec.max_surge() } else { 0 }, versions.total());
    let mut left = allowed - total;
    // The largest first; among equals, the newest gains first and the oldest loses first.
    active.sort_by_key(|&index| (Reverse(versions[index].size), -left.signum() * index as i64));
    for &index in &active {
        let version = &mut versions[index];
        let before = model::number(version.set.meta, MAX_REPLICAS).filter(|before| *before > 0).unwrap_or(total);
        let share = (version.size as f64 * allowed as f64 / before as f64).round() as i64;
        let change = (share - version.size).clamp(left.min(0), left.max(0));
        version.size += change;
        left -= change;
    }
    for index in active {
        let change = left.max(-versions[index].size);
        versions[index].size += change;
        left -= change;
    }
}
