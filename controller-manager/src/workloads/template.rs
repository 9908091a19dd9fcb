//! Pod templates: telling them apart, and making pods of them.

use kelpie_api::json::Json;
use kelpie_api::rollout::LABEL_TEMPLATE_HASH;
use kelpie_api::{Labels, Name, random_suffix};
use kelpie_client::Object;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

/// What is cached of a template. The rest is read from its owner when a pod is made.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    pub labels: Labels,
    pub digest: Digest,
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let template = Value::deserialize(deserializer)?;
        let labels = Labels::deserialize(&template["metadata"]["labels"]).map_err(serde::de::Error::custom)?;
        Ok(Self { labels, digest: Digest::of(template) })
    }
}

/// Equal for templates that make the same pods. It ends up in names, so it must not vary between builds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest(u64);

impl Digest {
    fn of(mut template: Value) -> Self {
        // A ReplicaSet's template is its Deployment's with this label added.
        template.member_mut("metadata").member_mut("labels").object_mut().remove(LABEL_TEMPLATE_HASH);
        // A ControllerRevision holds its template as a patch.
        template.remove("$patch");
        // JSON objects are kept in key order, so the text is canonical.
        Self(0xcbf2_9ce4_8422_2325).feed(template.to_string().as_bytes())
    }

    /// FNV-1a.
    fn feed(self, bytes: &[u8]) -> Self {
        Self(bytes.iter().fold(self.0, |state, byte| (state ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)))
    }

    /// Ten characters that name this version. Each collision with a name already taken gives other ones.
    pub fn hash(self, collisions: i64) -> Name {
        let Self(state) = self.feed(&collisions.to_le_bytes());
        format!("{}{}", random_suffix(state >> 32), random_suffix(state & 0xffff_ffff)).into()
    }
}

/// A pod, or a Job, as `owner` would create it from `template`. It has no name yet.
pub fn instantiate(mut template: Value, owner: &Object) -> Value {
    let mut metadata = json!({"ownerReferences": [owner.as_controller()]});
    for field in ["labels", "annotations", "finalizers"] {
        if let Some(value) = template.member_mut("metadata").remove(field) {
            metadata[field] = value;
        }
    }
    json!({"metadata": metadata, "spec": template.remove("spec")})
}

/// A pod from the current template of `owner`, with a name that starts with the owner's.
pub fn pod_of(owner: &Object) -> Value {
    let mut pod = instantiate(of(owner), owner);
    pod["metadata"]["generateName"] = format!("{}-", owner.meta.name).into();
    pod
}

/// The whole of `spec.template`.
pub fn of(owner: &Object) -> Value {
    owner.to_value().member_mut("spec").member_mut("template").take()
}

/// Sets a label or an annotation of an object being made.
pub fn mark(object: &mut Value, map: &str, key: &str, value: impl ToString) {
    *object.member_mut("metadata").member_mut(map).member_mut(key) = value.to_string().into();
}

/// `OWNER-SUFFIX`, with the owner's name cut short if the whole would be too long for a name.
pub fn child_name(owner: &str, suffix: &str) -> Name {
    const MAX_NAME_BYTES: usize = 253;
    let stem = &owner[..owner.floor_char_boundary(MAX_NAME_BYTES - 1 - suffix.len())];
    format!("{}-{suffix}", stem.trim_end_matches('.')).into()
}
