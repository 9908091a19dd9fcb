//! The scenarios. Each brings the cluster to the state that it needs, and then measures.

mod custom;
mod deployments;
mod process;
mod replacing;
mod watchers;
mod writes;

use anyhow::Result;

use super::session::Session;
use super::{Measurement, Scenario};

/// Operations a second in scenarios that time one at a time, each over before the next is due.
const RATE_AT_REST: f64 = 20.0;

pub async fn measure(scenario: Scenario, session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    let settings = session.settings;
    match scenario {
        Scenario::Burst => deployments::burst(session, out).await,
        Scenario::Large => deployments::large(session, out).await,
        Scenario::Rollout => deployments::rollout(session, out).await,
        Scenario::Cascade => deployments::cascade(session, out).await,
        Scenario::Replace => replacing::steadily(session, out, RATE_AT_REST).await,
        Scenario::Churn => replacing::steadily(session, out, settings.churn_rate.into()).await,
        Scenario::Soak => replacing::soak(session, out).await,
        Scenario::NodeLoss => replacing::node_loss(session, out).await,
        Scenario::Idle => process::idle(session, out).await,
        Scenario::Start => process::start(session, out).await,
        Scenario::Restart => process::restart(session, out).await,
        Scenario::Custom => custom::round_trips(session, out).await,
        Scenario::Watchers => watchers::fan_out(session, out).await,
        Scenario::Writes => writes::config_maps(session, out).await,
    }
}
