//! Words the agent's orders as CRI requests.

use super::wire::namespaces::Mode;
use super::wire::{self, container_config as config, sandbox_config};
use super::{id, logs};
use crate::runtime::{
    ContainerSpec, Limits, Mount, Owner, Processes, Profile, Propagation, SandboxSpec, Security, labels,
};

/// containerd hides only what it is told to. These would show a container the host's memory, keys or hardware.
const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

fn namespaces(spec: &SandboxSpec) -> Option<wire::Namespaces> {
    let shared = |is_hosts: bool| if is_hosts { Mode::Node } else { Mode::Pod }.into();
    let pid = match spec.processes {
        Processes::Own => Mode::Container,
        Processes::Pod => Mode::Pod,
        Processes::Host => Mode::Node,
    };
    Some(wire::Namespaces { network: shared(spec.host_network), pid: pid.into(), ipc: shared(spec.host_ipc) })
}

pub fn sandbox(owner: &Owner, spec: &SandboxSpec) -> wire::SandboxConfig {
    let ports = spec.ports.iter().map(|port| sandbox_config::Port {
        protocol: sandbox_config::port::Protocol::from_str_name(&port.protocol).unwrap_or_default().into(),
        container_port: port.container_port,
        host_port: port.host_port,
        host_ip: port.host_ip.to_string(),
    });
    wire::SandboxConfig {
        metadata: Some(sandbox_config::Metadata {
            name: spec.pod.name.to_string(),
            uid: spec.pod.uid.to_string(),
            namespace: spec.pod.namespace.to_string(),
            attempt: spec.attempt,
        }),
        hostname: if spec.host_network { String::new() } else { spec.hostname.clone() },
        log_directory: logs::dir(owner).to_string_lossy().into(),
        ports: ports.collect(),
        labels: labels::write(owner, &spec.pod, &labels::sandbox_run(spec.attempt), ""),
        linux: Some(sandbox_config::Linux {
            security: Some(sandbox_config::Security { namespaces: namespaces(spec), privileged: spec.privileged }),
            sysctls: spec.sysctls.clone().into_iter().collect(),
        }),
    }
}

pub fn container(
    owner: &Owner,
    sandbox_id: &str,
    sandbox: &SandboxSpec,
    spec: &ContainerSpec,
) -> wire::ContainerConfig {
    let Limits { cpu_shares, cpu_quota, memory_bytes, oom_score } = spec.limits;
    let resources =
        config::Resources { cpu_period: Limits::CPU_PERIOD_MICROS, cpu_quota, cpu_shares, memory_bytes, oom_score };
    wire::ContainerConfig {
        metadata: Some(config::Metadata { name: spec.run.name.to_string(), attempt: spec.run.attempt }),
        image: Some(id(&spec.image_id)),
        command: spec.command.clone(),
        args: spec.args.clone(),
        working_dir: spec.working_dir.clone(),
        env: spec.env.iter().cloned().map(|(name, value)| config::Variable { name, value }).collect(),
        mounts: spec.mounts.iter().map(mount).collect(),
        labels: labels::write(owner, &sandbox.pod, &spec.run, sandbox_id),
        log_path: logs::name(&sandbox.pod, &spec.run),
        stdin: spec.stdin,
        stdin_once: spec.stdin_once,
        tty: spec.tty,
        linux: Some(config::Linux { resources: Some(resources), security: Some(security(sandbox, &spec.security)) }),
    }
}

fn mount(mount: &Mount) -> config::Mount {
    let propagation = match mount.propagation {
        Propagation::None => config::mount::Propagation::Private,
        Propagation::HostToContainer => config::mount::Propagation::HostToContainer,
        Propagation::Bidirectional => config::mount::Propagation::Bidirectional,
    };
    config::Mount {
        target: mount.target.clone(),
        source: mount.source.to_string_lossy().into(),
        read_only: mount.read_only,
        propagation: propagation.into(),
    }
}

fn security(sandbox: &SandboxSpec, security: &Security) -> config::Security {
    let number = security.user.parse().ok();
    let unless_privileged =
        |paths: &[&str]| paths.iter().filter(|_| !security.privileged).map(|path| path.to_string()).collect();
    // containerd adds the prefix itself, and would not recognise a name that came with it.
    let bare =
        |names: &[String]| names.iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect();
    config::Security {
        capabilities: Some(config::Capabilities {
            add: bare(&security.add_capabilities),
            drop: bare(&security.drop_capabilities),
        }),
        privileged: security.privileged,
        namespaces: namespaces(sandbox),
        user: number.map(|value| wire::Int { value }),
        user_name: if number.is_some() { String::new() } else { security.user.clone() },
        group: security.group.map(|value| wire::Int { value }),
        extra_groups: security.extra_groups.clone(),
        read_only_root: security.read_only_root,
        no_new_privileges: security.no_new_privileges,
        masked_paths: unless_privileged(&MASKED_PATHS),
        read_only_paths: unless_privileged(&READ_ONLY_PATHS),
        seccomp: Some(profile(&security.seccomp)),
        // Left out, it means the default where there is AppArmor. Named, it is an error where there is none.
        apparmor: (security.apparmor != Profile::RuntimeDefault).then(|| profile(&security.apparmor)),
    }
}

fn profile(profile: &Profile) -> config::Profile {
    let (kind, local) = match profile {
        Profile::RuntimeDefault => (config::profile::Kind::RuntimeDefault, ""),
        Profile::Unconfined => (config::profile::Kind::Unconfined, ""),
        Profile::Local(name) => (config::profile::Kind::Local, name.as_str()),
    };
    config::Profile { kind: kind.into(), local: local.into() }
}
