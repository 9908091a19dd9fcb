//! Turns a pod's description into orders for the runtime.

mod env;
mod names;
mod security;

use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use self::security::check_pod;
use super::context::{Context, Version};
use super::spec::{Container, PodSpec};
use crate::runtime::{ContainerSpec, Image, Limits, Mount, Processes, Run, SandboxSpec};
use crate::service::Service;
use crate::volumes;

pub fn sandbox(context: &Context, spec: &PodSpec, attempt: u32) -> SandboxSpec {
    let ports = spec.all_containers().flat_map(|container| &container.ports);
    let sysctls = spec.security_context.iter().flat_map(|security| &security.sysctls);
    SandboxSpec {
        pod: context.id.clone(),
        attempt,
        hostname: names::hostname(&context.id, spec),
        address_range: context.node.pod_range(),
        host_network: spec.host_network,
        host_ipc: spec.host_ipc,
        processes: match (spec.host_pid, spec.share_process_namespace) {
            (true, _) => Processes::Host,
            (_, true) => Processes::Pod,
            _ => Processes::Own,
        },
        ports: ports.filter(|port| port.host_port != 0).cloned().collect(),
        sysctls: sysctls.map(|sysctl| (sysctl.name.replace('/', "."), sysctl.value.clone())).collect(),
        privileged: spec
            .all_containers()
            .filter_map(|container| container.security_context.as_ref())
            .any(|own| own.privileged),
    }
}

/// Also writes the files that the container is given. The error is for the pod's owner to read.
pub async fn container(
    context: &Context,
    version: &Version,
    wanted: &Container,
    run: &Run,
    image: Image,
    ip: Option<IpAddr>,
) -> Result<ContainerSpec, String> {
    let (node, pod) = (&context.node, version.spec());
    let security = security::confine(pod, wanted, &image, &node.owner.data_dir)?;
    let mut sources = env::Sources::new();
    for (kind, name) in env::references(wanted) {
        if let Some(data) = context.data(&kind, name).await? {
            sources.insert((kind.kind, name.clone()), data);
        }
    }
    let view = node.view();
    let is_linked = |namespace: &str, name: &str| {
        (namespace, name) == ("default", "kubernetes")
            || (namespace == context.id.namespace && pod.enable_service_links != Some(false))
    };
    let services = view.list::<Service>().filter(|service| is_linked(&service.meta.namespace, &service.meta.name));
    let links = services.flat_map(|service| env::links(&service.meta.name, &service.spec)).collect();
    let env = env::build(wanted, version.facts(node, ip), &sources, links)?;

    let mut mounts = Vec::new();
    for (index, mount) in wanted.volume_mounts.iter().enumerate() {
        let sub_path = if mount.sub_path_expr.is_empty() {
            mount.sub_path.clone()
        } else {
            env::expand_all(&mount.sub_path_expr, &env)?
        };
        mounts.push(volumes::mount(context, mount, &sub_path, &format!("{}.{index}", wanted.name))?);
    }
    add_own_files(context, pod, wanted, run, ip, &mut mounts)
        .map_err(|error| format!("cannot write the pod's files: {error}"))?;
    // A folder must be mounted before what goes inside it.
    mounts.sort_by_key(|mount| Path::new(&mount.target).components().count());
    let expand = |words: &[String]| words.iter().map(|word| env::expand(word, &env)).collect::<Result<_, _>>();
    Ok(ContainerSpec {
        run: run.clone(),
        image_id: image.id,
        command: expand(&wanted.command)?,
        args: expand(&wanted.args)?,
        working_dir: wanted.working_dir.to_string(),
        env: env.into_iter().collect(),
        mounts,
        limits: limits(wanted, &version.pod().status.qos_class, node.capacity.memory_bytes),
        security,
        stdin: wanted.stdin,
        stdin_once: wanted.stdin_once,
        tty: wanted.tty,
    })
}

/// A container's last two runs are kept, so two files taken in turn are enough.
pub fn termination_log(context: &Context, run: &Run) -> PathBuf {
    context.dir().join(format!("termination-log.{}.{}", run.name, run.attempt % 2))
}

fn add_own_files(
    context: &Context,
    pod: &PodSpec,
    wanted: &Container,
    run: &Run,
    ip: Option<IpAddr>,
    mounts: &mut Vec<Mount>,
) -> std::io::Result<()> {
    let is_read_only = wanted.security_context.as_ref().is_some_and(|security| security.read_only_root_filesystem);
    let own = |file: &str| context.dir().join(format!("{file}.{}", wanted.name));
    let files = [
        (own("hosts"), "/etc/hosts", names::hosts(&context.id, pod, ip), 0o644),
        (own("resolv.conf"), "/etc/resolv.conf", names::resolv_conf(&context.node, &context.id, pod), 0o644),
        (termination_log(context, run), &wanted.termination_message_path, String::new(), 0o666),
    ];
    std::fs::create_dir_all(context.dir())?;
    for (source, target, content, mode) in files {
        if !target.is_empty() && mounts.iter().all(|mount| mount.target != target) {
            std::fs::write(&source, content)?;
            std::fs::set_permissions(&source, std::fs::Permissions::from_mode(mode))?;
            let read_only = is_read_only && target.starts_with("/etc/");
            mounts.push(Mount { source, target: volumes::absolute(target), read_only, ..Mount::default() });
        }
    }
    Ok(())
}

fn limits(container: &Container, qos_class: &str, node_memory_bytes: i64) -> Limits {
    let amount = |amounts: &kelpie_api::pod::Amounts, resource| amounts.get(resource).unwrap_or_default().max(0);
    let (requests, limits) = (&container.resources.requests, &container.resources.limits);
    let cpu_limit = amount(limits, "cpu");
    Limits {
        // The bounds are the kernel's.
        cpu_shares: (amount(requests, "cpu").saturating_mul(1024) / 1000).clamp(2, 262_144),
        cpu_quota: if cpu_limit == 0 {
            0
        } else {
            cpu_limit.saturating_mul(Limits::CPU_PERIOD_MICROS / 1000).clamp(1000, 1 << 40)
        },
        memory_bytes: amount(limits, "memory"),
        // Under pressure, those that asked for least are killed first. A negative score needs a right that root may lack.
        oom_score: match qos_class {
            "Guaranteed" => 0,
            _ => (1000 - amount(requests, "memory").saturating_mul(1000) / node_memory_bytes.max(1)).clamp(3, 1000),
        },
    }
}
