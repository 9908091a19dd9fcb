//! Which scenarios there are, and which of them share a cluster.

use super::{Measurement, Settings, Size, Target};

/// In the order of running: each leaves the cluster as the next needs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scenario {
    Burst,
    Replace,
    Churn,
    Rollout,
    Soak,
    NodeLoss,
    Cascade,
    Large,
    Restart,
    Idle,
    Start,
    Custom,
    Watchers,
    Writes,
}

impl Scenario {
    pub const ALL: [Self; 14] = [
        Self::Burst,
        Self::Replace,
        Self::Churn,
        Self::Rollout,
        Self::Soak,
        Self::NodeLoss,
        Self::Cascade,
        Self::Large,
        Self::Restart,
        Self::Idle,
        Self::Start,
        Self::Custom,
        Self::Watchers,
        Self::Writes,
    ];

    pub fn name(self) -> &'static str {
        self.text().0
    }

    pub fn about(self) -> &'static str {
        self.text().1
    }

    fn text(self) -> (&'static str, &'static str) {
        match self {
            Self::Burst => ("burst", "Deployments of 100 pods, all created at once"),
            Self::Replace => ("replace", "Pods deleted and replaced, 20 a second, in a loaded cluster"),
            Self::Churn => ("churn", "Pods deleted and replaced at the churn rate"),
            Self::Rollout => ("rollout", "A rolling update of a further Deployment with a tenth of the pods"),
            Self::Soak => ("soak", "A long churn, with latency, memory and disk over time"),
            Self::NodeLoss => ("node-loss", "A twentieth of the nodes fall silent, and their pods are replaced"),
            Self::Cascade => ("cascade", "All Deployments deleted at once, until their pods are gone"),
            Self::Large => ("large", "One Deployment of all the pods"),
            Self::Restart => ("restart", "`kelpie up` until it is ready, with all the pods stored"),
            Self::Idle => ("idle", "CPU and memory with three nodes and no pods"),
            Self::Start => ("start", "`kelpie up` in an empty folder with three nodes, until it is ready"),
            Self::Custom => ("custom", "A custom resource is created, and an operator answers in its status"),
            Self::Watchers => ("watchers", "Each of a stream of changes reaches every one of many watchers"),
            Self::Writes => ("writes", "Many clients create ConfigMaps of 2 KB"),
        }
    }

    /// Only a cluster that the benchmark has started is its to start again.
    pub fn needs_own_cluster(self) -> bool {
        matches!(self, Self::Start | Self::Restart)
    }

    /// What a cluster holds for it. Those with the same answer share one.
    fn company(self) -> Company {
        match self {
            Self::Idle | Self::Start => Company::ThreeNodes,
            Self::Custom | Self::Watchers | Self::Writes => Company::Nothing,
            _ => Company::Pods,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Company {
    Pods,
    ThreeNodes,
    Nothing,
}

/// What one session is to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Sitting {
    /// Unknown for a given cluster.
    pub members: Option<u16>,
    pub size: Size,
    pub scenarios: Vec<Scenario>,
}

impl Sitting {
    pub fn blank(&self, scenario: Scenario) -> Measurement {
        let Size { pods, nodes } = self.size;
        Measurement { scenario: scenario.name().to_owned(), members: self.members, nodes, pods, ..<_>::default() }
    }
}

pub fn sittings(settings: &Settings) -> Vec<Sitting> {
    let own = match &settings.target {
        Target::Own(own) => Some(&own.members[..]),
        Target::Given { .. } => None,
    };
    arrange(&settings.scenarios, &settings.sizes, own)
}

fn arrange(wanted: &[Scenario], sizes: &[Size], own_members: Option<&[u16]>) -> Vec<Sitting> {
    let chosen: Vec<Scenario> = Scenario::ALL.into_iter().filter(|it| wanted.contains(it)).collect();
    let replicated = chosen.iter().copied().filter(|it| matches!(it, Scenario::Burst | Scenario::Writes)).collect();
    let passes = match own_members {
        None => vec![(None, chosen)],
        Some([]) => vec![(Some(1), chosen), (Some(3), replicated)],
        Some(members) => members.iter().map(|members| (Some(*members), chosen.clone())).collect(),
    };
    let small = [(Company::ThreeNodes, Size { pods: 0, nodes: 3 }), (Company::Nothing, Size { pods: 0, nodes: 0 })];
    let mut sittings = Vec::new();
    for (members, scenarios) in passes {
        for (company, size) in small.into_iter().chain(sizes.iter().map(|size| (Company::Pods, *size))) {
            let scenarios: Vec<_> = scenarios.iter().copied().filter(|it| it.company() == company).collect();
            sittings.extend((!scenarios.is_empty()).then_some(Sitting { members, size, scenarios }));
        }
    }
    sittings
}

#[cfg(test)]
mod tests {
    use super::Scenario::*;
    use super::*;

    #[test]
    fn scenarios_run_in_their_own_order_once_for_each_size_that_matters_to_them() {
        let sizes = [Size { pods: 10, nodes: 1 }, Size { pods: 20, nodes: 2 }];
        let told = |members| -> Vec<String> {
            let tell = |it: Sitting| format!("{} {} {:?}", it.members.unwrap_or(0), it.size.pods, it.scenarios);
            arrange(&[Cascade, Writes, Burst, Cascade], &sizes, members).into_iter().map(tell).collect()
        };
        assert_eq!(told(None), ["0 0 [Writes]", "0 10 [Burst, Cascade]", "0 20 [Burst, Cascade]"]);
        assert_eq!(told(Some(&[5])), ["5 0 [Writes]", "5 10 [Burst, Cascade]", "5 20 [Burst, Cascade]"]);
        assert_eq!(told(Some(&[]))[3..], ["3 0 [Writes]", "3 10 [Burst]", "3 20 [Burst]"]);
    }
}
