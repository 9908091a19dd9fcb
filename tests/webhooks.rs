//! Admission webhooks, against a server of the test's own.

pub mod server;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::kinds::{MUTATING_WEBHOOK_CONFIGURATION as MUTATING, VALIDATING_WEBHOOK_CONFIGURATION as VALIDATING};
use kelpie_api::{Kind, kinds};
use rustix::process::Signal;
use serde_json::{Value, json};

use self::server::Server;
use crate::harness::{Cluster, assert_contains, deployment, named, overlaid, pod, until, wait_for};

/// Only objects with this label are shown to a hook, so that the controllers' own writes are not.
const WATCHED: &str = "watched";

fn hook(server: &Server, path: &str, resource: &str, more: Value) -> Value {
    let hook = json!({
        "name": format!("{path}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
        "clientConfig": {"url": format!("https://127.0.0.1:{}/{path}", server.port), "caBundle": server.ca_bundle},
        "rules": [{"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": [resource]}],
        "objectSelector": {"matchLabels": {WATCHED: "yes"}},
    });
    overlaid(hook, &more)
}

fn watched(object: Value) -> Value {
    overlaid(object, &json!({"metadata": {"labels": {WATCHED: "yes"}}}))
}

fn configure(cluster: &Cluster, kind: &Kind, hooks: &[Value]) {
    let configuration = json!({"metadata": {"name": "hooks"}, "webhooks": hooks});
    match cluster.get(kind, "hooks") {
        Some(_) => cluster.patch(kind, "hooks", &configuration),
        None => cluster.create(kind, &configuration),
    };
}

#[test]
fn mutating_hooks_run_in_order_and_again_if_they_ask() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let server = Server::start(&cluster);
    let count = |policy: &str| hook(&server, "count", "pods", json!({"reinvocationPolicy": policy}));
    for (policy, counted) in [("Never", "1"), ("IfNeeded", "2")] {
        configure(&cluster, &MUTATING, &[count(policy), hook(&server, "inject", "pods", json!({}))]);
        let made = cluster.create(&kinds::POD, &watched(pod(&policy.to_lowercase(), json!({}))));
        assert_eq!(made["metadata"]["annotations"]["containers"], counted);
        let sidecar = &made["spec"]["containers"][1];
        assert_eq!(sidecar["imagePullPolicy"], "IfNotPresent", "defaults follow a patch");
        assert_eq!(sidecar["volumeMounts"][0]["name"], made["spec"]["volumes"][0]["name"], "so do the built-in steps");
    }

    configure(&cluster, &VALIDATING, &[hook(&server, "last", "pods", json!({}))]);
    server.take_calls();
    let mut web = deployment("web", 3, "app:1");
    web["spec"]["template"] = watched(web["spec"]["template"].take());
    cluster.create(&kinds::DEPLOYMENT, &web);
    let pods = cluster.settled(5);
    let calls = server.take_calls();
    for pod in pods.iter().filter(|pod| pod["metadata"]["labels"]["app"] == "web") {
        let seen = calls.iter().find(|(path, request)| path == "last" && request["name"] == pod["metadata"]["name"]);
        let (_, request) = seen.expect("each pod of a controller's batch is reviewed under its own name");
        assert_eq!(request["object"]["spec"]["containers"].items().len(), 2);
        assert_eq!(request["userInfo"]["username"], "system:kube-controller-manager");
    }
}

