//! Security contexts, and the settings that each operating system or kind of isolation rules out.

use std::collections::BTreeSet;

use kelpie_api::json::Json;
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, each_container};
use crate::check::{Field, MAX_INT32};
use crate::edit::Edit;
use crate::format::{DESCENDING_PATH, DNS_SUBDOMAIN, Format};

pub(super) const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";
const HOST_PROCESS: &str = "securityContext.windowsOptions.hostProcess";
const PROFILE_TYPES: &[&str] = &["Localhost", "RuntimeDefault", "Unconfined"];

pub(super) fn check_pod(spec: Field) {
    const SYSCTL: Format = Format::new(
        |text| text.split(['.', '/']).all(|part| DNS_SUBDOMAIN.accepts(&part.replace('_', "-"))),
        "must be lowercase words joined by '.' or '/', such as net.core.somaxconn",
    )
    .up_to(253);
    let context = spec.at("securityContext");
    if !context.is_blank() {
        check_common(context);
        context.at("fsGroup").between(0..=MAX_INT32);
        context.each("supplementalGroups", |group| _ = group.between(0..=MAX_INT32));
        context.at("fsGroupChangePolicy").one_of(&["Always", "OnRootMismatch"]);
        context.at("supplementalGroupsPolicy").one_of(&["Merge", "Strict"]);
        context.at("seLinuxChangePolicy").one_of(&["Recursive"]);
        let mut names = BTreeSet::new();
        context.each("sysctls", |sysctl| {
            let name = sysctl.at("name").required().is(SYSCTL).unique(&mut names);
            let is_ipc =
                ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."].iter().any(|ipc| name.text().starts_with(ipc));
            if (spec["hostNetwork"].is_true() && name.text().starts_with("net"))
                || (spec["hostIPC"].is_true() && is_ipc)
            {
                name.invalid("may not be set in a namespace that is shared with the host");
            }
        });
    }
    if spec["shareProcessNamespace"].is_true() && spec["hostPID"].is_true() {
        spec.at("shareProcessNamespace")
            .called("securityContext.shareProcessNamespace")
            .invalid("ShareProcessNamespace and HostPID cannot both be enabled");
    }
    if spec["hostUsers"] == false {
        const WHY: &str = "not allowed when `hostUsers` is false";
        spec.at("hostNetwork").forbid(WHY);
        spec.at("hostPID").called("HostPID").forbid(WHY);
        spec.at("hostIPC").called("HostIPC").forbid(WHY);
        each_container(spec, &mut |container| container.at("volumeDevices").forbid(WHY));
    }
    spec.with("os", |os| check_os(os, spec));
    check_host_processes(spec);
}

pub(super) fn check_container(context: Field, spec: &Value) {
    check_common(context);
    let proc_mount = context.at("procMount").one_of(&["Default", "Unmasked"]);
    if *proc_mount == "Unmasked" && spec["hostUsers"] != false {
        proc_mount.invalid("`hostUsers` must be false to use `Unmasked`");
    }
    let escalates = context["privileged"].is_true() || context["capabilities"]["add"].lists("CAP_SYS_ADMIN");
    if escalates && context["allowPrivilegeEscalation"] == false {
        context.invalid("`allowPrivilegeEscalation` cannot be false with `privileged` or CAP_SYS_ADMIN");
    }
}

fn check_common(context: Field) {
    context.at("runAsUser").between(0..=MAX_INT32);
    context.at("runAsGroup").between(0..=MAX_INT32);
    context.with("seccompProfile", |profile| check_profile(profile, DESCENDING_PATH));
    context.with("appArmorProfile", |profile| {
        check_profile(profile, Format::new(|name| name.trim() == name, "must not be padded with whitespace"));
        if profile["type"] == "Localhost" {
            profile.at("localhostProfile").required().max_bytes(4095);
        }
    });
    context.with("windowsOptions", |options| {
        options.at("gmsaCredentialSpecName").is(DNS_SUBDOMAIN);
        for key in ["gmsaCredentialSpec", "runAsUserName"] {
            options.at(key).is(Format::new(|text| !text.is_empty(), "must not be empty"));
        }
    });
}

fn check_profile(profile: Field, format: Format) {
    let file = profile.at("localhostProfile");
    match profile.at("type").required().one_of(PROFILE_TYPES).text() {
        "Localhost" if file.is_null() => file.missing("must be set when type is Localhost"),
        "Localhost" => _ = file.is(format),
        "" => {}
        _ if file.is_null() => {}
        _ => file.invalid("can only be set when type is Localhost"),
    }
}

