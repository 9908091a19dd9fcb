//! Pods as an agent sees them. What is rare or large is boxed, since a process may hold thousands.

use kelpie_api::json::null_as_default;
use kelpie_api::pod::{Amounts, ContainerPort, RestartPolicy};
use kelpie_api::{IntOrString, Kind, Name, Quantity, Resource, kinds};
use serde::Deserialize;

use super::status::PodStatus;
use crate::runtime::Propagation;
use crate::volumes::spec::Volume;

const DEFAULT_GRACE_SECONDS: i64 = 30;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub spec: PodSpec,
    pub status: PodStatus,
}

impl Resource for Pod {
    const KIND: Kind = kinds::POD;
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "null_as_default")]
    pub containers: Box<[Container]>,
    pub init_containers: Box<[Container]>,
    pub volumes: Box<[Volume]>,
    pub restart_policy: RestartPolicy,
    termination_grace_period_seconds: Option<i64>,
    pub active_deadline_seconds: Option<i64>,
    pub readiness_gates: Box<[ReadinessGate]>,
    pub service_account_name: Name,
    pub image_pull_secrets: Box<[ObjectName]>,
    pub enable_service_links: Option<bool>,
    pub security_context: Option<Box<SecurityContext>>,
    pub runtime_class_name: Name,
    pub host_users: Option<bool>,
    pub host_network: bool,
    #[serde(rename = "hostPID")]
    pub host_pid: bool,
    #[serde(rename = "hostIPC")]
    pub host_ipc: bool,
    pub share_process_namespace: bool,
    pub hostname: Name,
    pub subdomain: Name,
    #[serde(rename = "setHostnameAsFQDN")]
    pub set_hostname_as_fqdn: bool,
    pub host_aliases: Box<[HostAlias]>,
    pub dns_policy: Name,
    pub dns_config: Option<Box<DnsConfig>>,
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.all_containers().find(|container| container.name == name)
    }

    pub fn grace_seconds(&self) -> i64 {
        self.termination_grace_period_seconds.unwrap_or(DEFAULT_GRACE_SECONDS)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: Name,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HostAlias {
    pub ip: Name,
    pub hostnames: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DnsConfig {
    pub nameservers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<Pair>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pair {
    pub name: String,
    pub value: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: Name,
    pub image: Name,
    pub image_pull_policy: PullPolicy,
    pub command: Box<[String]>,
    pub args: Box<[String]>,
    pub working_dir: Name,
    pub env: Box<[EnvVar]>,
    pub env_from: Box<[EnvFrom]>,
    pub ports: Box<[ContainerPort]>,
    pub resources: Resources,
    pub volume_mounts: Box<[VolumeMount]>,
    restart_policy: Option<RestartPolicy>,
    pub startup_probe: Option<Box<Probe>>,
    pub liveness_probe: Option<Box<Probe>>,
    pub readiness_probe: Option<Box<Probe>>,
    pub lifecycle: Option<Box<Lifecycle>>,
    pub termination_message_path: Name,
    pub termination_message_policy: Name,
    pub security_context: Option<Box<SecurityContext>>,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
}

impl Container {
    /// Of an init container: whether it keeps running beside the ordinary ones.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(RestartPolicy::Always)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum PullPolicy {
    Always,
    #[default]
    IfNotPresent,
    Never,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
    pub limits: Amounts,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvVar {
    pub name: String,
    pub value: String,
    pub value_from: Option<Box<ValueSource>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ValueSource {
    pub config_map_key_ref: Option<ObjectName>,
    pub secret_key_ref: Option<ObjectName>,
    pub field_ref: Option<FieldRef>,
    pub resource_field_ref: Option<ResourceRef>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EnvFrom {
    pub prefix: Name,
    pub config_map_ref: Option<ObjectName>,
    pub secret_ref: Option<ObjectName>,
}

/// A ConfigMap or a Secret in the pod's namespace, or one of its keys.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ObjectName {
    pub name: Name,
    pub key: Name,
    pub optional: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldRef {
    pub field_path: Name,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceRef {
    pub container_name: Name,
    pub resource: Name,
    pub divisor: Quantity,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeMount {
    pub name: Name,
    pub mount_path: String,
    pub sub_path: String,
    pub sub_path_expr: String,
    pub read_only: bool,
    pub recursive_read_only: Name,
    pub mount_propagation: Propagation,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Lifecycle {
    pub post_start: Option<Handler>,
    pub pre_stop: Option<Handler>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    #[serde(flatten)]
    pub handler: Handler,
    pub initial_delay_seconds: i64,
    pub timeout_seconds: i64,
    pub period_seconds: i64,
    pub success_threshold: u32,
    pub failure_threshold: u32,
    pub termination_grace_period_seconds: Option<i64>,
}

/// What a probe or a hook does. One field is set.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handler {
    pub exec: Option<Exec>,
    pub http_get: Option<Target>,
    pub tcp_socket: Option<Target>,
    pub grpc: Option<Target>,
    pub sleep: Option<Sleep>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Exec {
    pub command: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Sleep {
    pub seconds: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Target {
    pub host: String,
    pub port: Option<IntOrString>,
    /// HTTP only, as are the next two.
    pub scheme: Name,
    pub path: String,
    pub http_headers: Vec<Pair>,
    /// gRPC only.
    pub service: String,
}

/// Of a pod or of a container, which have most fields in common.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SecurityContext {
    pub run_as_user: Option<i64>,
    pub run_as_group: Option<i64>,
    pub run_as_non_root: Option<bool>,
    pub seccomp_profile: Option<ProfileName>,
    pub app_armor_profile: Option<ProfileName>,
    pub se_linux_options: Option<kelpie_api::Labels>,

    pub fs_group: Option<i64>,
    pub supplemental_groups: Vec<i64>,
    pub supplemental_groups_policy: Name,
    pub sysctls: Vec<Pair>,

    pub privileged: bool,
    pub allow_privilege_escalation: Option<bool>,
    pub read_only_root_filesystem: bool,
    pub capabilities: Capabilities,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProfileName {
    #[serde(rename = "type")]
    pub kind: Name,
    pub localhost_profile: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    pub add: Vec<String>,
    pub drop: Vec<String>,
}