#[test]
fn a_hook_sees_what_its_rules_and_selectors_take_in() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let server = Server::start(&cluster);
    let rules = |more: Value| {
        let rule = json!({"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]});
        json!({"rules": [overlaid(rule, &more)]})
    };
    let condition = |expression: &str| json!({"matchConditions": [{"name": "c", "expression": expression}]});
    let in_namespace =
        |name: &str| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let map = watched(json!({"metadata": {"name": "map", "finalizers": ["a.example/b"]}, "data": {"k": "v"}}));
    for (more, called) in [
        (rules(json!({"resources": ["*"], "scope": "Namespaced"})), true),
        (rules(json!({"scope": "Cluster"})), false),
        (rules(json!({"resources": ["*/status"]})), false),
        (rules(json!({"operations": ["UPDATE"]})), false),
        (rules(json!({"apiGroups": ["apps"]})), false),
        (in_namespace("default"), true),
        (in_namespace("kube-system"), false),
        (json!({"objectSelector": {"matchLabels": {WATCHED: "no"}}}), false),
        (condition("object.data.k == 'v' && size(object.metadata.finalizers) + 1 == 2 && oldObject == null"), true),
        (condition("!('system:masters' in request.userInfo.groups)"), false),
    ] {
        configure(&cluster, &VALIDATING, &[hook(&server, "warn", "configmaps", more.clone())]);
        let reply =
            cluster.request(Method::POST, &(kinds::CONFIG_MAP.path("default", "") + "?dryRun=All"), &map).unwrap();
        let calls = server.take_calls();
        assert_eq!([!calls.is_empty(), reply.warnings.contains(&"take care".to_owned())], [called; 2], "{more}");
        assert!(calls.iter().all(|(_, request)| request["dryRun"] == true));
    }

    configure(&cluster, &VALIDATING, &[hook(&server, "all", "", rules(json!({})))]);
    cluster.create(&kinds::CONFIG_MAP, &watched(named("map")));
    cluster.patch(&kinds::CONFIG_MAP, "map", &json!({"metadata": {"labels": null}}));
    cluster.patch(&kinds::CONFIG_MAP, "map", &watched(json!({})));
    cluster.delete(&kinds::CONFIG_MAP, "map");
    let describe = |(_, it): (_, Value)| {
        (it["operation"].text().to_owned(), it["object"].is_object(), it["oldObject"].is_object())
    };
    let want = [("CREATE", true, false), ("UPDATE", true, true), ("UPDATE", true, true), ("DELETE", false, true)];
    assert_eq!(
        server.take_calls().into_iter().map(describe).collect::<Vec<_>>(),
        want.map(|(a, b, c)| (a.to_owned(), b, c))
    );

    for expression in
        ["object.(", "authorizer.path('/').check('get').allowed()", &"(".repeat(9000), &("1+".repeat(20_000) + "1")]
    {
        let broken = json!({"webhooks": [hook(&server, "all", "pods", condition(expression))]});
        let refusal = cluster.refusal(Method::PATCH, &VALIDATING.path("", "hooks"), &broken);
        assert_eq!(refusal.causes()[0].field, "webhooks[0].matchConditions[0].expression");
    }
}

#[test]
fn a_hook_gets_the_version_and_the_subresource_that_it_knows() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let server = Server::start(&cluster);
    let rule = |group: &str, resource: &str| json!([{"operations": ["*"], "apiGroups": [group], "apiVersions": ["v1"], "resources": [resource]}]);
    let scaler = |name: &str| {
        watched(
            json!({"metadata": {"name": name}, "spec": {"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"}}}),
        )
    };
    for (policy, want) in [("Equivalent", 33), ("Exact", 80)] {
        let more = json!({"rules": rule("autoscaling", "horizontalpodautoscalers"), "matchPolicy": policy});
        configure(&cluster, &MUTATING, &[hook(&server, "target", "", more)]);
        let made = cluster.create(&kinds::HORIZONTAL_POD_AUTOSCALER, &scaler(&policy.to_lowercase()));
        assert_eq!(made["spec"]["metrics"][0]["resource"]["target"]["averageUtilization"], want);
    }
    let (_, request) = server.take_calls().remove(0);
    assert_eq!([&request["kind"]["version"], &request["requestKind"]["version"]], ["v1", "v2"]);

    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 0, "app:1"));
    configure(
        &cluster,
        &MUTATING,
        &[hook(&server, "replicas", "", json!({"rules": rule("apps", "*/scale"), "objectSelector": null}))],
    );
    assert_eq!(
        cluster.patch(&kinds::DEPLOYMENT, "web/scale", &json!({"spec": {"replicas": 9}}))["spec"]["replicas"],
        2
    );

    cluster.create(&kinds::POD, &pod("shell", json!({})));
    configure(
        &cluster,
        &VALIDATING,
        &[hook(&server, "deny", "", json!({"rules": rule("", "pods/exec"), "objectSelector": null}))],
    );
    let exec = kinds::POD.path("default", "shell/exec?command=ls&command=-l&stdout=true");
    assert_eq!([Method::GET, Method::POST].map(|method| cluster.refusal(method, &exec, &Value::Null).code), [418; 2]);
    let (_, request) = server.take_calls().pop().unwrap();
    let options = json!({"apiVersion": "v1", "kind": "PodExecOptions", "command": ["ls", "-l"], "stdout": true});
    assert_eq!([&request["operation"], &request["object"]], [&json!("CONNECT"), &options]);
}

