//! Operators: the two examples of the `client` crate, and one each on kopf and on kube-rs.

mod libraries;
#[path = "../client/examples/orange.rs"]
mod orange;
#[path = "../client/examples/redis.rs"]
pub mod redis;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::{Kind, Resource, kinds};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::orange::Orange;
use self::redis::Redis;
use crate::harness::{Cluster, name, pod, until, wait_for};

/// Runs an operator until the handle is dropped, and waits for its kind.
pub fn start<F: Future<Output: Send> + Send + 'static>(
    cluster: &Cluster,
    kind: &Kind,
    operator: F,
) -> AbortOnDropHandle<F::Output> {
    let running = AbortOnDropHandle::new(cluster.block_on(async { Handle::current() }).spawn(operator));
    until("the definition", || cluster.read(&kind.path("default", "")).is_some());
    running
}

#[track_caller]
fn wait_for_field(cluster: &Cluster, kind: &Kind, name: &str, pointer: &str, want: Value) -> Value {
    wait_for(&format!("{pointer} of {kind} {name} to be {want}"), || {
        cluster.get(kind, name).filter(|object| object.pointer(pointer) == Some(&want))
    })
}

#[test]
fn an_orange_keeps_its_pod_and_its_service() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let _operator = start(&cluster, &Orange::KIND, orange::operate(cluster.client.clone(), CancellationToken::new()));
    let orange = |name: &str| json!({"metadata": {"name": name}, "spec": {"image": "app:1"}});
    cluster.create(&Orange::KIND, &orange("navel"));
    let ready = wait_for_field(&cluster, &Orange::KIND, "navel", "/status/ready", json!(true));
    assert_eq!(ready["status"]["address"], "navel.default.svc:80");

    for kind in [kinds::POD, kinds::SERVICE] {
        let before = wait_for("a part", || cluster.get(&kind, "navel"));
        cluster.delete(&kind, "navel");
        until("a new one", || {
            cluster.get(&kind, "navel").is_some_and(|it| it["metadata"]["uid"] != before["metadata"]["uid"])
        });
        cluster.patch(&kind, "navel", &json!({"metadata": {"labels": null}}));
        wait_for_field(&cluster, &kind, "navel", "/metadata/labels/orange", json!("navel"));
    }
    cluster.patch(
        &kinds::SERVICE,
        "navel",
        &json!({"spec": {"type": "NodePort", "selector": {"a": "b"}, "ports": [{"port": 81}]}}),
    );
    let service = wait_for_field(&cluster, &kinds::SERVICE, "navel", "/spec/selector", json!({"orange": "navel"}));
    assert_eq!(service["spec"]["ports"], json!([{"port": 80, "targetPort": 80, "protocol": "TCP"}]));
    cluster.patch(&Orange::KIND, "navel", &json!({"spec": {"image": "app:2"}}));
    wait_for_field(&cluster, &kinds::POD, "navel", "/spec/containers/0/image", json!("app:2"));
    wait_for_field(&cluster, &Orange::KIND, "navel", "/status/observedGeneration", json!(2));

    cluster.create(&kinds::POD, &pod("taken", json!({})));
    cluster.create(&Orange::KIND, &orange("taken"));
    until("a warning", || cluster.list(&kinds::EVENT).iter().any(|event| event["reason"] == "NameTaken"));
    cluster.delete(&Orange::KIND, "taken");
    cluster.delete(&Orange::KIND, "navel");
    until("the parts to go", || {
        cluster.get(&kinds::POD, "navel").is_none() && cluster.list(&kinds::SERVICE).len() == 1
    });
    assert_eq!(
        cluster.get(&kinds::POD, "taken").unwrap()["metadata"]["labels"],
        Value::Null,
        "another's pod is left alone"
    );
}

#[test]
fn a_redis_goes_only_after_its_last_backup() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let _operator = start(&cluster, &Redis::KIND, redis::operate(cluster.client.clone(), CancellationToken::new()));
    // A schedule that is not due while any test runs.
    let redis = json!({"metadata": {"name": "cache"}, "spec": {"replicas": 2, "backupSchedule": "0 3 30 2 *"}});
    cluster.create(&Redis::KIND, &redis);
    let wait_for_phase = |phase: &str| wait_for_field(&cluster, &Redis::KIND, "cache", "/status/phase", json!(phase));
    assert_eq!(wait_for_phase("Ready")["status"]["readyReplicas"], 2);
    wait_for_field(&cluster, &kinds::SERVICE, "cache", "/spec/clusterIP", json!("None"));
    cluster.patch(&kinds::CRON_JOB, "cache", &json!({"spec": {"concurrencyPolicy": "Allow"}}));
    wait_for_field(&cluster, &kinds::CRON_JOB, "cache", "/spec/concurrencyPolicy", json!("Forbid"));

    // Ends the backup that is running, and returns its Job.
    let end_backup = |exit_code: &str| {
        let is_running = |pod: &Value| name(pod).starts_with("cache-last-") && pod["status"]["phase"] == "Running";
        let pod = wait_for("a backup", || cluster.list(&kinds::POD).into_iter().find(is_running));
        let job = pod["metadata"]["ownerReferences"][0]["name"].text().to_owned();
        cluster.patch(&kinds::JOB, &job, &json!({"spec": {"backoffLimit": 0}}));
        cluster.patch(
            &kinds::POD,
            name(&pod),
            &json!({"metadata": {"annotations": {"kelpie.dev/simulated-exit-code": exit_code}}}),
        );
        job
    };
    cluster.delete(&Redis::KIND, "cache");
    wait_for_phase("BackingUp");
    let failed = end_backup("1");
    wait_for_phase("BackupFailed");
    assert!(cluster.get(&kinds::STATEFUL_SET, "cache").is_some());
    cluster.delete(&kinds::JOB, &failed);
    end_backup("0");
    let is_gone = || {
        [Redis::KIND, kinds::STATEFUL_SET, kinds::SERVICE, kinds::CRON_JOB]
            .iter()
            .all(|kind| cluster.get(kind, "cache").is_none())
    };
    until("the database to go", is_gone);
    assert_eq!(cluster.get(&kinds::PERSISTENT_VOLUME_CLAIM, "cache-backups").unwrap()["status"]["phase"], "Bound");

    cluster.create(&Redis::KIND, &redis);
    wait_for_phase("Ready");
    let foreground = json!({"propagationPolicy": "Foreground"});
    cluster.request(Method::DELETE, &Redis::KIND.path("default", "cache"), &foreground).unwrap();
    until("a deletion that takes the servers first to end", is_gone);
}
