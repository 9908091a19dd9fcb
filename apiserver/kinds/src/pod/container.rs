//! What makes a container valid.

use std::collections::{BTreeMap, BTreeSet};

use kelpie_api::json::Json;
use serde_json::Value;

use super::{environment, is_sidecar, resources, security};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DESCENDING_PATH, DNS_LABEL, HEADER_NAME, NO_BACKSTEPS, PORT_NAME, PROTOCOLS};

const PROBES: [&str; 3] = ["livenessProbe", "readinessProbe", "startupProbe"];

/// What a pod offers to its containers.
pub(super) struct Shared<'a> {
    /// The valid volumes, by name.
    pub volumes: BTreeMap<&'a str, &'a Value>,
    pub claims: &'a BTreeSet<&'a str>,
    pub spec: &'a Value,
}

pub(super) fn check_all(spec: Field, shared: &Shared) {
    let (mut names, mut host_ports) = (BTreeSet::new(), BTreeSet::new());
    spec.at("containers").required();
    spec.each("containers", |container| {
        check(container, shared);
        container.at("name").unique(&mut names);
        check_hooks_and_probes(container, shared);
        check_host_ports(container, &mut host_ports);
    });
    spec.each("initContainers", |container| {
        check(container, shared);
        container.at("name").unless_blank().unique(&mut names);
        check_init(container, shared);
    });
    if spec.has("ephemeralContainers") {
        let targets = names.clone();
        spec.each("ephemeralContainers", |container| {
            check(container, shared);
            container.at("name").unique(&mut names);
            check_ephemeral(container, &targets);
        });
    }
}

fn check(container: Field, shared: &Shared) {
    container.at("name").required().is(DNS_LABEL);
    container.at("image").required();
    container.at("imagePullPolicy").required().one_of(&["Always", "IfNotPresent", "Never"]);
    container.at("terminationMessagePolicy").required().one_of(&["File", "FallbackToLogsOnError"]);
    let mut port_names = BTreeSet::new();
    container.each("ports", |port| {
        if port.at("name").passes(|name| _ = name.is(PORT_NAME)) {
            port.at("name").unique(&mut port_names);
        }
        match port.at("containerPort") {
            number if number.int() == 0 => number.missing(""),
            number => _ = number.port(),
        }
        port.at("hostPort").port();
        port.at("protocol").required().one_of(PROTOCOLS);
    });
    container.each("env", environment::check_variable).with("envFrom", environment::check_sources);
    check_mounts(container, shared);
    container.with("volumeDevices", |devices| check_devices(devices, &container, shared));
    resources::check(container.at("resources"), shared.claims);
    container.with("resizePolicy", |policies| check_resize_policies(policies, shared));
    container.with("securityContext", |context| security::check_container(context, shared.spec));
}

fn check_init(container: Field, shared: &Shared) {
    // Init containers run one at a time, so only the ports of one can clash.
    check_host_ports(container, &mut BTreeSet::new());
    if is_sidecar(&container) {
        return check_hooks_and_probes(container, shared);
    }
    for key in PROBES.into_iter().chain(["lifecycle"]) {
        container.at(key).forbid("may not be set for init containers without restartPolicy=Always");
    }
}

/// An ephemeral container joins a running pod, so it may not ask for anything that the node has to reserve.
fn check_ephemeral(container: Field, targets: &BTreeSet<&str>) {
    const WHY: &str = "cannot be set for an Ephemeral Container";
    container.with("targetContainerName", |target| {
        if !targets.contains(target.text()) {
            target.not_found();
        }
    });
    for key in PROBES.into_iter().chain(["lifecycle", "ports", "resizePolicy"]) {
        container.at(key).forbid(WHY);
    }
    container.at("resources").unless_blank().forbid(WHY);
    container.each("volumeMounts", |mount| {
        mount.at("subPath").forbid(WHY);
        mount.at("subPathExpr").forbid(WHY);
    });
}

fn check_host_ports(container: Field, taken: &mut BTreeSet<String>) {
    container.each("ports", |port| {
        port.with("hostPort", |number| {
            let socket = format!("{}/{}/{}", port["hostIP"].text(), port["protocol"].text(), number.int());
            if let Some(socket) = taken.replace(socket) {
                number.holding(&socket.into()).duplicate();
            }
        });
    });
}

fn check_resize_policies(policies: Field, shared: &Shared) {
    let mut resources = BTreeSet::new();
    for policy in policies.list() {
        if !resources.insert(policy.at("resourceName").text()) {
            policy.duplicate();
        }
        policies.holding(&policy["resourceName"]).required().one_of(&["cpu", "memory"]);
        let restart = policies.holding(&policy["restartPolicy"]);
        restart.required().one_of(&["NotRequired", "RestartContainer"]);
        if shared.spec["restartPolicy"] == "Never" && *restart != "NotRequired" {
            restart.invalid("must be 'NotRequired' when `restartPolicy` is 'Never'");
        }
    }
}

