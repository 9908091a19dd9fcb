//! Deployments made, updated and deleted.

use std::time::Instant;

use anyhow::Result;
use kelpie_api::kinds;
use serde_json::{Value, json};

use crate::bench::kubelet::MARK;
use crate::bench::load::at_once;
use crate::bench::pods::{BOUND, READY, STAGES};
use crate::bench::session::{Meter, Session};
use crate::bench::{Measurement, usage};

const REPLICAS: u32 = 100;

pub async fn burst(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    let deployments = of_a_hundred(session.sitting.size.pods);
    from_nothing(session, out, deployments).await?;
    if let Some(memory_mib) = out.figures.get("memory_mib") {
        out.set("memory_growth_kib_per_pod", (memory_mib - session.empty_mib) * 1024.0 / f64::from(out.pods));
    }
    Ok(())
}

pub async fn large(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    from_nothing(session, out, vec![("large".to_owned(), session.sitting.size.pods)]).await
}

async fn from_nothing(session: &mut Session<'_>, out: &mut Measurement, deployments: Vec<(String, u32)>) -> Result<()> {
    remove(session, 0).await?;
    let meter = session.begin(out).await?;
    create(session, deployments, meter.started).await?;
    finish(session, &meter, out, out.pods.into()).await?;
    set_rates(session, &meter, out);
    Ok(())
}

pub async fn rollout(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    const NAME: &str = "rolled";
    load(session).await?;
    let (others, replicas) = (session.deployments.len(), (out.pods / 10).max(1));
    create(session, vec![(NAME.to_owned(), replicas)], Instant::now()).await?;
    until_settled(session).await?;

    let meter = session.begin(out).await?;
    session.pods.lock().expect(NAME, replicas, meter.started);
    let template = json!({"spec": {"template": {"metadata": {"annotations": {MARK: "rolled"}}}}});
    session.api.patch(&kinds::DEPLOYMENT.path(&session.name, NAME), &template).await?;
    finish(session, &meter, out, replicas.into()).await?;
    set_rates(session, &meter, out);
    remove(session, others).await
}

pub async fn cascade(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    load(session).await?;
    let meter = session.begin(out).await?;
    session.pods.lock().deleting_since = Some(meter.started);
    remove(session, 0).await?;
    meter.finish(out)?;
    let timings = session.pods.lock().take_timings();
    out.stages.push(timings.gone.stage("gone"));
    if let Some(last) = timings.last_gone {
        out.set("gone_pods_per_s", timings.gone.count() as f64 / (last - meter.started).as_secs_f64());
    }
    set_cost(out, timings.gone.count());
    Ok(())
}

/// Waits until so many expected pods are ready, and records their stages.
pub async fn finish(session: &Session<'_>, meter: &Meter, out: &mut Measurement, pods: u64) -> Result<()> {
    session.until("pods are ready", pods, || session.pods.lock().timings.stages[READY].count()).await?;
    meter.finish(out)?;
    let timings = &session.pods.lock().timings;
    out.stages.extend(timings.stages.iter().zip(STAGES).map(|(latencies, name)| latencies.stage(name)));
    set_cost(out, pods);
    Ok(())
}

fn set_rates(session: &Session<'_>, meter: &Meter, out: &mut Measurement) {
    let timings = &session.pods.lock().timings;
    for stage in [BOUND, READY] {
        let Some(last) = timings.last[stage] else { continue };
        let rate = timings.stages[stage].count() as f64 / (last - meter.started).as_secs_f64();
        out.set(&format!("{}_pods_per_s", STAGES[stage]), rate);
    }
}

fn set_cost(out: &mut Measurement, pods: u64) {
    if out.services.iter().any(|service| service.control_plane) {
        out.set("cpu_ms_per_pod", usage::total(&out.services, |service| service.cpu_seconds) * 1000.0 / pods as f64);
    }
}

/// Sees to it that the cluster has its pods, and that all of them and all nodes are ready.
pub async fn load(session: &mut Session<'_>) -> Result<()> {
    if session.deployments.is_empty() {
        session.observer.step(&format!("loading {} pods", session.sitting.size.pods));
        create(session, of_a_hundred(session.sitting.size.pods), Instant::now()).await?;
    }
    session.until_nodes_are_ready().await?;
    until_settled(session).await
}

fn of_a_hundred(pods: u32) -> Vec<(String, u32)> {
    (0..pods.div_ceil(REPLICAS)).map(|index| (format!("app-{index}"), REPLICAS.min(pods - index * REPLICAS))).collect()
}

async fn create(session: &mut Session<'_>, deployments: Vec<(String, u32)>, since: Instant) -> Result<()> {
    deployments.iter().for_each(|(name, replicas)| session.pods.lock().expect(name, *replicas, since));
    session.deployments.extend(deployments.iter().cloned());
    let (session, collection) = (&*session, &kinds::DEPLOYMENT.path(&session.name, ""));
    let create = |(name, replicas): (String, u32)| async move {
        session.api.create(collection, &deployment(session, &name, replicas)).await
    };
    at_once(deployments, create).await
}

/// Deletes all Deployments but the first `kept`, and waits until their pods are gone.
async fn remove(session: &mut Session<'_>, kept: usize) -> Result<()> {
    let (doomed, session) = (session.deployments.split_off(kept), &*session);
    let excess = || session.pods.lock().count().saturating_sub(wanted(session));
    let total = excess();
    let delete = |(name, _): (String, u32)| async move {
        session.api.delete(&kinds::DEPLOYMENT.path(&session.name, &name)).await
    };
    at_once(doomed, delete).await?;
    session.until("pods are gone", total, || total.saturating_sub(excess())).await
}

async fn until_settled(session: &Session<'_>) -> Result<()> {
    session.until("pods are ready", wanted(session), || session.pods.lock().ready()).await
}

fn wanted(session: &Session<'_>) -> u64 {
    session.deployments.iter().map(|(_, replicas)| u64::from(*replicas)).sum()
}

/// Its pods go the moment that they are deleted, and leave a lost node the moment that it is noticed. So no
/// figure includes a delay that is only a setting.
fn deployment(session: &Session<'_>, name: &str, replicas: u32) -> Value {
    let leave = |why| json!({"key": why, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0});
    let mut tolerations = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"].map(leave).to_vec();
    let resources = json!({"requests": {"cpu": "10m", "memory": "64Mi"}});
    let containers = json!([{"name": "app", "image": "bench", "resources": resources}]);
    let mut spec = json!({"terminationGracePeriodSeconds": 0, "containers": containers});
    if session.kubelets.is_some() {
        spec["nodeSelector"] = json!({MARK: session.name});
        tolerations.push(json!({"key": MARK, "value": session.name, "effect": "NoSchedule"}));
    }
    spec["tolerations"] = tolerations.into();
    let labels = json!({"app": name});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    })
}
