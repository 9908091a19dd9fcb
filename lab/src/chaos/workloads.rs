//! The workloads of a run, and the changes that keep their controllers busy.
//!
//! Containers are slow to start, and a fault matters most while a controller's writes are on their way. So the
//! busiest two have pods with a scheduling gate: controllers make and count them as any others, and none ever runs.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use kelpie_api::json::Json;
use kelpie_api::node::{TAINT_NOT_READY, TAINT_UNREACHABLE};
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::clients;
use super::cluster::{Cluster, Entrance};
use super::history::{Object, holds};
use super::site::Site;

/// A Deployment that is rolled out again and again, behind a Service.
pub const WEB: &str = "web";
pub const WEB_REPLICAS: i64 = 3;
pub const WEB_SURGE: i64 = 1;
pub const WEB_PORT: u16 = 8080;
/// A Deployment that is left alone, so only a fault changes it.
pub const STEADY: &str = "steady";
pub const STEADY_REPLICAS: i64 = 3;
/// A StatefulSet whose pods are rolled and deleted. It has no claims, which would tie each name to one node.
pub const DB: &str = "db";
const DB_REPLICAS: i64 = 3;
pub const DAEMON: &str = "daemon";
/// A gated ReplicaSet that is resized several times a second.
pub const SCALED: &str = "scaled";
const SCALED_REPLICAS: Range<i64> = 0..7;
/// Gated Jobs, one after another. The run finishes their pods, and leaves them to the garbage collector.
pub const BATCH: &str = "batch";
pub const JOB_COMPLETIONS: i64 = 4;
pub const JOB_PARALLELISM: i64 = 2;

/// So that most of a node's faults last long enough to evict something.
const HASTY_TOLERATION_SECONDS: i64 = 2;
const ROLLOUT_PAUSE_MS: Range<u64> = 4000..12_000;
const SCALE_PAUSE_MS: Range<u64> = 50..400;
const JOB_PAUSE_MS: Range<u64> = 200..800;

pub async fn create(site: &Site<'_, impl Cluster>) -> Result<()> {
    let layout = site.cluster.layout();
    let hasty = [TAINT_NOT_READY, TAINT_UNREACHABLE].map(|key| {
        json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": HASTY_TOLERATION_SECONDS})
    });
    let mut web = workload(site, WEB, json!({"replicas": WEB_REPLICAS, "revisionHistoryLimit": 2}));
    web["spec"]["strategy"] = json!({"rollingUpdate": {"maxSurge": WEB_SURGE, "maxUnavailable": 1}});
    let pod = &mut web["spec"]["template"]["spec"];
    pod["tolerations"] = json!(hasty);
    pod["containers"][0]["readinessProbe"] = json!({"httpGet": {"port": WEB_PORT}, "timeoutSeconds": 5});
    let mut db = workload(site, DB, json!({"replicas": DB_REPLICAS, "podManagementPolicy": "Parallel"}));
    db["spec"]["template"]["spec"]["tolerations"] = json!(hasty);
    let service_type = if matches!(layout.entrance, Entrance::Nodes(_)) { "NodePort" } else { "ClusterIP" };
    let service = json!({"type": service_type, "selector": {"app": WEB}, "ports": [{"port": WEB_PORT}]});

    let objects = [
        (kinds::NAMESPACE, json!({"metadata": {"name": site.namespace}})),
        (kinds::SERVICE, json!({"metadata": {"name": WEB}, "spec": service})),
        (kinds::DEPLOYMENT, workload(site, STEADY, json!({"replicas": STEADY_REPLICAS}))),
        (kinds::DEPLOYMENT, web),
        (kinds::STATEFUL_SET, db),
        (kinds::DAEMON_SET, workload(site, DAEMON, json!({}))),
        (kinds::REPLICA_SET, gated(workload(site, SCALED, json!({"replicas": 0})))),
    ];
    for (kind, object) in objects.into_iter().chain(clients::registers().map(|it| (kinds::CONFIG_MAP, it))) {
        site.create(&kind, &object).await?;
    }
    Ok(())
}

