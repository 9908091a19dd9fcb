use kelpie_api::Status;
use kelpie_api::json::Json;
use kelpie_fields::{Schema, Writer, keep_times_if_unchanged, manager_name};
use serde_json::{Value, json};

use crate::{APPLY, MERGE, applied, conformed, parse, patched, schema, writer, yaml};

/// One Deployment, and a clock that ticks with each write.
struct Stored {
    schema: Schema,
    live: Option<Value>,
    clock: i64,
}

fn config(rest: &str) -> Value {
    yaml(&format!("{{apiVersion: apps/v1, kind: Deployment, {rest}}}"))
}

fn containers(list: &str) -> String {
    format!("spec: {{template: {{spec: {{containers: {list}}}}}}}")
}

impl Stored {
    fn new() -> Self {
        Self { schema: schema("apps/v1", "Deployment"), live: None, clock: 0 }
    }

    fn apply(&mut self, manager: &str, rest: &str, force: bool) -> Result<&Value, Status> {
        self.clock += 1;
        let result = applied(&self.schema, self.live.as_ref(), &config(rest), writer(manager, self.clock), force)?;
        Ok(self.live.insert(result))
    }

    /// `manager` may end in `/subresource`.
    fn update(&mut self, manager: &str, patch: Value) -> &Value {
        self.clock += 1;
        let (manager, subresource) = manager.split_once('/').unwrap_or((manager, ""));
        let mut new = patched(&self.schema, MERGE, self.live.as_ref().unwrap_or(&json!({})), &patch).unwrap();
        self.schema.record_update(self.live.as_ref(), &mut new, &Writer { subresource, ..writer(manager, self.clock) });
        self.live.insert(new)
    }

    fn owners(&self) -> Value {
        let entries = self.live.as_ref().unwrap()["metadata"]["managedFields"].items();
        entries.iter().map(|entry| (entry["manager"].text(), entry["fieldsV1"].clone())).collect()
    }
}

