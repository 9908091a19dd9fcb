//! The decisions that need only a snapshot. The fronts are tested with whole clusters.

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Key, Kind, kinds};
use kelpie_proto::{pki, store};
use serde::Deserialize;
use serde_json::{Value, json};

use super::rule::Rule;
use super::*;
use crate::cache::{TableName, encode};
use crate::filter::Filter;

/// Each object gets its name as its UID, unless it has one.
pub fn snapshot_of(objects: impl IntoIterator<Item = (Kind, Value)>) -> Snapshot {
    let mut snapshot = Snapshot::new();
    objects.into_iter().for_each(|(kind, object)| put(&mut snapshot, &kind, object));
    snapshot
}

fn put(snapshot: &mut Snapshot, kind: &Kind, mut object: Value) {
    (object["kind"], object["apiVersion"]) = (json!(kind.kind), json!(kind.api_version()));
    let key = Key::new(object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
    object["metadata"].object_mut().entry("uid").or_insert(json!(key.name));
    let (key, value) = (TableName::of(kind).store_key(&key), Some(encode(&object).unwrap()));
    snapshot.load(vec![store::Change { key, value, revision: 1 }]);
}

fn in_shop(name: &str, mut body: Value) -> Value {
    body["metadata"]["name"] = json!(name);
    body["metadata"]["namespace"] = json!("shop");
    body
}

/// Reads `VERB GROUP:PLURAL/SUBRESOURCE NAMESPACE/NAME`, with a field and a label selector after it.
fn with_request<T>(request: &str, then: impl FnOnce(&Attributes) -> T) -> T {
    let mut words = request.split(' ');
    let [verb, resource, object, fields, labels] = std::array::from_fn(|_| words.next().unwrap_or_default());
    if resource.starts_with('/') {
        return then(&Attributes::Path { verb, path: resource });
    }
    let (group, resource) = resource.split_once(':').unwrap_or(("", resource));
    let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let (namespace, name) = object.split_once('/').unwrap_or(("", object));
    let [group, plural, subresource, namespace, name] = [group, plural, subresource, namespace, name].map(Name::new);
    let target = Target { group, plural, subresource, namespace, name, ..Target::default() };
    then(&Filter::parse("", labels, fields).unwrap().attributes(verb, &target))
}

fn may(snapshot: &Snapshot, user: &User, request: &str) -> bool {
    with_request(request, |attributes| decide(snapshot, user, attributes).is_allowed())
}

fn rule(verb: &str, resource: &str) -> Value {
    json!({"verbs": [verb], "apiGroups": [""], "resources": [resource]})
}

fn binding(role_kind: &str, role: &str, subject_kind: &str, subject: &str) -> Value {
    json!({"roleRef": {"kind": role_kind, "name": role}, "subjects": [{"kind": subject_kind, "name": subject}]})
}

#[test]
fn a_rule_allows_what_it_lists_and_no_more() {
    let named = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["secrets"], "resourceNames": ["a"]});
    let paths = json!({"verbs": ["get"], "nonResourceURLs": ["/api/*", "/version"]});
    for (rule, allowed, refused) in [
        (
            rule("get", "pods"),
            "get pods shop/p",
            &["list pods shop/", "get pods/log shop/p", "get apps:pods shop/p", "get /pods"][..],
        ),
        (rule("get", "pods/log"), "get pods/log shop/p", &["get pods shop/p", "get nodes/log n"]),
        (
            rule("get", "*/scale"),
            "get replicationcontrollers/scale shop/r",
            &["get pods shop/p", "get pods/status shop/p"],
        ),
        (rule("get", "*"), "get pods/log shop/p", &["get *:*", "get /"]),
        (rule("get", "pods/*"), "get pods/* shop/p", &["get pods/log shop/p", "get pods shop/p"]),
        (named, "list secrets shop/a", &["list secrets shop/", "get secrets shop/b", "create secrets shop/"]),
        (paths, "get /api/v1", &["get /api", "get /version/x", "post /version", "get pods shop/p"]),
    ] {
        let rule = Rule::deserialize(rule).unwrap();
        assert!(with_request(allowed, |it| rule.allows(it)), "{allowed}");
        refused.iter().for_each(|request| assert!(!with_request(request, |it| rule.allows(it)), "{request}"));
    }
}