fn workload(site: &Site<impl Cluster>, app: &str, mut spec: Value) -> Value {
    let container = json!({"name": app, "image": site.cluster.layout().image, "args": ["serve", WEB_PORT.to_string()]});
    let pod = json!({"containers": [container], "terminationGracePeriodSeconds": 2});
    spec["selector"] = json!({"matchLabels": {"app": app}});
    spec["template"] = json!({"metadata": {"labels": {"app": app}}, "spec": pod});
    json!({"metadata": {"name": app, "labels": {"app": app}}, "spec": spec})
}

fn gated(mut workload: Value) -> Value {
    workload["spec"]["template"]["spec"]["schedulingGates"] = json!([{"name": "kelpie.dev/chaos"}]);
    workload
}

/// Never returns. A change that fails is dropped: the checks go by what the cluster stored, not by what was meant.
pub async fn keep_changing(site: &Site<'_, impl Cluster>, mut random: Rng) {
    let restart =
        |round: u64| json!({"spec": {"template": {"metadata": {"annotations": {"round": round.to_string()}}}}});
    let patch = async |kind: &Kind, name: &str, patch: Value| {
        let _ = site.ask(async |server| server.patch(&site.path(kind, name), &patch).await).await;
    };
    let web = repeat(random.fork(), ROLLOUT_PAUSE_MS, async |round, _| {
        patch(&kinds::DEPLOYMENT, WEB, restart(round)).await;
    });
    let db = repeat(random.fork(), ROLLOUT_PAUSE_MS, async |round, random| {
        if random.bool() {
            return patch(&kinds::STATEFUL_SET, DB, restart(round)).await;
        }
        let pod = site.path(&kinds::POD, &format!("{DB}-{}", random.i64(0..DB_REPLICAS)));
        let _ = site.ask(async |server| server.delete(&pod).await).await;
    });
    let scaled = repeat(random.fork(), SCALE_PAUSE_MS, async |_, random| {
        patch(&kinds::REPLICA_SET, SCALED, json!({"spec": {"replicas": random.i64(SCALED_REPLICAS)}})).await;
    });
    let mut number = 0;
    let jobs = repeat(random, JOB_PAUSE_MS, async |_, random| {
        number += u64::from(advance_job(site, &format!("{BATCH}-{number}"), random).await == Some(true));
    });
    tokio::join!(web, db, scaled, jobs);
}

async fn repeat(mut random: Rng, pause_ms: Range<u64>, mut step: impl AsyncFnMut(u64, &mut Rng)) {
    for round in 0.. {
        step(round, &mut random).await;
        sleep(Duration::from_millis(random.u64(pause_ms.clone()))).await;
    }
}

/// Takes one step in a Job's life: create it, finish a pod, or delete it. Returns whether that was the last.
async fn advance_job(site: &Site<'_, impl Cluster>, name: &str, random: &mut Rng) -> Option<bool> {
    let path = site.path(&kinds::JOB, name);
    match site.ask(async |server| server.get(&path).await).await {
        Err(error) if error.code() == Some(404) => {
            let spec = json!({"completions": JOB_COMPLETIONS, "parallelism": JOB_PARALLELISM});
            let mut job = gated(workload(site, BATCH, spec));
            job["metadata"]["name"] = json!(name);
            job["spec"].remove("selector");
            job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
            site.ask(async |server| server.post(&site.path(&kinds::JOB, ""), &job).await).await.ok()?;
        }
        Ok(job) if holds(&job, "Complete") => {
            let policy = if random.bool() { "Background" } else { "Foreground" };
            site.ask(async |server| server.delete(&format!("{path}?propagationPolicy={policy}")).await).await.ok()?;
            return Some(true);
        }
        job => {
            job.ok()?;
            let pods = format!("{}?labelSelector=job-name%3D{name}", site.path(&kinds::POD, ""));
            let pods = site.ask(async |server| server.get(&pods).await).await.ok()?;
            let pod = pods["items"].items().iter().map(Object::of).find(Object::is_active)?;
            let (path, done) = (site.path(&kinds::POD, &pod.name), json!({"status": {"phase": "Succeeded"}}));
            site.ask(async |server| server.patch(&format!("{path}/status"), &done).await).await.ok()?;
        }
    }
    Some(false)
}
