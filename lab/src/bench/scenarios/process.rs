//! The control plane as processes: how fast they start, and what they cost at rest.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use kelpie_api::kinds;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::deployments::load;
use crate::bench::latency::Latencies;
use crate::bench::own::Own;
use crate::bench::session::Session;
use crate::bench::{Measurement, Target};
use crate::rest::{METADATA_LIST, Rest};

const STARTS: u64 = 5;
const RESTARTS: u64 = 3;
/// CPU time comes in hundredths of a second, so a small share takes long to measure.
const IDLE_DURATIONS: u32 = 3;
const IDLE_STEPS: u32 = 30;

pub async fn idle(session: &Session<'_>, out: &mut Measurement) -> Result<()> {
    let meter = session.begin(out).await?;
    for step in 1..=IDLE_STEPS {
        tokio::time::sleep(session.settings.duration * IDLE_DURATIONS / IDLE_STEPS).await;
        session.observer.advance(step.into(), IDLE_STEPS.into());
    }
    meter.finish(out)
}

pub async fn start(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    let (Target::Own(target), Some(idle)) = (&session.settings.target, &mut session.own) else {
        bail!("a given cluster cannot be started")
    };
    idle.stop().await?;
    session.observer.step(&out.title());
    let (mut latencies, started) = (Latencies::default(), Instant::now());
    for done in 1..=STARTS {
        let mut own = Own::new(target, out.members.unwrap_or(1))?;
        latencies.record(own.start(out.nodes).await?);
        own.stop().await?;
        session.observer.advance(done, STARTS);
    }
    (out.stages, out.seconds) = (vec![latencies.stage("ready")], started.elapsed().as_secs_f64());
    Ok(())
}

/// The nodes stay silent, so this is the last thing that a session can do.
pub async fn restart(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    load(session).await?;
    session.begin(out).await?;
    session.kubelets = None;
    let own = session.own.as_mut().context("a given cluster cannot be restarted")?;
    let (mut latencies, started) = (Latencies::default(), Instant::now());
    for done in 1..=RESTARTS {
        own.stop().await?;
        latencies.record(own.start(0).await?);
        session.observer.advance(done, RESTARTS);
    }
    (out.stages, out.seconds) = (vec![latencies.stage("ready")], started.elapsed().as_secs_f64());
    out.set("disk_mib", own.disk_bytes() as f64 / f64::from(1 << 20));

    #[derive(Deserialize)]
    struct List {
        items: Vec<IgnoredAny>,
    }
    let rest = Rest::new(&own.kubeconfig()?)?.accepting(METADATA_LIST);
    let stored = rest.get(&kinds::POD.path(&session.name, "")).await?.parse::<List>()?.items.len();
    ensure!(stored >= out.pods as usize, "only {stored} of {} pods came back", out.pods);
    Ok(())
}
