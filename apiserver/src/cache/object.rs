//! One version of one object, as the store keeps it and as the cache holds it.
//!
//! The stored value is plain JSON, without `resourceVersion` (the store knows that), and with a
//! line break at each of three seams:
//!
//! ```text
//! {"kind":"Pod","apiVersion":"v1","metadata":{
//! "uid":"…","name":"web-x7k2p",…
//! ,"managedFields":[…]
//! },"spec":{…},"status":{…}}
//! ```
//!
//! JSON strings cannot hold a raw line break, so the parts are found without parsing, and every form
//! that a client can ask for is a concatenation of slices.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use kelpie_api::json::Json;
use kelpie_api::{Key, Labels, Name, Revision, Status};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// The largest request body, and the largest object.
pub const MAX_OBJECT_BYTES: usize = 3 << 20;
/// `serde_json` reads 128 levels. What is stored must stay readable inside a list, a review or a watch event.
const MAX_DEPTH: usize = 120;
const METADATA: &[u8] = b"\"metadata\":{";
const MANAGED_FIELDS: &[u8] = b",\"managedFields\":";

#[derive(Debug)]
pub struct Object {
    pub key: Key,
    pub uid: Name,
    pub revision: Revision,
    pub labels: Labels,
    pub terminating: bool,
    /// A pod's `spec.nodeName`. Empty for other kinds.
    pub node: Name,
    /// With `resourceVersion`, without `managedFields`.
    json: Bytes,
    /// The members of `metadata` within `json`, without their braces.
    metadata: Range<u32>,
    /// The member `,"managedFields":[…]`, or nothing.
    managed_fields: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not laid out as an object")]
    Layout,
    /// Only the place is told: the text may be a Secret's.
    #[error("it is not valid at byte {}", .0.column())]
    Json(#[from] serde_json::Error),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: Name,
    namespace: Name,
    uid: Name,
    labels: Labels,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: Name,
}

impl Object {
    /// Reads a stored value. A revision of 0, as a dry run has, is left out.
    pub fn decode(stored: &[u8], revision: Revision) -> Result<Self, Unreadable> {
        Self::decode_beside(stored, revision, [])
    }

