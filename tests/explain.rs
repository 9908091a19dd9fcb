//! `kelpie why`, `tree`, `history` and `dashboard`.

mod browser;
mod causes;
mod dashboard;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds::{self, CONFIG_MAP, DEPLOYMENT, SECRET};
use kelpie_api::manifest;
use serde_json::{Value, json};

use crate::harness::{Cluster, assert_contains, config_map, deployment, kelpie, name, named, succeeds, until};

#[track_caller]
fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&succeeds(command.args(["-o", "json"]))).unwrap()
}

#[track_caller]
fn exits(command: &mut Command, code: i32, parts: &[&str]) {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{command:?}: {printed}");
    assert_contains(&printed, parts);
}

/// The cluster's kubeconfig after an edit, in a file of its own.
fn kubeconfig(cluster: &Cluster, name: &str, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let mut config = manifest::parse(&fs::read(cluster.kubeconfig()).unwrap()).unwrap().remove(0);
    edit(&mut config);
    let path = cluster.data_dir().with_file_name(name);
    fs::write(&path, config.to_string()).unwrap();
    path
}

/// That of a new ServiceAccount, which may do this in `default` and nothing else.
fn limited_kubeconfig(cluster: &Cluster, account: &str, verbs: &[&str], resources: &[&str]) -> PathBuf {
    cluster.create(&kinds::SERVICE_ACCOUNT, &named(account));
    let rules = json!([{"verbs": verbs, "apiGroups": ["", "apps"], "resources": resources}]);
    cluster.create(&kinds::ROLE, &json!({"metadata": {"name": account}, "rules": rules}));
    let subjects = json!([{"kind": "ServiceAccount", "name": account, "namespace": "default"}]);
    let binding =
        json!({"metadata": {"name": account}, "roleRef": {"kind": "Role", "name": account}, "subjects": subjects});
    cluster.create(&kinds::ROLE_BINDING, &binding);
    let path = kinds::SERVICE_ACCOUNT.path("default", account) + "/token";
    let reply = cluster.request(Method::POST, &path, &json!({"spec": {}})).unwrap();
    kubeconfig(cluster, account, |config| config["users"][0]["user"] = json!({"token": reply.body["status"]["token"]}))
}

#[test]
fn trees_and_histories_show_what_the_caller_may_see() {
    let cluster = Cluster::start(&["--nodes=1"]);
    cluster.create(&DEPLOYMENT, &deployment("web", 2, "app:1"));
    cluster.settled(2);
    a_history_has_times_authors_and_fields(&cluster);
    a_tree_has_owners_and_health(&cluster);
    a_secrets_history_has_only_who_and_when(&cluster);
    rights_are_respected(&cluster);
    bad_input_gets_the_nearest_thing(&cluster);
}

