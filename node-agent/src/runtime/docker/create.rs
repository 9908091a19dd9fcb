//! Words the agent's orders as the engine's create requests.

use bollard::models::{
    self, ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, MountBindOptionsPropagationEnum,
    PortBinding, PortMap,
};

use crate::runtime::{
    ContainerSpec, Limits, Mount, Owner, Processes, Profile, Propagation, Result, RuntimeError, SandboxSpec, Security,
    labels,
};

/// The engine refuses a lower limit.
const MIN_MEMORY_BYTES: i64 = 6 << 20;

pub fn sandbox(owner: &Owner, spec: &SandboxSpec, network: String) -> ContainerCreateBody {
    let mut ports = PortMap::new();
    for port in spec.ports.iter().filter(|_| !spec.host_network) {
        let binding =
            PortBinding { host_ip: Some(port.host_ip.to_string()), host_port: Some(port.host_port.to_string()) };
        let key = format!("{}/{}", port.container_port, port.protocol.to_lowercase());
        ports.entry(key).or_default().get_or_insert_default().push(binding);
    }
    ContainerCreateBody {
        image: Some(crate::local_image().into()),
        hostname: (!spec.host_network).then(|| spec.hostname.clone()),
        labels: Some(labels::write(owner, &spec.pod, &labels::sandbox_run(spec.attempt), "")),
        exposed_ports: Some(ports.keys().cloned().collect()),
        host_config: Some(HostConfig {
            network_mode: Some(network),
            ipc_mode: Some(if spec.host_ipc { "host" } else { "shareable" }.into()),
            port_bindings: Some(ports),
            sysctls: Some(spec.sysctls.clone().into_iter().collect()),
            cap_drop: Some(vec!["ALL".into()]),
            // Compiling a seccomp filter is a good part of a container's start, and this one runs only our own program.
            security_opt: Some(vec!["no-new-privileges".into(), "seccomp=unconfined".into()]),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

pub fn container(
    owner: &Owner,
    sandbox_id: &str,
    sandbox: &SandboxSpec,
    spec: &ContainerSpec,
) -> Result<ContainerCreateBody> {
    let shared = format!("container:{sandbox_id}");
    let rotation = [("max-size", "10m"), ("max-file", "5")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let memory = (spec.limits.memory_bytes > 0).then(|| spec.limits.memory_bytes.max(MIN_MEMORY_BYTES));
    let host = HostConfig {
        network_mode: Some(shared.clone()),
        ipc_mode: Some(if sandbox.host_ipc { "host".into() } else { shared.clone() }),
        pid_mode: match sandbox.processes {
            Processes::Own => None,
            Processes::Pod => Some(shared),
            Processes::Host => Some("host".into()),
        },
        mounts: Some(spec.mounts.iter().map(mount).collect()),
        cpu_shares: Some(spec.limits.cpu_shares),
        cpu_period: Some(Limits::CPU_PERIOD_MICROS),
        cpu_quota: Some(spec.limits.cpu_quota),
        memory,
        // This is the limit on memory and swap together, so there is no swap.
        memory_swap: memory,
        oom_score_adj: Some(spec.limits.oom_score),
        log_config: Some(HostConfigLogConfig { typ: Some("json-file".into()), config: Some(rotation.into()) }),
        ..confinement(&spec.security)?
    };
    let unless_empty = |words: &Vec<String>| (!words.is_empty()).then(|| words.clone());
    let Security { user, group, .. } = &spec.security;
    Ok(ContainerCreateBody {
        image: Some(spec.image_id.clone()),
        entrypoint: unless_empty(&spec.command),
        cmd: unless_empty(&spec.args),
        working_dir: Some(spec.working_dir.clone()),
        env: Some(spec.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        user: Some(group.map_or_else(|| user.clone(), |group| format!("{user}:{group}"))),
        open_stdin: Some(spec.stdin),
        stdin_once: Some(spec.stdin_once),
        tty: Some(spec.tty),
        // Probes take the place of an image's own health check.
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        labels: Some(labels::write(owner, &sandbox.pod, &spec.run, sandbox_id)),
        host_config: Some(host),
        ..Default::default()
    })
}

fn mount(mount: &Mount) -> models::Mount {
    let propagation = match mount.propagation {
        Propagation::None => None,
        Propagation::HostToContainer => Some(MountBindOptionsPropagationEnum::RSLAVE),
        Propagation::Bidirectional => Some(MountBindOptionsPropagationEnum::RSHARED),
    };
    models::Mount {
        typ: Some(models::MountType::BIND),
        source: Some(mount.source.to_string_lossy().into()),
        target: Some(mount.target.clone()),
        read_only: Some(mount.read_only),
        bind_options: Some(models::MountBindOptions { propagation, ..Default::default() }),
        ..Default::default()
    }
}

fn confinement(security: &Security) -> Result<HostConfig> {
    let mut options = Vec::new();
    if security.no_new_privileges {
        options.push("no-new-privileges".to_owned());
    }
    match &security.seccomp {
        Profile::RuntimeDefault => {}
        Profile::Unconfined => options.push("seccomp=unconfined".into()),
        // The engine takes the profile itself, not its path.
        Profile::Local(path) => {
            let unreadable = |error| RuntimeError(format!("cannot read the seccomp profile {path}: {error}"));
            options.push(format!("seccomp={}", std::fs::read_to_string(path).map_err(unreadable)?));
        }
    }
    match &security.apparmor {
        Profile::RuntimeDefault => {}
        Profile::Unconfined => options.push("apparmor=unconfined".into()),
        Profile::Local(name) => options.push(format!("apparmor={name}")),
    }
    let mut host = HostConfig {
        group_add: Some(security.extra_groups.iter().map(i64::to_string).collect()),
        readonly_rootfs: Some(security.read_only_root),
        cap_add: Some(security.add_capabilities.clone()),
        cap_drop: Some(security.drop_capabilities.clone()),
        security_opt: Some(options),
        ..Default::default()
    };
    if security.privileged && crate::machine::can_raise_limits() {
        host.privileged = Some(true);
    } else if security.privileged {
        // The engine's privileged mode insists on every capability. This is the same, less the missing one.
        host.cap_add = Some(vec!["ALL".into()]);
        host.cap_drop = Some(vec!["SYS_RESOURCE".into()]);
        host.security_opt = Some(vec!["seccomp=unconfined".into(), "apparmor=unconfined".into()]);
        host.device_cgroup_rules = Some(vec!["a *:* rwm".into()]);
        (host.masked_paths, host.readonly_paths) = (Some(Vec::new()), Some(Vec::new()));
    }
    Ok(host)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    /// The engine publishes nothing from a network without a route out, which is all that tests may use.
    #[test]
    fn host_ports_are_published_by_the_sandbox() {
        let owner = Owner {
            cluster: "c".into(),
            node: "n".into(),
            data_dir: "/d".into(),
            isolated: false,
            service_range: None,
        };
        let ports = json!([{"containerPort": 53, "protocol": "UDP", "hostPort": 5353, "hostIP": "127.0.0.1"}]);
        for (host_network, want) in
            [(false, json!({"53/udp": [{"HostIp": "127.0.0.1", "HostPort": "5353"}]})), (true, json!({}))]
        {
            let spec = SandboxSpec { ports: Vec::deserialize(&ports).unwrap(), host_network, ..Default::default() };
            assert_eq!(json!(sandbox(&owner, &spec, "network".into()))["HostConfig"]["PortBindings"], want);
        }
    }
}
