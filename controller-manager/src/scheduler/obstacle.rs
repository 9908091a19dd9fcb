//! Why a node will not do, in the words that people and autoscalers know from upstream.

use std::collections::BTreeMap;

/// In the order in which they are checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NotNamed,
    Cordoned,
    Taint,
    NodeAffinity,
    Ports,
    Resources,
    ClaimInUse,
    VolumeElsewhere,
    NoVolume,
    SpreadLabel,
    Spread,
    Affinity,
    AntiAffinity,
    Repelled,
}

impl Obstacle {
    pub fn text(self) -> &'static str {
        match self {
            Self::NotNamed => "node(s) didn't satisfy plugin(s) [NodeAffinity]",
            Self::Cordoned => "node(s) were unschedulable",
            Self::Taint => "node(s) had untolerated taint(s)",
            Self::NodeAffinity => "node(s) didn't match Pod's node affinity/selector",
            Self::Ports => "node(s) didn't have free ports for the requested pod ports",
            Self::Resources => "Insufficient",
            Self::ClaimInUse => {
                "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
            }
            Self::VolumeElsewhere => "node(s) didn't match PersistentVolume's node affinity",
            Self::NoVolume => "node(s) didn't find available persistent volumes to bind",
            Self::SpreadLabel => "node(s) didn't match pod topology spread constraints (missing required label)",
            Self::Spread => "node(s) didn't match pod topology spread constraints",
            Self::Affinity => "node(s) didn't match pod affinity rules",
            Self::AntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Self::Repelled => "node(s) didn't satisfy existing pods anti-affinity rules",
        }
    }

    /// Whether a pod that comes or goes on *another* node could clear it.
    pub fn depends_on_other_nodes(self) -> bool {
        matches!(self, Self::ClaimInUse | Self::Spread | Self::Affinity | Self::AntiAffinity | Self::Repelled)
    }
}

/// Why no node will do.
pub struct Diagnosis {
    pub message: String,
    pub depends_on_pods: bool,
}

impl Diagnosis {
    pub fn whatever_the_node(nodes: usize, cause: &str) -> Self {
        let message = match nodes {
            0 => "no nodes available to schedule pods".to_owned(),
            _ => format!("0/{nodes} nodes are available: {cause}."),
        };
        Self { message, depends_on_pods: false }
    }

    /// `counts` has the number of nodes for each obstacle, and for `Resources` for each resource.
    pub fn from_counts(nodes: usize, counts: &BTreeMap<(Obstacle, &str), usize>) -> Self {
        let cause = |(&(obstacle, resource), count): (&(Obstacle, &str), &usize)| match resource {
            "" => format!("{count} {}", obstacle.text()),
            "pods" => format!("{count} Too many pods"),
            _ => format!("{count} {} {resource}", obstacle.text()),
        };
        let mut causes: Vec<String> = counts.iter().map(cause).collect();
        causes.sort();
        let depends_on_pods = counts.keys().any(|(obstacle, _)| obstacle.depends_on_other_nodes());
        Self { depends_on_pods, ..Self::whatever_the_node(nodes, &causes.join(", ")) }
    }
}
