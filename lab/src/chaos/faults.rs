//! Carries out a schedule. Neither a strike nor its undoing is ever cancelled, so no fault outlives the run.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::cluster::{Cluster, Service};
use super::schedule::{self, Fault, Whom};
use super::{Options, Run};

/// A fault as it happened.
pub struct Strike {
    pub fault: Fault,
    pub victims: Vec<Service>,
    /// It took hold between these two.
    pub began: Duration,
    pub landed: Duration,
    pub undone: Option<Duration>,
}

pub async fn inflict(run: &Run<'_, impl Cluster>, options: &Options, stop: &CancellationToken) -> Result<()> {
    let lanes = schedule::plan(options.seed, options.duration, &options.actions, &options.roles);
    let count: usize = lanes.iter().map(Vec::len).sum();
    run.site.say(&format!("Seed {} has {} in {:?}.", options.seed, count_of(count), options.duration));
    run.site.begin("Striking.");
    let lane = async |faults: &Vec<Fault>| {
        for fault in faults {
            if stop.run_until_cancelled(sleep_until(run.started + fault.at)).await.is_some() {
                // One lane's failure ends the others, which undo what they hold.
                inflict_one(run, fault, stop).await.inspect_err(|_| stop.cancel())?;
            }
        }
        Ok(())
    };
    let results: Result<()> = join_all(lanes.iter().map(lane)).await.into_iter().collect();
    stop.run_until_cancelled(sleep_until(run.started + options.duration)).await;
    results
}

async fn inflict_one(run: &Run<'_, impl Cluster>, fault: &Fault, stop: &CancellationToken) -> Result<()> {
    let (cluster, action) = (run.site.cluster, fault.action);
    let Some(victims) = stop.run_until_cancelled(choose(cluster, fault)).await else { return Ok(()) };
    let names = victims.iter().map(|victim| victim.name.as_str()).collect::<Vec<_>>().join(", ");
    let part = if fault.whom == Whom::Any { String::new() } else { format!(" (the {})", fault.target()) };
    run.say(&format!("{} {names}{part} for {:.1} s", action.name(), fault.hold.as_secs_f64()));

    let (index, began) = (run.record.borrow().strikes.len(), run.now());
    let strike = Strike { fault: *fault, victims: victims.clone(), began, landed: began, undone: None };
    run.record.borrow_mut().strikes.push(strike);
    let struck: Result<()> =
        join_all(victims.iter().map(|victim| cluster.strike(action, victim))).await.into_iter().collect();
    run.record.borrow_mut().strikes[index].landed = run.now();
    if struck.is_ok() {
        stop.run_until_cancelled(sleep(fault.hold)).await;
    }
    let undone: Result<()> =
        join_all(victims.iter().map(|victim| cluster.undo(action, victim))).await.into_iter().collect();
    run.record.borrow_mut().strikes[index].undone = Some(run.now());
    undone.with_context(|| format!("cannot undo the {} of {names}", action.name()))?;
    struck.with_context(|| format!("cannot {} {names}", action.name()))
}

async fn choose(cluster: &impl Cluster, fault: &Fault) -> Vec<Service> {
    let all = cluster.layout().all(fault.role);
    let leader = match fault.whom {
        Whom::All => return all.into_iter().cloned().collect(),
        Whom::Leader => cluster.leader(fault.role).await,
        Whom::Any => None,
    };
    let drawn = all.get(usize::from(fault.draw) % all.len().max(1)).copied();
    leader.or(drawn.cloned()).into_iter().collect()
}

pub fn count_of(faults: usize) -> String {
    format!("{faults} fault{}", if faults == 1 { "" } else { "s" })
}
