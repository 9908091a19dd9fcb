//! A database operator. Each `Redis` yields a StatefulSet, a headless Service and a nightly backup
//! CronJob. A finalizer holds its deletion until one last backup has succeeded.
//!
//! Run it with `cargo run -p kelpie-client --example redis`; `docs/operators.md` walks through it.

use kelpie_api::json::Json;
use kelpie_api::{Key, Kind, Resource, kinds, manifest};
use kelpie_client::{Change, Client, Controller, Election, Event, Manager, Now, Plan, Ref, Subscription};
use kelpie_client::{View, Wake, Write};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

const FINALIZER: &str = "examples.kelpie.dev/last-backup";
/// On everything that is made for a Redis, with its name.
const LABEL: &str = "examples.kelpie.dev/redis";
/// The last backup's Job has no owner to go with, so it is kept for a day.
const LAST_BACKUP_TTL_SECONDS: u32 = 24 * 3600;

/// Pod 0 is the primary. Names reach these scripts only through the environment.
const SERVE: &str = r#"case "$HOSTNAME" in *-0) ;; *) set -- --replicaof "$PRIMARY" 6379 ;; esac
exec redis-server --dir /data --appendonly yes --protected-mode no "$@""#;
/// The rename keeps a half-written dump from passing for a backup.
const BACK_UP: &str = r#"file="/backups/$(date -u +%Y%m%dT%H%M%SZ).rdb"
redis-cli -h "$PRIMARY" --rdb "$file.part" && sync && mv "$file.part" "$file""#;

#[derive(Deserialize)]
pub struct Redis {
    spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    image: String,
    replicas: i64,
    storage: String,
    backup_schedule: String,
}

impl Resource for Redis {
    const KIND: Kind = Kind::namespaced("examples.kelpie.dev", "v1", "Redis", "redises");
}

struct Databases;

impl Controller for Databases {
    type Key = Key;
    const NAME: &str = "redis-controller";

    /// Not all that is made has an owner, so the label leads back to the Redis too.
    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        wake.itself_or_controller(&Redis::KIND, change);
        let meta = &change.object().meta;
        wake.keys(meta.labels.get(LABEL).map(|name| Key::new(meta.namespace.clone(), name)));
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        let Some(redis) = view.get::<Redis>(key) else { return Plan::default() };
        match (redis.meta.is_terminating(), redis.meta.has_finalizer(FINALIZER)) {
            // The finalizer comes first, so that there is never data without it.
            (false, false) => Plan::from_iter([set_finalizer(redis, true)]),
            (false, true) => run(redis, view),
            (true, true) => finalize(redis, view),
            (true, false) => Plan::default(),
        }
    }
}

fn run(redis: Ref<Redis>, view: &View) -> Plan {
    let mut plan = Plan::default();
    for (kind, wanted) in parts(redis) {
        let key = Key::new(redis.meta.namespace.clone(), wanted["metadata"]["name"].text());
        let found = view.object(&kind, &key);
        let is_foreign = found.is_some_and(|found| {
            let owner = found.meta.controller();
            owner.map_or(found.meta.labels.get(LABEL) != Some(&redis.meta.name), |owner| owner.uid != redis.meta.uid)
        });
        // The backups' claim may be left from an earlier Redis of this name, and may have been enlarged.
        let is_right =
            found.is_some_and(|found| kind == kinds::PERSISTENT_VOLUME_CLAIM || is_within(&wanted, &found.to_value()));
        if is_foreign {
            plan.events.push(Event::warning(
                redis.object,
                "NameTaken",
                format!("Another {} is named {}", kind.kind, key.name),
            ));
        } else if !is_right {
            let failed = Event::warning(redis.object, "Failed", format!("Cannot write the {}", kind.kind));
            plan.write(Write::apply(&kind, key, wanted).while_alive(redis.object).on_failure(failed));
        }
    }
    report(&mut plan, redis, view, None);
    plan
}

fn finalize(redis: Ref<Redis>, view: &View) -> Plan {
    let mut plan = Plan::default();
    // The UID keeps the Job of an earlier Redis of this name from counting.
    let key =
        Key::new(redis.meta.namespace.clone(), format!("{}-last-{:.8}", redis.meta.name, redis.meta.uid.as_str()));
    let job = view.object(&kinds::JOB, &key).map(|job| job.to_value());
    let has_ended = |how: &str| {
        let wanted = json!({"status": {"conditions": [{"type": how, "status": "True"}]}});
        job.as_ref().is_some_and(|job| is_within(&wanted, job))
    };
    let is_serving = view.object(&kinds::STATEFUL_SET, &redis.meta.key()).is_some_and(|set| !set.meta.is_terminating());
    if has_ended("Complete") {
        plan.write(set_finalizer(redis, false));
    } else if !is_serving {
        // A foreground deletion, or the namespace's, has taken the servers. Waiting would never end.
        let skipped = Event::warning(redis.object, "BackupSkipped", "The servers were deleted before the last backup");
        plan.write(set_finalizer(redis, false).on_success(skipped));
    } else if has_ended("Failed") {
        let advice = format!("Delete the Job {} to try again, or remove the finalizer {FINALIZER}", key.name);
        plan.events.push(Event::warning(redis.object, "BackupFailed", advice));
        report(&mut plan, redis, view, Some("BackupFailed"));
    } else {
        if job.is_none() {
            let mut job =
                json!({"metadata": {"name": key.name, "labels": {LABEL: redis.meta.name}}, "spec": backup(redis)});
            job["spec"]["ttlSecondsAfterFinished"] = json!(LAST_BACKUP_TTL_SECONDS);
            let failed = Event::warning(redis.object, "Failed", "Cannot start the last backup");
            plan.write(Write::create(&kinds::JOB, &key.namespace, job).on_failure(failed));
        }
        report(&mut plan, redis, view, Some("BackingUp"));
    }
    plan
}

