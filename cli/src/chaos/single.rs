//! One fault on request, which stays until it is healed.

use anyhow::{Context, Result};
use futures_util::future::join_all;
use kelpie_lab::chaos::{Action, Cluster, Layout, Role, Service};

use crate::exit::Failure;

/// A frozen container cannot be started, and a dead one has no rules to remove.
const HEALING_ORDER: [Action; 3] = [Action::Pause, Action::Kill, Action::Partition];

/// The name must be that of a service of the role, if one is given.
pub enum Request {
    Strike(Action, Option<Role>, String),
    Heal(Option<Role>, Option<String>),
}

impl Request {
    /// Returns what to tell the user.
    pub async fn carry_out(self, cluster: &impl Cluster) -> Result<String> {
        match self {
            Self::Strike(action, role, name) => {
                ensure_possible(cluster.layout(), action)?;
                let victim = find(cluster, role, &name).await?;
                cluster.strike(action, &victim).await.with_context(|| format!("cannot {} {victim}", action.name()))?;
                let state = match action {
                    Action::Kill => "down",
                    Action::Pause => "paused",
                    Action::Partition => "cut off",
                };
                let remedy = if role == Some(Role::Node) { "revive-node" } else { "heal" };
                Ok(format!("{victim} is {state}. `kelpie chaos {remedy} {victim}` brings it back."))
            }
            Self::Heal(role, Some(name)) => {
                let patient = find(cluster, role, &name).await?;
                heal(cluster, &patient).await?;
                Ok(format!("{patient} is running."))
            }
            Self::Heal(_, None) => {
                let all = cluster.layout().services.iter().map(|service| heal(cluster, service));
                join_all(all).await.into_iter().collect::<Result<()>>()?;
                Ok("Every service and node is running, and no fault is left.".to_owned())
            }
        }
    }
}

pub fn ensure_possible(layout: &Layout, action: Action) -> Result<()> {
    if layout.actions.contains(&action) {
        return Ok(());
    }
    let (action, cluster) = (action.name(), &layout.summary);
    Err(Failure::BadInput.because(format!("a {action} needs the compose cluster (--compose), and this is {cluster}")))
}

async fn heal(cluster: &impl Cluster, service: &Service) -> Result<()> {
    for action in HEALING_ORDER.into_iter().filter(|action| cluster.layout().actions.contains(action)) {
        cluster.undo(action, service).await.with_context(|| format!("cannot heal {service}"))?;
    }
    Ok(())
}

async fn find(cluster: &impl Cluster, role: Option<Role>, name: &str) -> Result<Service> {
    let layout = cluster.layout();
    let roles = || Role::ALL.into_iter().filter(|other| role.is_none_or(|role| role == *other));
    if let Some(service) = roles().flat_map(|role| layout.all(role)).find(|service| service.name == name) {
        return Ok(service.clone());
    }
    let is_led = |role: &Role| matches!(role, Role::Store | Role::ControllerManager);
    if let Some(role) = roles().filter(is_led).find(|role| name.strip_suffix("-leader") == Some(role.name())) {
        let leaderless = || Failure::Unavailable.because(format!("no {} leads at the moment", role.name()));
        return cluster.leader(role).await.ok_or_else(leaderless);
    }
    let known = roles().filter_map(|role| match layout.all(role)[..] {
        [] => None,
        [only] => Some(only.name.clone()),
        [first, .., last] if first.name.starts_with(role.name()) => Some(format!("{first} to {last}")),
        ref all => Some(all.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
    });
    let known = known.reduce(|all, next| format!("{all}, {next}")).unwrap_or_else(|| "none of its own".to_owned());
    let what = role.map_or("service or node", Role::name);
    Err(Failure::NotFound.because(format!("the cluster runs no {what} {name:?}; it runs {known}")))
}