fn check_os(os: Field, spec: Field) {
    const LINUX_ONLY: &[&str] = &[
        "allowPrivilegeEscalation",
        "appArmorProfile",
        "capabilities",
        "fsGroup",
        "fsGroupChangePolicy",
        "privileged",
        "procMount",
        "readOnlyRootFilesystem",
        "runAsGroup",
        "runAsUser",
        "seLinuxChangePolicy",
        "seLinuxOptions",
        "seccompProfile",
        "supplementalGroups",
        "supplementalGroupsPolicy",
        "sysctls",
    ];
    let (of_spec, of_contexts): (&[&str], &[&str]) = match os["name"].text() {
        "linux" => (&[], &["windowsOptions"]),
        "windows" => (&["hostUsers", "hostPID", "hostIPC", "shareProcessNamespace", "resources"], LINUX_ONLY),
        "" => return os.at("name").missing(""),
        _ => return os.holding(&os["name"]).unsupported(&["linux", "windows"]),
    };
    let why = format!("cannot be set for a {} pod", os["name"].text());
    let forbid = |holder: Field, keys: &[&str]| keys.iter().for_each(|key| holder.at(key).forbid(&why));
    forbid(spec, of_spec);
    forbid(spec.at("securityContext"), of_contexts);
    each_container(spec, &mut |container| forbid(container.at("securityContext"), of_contexts));
}

/// On Windows, either every container runs as a process of the host, on its network, or none does.
fn check_host_processes(spec: Field) {
    let of_pod = spec.dig(HOST_PROCESS).as_bool();
    let (mut some, mut all) = (false, true);
    each_container(spec, &mut |container| {
        let own = container.dig(HOST_PROCESS).as_bool();
        if own.zip(of_pod).is_some_and(|(own, of_pod)| own != of_pod) {
            container.at(HOST_PROCESS).invalid("must be the same as the pod's hostProcess");
        }
        let is_host_process = own.or(of_pod) == Some(true);
        (some, all) = (some || is_host_process, all && is_host_process);
    });
    if some && !all {
        spec.invalid_text("", "if one container is a hostProcess container, all must be");
    }
    if some && !spec["hostNetwork"].is_true() {
        spec.at("hostNetwork").invalid("must be true for hostProcess containers");
    }
}

pub(crate) fn check_unprivileged(spec: Field) {
    const WHY: &str = "disallowed by cluster policy; start Kelpie with --allow-privileged to allow it";
    each_container(spec, &mut |container| {
        let privileged = container.at("securityContext.privileged");
        if privileged.is_true() {
            privileged.forbidden(WHY);
        }
        if container.dig(HOST_PROCESS).is_true() || spec.dig(HOST_PROCESS).is_true() {
            spec.forbidden(&format!("hostProcess is {WHY}"));
        }
    });
}

/// The annotations that held seccomp and AppArmor profiles before there were fields for them.
pub(super) fn check_annotation(key: &str, annotation: Field, containers: &BTreeSet<&str>) {
    if let Some(name) = key.strip_prefix(APP_ARMOR_PREFIX) {
        if !containers.contains(name) {
            annotation.invalid_text(name, "container not found");
        }
        if !annotation.is_blank() && app_armor_profile(annotation.text()).is_none() {
            annotation.invalid("must be runtime/default, unconfined or localhost/NAME");
        }
    } else if is_seccomp_annotation(key) {
        let annotation = annotation.called(key);
        match annotation.text().strip_prefix("localhost/") {
            Some(file) => _ = annotation.text_is(file, DESCENDING_PATH),
            None => _ = annotation.among(&["runtime/default", "docker/default", "unconfined"]),
        }
    }
}

pub(super) fn is_seccomp_annotation(key: &str) -> bool {
    key == "seccomp.security.alpha.kubernetes.io/pod"
        || key.starts_with("container.seccomp.security.alpha.kubernetes.io/")
}

fn app_armor_profile(annotation: &str) -> Option<Value> {
    match annotation {
        "runtime/default" => Some(json!({ "type": "RuntimeDefault" })),
        "unconfined" => Some(json!({ "type": "Unconfined" })),
        _ => annotation.strip_prefix("localhost/").map(|name| json!({ "type": "Localhost", "localhostProfile": name })),
    }
}

pub(super) fn adopt_app_armor_annotations(spec: &mut Value, annotations: &Value) {
    if spec["os"]["name"] == "windows" || !annotations.entries().any(|(key, _)| key.starts_with(APP_ARMOR_PREFIX)) {
        return;
    }
    let (of_pod, mut unused) = (spec["securityContext"]["appArmorProfile"].clone(), annotations.clone());
    for list in CONTAINER_LISTS {
        spec.each(list, |container| {
            let annotation =
                unused.remove(&format!("{APP_ARMOR_PREFIX}{}", container["name"].text())).unwrap_or_default();
            if let Some(profile) = app_armor_profile(annotation.text()).filter(|profile| *profile != of_pod) {
                container.member_mut("securityContext").or("appArmorProfile", profile);
            }
        });
    }
}