fn members<'v>(list: &'v Value, key: &str) -> BTreeSet<&'v str> {
    list.items().iter().map(|item| item[key].text()).collect()
}

fn check_mounts(container: Field, shared: &Shared) {
    let devices = &container["volumeDevices"];
    let (device_names, device_paths) = (members(devices, "name"), members(devices, "devicePath"));
    let mut paths = BTreeSet::new();
    let mounts = container.at("volumeMounts");
    for mount in mounts.list() {
        let (name, path) = (mount.at("name"), mount.at("mountPath"));
        mount.requires(&["name", "mountPath"]);
        if !shared.volumes.contains_key(name.text()) {
            name.not_found();
        }
        if !paths.insert(path.text()) {
            path.invalid("must be unique");
        }
        if device_names.contains(name.text()) {
            name.invalid("must not already exist in volumeDevices");
        }
        if device_paths.contains(path.text()) {
            path.invalid("must not already exist as a path in volumeDevices");
        }
        if mount.has("subPath") && mount.has("subPathExpr") {
            mount.at("subPathExpr").invalid("subPathExpr and subPath are mutually exclusive");
        }
        check_mount_options(mounts.holding(mount.value), &container);
    }
}

/// Upstream reports these without the mount's index.
fn check_mount_options(mount: Field, container: &Value) {
    mount.at("subPath").is(DESCENDING_PATH);
    mount.at("subPathExpr").is(DESCENDING_PATH);
    let propagation = mount.at("mountPropagation").one_of(&["Bidirectional", "HostToContainer", "None"]);
    if *propagation == "Bidirectional" && !container["securityContext"]["privileged"].is_true() {
        propagation.forbidden("Bidirectional mount propagation is available only to privileged containers");
    }
    let recursive = mount.at("recursiveReadOnly").one_of(&["Disabled", "Enabled", "IfPossible"]);
    let propagates = !propagation.is_null() && *propagation != "None";
    if matches!(recursive.text(), "Enabled" | "IfPossible") && (propagates || !mount["readOnly"].is_true()) {
        recursive.forbidden("needs readOnly to be true, and no mount propagation");
    }
}

fn check_devices(devices: Field, container: &Value, shared: &Shared) {
    let mounts = &container["volumeMounts"];
    let (mut names, mut paths) = (members(mounts, "name"), members(mounts, "mountPath"));
    for device in devices.list() {
        let (name, path) = (device.at("name"), device.at("devicePath").is(NO_BACKSTEPS));
        device.requires(&["name", "devicePath"]);
        match shared.volumes.get(name.text()) {
            None => name.not_found(),
            Some(volume) if volume.has("persistentVolumeClaim") || volume.has("ephemeral") => {}
            Some(_) => name.invalid("only a claim or an ephemeral volume can be a block device"),
        }
        for (field, seen) in [(name, &mut names), (path, &mut paths)] {
            if !seen.insert(field.text()) {
                field.invalid("must be unique among volumeDevices and volumeMounts");
            }
        }
    }
}

fn check_hooks_and_probes(container: Field, shared: &Shared) {
    for hook in ["lifecycle.postStart", "lifecycle.preStop"] {
        container.with(hook, |hook| check_handler(hook, shared));
    }
    for key in PROBES {
        container.with(key, |probe| {
            check_handler(probe, shared);
            let counts =
                ["initialDelaySeconds", "timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold"];
            probe.all_non_negative(&counts);
            let grace = probe.at("terminationGracePeriodSeconds").at_least(1);
            if key == "readinessProbe" && !grace.is_null() {
                grace.invalid("must not be set for readinessProbes");
            } else if key != "readinessProbe" && probe["successThreshold"] != 1 {
                probe.at("successThreshold").invalid("must be 1");
            }
        });
    }
}

fn check_handler(handler: Field, shared: &Shared) {
    let Some(kind) = handler.choice(&["exec", "httpGet", "tcpSocket", "grpc", "sleep"], "handler type") else { return };
    let action = handler.at(kind);
    match kind {
        "exec" => _ = action.at("command").required(),
        "sleep" => {
            _ = action.holding(&action["seconds"]).between(0..=shared.spec["terminationGracePeriodSeconds"].int())
        }
        _ => check_port_or_name(action.at("port")),
    }
    if kind == "httpGet" {
        action.at("scheme").one_of(&["HTTP", "HTTPS"]);
        let headers = action.at("httpHeaders");
        for header in headers.items() {
            headers.text_is(header["name"].text(), HEADER_NAME);
        }
    }
}

pub(crate) fn check_port_or_name(port: Field) {
    if port.is_string() {
        port.is(PORT_NAME);
    } else {
        port.port();
    }
}
