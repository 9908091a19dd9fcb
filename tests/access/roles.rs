//! Roles, bindings, impersonation and reviews.

use bytes::Bytes;
use http::Request;
use http_body_util::BodyExt;
use kelpie_api::Key;
use kelpie_client::{Guard, Verb};
use kelpie_proto::control::{Fence, LeadRequest, WriteRequest};
use kelpie_proto::node::node_link_client::NodeLinkClient;
use kelpie_proto::node::{UsageReport, UsageReports};
use rustix::process::Signal;

use super::*;
use crate::harness::{assert_contains, named, until};

const RBAC: &str = "rbac.authorization.k8s.io";
const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
fn a_role_grants_the_same_on_both_fronts() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let (ann, stranger) = (user(&cluster, "ann"), anonymous(&cluster));
    assert_eq!(["/readyz", "/version", "/api", PODS].map(|path| stranger.get_code(path)), [200, 200, 403, 403]);
    assert_eq!(stranger.watch_code(&[subscription("pods", "default", "")]), 403);
    assert_eq!(["/api", "/openapi/v3", "/metrics"].map(|path| ann.get_code(path)), [200, 200, 403]);
    assert_eq!(
        ann.refusal(Method::GET, PODS, &Value::Null).message,
        r#"pods is forbidden: User "ann" cannot list resource "pods" in API group "" in the namespace "default""#
    );

    let rules = [rule(&["list", "watch"], "", "pods"), rule(&["list", "create"], "", "configmaps")];
    grant(&cluster, &kinds::ROLE, "some", "ann", &rules);
    assert_eq!([PODS, "/api/v1/pods", &format!("{PODS}/p")].map(|path| ann.get_code(path)), [200, 403, 403]);
    let list = |namespace| code_of(ann.block_on(ann.client.list(&kinds::POD, namespace, "")));
    assert_eq!([list("default"), list("")], [200, 403]);
    let [pods, maps, all] = ["pods", "configmaps", "*"].map(|plural| subscription(plural, "default", ""));
    assert_eq!(ann.watch_code(std::slice::from_ref(&pods)), 200);
    assert_eq!([ann.watch_code(&[pods.clone(), maps]), ann.watch_code(&[all])], [403, 403]);
    let create = |kind| Write::create(kind, "default", named("made"));
    assert_eq!([ann.write_code(create(&kinds::SECRET)), ann.write_code(create(&kinds::CONFIG_MAP))], [403, 200]);

    let mut guarded = Write::create(&kinds::CONFIG_MAP, "default", named("guarded"));
    guarded.guards.push(Guard { kind: kinds::SECRET, key: Key::new("default", "s"), uid: "u".into(), revision: None });
    assert_eq!(ann.write_code(guarded), 403, "a guard would tell whether the Secret exists");
    let apply = |name| {
        Write::new(
            Verb::Apply,
            &kinds::SECRET,
            Key::new("default", name),
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}),
        )
    };
    cluster.create(&kinds::SECRET, &named("old"));
    grant(&cluster, &kinds::ROLE, "patch", "ann", &[rule(&["patch"], "", "secrets")]);
    assert_eq!([ann.write_code(apply("old")), ann.write_code(apply("new"))], [200, 403], "an apply that creates");

    let (watch, rest_watch) = (ann.open_watch(&[pods], None).unwrap(), ann.watch(&kinds::POD, ""));
    cluster.delete(&kinds::ROLE_BINDING, "some");
    assert_eq!(ann.get_code(PODS), 403);
    assert_eq!(ann.final_code(watch), 403);
    until("the REST watch to end", || rest_watch.events().last().is_some_and(|last| last["object"]["code"] == 403));
}

