//! `securityContext`. A pod that asks for a restriction which cannot be given does not start.

use std::path::Path;

use crate::pod::spec::{Container, PodSpec, ProfileName, SecurityContext};
use crate::runtime::{Image, Profile, Security};
use crate::{machine, volumes};

/// Those that affect nothing beyond the pod.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

pub fn check_pod(pod: &PodSpec) -> Result<(), String> {
    let own = pod.security_context.as_deref();
    let all =
        || own.into_iter().chain(pod.all_containers().filter_map(|container| container.security_context.as_deref()));
    let confines = |profile: &ProfileName| profile.kind != "Unconfined";
    let mut mounts = pod.all_containers().flat_map(|container| &container.volume_mounts);
    let asked = [
        (!pod.runtime_class_name.is_empty(), "a runtimeClassName"),
        (pod.host_users == Some(false), "a user namespace (hostUsers: false)"),
        (own.is_some_and(|own| own.supplemental_groups_policy == "Strict"), "supplementalGroupsPolicy: Strict"),
        (
            all().filter_map(|security| security.se_linux_options.as_ref()).any(|options| !options.is_empty()),
            "seLinuxOptions",
        ),
        (
            all().filter_map(|security| security.app_armor_profile.as_ref()).any(confines) && !machine::has_apparmor(),
            "an AppArmor profile",
        ),
        (mounts.any(|mount| mount.recursive_read_only == "Enabled"), "recursiveReadOnly: Enabled"),
    ];
    if let Some((_, what)) = asked.iter().find(|(is_asked, _)| *is_asked) {
        return Err(format!("the pod asks for {what}, which this node cannot give"));
    }
    let mut sysctls = own.into_iter().flat_map(|own| &own.sysctls);
    match sysctls.find(|sysctl| !SAFE_SYSCTLS.contains(&sysctl.name.replace('/', ".").as_str())) {
        Some(sysctl) => Err(format!("forbidden sysctl: {:?} is not among the safe ones", sysctl.name)),
        None => Ok(()),
    }
}

/// A container's settings win over its pod's.
pub fn confine(pod: &PodSpec, container: &Container, image: &Image, data_dir: &Path) -> Result<Security, String> {
    let unset = SecurityContext::default();
    let (own, shared) =
        (container.security_context.as_deref().unwrap_or(&unset), pod.security_context.as_deref().unwrap_or(&unset));
    let user = own.run_as_user.or(shared.run_as_user).map(|user| user.to_string());
    if own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        check_non_root(user.as_deref(), image)?;
    }
    let group = own.run_as_group.or(shared.run_as_group);
    let image_user = || if image.user.is_empty() { "0".into() } else { image.user.clone() };
    let mut seccomp =
        profile(own.seccomp_profile.as_ref().or(shared.seccomp_profile.as_ref())).unwrap_or(Profile::Unconfined);
    if let Profile::Local(path) = &mut seccomp {
        *path = data_dir.join("seccomp").join(volumes::inner_path(path)?).to_string_lossy().into();
    }
    Ok(Security {
        user: user.or_else(|| group.map(|_| image_user())).unwrap_or_default(),
        group,
        extra_groups: shared.fs_group.into_iter().chain(shared.supplemental_groups.iter().copied()).collect(),
        privileged: own.privileged,
        read_only_root: own.read_only_root_filesystem,
        no_new_privileges: own.allow_privilege_escalation == Some(false),
        add_capabilities: own.capabilities.add.clone(),
        drop_capabilities: own.capabilities.drop.clone(),
        seccomp,
        apparmor: profile(own.app_armor_profile.as_ref().or(shared.app_armor_profile.as_ref())).unwrap_or_default(),
    })
}

fn check_non_root(user: Option<&str>, image: &Image) -> Result<(), String> {
    match (user, image.user.as_str(), image.user.parse::<u32>()) {
        (Some("0"), ..) => Err("container's runAsUser breaks non-root policy".into()),
        (Some(_), ..) | (None, _, Ok(1..)) => Ok(()),
        (None, "", _) | (None, _, Ok(0)) => Err("container has runAsNonRoot and image will run as root".into()),
        (None, name, Err(_)) => Err(format!(
            "container has runAsNonRoot and image has non-numeric user ({name}), cannot verify user is non-root"
        )),
    }
}

fn profile(name: Option<&ProfileName>) -> Option<Profile> {
    name.map(|name| match name.kind.as_str() {
        "Unconfined" => Profile::Unconfined,
        "Localhost" => Profile::Local(name.localhost_profile.clone()),
        _ => Profile::RuntimeDefault,
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn runs_as_the_right_user_or_not_at_all() {
        let escaping = json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "../key"}});
        for (shared, own, image_user, want) in [
            (json!({}), json!({}), "app", Ok("")),
            (json!({"runAsUser": 1}), json!({"runAsUser": 2}), "", Ok("2")),
            (json!({"runAsGroup": 1}), json!({}), "app", Ok("app")),
            (json!({"runAsNonRoot": true}), json!({}), "7", Ok("")),
            (json!({"runAsNonRoot": true}), json!({"runAsNonRoot": false}), "", Ok("")),
            (json!({"runAsNonRoot": true}), json!({}), "", Err("will run as root")),
            (json!({"runAsNonRoot": true}), json!({}), "00", Err("will run as root")),
            (json!({"runAsNonRoot": true}), json!({}), "app", Err("non-numeric")),
            (json!({"runAsNonRoot": true}), json!({"runAsUser": 0}), "7", Err("breaks non-root")),
            (json!({"seLinuxOptions": {}}), json!({}), "", Ok("")),
            (json!({}), json!({"seLinuxOptions": {"level": "s0"}}), "", Err("seLinuxOptions")),
            (json!({"sysctls": [{"name": "kernel.msgmax"}]}), json!({}), "", Err("forbidden sysctl")),
            (escaping, json!({}), "", Err("must stay inside")),
        ] {
            let pod =
                PodSpec::deserialize(json!({"securityContext": shared, "containers": [{"securityContext": own}]}))
                    .unwrap();
            let image = Image { id: String::new(), user: image_user.into() };
            match (check_pod(&pod).and_then(|()| confine(&pod, &pod.containers[0], &image, Path::new("/d"))), want) {
                (Ok(security), Ok(user)) => assert_eq!(security.user, user, "{shared} {own}"),
                (Err(message), Err(part)) => assert!(message.contains(part), "{shared} {own}: {message}"),
                (got, _) => panic!("{shared} {own}: {got:?}"),
            }
        }
    }
}