fn a_history_has_times_authors_and_fields(cluster: &Cluster) {
    let began = jiff::Timestamp::now();
    let path = DEPLOYMENT.path("default", "web") + "?fieldManager=my-tool";
    cluster.request(Method::PATCH, &path, &json!({"spec": {"replicas": 3}})).unwrap();
    let ended = jiff::Timestamp::now();
    until("the status", || cluster.get(&DEPLOYMENT, "web").unwrap()["status"]["availableReplicas"] == 3);
    let history = json_of(&mut cluster.kelpie(&["history", "deploy/web"]));
    let edit = history["changes"].items().iter().find(|change| change["program"] == "my-tool").unwrap();
    assert_eq!(edit["user"], "kelpie-admin");
    assert!(
        (began.as_microsecond()..=ended.as_microsecond())
            .contains(&edit["time"].text().parse::<jiff::Timestamp>().unwrap().as_microsecond())
    );
    assert_eq!(
        edit["fields"],
        json!([{"path": "spec.replicas", "old": 2, "new": 3, "text": "~ spec.replicas: 2 → 3"}])
    );
    assert_contains(
        &succeeds(&mut cluster.kelpie(&["history", "deployment", "web"])),
        &["created by kelpie-admin", "by kelpie-admin (my-tool)", "by deployment-controller", "History reaches back"],
    );
    let edits = succeeds(&mut cluster.kelpie(&["history", "deploy/web", "--no-status", "--limit=1"]));
    assert!(edits.contains("~ spec.replicas: 2 → 3") && !edits.contains("status."), "{edits}");
    let last = json_of(&mut cluster.kelpie(&["history", "deploy/web", "--limit=1"]));
    assert_eq!(last["changes"].items().len(), 1);
    assert!(
        last["omitted"].int() >= 3 && last["changes"][0]["fields"][0]["path"].text().starts_with("status."),
        "{last}"
    );

    cluster.create(&CONFIG_MAP, &config_map("gone"));
    cluster.patch(&CONFIG_MAP, "gone", &json!({"data": {"name": "\u{1b}[2J\u{9b}"}}));
    cluster.delete(&CONFIG_MAP, "gone");
    let printed = succeeds(&mut cluster.kelpie(&["history", "cm/gone"]));
    assert_contains(&printed, &["3 changes", r#"~ data.name: "gone" → "#, "deleted by kelpie-admin"]);
    assert!(!printed.contains(['\u{1b}', '\u{9b}']), "{printed:?}");
}

fn a_tree_has_owners_and_health(cluster: &Cluster) {
    let pod = name(&cluster.settled(3)[0]).to_owned();
    cluster.patch(&kinds::POD, &pod, &json!({"metadata": {"annotations": {"kelpie.dev/simulated-exit-code": "1"}}}));
    let tree = || json_of(&mut cluster.kelpie(&["tree", &format!("pod/{pod}")]));
    let pods = || {
        let tree = tree();
        let pods = tree["children"][0]["children"].items().iter();
        pods.map(|pod| format!("{} {} {}", pod["kind"].text(), pod["asked"], pod["reason"].text())).collect::<Vec<_>>()
    };
    until("the crash loop", || pods() == ["Pod true CrashLoop", "Pod false Healthy", "Pod false Healthy"]);
    assert_eq!(tree()["kind"], "Deployment");
    let printed = succeeds(&mut cluster.kelpie(&["tree", "deploy/web"]));
    assert_contains(
        &printed,
        &["deployment/web ", "\n└─ replicaset/web-", &format!("\n   ├─ pod/{pod}  "), "healthy  is ready on"],
    );
}

fn a_secrets_history_has_only_who_and_when(cluster: &Cluster) {
    let secret =
        |word: &str| json!({"metadata": {"name": "key", "annotations": {"copy": word}}, "stringData": {"field": word}});
    cluster.create(&SECRET, &secret("hunter2"));
    cluster.patch(&SECRET, "key", &secret("hunter3"));
    for format in ["text", "json"] {
        let printed = succeeds(&mut cluster.kelpie(&["history", "secret/key", "-o", format]));
        assert_contains(&printed, &["created", "updated", "kelpie-admin", "only who and when"]);
        assert!(["hunter", "aHVudGVy", "data.field"].iter().all(|leak| !printed.contains(leak)), "{printed}");
    }
}

fn rights_are_respected(cluster: &Cluster) {
    let command = |kubeconfig: &PathBuf, arguments: &[&str]| {
        let mut command = kelpie();
        command.args(arguments).arg("--kubeconfig").arg(kubeconfig);
        command
    };
    let reader = limited_kubeconfig(cluster, "reader", &["get", "list"], &["deployments", "replicasets"]);
    for verb in ["why", "tree", "history"] {
        exits(&mut command(&reader, &[verb, "secret/key"]), 5, &["forbidden", "reader"]);
        exits(&mut command(&reader, &[verb, "secret/kye"]), 5, &["forbidden"]);
        exits(&mut command(&reader, &[verb, "deploy/web", "-n", "kube-system"]), 5, &["forbidden"]);
    }
    until("the crashed pod to count", || cluster.get(&DEPLOYMENT, "web").unwrap()["status"]["availableReplicas"] == 2);
    until("an answer without pods", || {
        succeeds(&mut command(&reader, &["why", "deploy/web"])).contains("You may not list pods")
    });
    let printed = succeeds(&mut command(&reader, &["tree", "deploy/web"]));
    assert!(
        printed.contains("replicaset/") && printed.contains("You may not list") && !printed.contains("pod/"),
        "{printed}"
    );
    assert_contains(&succeeds(&mut command(&reader, &["history", "deploy/web"])), &["spec.replicas"]);

    let getter = limited_kubeconfig(cluster, "getter", &["get"], &["deployments"]);
    let printed = succeeds(&mut command(&getter, &["history", "deploy/web"]));
    assert!(printed.contains("my-tool") && !printed.contains("spec.replicas"), "{printed}");
    let typo = command(&getter, &["why", "deploy/wbe"]).output().unwrap();
    assert!(typo.status.code() == Some(4) && !String::from_utf8_lossy(&typo.stderr).contains("web"), "{typo:?}");
    exits(&mut command(&getter, &["dashboard"]), 5, &["list and watch nothing"]);
}

fn bad_input_gets_the_nearest_thing(cluster: &Cluster) {
    for (arguments, code, hint) in [
        (&["why", "deploymnet/web"][..], 4, "did you mean deployment?"),
        (&["tree", "deploy/wbe"], 4, "did you mean deployment/web -n default?"),
        (&["history", "deploy/wbe"], 4, "did you mean deployment/web -n default?"),
        (&["why", "deploy/web", "-n", "kube-system"], 4, "did you mean deployment/web -n default?"),
        (&["why", "svc/web"], 4, "did you mean deployment/web -n default?"),
        (&["why", "job/x", "-n", "defualt"], 4, "did you mean -n default?"),
        (&["why", "node/node0"], 4, "did you mean node/node-0?"),
        (&["why", "cm/gone"], 4, "ago by kelpie-admin"),
        (&["why", "web"], 2, "not KIND/NAME"),
        (&["why", "pod/x", "-n", "a/b"], 2, "not the name of a namespace"),
    ] {
        exits(&mut cluster.kelpie(arguments), code, &[hint]);
    }

    // A socket that is bound and does not listen refuses connections, and keeps its port from other tests.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = closed.local_addr().unwrap().to_string();
    let stale = kubeconfig(cluster, "stale", |config| {
        config["clusters"][0]["cluster"]["server"] = format!("https://{address}").into()
    });
    let path = stale.to_str().unwrap();
    exits(kelpie().args(["why", "pod/x", "--kubeconfig", path]), 3, &[&address, path, "--kubeconfig"]);
    exits(kelpie().arg("dashboard").env("KUBECONFIG", path), 3, &[&address, path, "KUBECONFIG"]);
}