#[test]
fn leases_liveness_and_usage_each_need_their_right() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let ann = user(&cluster, "ann");
    let codes = || {
        let (namespace, name) = ("default".to_owned(), "chief".to_owned());
        let fence = Some(Fence { namespace: namespace.clone(), name: name.clone(), term: 1 });
        let lead = LeadRequest { namespace, name, holder: "ann".into(), duration_seconds: 5, ..LeadRequest::default() };
        let node = Some(kelpie_proto::control::NodeUsage { name: "n1".into(), ..Default::default() });
        let mut link = NodeLinkClient::new(ann.client.endpoints().current().1);
        ann.block_on(async {
            [
                code_of(ann.control().lead(lead).await.map_err(Error::from)),
                code_of(
                    ann.control().write(WriteRequest { fence, ..WriteRequest::default() }).await.map_err(Error::from),
                ),
                code_of(ann.client.watch_liveness(std::time::Duration::from_secs(5)).await),
                code_of(
                    link.report_usage(UsageReports { reports: vec![UsageReport { node, pods: Vec::new() }] })
                        .await
                        .map_err(Error::from),
                ),
                code_of(ann.client.usage("default").await),
            ]
        })
    };
    assert_eq!(codes(), [403; 5]);
    grant(&cluster, &kinds::ROLE, "lease", "ann", &[rule(&["update"], "coordination.k8s.io", "leases")]);
    assert_eq!(codes(), [200, 200, 403, 403, 403]);
    grant(&cluster, &kinds::CLUSTER_ROLE, "nodes", "ann", &[rule(&["update"], "", "nodes/status")]);
    assert_eq!(codes(), [200, 200, 200, 200, 403]);
    grant(&cluster, &kinds::ROLE, "usage", "ann", &[rule(&["list"], "metrics.k8s.io", "pods")]);
    assert_eq!(codes(), [200; 5]);
}

#[test]
fn a_grant_works_at_once_everywhere_and_a_server_cut_off_approves_nothing() {
    let cluster = Cluster::start(&["--nodes=0", "--members=3"]);
    let ann = connect(&cluster, 2, &certificate(&cluster, "ann", None));
    let cached = format!("{PODS}?resourceVersion=0");
    cluster.create(&kinds::ROLE, &json!({"metadata": {"name": "list"}, "rules": [rule(&["list"], "", "pods")]}));
    let binding = bind("list", &kinds::ROLE, "list", "ann");
    for _ in 0..5 {
        cluster.create(&kinds::ROLE_BINDING, &binding);
        assert_eq!(ann.get_code(&cached), 200);
        cluster.delete(&kinds::ROLE_BINDING, "list");
        until("the revocation", || ann.get_code(&cached) == 403);
    }
    cluster.create(&kinds::ROLE_BINDING, &binding);
    assert_eq!(ann.get_code(&cached), 200);
    let stores = ["store-0", "store-1", "store-2"];
    let _paused = stores.map(|store| cluster.signal(store, Signal::STOP));
    until("the server to distrust its cache", || ann.get_code(&cached) == 503);
    let _resumed = stores.map(|store| cluster.signal(store, Signal::CONT));
    until("the server to recover", || ann.get_code(&cached) == 200);
}