#[test]
fn a_failure_follows_the_policy_and_a_denial_does_not() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let (server, own_ca, misnamed) =
        (Server::start(&cluster), Server::self_signed(&cluster, "127.0.0.1"), Server::self_signed(&cluster, "other"));
    let secret = watched(json!({"metadata": {"generateName": "s-"}, "data": {"k": "aHVzaGh1c2ho"}}));
    let secrets = kinds::SECRET.path("default", "");
    let at = |path: &str, more: Value| hook(&server, path, "secrets", more);
    let by_service = |name: &str| json!({"clientConfig": {"url": null, "service": {"namespace": "default", "name": name, "port": server.port}}});
    let external = json!({"metadata": {"name": "hook"}, "spec": {"type": "ExternalName", "externalName": "localhost"}});
    cluster.create(&kinds::SERVICE, &external);
    for working in [at("allow", by_service("hook")), hook(&own_ca, "allow", "secrets", json!({}))] {
        configure(&cluster, &MUTATING, &[working]);
        cluster.create(&kinds::SECRET, &secret);
    }
    assert_eq!([server.take_calls().len(), own_ca.take_calls().len()], [1, 1]);

    let condition = json!({"matchConditions": [{"name": "c", "expression": "object.data.k + 1 == 2"}]});
    for (broken, code, cause, can_be_ignored) in [
        (at("crash", json!({})), 500, "it answered 500", true),
        (at("hang", json!({"timeoutSeconds": 1})), 500, "no answer within 1s", true),
        (at("echo", json!({})), 500, "is not part of an AdmissionReview", true),
        (at("flood", json!({})), 500, "its reply is over", true),
        (at("other-uid", json!({})), 500, "expected response.uid", true),
        (at("allow", json!({"clientConfig": {"caBundle": own_ca.ca_bundle}})), 500, "certificate", true),
        (hook(&misnamed, "allow", "secrets", json!({})), 500, "certificate", true),
        (at("allow", by_service("gone")), 500, r#"service "gone" not found"#, true),
        (at("allow", condition), 403, "resulted in error", true),
        (at("misfit", json!({})), 500, "cannot be applied", false),
        (at("deny", json!({})), 418, r#"admission webhook "deny.example.com" denied the request: not today"#, false),
    ] {
        configure(&cluster, &MUTATING, std::slice::from_ref(&broken));
        let refusal = cluster.refusal(Method::POST, &secrets, &secret);
        assert!(
            refusal.code == code && refusal.message.contains(cause) && !refusal.message.contains("aHVz"),
            "{refusal:?}"
        );
        configure(&cluster, &MUTATING, &[overlaid(broken, &json!({"failurePolicy": "Ignore"}))]);
        assert_eq!(cluster.request(Method::POST, &secrets, &secret).is_ok(), can_be_ignored, "{cause}");
    }
    let log = std::fs::read_to_string(cluster.data_dir().join("logs/apiserver-0.log")).unwrap();
    assert!(log.contains("ignoring a webhook's failure") && !log.contains("aHVz"), "{log}");
}

#[test]
fn a_hook_that_refuses_everything_can_be_removed_and_stops_no_election() {
    let cluster = Cluster::start(&["--nodes=1"]);
    let server = Server::start(&cluster);
    let everything = json!({"rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}], "objectSelector": null});
    configure(&cluster, &VALIDATING, &[hook(&server, "crash", "", everything)]);
    let refusal = cluster.refusal(Method::POST, &kinds::CONFIG_MAP.path("default", ""), &named("map"));
    assert_contains(&refusal.message, &[r#"failed calling webhook "crash.example.com""#]);

    let term = || {
        Some(cluster.read(&kinds::LEASE.path("kube-system", ""))?["items"].items().first()?["metadata"]["resourceVersion"].clone())
    };
    let before = wait_for("the controllers' Lease", term);
    cluster.signal("controller-manager-0", Signal::KILL);
    until("a new term", || term().is_some_and(|term| term != before));
    cluster.delete(&VALIDATING, "hooks");
    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 1, "app:1"));
    cluster.settled(1);
}