#[test]
fn a_create_owns_what_differs_from_the_empty_object() {
    let mut stored = Stored::new();
    let rest = format!(
        "metadata: {{name: d, labels: {{a: b}}}}, status: {{replicas: 1}}, {}",
        containers("[{name: c, ports: [{containerPort: 80}]}]")
    );
    let object = stored.update("creator", config(&rest));
    let port = json!({".": {}, r#"k:{"containerPort":80,"protocol":"TCP"}"#: {".": {}, "f:containerPort": {}}});
    let container = json!({r#"k:{"name":"c"}"#: {".": {}, "f:name": {}, "f:ports": port, "f:resources": {}}});
    let spec = json!({"f:template": {"f:spec": {"f:containers": container}}});
    let fields = json!({"f:metadata": {"f:labels": {".": {}, "f:a": {}}}, "f:spec": spec});
    let entry = json!({
        "manager": "creator", "operation": "Update", "apiVersion": "apps/v1", "time": "1970-01-01T00:00:01Z",
        "fieldsType": "FieldsV1", "fieldsV1": fields,
    });
    assert_eq!(object["metadata"]["managedFields"], json!([entry]));
}

#[test]
fn an_update_takes_what_it_changes_and_only_what_its_subresource_can_write() {
    let mut stored = Stored::new();
    stored.apply("a", "spec: {replicas: 1, paused: true}", false).unwrap();
    stored.update("b", yaml("spec: {replicas: 2}"));
    let before = stored.update("c/status", yaml("{spec: {minReadySeconds: 1}, status: {replicas: 2}}")).clone();
    assert_eq!(
        stored.owners(),
        yaml("{a: {f:spec: {f:paused: {}}}, b: {f:spec: {f:replicas: {}}}, c: {f:status: {f:replicas: {}}}}")
    );
    assert_eq!(*stored.update("d", json!({})), before);
}

#[test]
fn changing_another_managers_field_conflicts_until_forced() {
    let mut stored = Stored::new();
    stored.apply("a", &containers("[{name: c, image: '1'}]"), false).unwrap();
    stored.update("hpa/scale", yaml("spec: {replicas: 5}"));
    let status = stored.apply("b", "spec: {replicas: 2}", false).unwrap_err();
    let message =
        r#"Apply failed with 1 conflict: conflict with "hpa" with subresource "scale" using apps/v1: .spec.replicas"#;
    assert_eq!((status.code, status.message.as_str()), (409, message));

    let status = stored.apply("b", &containers("[{name: c, image: '2'}]"), false).unwrap_err();
    assert_eq!(status.causes()[0].field, r#".spec.template.spec.containers[name="c"].image"#);
    stored.apply("b", "spec: {replicas: 2}", true).unwrap();
    assert!(stored.owners().get("hpa").is_none());
}

#[test]
fn a_field_goes_when_its_last_owner_gives_it_up() {
    let mut stored = Stored::new();
    stored.apply("a", "metadata: {name: d, labels: {shared: x, own: x}}", false).unwrap();
    stored.apply("b", "metadata: {labels: {shared: x}}", false).unwrap();
    assert_eq!(stored.apply("a", "", false).unwrap()["metadata"]["labels"], json!({"shared": "x"}));
    assert_eq!(stored.apply("b", "", false).unwrap()["metadata"], json!({"name": "d"}));
}

#[test]
fn list_items_of_several_managers_keep_their_order() {
    let mut stored = Stored::new();
    stored.apply("a", &containers("[{name: a}, {name: b}]"), false).unwrap();
    stored.apply("mesh", &containers("[{name: proxy}]"), false).unwrap();
    let object = stored.apply("a", &containers("[{name: c}, {name: b}]"), false).unwrap();
    let names: Vec<&str> =
        object["spec"]["template"]["spec"]["containers"].items().iter().map(|each| each["name"].text()).collect();
    assert_eq!(names, ["c", "b", "proxy"]);
    let object = stored.apply("a", &containers("[{name: b}, {name: c}]"), false).unwrap();
    assert_eq!(object["spec"]["template"]["spec"]["containers"][1]["name"], "proxy");
}

#[test]
fn the_spelling_of_a_quantity_is_no_conflict() {
    let mut stored = Stored::new();
    stored.apply("a", &containers("[{name: c, resources: {limits: {cpu: 100m}}}]"), false).unwrap();
    assert!(stored.apply("b", &containers("[{name: c, resources: {limits: {cpu: 0.1}}}]"), false).is_ok());
}

#[test]
fn a_malformed_configuration_is_refused() {
    for (rest, problem) in [
        ("spec: {replicaz: 1}".to_owned(), ".spec.replicaz: field not declared in schema"),
        ("spec: {replicas: one}".into(), "spec.replicas"),
        ("metadata: {managedFields: []}".into(), "metadata.managedFields must be nil"),
        (
            containers("[{name: c}, {name: c}]"),
            r#".spec.template.spec.containers: duplicate entries for key [name="c"]"#,
        ),
    ] {
        let status = Stored::new().apply("a", &rest, false).unwrap_err();
        assert!(status.code == 400 && status.message.contains(problem), "{status}");
    }
}

#[test]
fn kubectl_takes_over_from_client_side_apply_but_not_from_later_edits() {
    const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    let mut stored = Stored::new();
    let mut object = config("spec: {replicas: 1, minReadySeconds: 1}");
    object["metadata"] = json!({"annotations": {LAST_APPLIED: object.to_string()}});
    stored.update("kubectl-client-side-apply", object);
    stored.update("kubectl-edit", yaml("spec: {minReadySeconds: 2}"));
    assert!(stored.apply("helm", "spec: {replicas: 3}", false).is_err());
    let status = stored.apply("kubectl", "spec: {replicas: 3, minReadySeconds: 3}", false).unwrap_err();
    assert_eq!(crate::summary(status.causes()), [".spec.minReadySeconds FieldManagerConflict"]);
    let object = stored.apply("kubectl", "spec: {replicas: 3}", false).unwrap();
    assert_eq!(yaml(object["metadata"]["annotations"][LAST_APPLIED].text()), config("spec: {replicas: 3}"));
}

#[test]
fn a_client_may_rewrite_or_reset_ownership_but_not_break_it() {
    let with = |entries: Value| json!({"metadata": {"managedFields": entries}});
    let mut stored = Stored::new();
    let mut entries = stored.update("a", yaml("spec: {replicas: 1}"))["metadata"]["managedFields"].clone();
    entries[0]["manager"] = "renamed".into();
    stored.update("b", with(entries.clone()));
    entries[0]["fieldsV1"] = json!({"nonsense": {}});
    for ignored in [entries, Value::Null] {
        stored.update("b", with(ignored));
        assert_eq!(stored.owners(), yaml("renamed: {f:spec: {f:replicas: {}}}"));
    }
    stored.update("b", with(json!([{}])));
    stored.update("b", yaml("spec: {replicas: 2}"));
    assert_eq!(stored.owners(), json!({}));
    assert!(stored.apply("c", "spec: {replicas: 3}", false).unwrap_err().message.contains("before-first-apply"));
}

#[test]
fn the_oldest_updaters_are_folded_into_one() {
    let mut stored = Stored::new();
    for number in 10..22 {
        stored.update(&format!("m{number}"), json!({"metadata": {"labels": {number.to_string(): ""}}}));
    }
    assert_eq!(stored.owners().entries().count(), 10);
    assert_eq!(
        stored.owners()["ancient-changes"]["f:metadata"]["f:labels"],
        json!({".": {}, "f:10": {}, "f:11": {}, "f:12": {}})
    );
}

#[test]
fn a_scale_is_applied_to_its_parent() {
    let mut stored = Stored::new();
    let live = stored.apply("a", "spec: {replicas: 1}", false).unwrap().clone();
    let scale = yaml("{apiVersion: autoscaling/v1, kind: Scale, spec: {replicas: 4}}");
    let scale = parse(&schema("autoscaling/v1", "Scale"), APPLY, &scale).unwrap();
    let apply = |force| {
        stored.schema.apply_replicas(
            &live,
            &scale,
            ".spec.replicas",
            &Writer { subresource: "scale", ..writer("b", 9) },
            force,
        )
    };
    assert_eq!(apply(false).unwrap_err().code, 409);
    let scaled = apply(true).unwrap();
    assert_eq!(
        (&scaled["spec"]["replicas"], &scaled["metadata"]["managedFields"][0]["subresource"]),
        (&json!(4), &json!("scale"))
    );
}

#[test]
fn a_write_that_only_moves_times_is_no_change() {
    let mut stored = Stored::new();
    let live = stored.apply("a", "spec: {paused: false}", false).unwrap().clone();
    let mut again = stored.apply("a", "spec: {paused: false}", false).unwrap().clone();
    assert_ne!(again, live);
    keep_times_if_unchanged(&live, &mut again);
    assert_eq!(again, live);
    assert_eq!(conformed(&stored.schema, again), live);
}

#[test]
fn a_manager_is_named_by_the_request_or_its_user_agent() {
    assert_eq!(manager_name("helm", "Go/1").unwrap(), "helm");
    assert_eq!(manager_name("", "kubectl/v1.34 (linux)").unwrap(), "kubectl");
    assert_eq!(manager_name(&"x".repeat(129), "").unwrap_err().code, 422);
}
