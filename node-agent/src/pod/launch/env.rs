//! A container's environment.

use std::collections::BTreeMap;

use kelpie_api::{Kind, Name, kinds};

use crate::pod::downward::Facts;
use crate::pod::spec::{Container, ObjectName, ValueSource};
use crate::service::ServiceSpec;
use crate::sources::Data;

/// The kernel's limit on one argument or variable. Without it, a few nested references could fill the agent's memory.
const MAX_VALUE_BYTES: usize = 128 << 10;

pub type Env = BTreeMap<String, String>;
/// The ConfigMaps and Secrets that exist, by kind and name.
pub type Sources = BTreeMap<(Name, Name), Data>;

fn either<'a>(config_map: &'a Option<ObjectName>, secret: &'a Option<ObjectName>) -> Option<(Kind, &'a ObjectName)> {
    config_map.as_ref().map(|name| (kinds::CONFIG_MAP, name)).or(secret.as_ref().map(|name| (kinds::SECRET, name)))
}

pub fn references(container: &Container) -> Vec<(Kind, &Name)> {
    let whole = container.env_from.iter().filter_map(|from| either(&from.config_map_ref, &from.secret_ref));
    let keys = container.env.iter().filter_map(|variable| variable.value_from.as_ref());
    let keys = keys.filter_map(|from| either(&from.config_map_key_ref, &from.secret_key_ref));
    whole.chain(keys).map(|(kind, object)| (kind, &object.name)).collect()
}

/// Later entries win: `env` over `envFrom`, and that over the Services' `links`.
pub fn build(container: &Container, facts: Facts<'_>, sources: &Sources, links: Env) -> Result<Env, String> {
    let mut env = links;
    for from in &container.env_from {
        let Some((kind, object)) = either(&from.config_map_ref, &from.secret_ref) else { continue };
        let entries = find(sources, &kind, object)?.into_iter().flatten();
        env.extend(
            entries.map(|(key, value)| (format!("{}{key}", from.prefix), String::from_utf8_lossy(value).into())),
        );
    }
    for variable in &container.env {
        let value = match &variable.value_from {
            Some(source) => resolve(source, container, facts, sources)?,
            None => Some(expand(&variable.value, &env)?),
        };
        env.extend(value.map(|value| (variable.name.clone(), value)));
    }
    // A runtime would refuse it too, but quoting the value, which may be a secret.
    match env.iter().find(|(_, value)| value.contains('\0')) {
        Some((name, _)) => Err(format!("the value of {name} holds a NUL byte, which no environment variable can")),
        None => Ok(env),
    }
}

fn find<'a>(sources: &'a Sources, kind: &Kind, object: &ObjectName) -> Result<Option<&'a Data>, String> {
    match sources.get(&(kind.kind.clone(), object.name.clone())) {
        None if !object.optional => Err(format!("{} {:?} not found", kind.kind.to_lowercase(), object.name)),
        found => Ok(found),
    }
}

fn resolve(
    source: &ValueSource,
    container: &Container,
    facts: Facts<'_>,
    sources: &Sources,
) -> Result<Option<String>, String> {
    if let Some(field) = &source.field_ref {
        return facts.field(&field.field_path).map(Some);
    }
    if let Some(resource) = &source.resource_field_ref {
        return facts.resource(resource, &container.name).map(Some);
    }
    let (kind, object) =
        either(&source.config_map_key_ref, &source.secret_key_ref).ok_or("unsupported source in valueFrom")?;
    match find(sources, &kind, object)?.and_then(|data| data.get(object.key.as_str())) {
        None if !object.optional => {
            Err(format!("couldn't find key {} in {} {}/{}", object.key, kind.kind, facts.meta.namespace, object.name))
        }
        value => Ok(value.map(|value| String::from_utf8_lossy(value).into())),
    }
}

/// Replaces each `$(NAME)` that is defined. `$$` is a `$` that starts nothing.
pub fn expand(text: &str, env: &Env) -> Result<String, String> {
    substitute(text, &|name| Ok(env.get(name)))
}

/// As [`expand`], but every name must have a value, as in `subPathExpr`.
pub fn expand_all(text: &str, env: &Env) -> Result<String, String> {
    substitute(text, &|name| {
        env.get(name).filter(|value| !value.is_empty()).map(Some).ok_or(format!("missing value for {name}"))
    })
}

fn substitute<'a>(
    mut text: &str,
    look_up: &dyn Fn(&str) -> Result<Option<&'a String>, String>,
) -> Result<String, String> {
    let mut result = String::new();
    while let Some((plain, rest)) = text.split_once('$') {
        result.push_str(plain);
        text = match rest.strip_prefix('(').and_then(|rest| rest.split_once(')')) {
            Some((name, rest)) => {
                result.push_str(&look_up(name)?.cloned().unwrap_or_else(|| format!("$({name})")));
                rest
            }
            None => {
                result.push('$');
                rest.strip_prefix('$').unwrap_or(rest)
            }
        };
        if result.len() > MAX_VALUE_BYTES {
            return Err(format!("a value grows beyond {MAX_VALUE_BYTES} bytes when its $(…) references are replaced"));
        }
    }
    Ok(result + text)
}

