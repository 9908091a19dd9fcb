//! From an object to the root cause of its trouble. Each module judges some kinds: it says how an object is,
//! and which other object, if any, is to blame.

mod autoscaler;
mod batch;
mod container;
mod deletion;
mod deployment;
mod finding;
mod node;
mod other;
mod pod;
mod scheduling;
mod service;
mod storage;
#[cfg(test)]
mod tests;
mod workload;

use std::fmt;
use std::sync::Arc;

use kelpie_api::{Name, kinds};
use kelpie_client::Object;
use serde::Serialize;

pub use self::autoscaler::{Override, autoscaled};
pub use self::finding::{Finding, Health};
pub use self::pod::{glance, node_of};
pub use self::workload::Counts;
use crate::words::{Subject, printable};
use crate::world::World;

/// Owner references can form a chain of any length.
const MAX_CHAIN: usize = 32;

type Judge = fn(&World, &Arc<Object>) -> Finding;

/// How one object is. This looks at other objects only as far as it must to choose a lead.
pub fn examine(world: &World, object: &Arc<Object>) -> Finding {
    judge(object).unwrap_or(other::examine)(world, object)
}

/// As [`examine`] would have it, and quicker for a pod.
pub fn health(world: &World, object: &Arc<Object>) -> Health {
    known_health(world, object).unwrap_or_else(|| examine(world, object).health)
}

/// `None` for a kind that has no rules of its own.
fn known_health(world: &World, object: &Arc<Object>) -> Option<Health> {
    if object.kind.is(&kinds::POD) { Some(glance(world, object).0) } else { Some(judge(object)?(world, object).health) }
}

fn judge(object: &Object) -> Option<Judge> {
    Some(match (object.kind.group.as_str(), object.kind.kind.as_str()) {
        _ if object.meta.is_terminating() => deletion::examine,
        ("", "Pod") => pod::examine,
        ("", "Node") => node::examine,
        ("", "Service") => service::examine,
        ("", "PersistentVolumeClaim") => storage::claim,
        ("", "PersistentVolume") => storage::volume,
        ("apps", "Deployment") => deployment::examine,
        ("apps", "ReplicaSet" | "StatefulSet" | "DaemonSet") => workload::examine,
        ("batch", "Job") => batch::job,
        ("batch", "CronJob") => batch::cron_job,
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler::examine,
        ("policy", "PodDisruptionBudget") => other::budget,
        ("networking.k8s.io", "Ingress") => service::ingress,
        _ => return None,
    })
}

/// The answer of `kelpie why`.
#[derive(Serialize)]
pub struct Explanation {
    health: Health,
    /// The reason of the chain's last link.
    cause: &'static str,
    chain: Vec<Link>,
    /// What to do, starting with what mends the root cause.
    next: Vec<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Link {
    #[serde(flatten)]
    subject: Subject,
    health: Health,
    reason: &'static str,
    /// Continues a sentence that starts with the subject.
    text: String,
}

impl Explanation {
    pub(crate) fn of(world: &World, object: Arc<Object>) -> Self {
        let (mut chain, mut next, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        let mut seen: Vec<Name> = Vec::new();
        let mut lead = Some(object);
        while let Some(object) = lead.take().filter(|object| !seen.contains(&object.meta.uid)) {
            if seen.len() == MAX_CHAIN {
                notes.push(format!("The chain goes on: `kelpie why {}`.", Subject::of(&object).argument()));
                break;
            }
            let mut finding = examine(world, &object);
            if seen.is_empty() {
                finding = autoscaler::amend(world, &object, finding);
            }
            seen.push(object.meta.uid.clone());
            let Finding { health, reason, text, advice, .. } = finding;
            chain.push(Link { subject: Subject::of(&object), health, reason, text });
            next.splice(..0, advice);
            notes.extend(finding.notes);
            lead = finding.lead;
        }
        notes.dedup();
        let health = chain.iter().map(|link| link.health).max().unwrap_or(Health::Unknown);
        Self { health, cause: chain.last().map_or("", |link| link.reason), chain, next, notes }
    }

    pub(crate) fn culprit(&self) -> Option<&Subject> {
        self.chain.last().map(|link| &link.subject)
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.chain.first().map_or("", |link| &link.subject.namespace);
        for (depth, Link { subject, health, text, .. }) in self.chain.iter().enumerate() {
            let branch = if depth == 0 { String::new() } else { format!("{}└─ ", "   ".repeat(depth - 1)) };
            let verdict = if self.chain.len() == 1 && *health == Health::Healthy { "is healthy: it " } else { "" };
            writeln!(f, "{branch}{}.", printable(&format!("{} {verdict}{text}", subject.seen_from(namespace))))?;
        }
        for (index, advice) in self.next.iter().enumerate() {
            writeln!(f, "{}: {}", if index == 0 { "Next" } else { "  or" }, printable(advice))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}", printable(note)))
    }
}