#[test]
fn the_standard_roles_serve_a_team_and_are_restored() {
    let mut cluster = Cluster::start(&["--nodes=0"]);
    let (ann, bob) = (user(&cluster, "ann"), user(&cluster, "bob"));
    let secrets = kinds::SECRET.path("default", "");
    cluster.create(&kinds::ROLE_BINDING, &bind("admin", &kinds::CLUSTER_ROLE, "admin", "ann"));
    until("the roles to be gathered", || ann.get_code(PODS) == 200 && ann.get_code(&secrets) == 200);
    until("admin's own part", || ann.get_code(&kinds::ROLE.path("default", "")) == 200);
    ann.create(&kinds::ROLE_BINDING, &bind("view", &kinds::CLUSTER_ROLE, "view", "bob"));
    assert_eq!([bob.get_code(PODS), bob.get_code(&secrets)], [200, 403]);

    let stronger = bind("all", &kinds::CLUSTER_ROLE, "cluster-admin", "ann");
    let refusal = ann.refusal(Method::POST, &kinds::ROLE_BINDING.path("default", ""), &stronger);
    assert_contains(&refusal.message, &["not currently held", r#"{APIGroups:["*"], Resources:["*"], Verbs:["*"]}"#]);
    assert_eq!(ann.write_code(Write::create(&kinds::ROLE_BINDING, "default", stronger.clone())), 403);
    ann.create(&kinds::ROLE, &json!({"metadata": {"name": "own"}, "rules": [rule(&["get"], "", "pods")]}));
    let widen = json!({"rules": [rule(&["get"], "", "nodes")]});
    assert_eq!(ann.refusal(Method::PATCH, &kinds::ROLE.path("default", "own"), &widen).code, 403);
    grant(&cluster, &kinds::ROLE, "bind", "ann", &[rule(&["bind"], RBAC, "clusterroles")]);
    ann.create(&kinds::ROLE_BINDING, &stronger);

    cluster.delete(&kinds::CLUSTER_ROLE_BINDING, "system:discovery");
    cluster.patch(&kinds::CLUSTER_ROLE, "system:discovery", &json!({"rules": [rule(&["list"], "", "nodes")]}));
    assert_eq!(bob.get_code("/api"), 403);
    cluster.stop();
    cluster.start_again();
    let bob = user(&cluster, "bob");
    assert_eq!([bob.get_code("/api"), bob.get_code("/api/v1/nodes")], [200, 200]);
}

fn whoami(api: &Api, headers: &[(&str, &str)]) -> Value {
    let request = Request::post("/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = api.block_on(api.client.http(request.body(Bytes::from("{}")).unwrap())).unwrap();
    let reply: Value =
        serde_json::from_slice(&api.block_on(response.into_body().collect()).unwrap().to_bytes()).unwrap();
    reply.get("code").unwrap_or(&reply["status"]["userInfo"]).clone()
}

#[test]
fn each_part_of_an_impersonation_needs_its_right() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let ann = user(&cluster, "ann");
    let bob = ("impersonate-user", "bob");
    assert_eq!(whoami(&ann, &[]), json!({"username": "ann", "groups": ["system:authenticated"]}));
    assert_eq!(whoami(&ann, &[bob]), 403);
    grant(&cluster, &kinds::CLUSTER_ROLE, "users", "ann", &[rule(&["impersonate"], "", "users")]);
    assert_eq!(whoami(&ann, &[bob])["username"], "bob");
    let parts = [("impersonate-group", "staff"), ("impersonate-uid", "7"), ("impersonate-extra-a%2fb", "c")];
    for part in parts {
        assert_eq!([whoami(&ann, &[bob, part]), whoami(&cluster, &[part])], [403, 400], "{part:?}");
    }
    let want =
        json!({"username": "bob", "uid": "7", "groups": ["staff", "system:authenticated"], "extra": {"a/b": ["c"]}});
    assert_eq!(whoami(&cluster, &[&[bob], &parts[..]].concat()), want);
    let account = [("impersonate-user", "system:serviceaccount:shop:bot")];
    assert_eq!(whoami(&ann, &account), 403);
    assert_eq!(whoami(&cluster, &account)["groups"][1], "system:serviceaccounts:shop");

    let mut watch =
        tonic::Request::new(WatchRequest { subscriptions: vec![subscription("pods", "", "")], after_revision: 0 });
    watch.metadata_mut().insert(bob.0, bob.1.parse().unwrap());
    assert_eq!(code_of(cluster.block_on(cluster.control().watch(watch)).map_err(Error::from)), 403);
}

#[test]
fn reviews_say_what_a_request_would_meet() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let ann = user(&cluster, "ann");
    grant(&cluster, &kinds::ROLE, "pods", "ann", &[rule(&["get"], "", "pods")]);
    let review = |api: &Api, path: &str, spec: Value| {
        let reply = api.request(Method::POST, &format!("/apis/authorization.k8s.io/v1/{path}"), &json!({"spec": spec}));
        reply.map(|reply| reply.body["status"].clone())
    };
    let pods = |verb: &str, namespace: &str| json!({"verb": verb, "resource": "pods", "namespace": namespace});
    let about_ann = |verb, namespace| json!({"user": "ann", "resourceAttributes": pods(verb, namespace)});
    let granted = json!({"allowed": true, "reason": r#"RBAC: allowed by RoleBinding "pods/default" of Role "pods" to User "ann""#});
    let local = "namespaces/default/localsubjectaccessreviews";
    for path in ["subjectaccessreviews", local] {
        assert_eq!(review(&cluster, path, about_ann("get", "default")).unwrap(), granted);
        assert_eq!(review(&cluster, path, about_ann("list", "default")).unwrap(), json!({"allowed": false}));
        assert_eq!(code_of(review(&ann, path, about_ann("get", "default"))), 403);
        assert_eq!(code_of(review(&cluster, path, json!({}))), 422);
    }
    assert_eq!(code_of(review(&cluster, local, about_ann("get", "kube-system"))), 422);
    assert_eq!(
        review(&ann, "selfsubjectaccessreviews", json!({"resourceAttributes": pods("get", "default")})).unwrap(),
        granted
    );
    let rules = review(&ann, "selfsubjectrulesreviews", json!({"namespace": "default"})).unwrap();
    assert_eq!(rules["resourceRules"].items().last(), Some(&rule(&["get"], "", "pods")));
    assert_eq!(rules["nonResourceRules"][0]["nonResourceURLs"][0], "/api");
}