/// The variables by which programs find a Service without DNS.
pub fn links(name: &str, service: &ServiceSpec) -> Env {
    let shout = |name: &str| name.to_uppercase().replace('-', "_");
    let (prefix, ip, mut env) = (shout(name), &service.cluster_ip, Env::new());
    for (index, port) in service.ports.iter().enumerate().filter(|_| !matches!(ip.as_str(), "" | "None")) {
        let (number, protocol) = (port.port.to_string(), port.protocol.to_lowercase());
        let (url, stem) = (format!("{protocol}://{ip}:{number}"), format!("PORT_{number}_{}", port.protocol));
        let mut set = |suffix: &str, value: &str| env.insert(format!("{prefix}_{suffix}"), value.into());
        if index == 0 {
            set("SERVICE_HOST", ip);
            set("SERVICE_PORT", &number);
            set("PORT", &url);
        }
        if !port.name.is_empty() {
            set(&format!("SERVICE_PORT_{}", shout(&port.name)), &number);
        }
        for (suffix, value) in [("", url.as_str()), ("_PROTO", &protocol), ("_PORT", &number), ("_ADDR", ip)] {
            set(&format!("{stem}{suffix}"), value);
        }
    }
    env
}

#[cfg(test)]
mod tests {
    use kelpie_api::Meta;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::node::Capacity;
    use crate::pod::spec::PodSpec;

    #[test]
    fn expands_only_what_is_defined() {
        let env = Env::from([("A".into(), "$(B)".into()), ("B".into(), "é".into())]);
        for (text, want) in
            [("$(A)$(B)", "$(B)é"), ("$(C)", "$(C)"), ("$$(B) $$$(B)", "$(B) $é"), ("$B $(B $", "$B $(B $")]
        {
            assert_eq!(expand(text, &env).as_deref(), Ok(want), "{text}");
        }
        assert_eq!(expand_all("$(B)/$(C)", &env), Err("missing value for C".into()));
    }

    fn environment(env: Value) -> Result<Env, String> {
        let from = json!([{"prefix": "P_", "configMapRef": {"name": "map"}}, {"secretRef": {"name": "none", "optional": true}}]);
        let container = json!({"name": "c", "env": env, "envFrom": from, "resources": {"limits": {"cpu": "1500m"}}});
        let spec = PodSpec::deserialize(json!({"containers": [container]})).unwrap();
        let meta = Meta { namespace: "ns".into(), labels: [("app", "web")].into_iter().collect(), ..Meta::default() };
        let facts = Facts {
            meta: &meta,
            spec: &spec,
            node_name: "n",
            host_ip: [10, 0, 0, 1].into(),
            pod_ip: None,
            capacity: Capacity::SIMULATED,
        };
        let data = Data::from([("k".into(), b"v".into())]);
        build(&spec.containers[0], facts, &Sources::from([(("ConfigMap".into(), "map".into()), data)]), Env::new())
    }

    #[test]
    fn resolves_each_kind_of_source() {
        for (source, want) in [
            (json!({"configMapKeyRef": {"name": "map", "key": "k"}}), Ok("v v")),
            (json!({"configMapKeyRef": {"name": "map", "key": "x", "optional": true}}), Ok("v $(A)")),
            (json!({"configMapKeyRef": {"name": "map", "key": "x"}}), Err("couldn't find key x in ConfigMap ns/map")),
            (json!({"secretKeyRef": {"name": "map", "key": "k"}}), Err("secret \"map\" not found")),
            (json!({"fieldRef": {"fieldPath": "metadata.labels['app']"}}), Ok("v web")),
            (json!({"resourceFieldRef": {"resource": "limits.cpu"}}), Ok("v 2")),
            (json!({"resourceFieldRef": {"resource": "limits.memory", "divisor": "1Gi"}}), Ok("v 256")),
        ] {
            let env = environment(json!([{"name": "A", "valueFrom": source}, {"name": "B", "value": "$(P_k) $(A)"}]));
            assert_eq!(env.as_ref().map(|env| env["B"].as_str()).map_err(String::as_str), want, "{source}");
        }
    }

    #[test]
    fn a_value_cannot_grow_without_bound() {
        let doubling = vec![json!({"name": "P_k", "value": "$(P_k)$(P_k)"}); 64];
        assert!(environment(doubling.into()).unwrap_err().contains("grows beyond"));
    }
}