/// The patch replaces the whole list, so it must not overwrite a change that somebody has just made to it.
fn set_finalizer(redis: Ref<Redis>, held: bool) -> Write {
    let others = redis.meta.finalizers.iter().map(|name| name.as_str()).filter(|name| *name != FINALIZER);
    let finalizers: Vec<&str> = others.chain(held.then_some(FINALIZER)).collect();
    Write::patch(redis.object, json!({"metadata": {"finalizers": finalizers}})).if_unchanged(redis.object)
}

fn report(plan: &mut Plan, redis: Ref<Redis>, view: &View, phase: Option<&str>) {
    let status_of =
        |kind: Kind| view.object(&kind, &redis.meta.key()).map(|it| it.to_value()["status"].take()).unwrap_or_default();
    let ready = status_of(kinds::STATEFUL_SET)["readyReplicas"].int();
    let mut status = json!({
        "phase": phase.unwrap_or(if ready == redis.spec.replicas { "Ready" } else { "Progressing" }),
        "primary": primary(redis), "readyReplicas": ready, "observedGeneration": redis.meta.generation,
    });
    if let Some(time) = status_of(kinds::CRON_JOB).get("lastSuccessfulTime") {
        status["lastBackupTime"] = time.clone();
    }
    if status != redis.status {
        plan.write(Write::status(redis.object, status));
    }
}

/// Whether `stored` has all that `wanted` says. The server adds defaults, so the two are never equal.
fn is_within(wanted: &Value, stored: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, field)| is_within(field, &stored[name])),
        Value::Array(items) => items.iter().all(|item| stored.items().iter().any(|other| is_within(item, other))),
        _ => wanted == stored,
    }
}

fn primary(redis: Ref<Redis>) -> String {
    format!("{0}-0.{0}.{1}.svc", redis.meta.name, redis.meta.namespace)
}

fn parts(redis: Ref<Redis>) -> [(Kind, Value); 4] {
    let (name, spec) = (&redis.meta.name, &redis.spec);
    let labels = json!({LABEL: name});
    let owned = json!({"name": name, "labels": labels, "ownerReferences": [redis.object.as_controller()]});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": spec.storage}}});
    let mut server = container(redis, SERVE, "data");
    server["readinessProbe"] = json!({"exec": {"command": ["redis-cli", "ping"]}, "periodSeconds": 2});
    let servers = json!({
        "serviceName": name, "replicas": spec.replicas, "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {"containers": [server]}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    });
    let service = json!({"clusterIP": "None", "selector": labels, "ports": [{"name": "redis", "port": 6379}]});
    let nightly = json!({"schedule": spec.backup_schedule, "concurrencyPolicy": "Forbid", "jobTemplate": {"spec": backup(redis)}});
    // Backups are meant to outlive the database, so their claim has no owner.
    let backups = json!({"name": format!("{name}-backups"), "labels": labels});
    [
        (kinds::PERSISTENT_VOLUME_CLAIM, json!({"metadata": backups, "spec": claim})),
        (kinds::SERVICE, json!({"metadata": owned, "spec": service})),
        (kinds::STATEFUL_SET, json!({"metadata": owned, "spec": servers})),
        (kinds::CRON_JOB, json!({"metadata": owned, "spec": nightly})),
    ]
}

/// A Job's spec. Its pods lack the label, which would put them behind the Service.
fn backup(redis: Ref<Redis>) -> Value {
    let volume =
        json!({"name": "backups", "persistentVolumeClaim": {"claimName": format!("{}-backups", redis.meta.name)}});
    let pod =
        json!({"restartPolicy": "Never", "containers": [container(redis, BACK_UP, "backups")], "volumes": [volume]});
    json!({"backoffLimit": 3, "template": {"spec": pod}})
}

fn container(redis: Ref<Redis>, script: &str, volume: &str) -> Value {
    json!({
        "name": "redis", "image": redis.spec.image, "command": ["sh", "-c", script],
        "env": [{"name": "PRIMARY", "value": primary(redis)}],
        "volumeMounts": [{"name": volume, "mountPath": format!("/{volume}")}],
    })
}

pub async fn operate(client: Client, stop: CancellationToken) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    client.define(&manifest::parse(include_bytes!("redis.yaml"))?[0], "redis-operator").await?;
    let election =
        Election { lease: Key::new("default", "redis-operator"), holder: format!("{:x}", fastrand::u64(..)) };
    let manager = Manager::new(client, "redis-operator", election).controller(|| Databases);
    let kinds =
        [Redis::KIND, kinds::STATEFUL_SET, kinds::SERVICE, kinds::CRON_JOB, kinds::JOB, kinds::PERSISTENT_VOLUME_CLAIM];
    kinds.iter().map(Subscription::to).fold(manager, Manager::watch).run(stop).await;
    Ok(())
}

/// The cluster tests include this file, and call [`operate`] themselves.
#[cfg(not(test))]
#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    tracing_subscriber::fmt().init();
    operate(kelpie_client::Kubeconfig::discover()?.client()?, CancellationToken::new()).await
}
