//! What is accepted with a warning, and what only some clusters accept.

use serde_json::Value;

use crate::{create, edited, example, rules_of, update, yaml};

const OWNED: &str =
    "metadata.ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: a, uid: a, controller: true}]";

#[test]
fn each_doubtful_write_gets_its_one_warning() {
    let container = |edit: &str| format!("spec.template.spec.containers.0.{edit}");
    let cases = [
        ("Pod/small", String::new(), Some("nothing will recreate it")),
        ("Pod/small", OWNED.into(), None),
        ("Pod/small", "spec.restartPolicy: Never".into(), None),
        (
            "Pod/small",
            "spec.restartPolicy: Never, spec.hostnameOverride: a".into(),
            Some("spec.hostnameOverride: discarded"),
        ),
        ("Deployment/web", String::new(), None),
        ("Deployment/web", "metadata.name: a.b".into(), Some("a DNS label is recommended")),
        (
            "Deployment/web",
            container("resources: {limits: {memory: 100m}}"),
            Some("limits[memory]: fractional byte value \"100m\""),
        ),
        ("Deployment/web", container("resources: {limits: {memory: 100Mi}}"), None),
        ("Deployment/web", container("resources: {limits: {ephemeral-storage: 1Gi}}"), Some("stored but not acted on")),
        (
            "Deployment/web",
            container("env: [{name: A}, {name: A}]"),
            Some("env[1]: hides previous definition of \"A\""),
        ),
        (
            "Deployment/web",
            "spec.template.spec.nodeSelector: {beta.kubernetes.io/os: linux}".into(),
            Some("\"kubernetes.io/os\""),
        ),
        (
            "Deployment/web",
            "spec.template.spec.volumes: [{name: a, nfs: {server: a, path: /a}}]".into(),
            Some("will not start"),
        ),
        (
            "Deployment/web",
            "spec.template.spec.volumes: [{name: a, image: {reference: a}}]".into(),
            Some("volumes.image: discarded"),
        ),
        ("Deployment/web", "spec.template.spec.hostUsers: false".into(), Some("hostUsers: stored but not acted on")),
        ("NetworkPolicy/web", String::new(), Some("NetworkPolicy is stored but not acted on")),
        ("ReplicationController/old", String::new(), Some("ReplicationController is stored but not acted on")),
        ("Service/web", "spec.trafficDistribution: null, spec.sessionAffinityConfig: null".into(), None),
        ("PriorityClass/urgent", "preemptionPolicy: null".into(), Some("none is evicted")),
        (
            "StorageClass/slow",
            "provisioner: local.kelpie.dev, parameters: null".into(),
            Some("allowedTopologies: stored but not acted on"),
        ),
        ("Service/alias", "spec: {type: LoadBalancer, ports: [{port: 80}]}".into(), Some("no load balancer is made")),
        ("HorizontalPodAutoscaler/simple", String::new(), None),
        (
            "Namespace/team",
            "metadata.labels: {pod-security.kubernetes.io/enforce: restricted}".into(),
            Some("not checked"),
        ),
        ("Lease/leader", "metadata.finalizers: [plain]".into(), Some("prefer a domain-qualified finalizer name")),
    ];
    for (title, edits, wanted) in cases {
        let outcome = create(example(title, &edits));
        assert_eq!(outcome.causes, []);
        let is_right = match (outcome.warnings.as_slice(), wanted) {
            ([only], Some(wanted)) => only.contains(wanted),
            (none, None) => none.is_empty(),
            _ => false,
        };
        assert!(is_right, "{title} with {edits}: {:?}", outcome.warnings);
    }
}

#[test]
fn a_template_is_warned_about_only_when_it_changes() {
    let old = create(example("Deployment/web", "spec.template.spec.hostUsers: false")).valid();
    assert_eq!(update(&old, "spec.replicas: 9").warnings.len(), 0);
    assert_eq!(update(&old, "spec.template.spec.containers.0.image: other").warnings.len(), 1);
}

#[test]
fn a_privileged_workload_can_be_scaled_where_it_could_not_be_made() {
    let plain = create(example("Deployment/web", "")).valid();
    let privileged = update(&plain, "spec.template.spec.containers.0.securityContext: {privileged: true}").valid();
    let refused = |new: &Value, old| {
        Vec::from_iter(rules_of(new).validate_unprivileged(new, old).into_iter().map(|cause| cause.field))
    };
    assert!(refused(&plain, None).is_empty());
    for old in [None, Some(&plain)] {
        assert_eq!(refused(&privileged, old), ["spec.template.spec.containers[0].securityContext.privileged"]);
    }
    assert!(refused(&edited(&privileged, &yaml("spec.replicas: 0")), Some(&privileged)).is_empty());
}
