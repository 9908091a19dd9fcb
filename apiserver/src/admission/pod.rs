//! What every new pod is given: its ServiceAccount's token, its priority, its runtime class's needs, and
//! tolerations for a node that fails. This runs for each pod, so it parses as little as it can.

use std::time::Duration;

use kelpie_api::json::Json;
use kelpie_api::node::{TAINT_NOT_READY, TAINT_UNREACHABLE};
use kelpie_api::{Kind, Name, kinds, random_suffix};
use serde::Deserialize;
use serde_json::{Value, json};

use super::derived::Derived;
use super::{add_once, push};
use crate::cache::Snapshot;

const RUNTIME_CLASS: Kind = Kind::cluster("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
const DEFAULT_ACCOUNT: &str = "default";
const TOKEN_VOLUME_PREFIX: &str = "kube-api-access-";
const TOKEN_MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Upstream's odd figure, by which a request for this token can be told from others.
pub const MOUNTED_TOKEN_SECONDS: i64 = 3607;
const DEFAULT_PREEMPTION: &str = "PreemptLowerPriority";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Account {
    automount_service_account_token: Option<bool>,
    image_pull_secrets: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Priority {
    value: i64,
    global_default: bool,
    preemption_policy: Option<Name>,
}

pub struct Pods {
    toleration_seconds: u64,
    default_priority: Derived<Option<(Name, Priority)>>,
}

impl Pods {
    pub fn new(eviction_delay: Duration) -> Self {
        let toleration_seconds = eviction_delay.as_secs_f64().ceil() as u64;
        Self { toleration_seconds, default_priority: Derived::new(&kinds::PRIORITY_CLASS) }
    }

    pub fn complete_new(&self, snapshot: &Snapshot, namespace: &str, pod: &mut Value) -> Result<(), String> {
        let spec = pod.member_mut("spec");
        give_account(snapshot, namespace, spec)?;
        self.give_priority(snapshot, spec)?;
        self.give_tolerations(spec);
        give_runtime_class(snapshot, spec)
    }

    /// Lets a client replace a pod with a copy that lacks what was filled in.
    pub fn complete_update(&self, pod: &mut Value, old: &Value) {
        let spec = pod.member_mut("spec");
        for field in ["priority", "preemptionPolicy"] {
            if let Some(value) = old["spec"].get(field) {
                spec.object_mut().entry(field).or_insert_with(|| value.clone());
            }
        }
        self.give_tolerations(spec);
    }

    fn give_priority(&self, snapshot: &Snapshot, spec: &mut Value) -> Result<(), String> {
        let class = match spec["priorityClassName"].text() {
            "" => match &*self
                .default_priority
                .get(snapshot, || default_priorities(snapshot).min_by_key(|(_, class)| class.value))
            {
                Some((name, class)) => {
                    *spec.member_mut("priorityClassName") = json!(name);
                    class.clone()
                }
                None => Priority::default(),
            },
            name => (snapshot.get(&kinds::PRIORITY_CLASS, "", name).and_then(|class| class.project()))
                .ok_or_else(|| format!("no PriorityClass with name {name} was found"))?,
        };
        let policy = class.preemption_policy.as_deref().unwrap_or(DEFAULT_PREEMPTION);
        for (field, title, computed) in [
            ("priority", "integer value of priority", json!(class.value)),
            ("preemptionPolicy", "string value of PreemptionPolicy", json!(policy)),
        ] {
            let written = spec.member_mut(field);
            if !written.is_null() && *written != computed {
                let [written, computed] = [&*written, &computed].map(|value| value.to_string().replace('"', ""));
                return Err(format!(
                    "the {title} ({written}) must not be provided in pod spec; priority admission controller computed \
                     {computed} from the given PriorityClass name"
                ));
            }
            *written = computed;
        }
        Ok(())
    }

    fn give_tolerations(&self, spec: &mut Value) {
        let tolerations = spec.member_mut("tolerations");
        for taint in [TAINT_NOT_READY, TAINT_UNREACHABLE] {
            let covers = |own: &Value| {
                [taint, ""].contains(&own["key"].text()) && matches!(own["effect"].text(), "NoExecute" | "")
            };
            if !tolerations.items().iter().any(covers) {
                let seconds = self.toleration_seconds;
                push(
                    tolerations,
                    json!({"key": taint, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds}),
                );
            }
        }
    }
}

/// A namespace gets its `default` account a moment after it is made. A pod need not wait for that.
pub fn find_account(snapshot: &Snapshot, namespace: &str, spec: &Value) -> Result<Account, String> {
    let name = spec["serviceAccountName"].text();
    match snapshot.get(&kinds::SERVICE_ACCOUNT, namespace, name) {
        Some(account) => Ok(account.project().unwrap_or_default()),
        None if name == DEFAULT_ACCOUNT => Ok(Account::default()),
        None => Err(format!("error looking up service account {namespace}/{name}: serviceaccount {name:?} not found")),
    }
}

fn give_account(snapshot: &Snapshot, namespace: &str, spec: &mut Value) -> Result<(), String> {
    if spec["serviceAccountName"].text().is_empty() {
        *spec.member_mut("serviceAccountName") = json!(DEFAULT_ACCOUNT);
        *spec.member_mut("serviceAccount") = json!(DEFAULT_ACCOUNT);
    }
    let account = find_account(snapshot, namespace, spec)?;
    if spec["automountServiceAccountToken"].as_bool().or(account.automount_service_account_token).unwrap_or(true) {
        mount_token(spec);
    }
    if spec["imagePullSecrets"].items().is_empty() && !account.image_pull_secrets.is_empty() {
        *spec.member_mut("imagePullSecrets") = account.image_pull_secrets.into();
    }
    Ok(())
}

fn mount_token(spec: &mut Value) {
    let names = spec["volumes"].items().iter().map(|volume| volume["name"].text());
    let existing = names.into_iter().find(|name| name.starts_with(TOKEN_VOLUME_PREFIX)).map(str::to_owned);
    let has_volume = existing.is_some();
    let name = existing.unwrap_or_else(|| [TOKEN_VOLUME_PREFIX, &random_suffix(fastrand::u64(..))].concat());
    let mut is_mounted = false;
    for list in ["initContainers", "containers"] {
        for container in spec.items_mut(list) {
            let mounts = container.member_mut("volumeMounts");
            if !mounts.items().iter().any(|mount| mount["mountPath"] == TOKEN_MOUNT_PATH) {
                push(mounts, json!({"name": name, "readOnly": true, "mountPath": TOKEN_MOUNT_PATH}));
                is_mounted = true;
            }
        }
    }
    if is_mounted && !has_volume {
        let namespace =
            json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
        let volume = json!({"name": name, "projected": {"defaultMode": 0o644, "sources": [
            {"serviceAccountToken": {"expirationSeconds": MOUNTED_TOKEN_SECONDS, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]}});
        push(spec.member_mut("volumes"), volume);
    }
}

fn give_runtime_class(snapshot: &Snapshot, spec: &mut Value) -> Result<(), String> {
    let class = match spec["runtimeClassName"].as_str() {
        Some(name) => (snapshot.get(&RUNTIME_CLASS, "", name).map(|class| class.lean_value()))
            .ok_or_else(|| format!("pod rejected: RuntimeClass {name:?} not found"))?,
        None => Value::Null,
    };
    match (&class["overhead"]["podFixed"], &spec["overhead"]) {
        (fixed, written) if fixed == written => {}
        (fixed, Value::Null) => *spec.member_mut("overhead") = fixed.clone(),
        _ => return Err("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead".into()),
    }
    for (key, value) in class["scheduling"]["nodeSelector"].entries() {
        let own = spec.member_mut("nodeSelector").object_mut().entry(key).or_insert_with(|| value.clone());
        if own != value {
            return Err(format!(
                "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}; pod.spec.nodeSelector[{key}] = {own}"
            ));
        }
    }
    for toleration in class["scheduling"]["tolerations"].items() {
        add_once(spec.member_mut("tolerations"), toleration.clone());
    }
    Ok(())
}

/// There can be several only if their creations raced.
fn default_priorities(snapshot: &Snapshot) -> impl Iterator<Item = (Name, Priority)> {
    let classes = snapshot.list(&kinds::PRIORITY_CLASS, "");
    classes.filter_map(|class| {
        Some((class.key.name.clone(), class.project::<Priority>().filter(|class| class.global_default)?))
    })
}

pub fn check_only_default(snapshot: &Snapshot, class: &Value, old: Option<&Value>) -> Result<(), String> {
    let becomes_default = class["globalDefault"].is_true() && old.is_none_or(|old| !old["globalDefault"].is_true());
    match default_priorities(snapshot).find(|(other, _)| becomes_default && class["metadata"]["name"] != other.as_str())
    {
        Some((other, _)) => {
            Err(format!("PriorityClass {other} is already marked as default. Only one default can exist"))
        }
        None => Ok(()),
    }
}

/// The classes that every cluster has.
pub fn system_priority_classes() -> impl Iterator<Item = (Kind, Value)> {
    let classes = [
        ("system-cluster-critical", 2_000_000_000, "For pods that the cluster needs, on any node."),
        ("system-node-critical", 2_000_001_000, "For pods that their own node needs."),
    ];
    classes.into_iter().map(|(name, value, description)| {
        (kinds::PRIORITY_CLASS, json!({"metadata": {"name": name}, "value": value, "description": description}))
    })
}