#[test]
fn a_binding_reaches_its_subjects_in_its_namespace_until_it_changes() {
    let reader = json!({"metadata": {"name": "reader"}, "rules": [rule("get", "*"), rule("list", "*")]});
    let mut snapshot = snapshot_of([
        (kinds::CLUSTER_ROLE, reader),
        (kinds::ROLE_BINDING, in_shop("a", binding("ClusterRole", "reader", "ServiceAccount", "bot"))),
        (kinds::ROLE_BINDING, in_shop("b", binding("Role", "reader", "Group", "staff"))),
    ]);
    let (bot, staff) = (User::of_account("shop", "bot"), User::new("ann", vec!["staff".into()]));
    assert!(may(&snapshot, &bot, "get pods shop/p") && may(&snapshot, &bot, "get namespaces shop"));
    for request in ["get pods shop2/p", "list pods", "get nodes n", "get namespaces shop2", "list namespaces shop"] {
        assert!(!may(&snapshot, &bot, request), "{request}");
    }
    assert!(!may(&snapshot, &User::of_account("other", "bot"), "get pods shop/p"));
    let refusal = with_request("get pods shop/p", |it| decide(&snapshot, &staff, it).to_string());
    assert_eq!(refusal, r#"RBAC: role.rbac.authorization.k8s.io "reader" not found"#, "a Role is not a ClusterRole");

    put(&mut snapshot, &kinds::ROLE_BINDING, in_shop("a", binding("ClusterRole", "reader", "Group", "staff")));
    assert!(!may(&snapshot, &bot, "get pods shop/p") && may(&snapshot, &staff, "get pods shop/p"));
    assert!(!may(&snapshot, &User::new("staff", Vec::new()), "get pods shop/p"), "a user is not a group");
    assert_eq!(snapshot.grants.held_by(&staff, "shop").count(), 2);
}

#[test]
fn only_what_is_held_can_be_granted() {
    let mut one_secret = rule("get", "secrets");
    one_secret["resourceNames"] = json!(["a", ""]);
    let rbac = |verb: &str, resource: &str, name: &str| json!({"verbs": [verb], "apiGroups": [kinds::ROLE.group], "resources": [resource], "resourceNames": [name]});
    let held = [
        rule("get", "pods"),
        rule("list", "pods"),
        one_secret.clone(),
        rbac("escalate", "roles", "free"),
        rbac("bind", "roles", "lent"),
    ];
    let snapshot = snapshot_of([
        (kinds::ROLE, in_shop("own", json!({"rules": held}))),
        (kinds::ROLE, in_shop("more", json!({"rules": [rule("delete", "pods")]}))),
        (kinds::ROLE_BINDING, in_shop("own", binding("Role", "own", "User", "ann"))),
    ]);
    let check = |kind: &Kind, new: Value, old: Option<Value>| {
        let verdict = check_escalation(&snapshot, &User::new("ann", Vec::new()), kind, &new, old.as_ref());
        verdict.map_or_else(|status| status.code, |()| 200)
    };
    let role = |name: &str, rule: Value| in_shop(name, json!({"rules": [rule]}));
    let many: Vec<_> = vec!["get"; 300];
    let vast =
        json!({"verbs": many, "apiGroups": vec![""; 300], "resources": vec!["pods"; 300], "resourceNames": many});
    for (rule, want) in [
        (json!({"verbs": ["get", "list"], "apiGroups": [""], "resources": ["pods"], "resourceNames": ["p"]}), 200),
        (one_secret, 200),
        (rule("get", "secrets"), 403),
        (rule("*", "pods"), 403),
        (rule("get", "pods/log"), 403),
        (json!({"verbs": ["get"], "nonResourceURLs": ["/metrics"]}), 403),
        (vast, 403),
    ] {
        assert_eq!(check(&kinds::ROLE, role("new", rule.clone()), None), want, "{rule}");
    }
    let strong = |name| role(name, rule("*", "*"));
    assert_eq!(check(&kinds::ROLE, strong("free"), None), 200, "escalate");
    assert_eq!(check(&kinds::ROLE, strong("old"), Some(strong("old"))), 200, "only finalizers or owners changed");
    let gathering = json!({"metadata": {"name": "all"}, "aggregationRule": {"clusterRoleSelectors": [{}]}});
    assert_eq!(check(&kinds::CLUSTER_ROLE, gathering, None), 403);
    for (role, want) in [("own", 200), ("more", 403), ("lent", 200), ("later", 404)] {
        assert_eq!(
            check(&kinds::ROLE_BINDING, in_shop("b", binding("Role", role, "User", "bob")), None),
            want,
            "{role}"
        );
    }
}

#[test]
fn a_node_reaches_only_what_its_pods_use() {
    let pod = |name, node: &str, secret: &str| {
        let spec = json!({
            "nodeName": node, "serviceAccountName": secret, "imagePullSecrets": [{"name": format!("{secret}-pull")}],
            "initContainers": [{"env": [{"name": "decoy", "valueFrom": {"secretKeyRef": {"name": secret}}}]}],
            "volumes": [
                {"name": "tmp", "ephemeral": {}}, {"name": "data", "persistentVolumeClaim": {"claimName": secret}},
                {"name": "all", "projected": {"sources": [{"configMap": {"name": "settings"}}]}},
            ],
        });
        (kinds::POD, in_shop(name, json!({"spec": spec})))
    };
    let volume = |name: &str| {
        (
            kinds::PERSISTENT_VOLUME,
            json!({"metadata": {"name": name}, "spec": {"claimRef": {"namespace": "shop", "name": name}}}),
        )
    };
    let snapshot = snapshot_of([pod("web", "n1", "mine"), pod("db", "n2", "theirs"), volume("mine"), volume("theirs")]);
    let agent = User::new("system:node:n1", vec!["system:nodes".into()]);
    for (allowed, refused) in [
        ("get secrets shop/mine", "get secrets shop/theirs"),
        ("watch secrets shop/mine-pull", "watch secrets shop/"),
        ("list secrets shop/mine", "list secrets /mine"),
        ("get secrets shop/mine", "get secrets shop/decoy"),
        ("get configmaps shop/settings", "get secrets shop/settings"),
        ("get configmaps shop/settings", "update configmaps shop/settings"),
        ("get persistentvolumeclaims shop/web-tmp", "get persistentvolumeclaims shop/web-data"),
        ("get persistentvolumes mine", "get persistentvolumes theirs"),
        ("get persistentvolumes gone", "watch persistentvolumes gone"),
        ("watch persistentvolumes /  kelpie.dev/node=n1", "watch persistentvolumes /  kelpie.dev/node!=n1"),
        ("create serviceaccounts/token shop/mine", "create serviceaccounts/token shop/theirs"),
        ("watch pods / spec.nodeName=n1", "watch pods / spec.nodeName!=n1"),
        ("update pods/status shop/web", "update pods/status shop/db"),
        ("delete pods shop/gone", "update pods shop/web"),
        ("get pods shop/web", "get pods/log shop/web"),
        ("patch nodes/status n1", "update nodes/status"),
        ("watch nodes", "delete nodes n1"),
        ("update coordination.k8s.io:leases kube-node-lease/n1", "update coordination.k8s.io:leases kube-system/n1"),
        ("watch discovery.k8s.io:endpointslices", "watch *:*"),
    ] {
        assert!(may(&snapshot, &agent, allowed), "{allowed}");
        assert!(!may(&snapshot, &agent, refused), "{refused}");
    }
    assert!(!may(&snapshot, &User::new("system:node:n1", Vec::new()), "watch nodes"), "the name alone is not enough");
}

#[test]
fn a_token_holds_while_its_time_and_its_objects_last() {
    let access = Access { tokens: Tokens::new(&pki::generate_key_pem().unwrap()).unwrap() };
    let pod = |metadata: Value| in_shop("web", json!({"metadata": metadata, "spec": {"serviceAccountName": "bot"}}));
    let mut snapshot = snapshot_of([(kinds::SERVICE_ACCOUNT, in_shop("bot", json!({}))), (kinds::POD, pod(json!({})))]);
    let start = Time::from(Timestamp::from_second(1_000_000).unwrap());
    let issue = |seconds: i64| {
        let request = json!({"spec": {"expirationSeconds": seconds, "boundObjectRef": {"kind": "Pod", "name": "web"}}});
        let account = snapshot.get(&kinds::SERVICE_ACCOUNT, "shop", "bot").unwrap();
        access.issue_token(&snapshot, account, request, start).unwrap()["status"]["token"].text().to_owned()
    };
    let (token, mounted) = (issue(600), issue(3607));
    let holds = |snapshot: &Snapshot, token: &str, after: i64| {
        access.tokens.authenticate(snapshot, token.as_bytes(), start.plus_seconds(after)).is_ok()
    };
    assert_eq!([-61, -60, 660, 661].map(|after| holds(&snapshot, &token, after)), [false, true, true, false]);
    assert!(holds(&snapshot, &mounted, 86_400), "a mounted token outlasts its hour");

    let ([header, _, signature], [_, claims, _]) =
        [&token, &mounted].map(|it| <[&str; 3]>::try_from(it.split('.').collect::<Vec<_>>()).unwrap()).into();
    for forged in
        [format!("{header}.{claims}.{signature}"), format!("{header}.{claims}."), format!("{token}.x"), "..".into()]
    {
        assert!(!holds(&snapshot, &forged, 0));
    }
    let stranger = Tokens::new(&pki::generate_key_pem().unwrap()).unwrap();
    assert!(stranger.authenticate(&snapshot, token.as_bytes(), start).is_err());

    put(&mut snapshot, &kinds::POD, pod(json!({"deletionTimestamp": start})));
    assert_eq!([60, 61].map(|after| holds(&snapshot, &token, after)), [true, false]);
    put(&mut snapshot, &kinds::POD, pod(json!({"uid": "another"})));
    assert!(!holds(&snapshot, &token, 0));
}

#[test]
fn a_standard_role_gets_back_what_it_lost_and_keeps_what_it_gained() {
    let objects = bootstrap::objects();
    assert!(objects.iter().all(|(_, object)| bootstrap::repair(object, object).is_none()));
    let (_, wanted) = objects.iter().find(|(_, object)| object["metadata"]["name"] == "system:auth-delegator").unwrap();
    let mut edited = wanted.clone();
    edited["rules"][0] = rule("get", "pods");
    let repaired = bootstrap::repair(&edited, wanted).unwrap();
    assert_eq!(repaired["rules"], json!([rule("get", "pods"), wanted["rules"][1], wanted["rules"][0]]));
    edited["metadata"]["annotations"]["rbac.authorization.kubernetes.io/autoupdate"] = json!("false");
    assert_eq!(bootstrap::repair(&edited, wanted), None);
}