    /// As [`Self::decode`], sharing `managedFields` with a neighbour that has the same. They are half of a
    /// pod's bytes, and alike in all pods of one batch and in most versions of one object.
    pub(super) fn decode_beside<'a>(
        stored: &[u8],
        revision: Revision,
        neighbours: impl IntoIterator<Item = &'a Object>,
    ) -> Result<Self, Unreadable> {
        let stored = str::from_utf8(stored).map_err(|_| Unreadable::Layout)?;
        let mut parts = stored.splitn(4, '\n').map(str::as_bytes);
        let mut part = || parts.next().ok_or(Unreadable::Layout);
        let (head, members, managed, tail) = (part()?, part()?, part()?, part()?);
        if !head.ends_with(METADATA) || !tail.starts_with(b"}") {
            return Err(Unreadable::Layout);
        }
        let version = if revision.0 == 0 { String::new() } else { format!(r#","resourceVersion":"{revision}""#) };
        let json = [head, members, version.as_bytes(), tail].concat();
        let (start, end) = (head.len(), json.len() - tail.len());
        let Pod { metadata, spec } = if head.starts_with(br#"{"kind":"Pod","apiVersion":"v1","#) {
            serde_json::from_slice(&json)?
        } else {
            Pod { metadata: serde_json::from_slice(&json[start - 1..=end])?, spec: PodSpec::default() }
        };
        let shared = neighbours.into_iter().map(|other| &other.managed_fields).find(|theirs| *theirs == managed);
        Ok(Self {
            key: Key { namespace: metadata.namespace, name: metadata.name },
            uid: metadata.uid,
            revision,
            labels: metadata.labels,
            terminating: metadata.deletion_timestamp.is_some(),
            node: spec.node_name,
            json: json.into(),
            metadata: start as u32..end as u32,
            managed_fields: shared.cloned().unwrap_or_else(|| Bytes::copy_from_slice(managed)),
        })
    }

    /// An object that is only shown, never stored.
    pub fn of(value: &Value, revision: Revision) -> Result<Self, Status> {
        Self::decode(&encode(value)?, revision).map_err(Status::internal)
    }

    /// This object as its removal shows it: with the revision of the removal, so that versions only rise.
    pub fn at(&self, revision: Revision) -> Self {
        let (start, end) = (self.metadata.start as usize, self.metadata.end as usize);
        let digits = self.revision.0.checked_ilog10().map_or(0, |log| log as usize + 1);
        let version = revision.to_string();
        let json = [&self.json[..end - 1 - digits], version.as_bytes(), &self.json[end - 1..]].concat();
        Self {
            key: self.key.clone(),
            uid: self.uid.clone(),
            revision,
            labels: self.labels.clone(),
            terminating: self.terminating,
            node: self.node.clone(),
            json: json.into(),
            metadata: start as u32..(end - digits + version.len()) as u32,
            managed_fields: self.managed_fields.clone(),
        }
    }

    /// The JSON without `managedFields`.
    pub fn lean(&self) -> &Bytes {
        &self.json
    }

    /// Reads a projection, without `managedFields`. `None` if the object does not have its shape.
    pub fn project<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        serde_json::from_slice(&self.json).ok()
    }

    /// The object without `managedFields`.
    pub fn lean_value(&self) -> Value {
        self.project().unwrap_or_default()
    }

    pub fn value(&self) -> Value {
        let mut value = self.lean_value();
        if let Some(entries) = self.managed_fields() {
            value.member_mut("metadata").object_mut().insert("managedFields".to_owned(), entries);
        }
        value
    }

    pub fn managed_fields(&self) -> Option<Value> {
        serde_json::from_slice(self.managed_fields.strip_prefix(MANAGED_FIELDS)?).ok()
    }

    pub fn has_api_version(&self, api_version: &str) -> bool {
        let head = &self.json[..self.members_start()];
        let before = head.strip_suffix(b"\",").and_then(|head| head.strip_suffix(api_version.as_bytes()));
        before.is_some_and(|before| before.ends_with(b"\""))
    }

    /// Whether storing these bytes would change nothing.
    pub fn is_stored_as(&self, stored: &[u8]) -> bool {
        Self::decode(stored, self.revision)
            .is_ok_and(|it| it.json == self.json && it.managed_fields == self.managed_fields)
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.whole_bytes()
    }

    pub fn whole_bytes(&self) -> usize {
        self.json.len() + self.managed_fields.len()
    }

    pub fn untyped_bytes(&self) -> usize {
        b"{".len() + self.whole_bytes() - self.members_start()
    }

    pub fn write_whole(&self, out: &mut Vec<u8>) {
        self.write_range(0..self.json.len(), out);
    }

    /// Without `kind` and `apiVersion`, as the items of a list of a built-in kind are.
    pub fn write_untyped(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        self.write_range(self.members_start()..self.json.len(), out);
    }

    /// The member `"metadata":{…}`.
    pub fn write_metadata(&self, out: &mut Vec<u8>) {
        self.write_range(self.members_start()..self.metadata.end as usize + 1, out);
    }

    /// `{"metadata":{…}}`, without `managedFields`.
    pub fn lean_metadata(&self) -> Bytes {
        [b"{", &self.json[self.members_start()..=self.metadata.end as usize], b"}"].concat().into()
    }

    /// Where `kind` and `apiVersion` end.
    fn members_start(&self) -> usize {
        self.metadata.start as usize - METADATA.len()
    }

    fn write_range(&self, range: Range<usize>, out: &mut Vec<u8>) {
        let seam = self.metadata.end as usize;
        for part in [&self.json[range.start..seam], &self.managed_fields, &self.json[seam..range.end]] {
            out.extend_from_slice(part);
        }
    }

    /// The stored form of `value`, which came from [`Self::lean_value`]. It keeps this object's `managedFields`.
    pub fn encode_edited(&self, value: &Value) -> Result<Bytes, Status> {
        encode_with(value, &self.managed_fields, None)
    }

    /// As [`Self::encode_edited`], for a value of only metadata and status whose `spec` is given as JSON.
    pub fn encode_with_spec(&self, value: &Value, spec: &[u8]) -> Result<Bytes, Status> {
        encode_with(value, &self.managed_fields, Some(spec))
    }
}

/// The stored form of an object.
pub fn encode(value: &Value) -> Result<Bytes, Status> {
    encode_with(value, &[], None)
}

fn encode_with(value: &Value, managed_fields: &[u8], spec: Option<&[u8]>) -> Result<Bytes, Status> {
    if is_deeper(value, MAX_DEPTH) {
        return Err(Status::bad_request(format!("the object is nested more than {MAX_DEPTH} levels deep")));
    }
    let metadata = &value["metadata"];
    let mut out = Vec::with_capacity(2048);
    write_member(&mut out, b"{", "kind", &value["kind"]);
    write_member(&mut out, b",", "apiVersion", &value["apiVersion"]);
    out.push(b',');
    out.extend_from_slice(METADATA);
    // These two come first, where `stamp` finds them.
    if let Some(uid) = metadata.get("uid") {
        write_member(&mut out, b"\n", "uid", uid);
        out.push(b',');
    } else {
        out.push(b'\n');
    }
    write_member(&mut out, b"", "name", &metadata["name"]);
    for (key, member) in metadata.entries() {
        if !matches!(key.as_str(), "uid" | "name" | "resourceVersion" | "managedFields") {
            write_member(&mut out, b",", key, member);
        }
    }
    out.push(b'\n');
    match &metadata["managedFields"] {
        entries if entries.items().is_empty() => out.extend_from_slice(managed_fields),
        entries => write_member(&mut out, b",", "managedFields", entries),
    }
    out.extend_from_slice(b"\n}");
    if let Some(spec) = spec {
        out.extend_from_slice(b",\"spec\":");
        out.extend_from_slice(spec);
    }
    for (key, member) in value.entries() {
        if !matches!(key.as_str(), "kind" | "apiVersion" | "metadata") {
            write_member(&mut out, b",", key, member);
        }
    }
    out.push(b'}');
    if out.len() > MAX_OBJECT_BYTES {
        let message = format!("Request entity too large: the object would be over {MAX_OBJECT_BYTES} bytes");
        return Err(Status::new(413, "RequestEntityTooLarge", message));
    }
    Ok(out.into())
}

/// A copy of a stored object under another UID and name, each as long as the one that it replaces.
pub fn stamp(stored: &[u8], uid: &str, name: &str) -> Bytes {
    let mut copy = stored.to_vec();
    let members = copy.iter().position(|&byte| byte == b'\n').map_or(0, |seam| seam + 1);
    let written = write!(&mut copy[members..], r#""uid":"{uid}","name":"{name}""#);
    written.expect("the copy has a UID and a name of these lengths");
    copy.into()
}

fn write_member(out: &mut Vec<u8>, before: &[u8], key: &str, value: &Value) {
    out.extend_from_slice(before);
    write_json(out, key);
    out.push(b':');
    write_json(out, value);
}

pub fn write_json(out: &mut Vec<u8>, value: &(impl serde::Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("JSON values have string keys, and a Vec takes any write");
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Value::Object(members) => levels == 0 || members.values().any(|member| is_deeper(member, levels - 1)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod() -> Value {
        json!({"kind": "Pod", "apiVersion": "v1", "spec": {"nodeName": "n1"}, "metadata": {
            "name": "web-aaaaa", "namespace": "shop", "uid": "u1", "resourceVersion": "9", "labels": {"app": "web"},
            "annotations": {"note": "two\nlines"}, "managedFields": [{"manager": "m"}]}})
    }

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> Value {
        let mut out = Vec::new();
        write(&mut out);
        serde_json::from_slice(&out).unwrap()
    }

    #[test]
    fn every_form_is_the_object_that_was_stored() {
        let (stored, mut want) = (encode(&pod()).unwrap(), pod());
        assert_eq!(serde_json::from_slice::<Value>(&stored).unwrap()["spec"], want["spec"], "the stored form is JSON");
        let object = Object::decode(&stored, Revision(9)).unwrap();
        assert_eq!((object.key.to_string(), object.node.as_str()), ("shop/web-aaaaa".to_owned(), "n1"));
        assert_eq!((object.value(), written(|out| object.write_whole(out))), (pod(), pod()));
        assert_eq!(
            written(|out| object.write_untyped(out)),
            json!({"metadata": want["metadata"], "spec": want["spec"]})
        );
        assert_eq!(object.whole_bytes(), want.to_string().len());
        assert_eq!(object.untyped_bytes(), written(|out| object.write_untyped(out)).to_string().len());
        assert_eq!(object.encode_edited(&object.lean_value()).unwrap(), stored);
        assert!(object.has_api_version("v1") && !object.has_api_version("1"));
        want["metadata"].remove("managedFields");
        assert_eq!(object.lean_value(), want);
        assert_eq!(written(|out| out.extend(object.lean_metadata())), json!({"metadata": want["metadata"]}));
    }

    #[test]
    fn a_removal_carries_its_own_revision() {
        let (object, mut want) = (Object::of(&pod(), Revision(9)).unwrap().at(Revision(1000)), pod());
        want["metadata"]["resourceVersion"] = json!("1000");
        assert_eq!(written(|out| object.write_whole(out)), want);
    }

    #[test]
    fn a_stamped_copy_differs_in_name_and_uid_alone() {
        let (copy, mut want) = (stamp(&encode(&pod()).unwrap(), "u2", "web-bbbbb"), pod());
        (want["metadata"]["uid"], want["metadata"]["name"]) = (json!("u2"), json!("web-bbbbb"));
        assert_eq!(Object::decode(&copy, Revision(9)).unwrap().value(), want);
    }

    #[test]
    fn what_could_not_be_read_back_is_not_stored() {
        let mut deep = pod();
        deep["status"] = (0..MAX_DEPTH).fold(json!(1), |inner, _| json!([inner]));
        assert_eq!(encode(&deep).unwrap_err().code, 400);
        deep["status"] = json!("x".repeat(MAX_OBJECT_BYTES));
        assert_eq!(encode(&deep).unwrap_err().code, 413);
        assert!(Object::decode(b"{}", Revision(1)).is_err());
    }
}
