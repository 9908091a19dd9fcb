//! What a run records for the checks. Times count from the start of the run, on this process's own clock.

use std::collections::BTreeMap;
use std::time::Duration;

use kelpie_api::Name;
use kelpie_api::json::Json;
use serde_json::Value;

use super::cluster::Container;

/// The fields that the checks read, of any kind of object. A run keeps one for every event.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub name: Name,
    pub uid: Name,
    pub revision: u64,
    /// The workload that it belongs to.
    pub app: Name,
    /// The UID of its owner.
    pub owner: Name,
    pub terminating: bool,
    /// Of a ConfigMap.
    pub value: Name,
    /// Of a ReplicaSet.
    pub size: Size,
    /// Of a pod.
    pub node: Name,
    pub finished: bool,
    pub ready: bool,
    pub evicted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Size {
    pub replicas: i64,
    pub generation: i64,
    pub observed_generation: i64,
}

impl Object {
    pub fn of(object: &Value) -> Self {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        Self {
            name: metadata["name"].text().into(),
            uid: metadata["uid"].text().into(),
            revision: revision_of(object),
            app: metadata["labels"]["app"].text().into(),
            owner: metadata["ownerReferences"][0]["uid"].text().into(),
            terminating: !metadata["deletionTimestamp"].is_null(),
            value: object["data"]["value"].text().into(),
            size: Size {
                replicas: object["spec"]["replicas"].int(),
                generation: metadata["generation"].int(),
                observed_generation: status["observedGeneration"].int(),
            },
            node: object["spec"]["nodeName"].text().into(),
            finished: matches!(status["phase"].text(), "Succeeded" | "Failed"),
            ready: holds(object, "Ready"),
            evicted: holds(object, "DisruptionTarget"),
        }
    }

    /// Of a pod: whether it counts as a replica.
    pub fn is_active(&self) -> bool {
        !self.terminating && !self.finished
    }

    pub fn version(&self) -> Version {
        Version { revision: self.revision, value: self.value.clone() }
    }
}

/// Of an object or a list.
pub fn revision_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or_default()
}

pub fn holds(object: &Value, condition: &str) -> bool {
    object["status"]["conditions"].items().iter().any(|it| it["type"] == condition && it["status"] == "True")
}

/// The objects of one kind, by name.
pub type State = BTreeMap<Name, Object>;

pub fn state_of(objects: impl IntoIterator<Item = Object>) -> State {
    objects.into_iter().map(|object| (object.name.clone(), object)).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub verb: Verb,
    pub object: Object,
}

/// What a watcher was told.
#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    /// The first list, or one after a 410.
    List(u64, State),
    Change(Change),
    Bookmark(u64),
}

impl Seen {
    pub fn revision(&self) -> u64 {
        match self {
            Self::List(revision, _) | Self::Bookmark(revision) => *revision,
            Self::Change(change) => change.object.revision,
        }
    }

    pub fn apply_to(&self, state: &mut State) {
        match self {
            Self::List(_, listed) => state.clone_from(listed),
            Self::Change(Change { verb: Verb::Deleted, object }) => drop(state.remove(&object.name)),
            Self::Change(Change { object, .. }) => drop(state.insert(object.name.clone(), object.clone())),
            Self::Bookmark(_) => {}
        }
    }
}

/// All that one watcher received, across its connections.
#[derive(Clone, Debug, Default)]
pub struct Stream {
    pub watcher: String,
    pub seen: Vec<(Duration, Seen)>,
    /// It was seen to agree with a list after the last change.
    pub is_complete: bool,
}

/// One value of a ConfigMap. No value is ever written twice, so it names the call that wrote it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    pub revision: u64,
    pub value: Name,
}

/// One request about ConfigMaps, with its answer.
#[derive(Clone, Debug)]
pub struct Call {
    pub server: usize,
    pub began: Duration,
    pub ended: Duration,
    pub key: Name,
    pub request: Request,
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Create(Name),
    Update(Name),
    /// Only if the key is still at this revision.
    Swap(u64, Name),
    Delete,
    Get,
    /// Of all keys that start with the call's.
    List,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Stored(Version),
    Deleted,
    Listed(u64, Vec<(Name, Version)>),
    Missing,
    Conflict,
    /// No answer, or one that promises nothing. A write may take effect at any later time, or never.
    Unknown,
}

impl Call {
    /// The value that it asked to store.
    pub fn value(&self) -> Option<&Name> {
        match &self.request {
            Request::Create(value) | Request::Update(value) | Request::Swap(_, value) => Some(value),
            Request::Delete | Request::Get | Request::List => None,
        }
    }

    pub fn is_write(&self) -> bool {
        !matches!(self.request, Request::Get | Request::List)
    }

    /// What it stored, if that was acknowledged.
    pub fn written(&self) -> Option<&Version> {
        if let (Some(_), Answer::Stored(version)) = (self.value(), &self.answer) { Some(version) } else { None }
    }
}

/// One look at a node's runtime, at some moment between its two times.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub node: Name,
    pub began: Duration,
    pub ended: Duration,
    pub containers: Vec<Container>,
}

/// Short ways to write histories in tests.
#[cfg(test)]
pub mod sketch {
    use super::*;

    pub fn object(name: &str, revision: u64) -> Object {
        Object { name: name.into(), uid: name.into(), revision, ..Object::default() }
    }

    pub fn entry(name: &str, revision: u64, value: &str) -> Object {
        Object { value: value.into(), ..object(name, revision) }
    }

    pub fn list(revision: u64, objects: impl IntoIterator<Item = Object>) -> Seen {
        Seen::List(revision, state_of(objects))
    }

    pub fn added(object: Object) -> Seen {
        Seen::Change(Change { verb: Verb::Added, object })
    }

    pub fn modified(object: Object) -> Seen {
        Seen::Change(Change { verb: Verb::Modified, object })
    }

    pub fn deleted(object: Object) -> Seen {
        Seen::Change(Change { verb: Verb::Deleted, object })
    }

    /// Each item arrives at as many seconds as its revision.
    pub fn stream(seen: impl IntoIterator<Item = Seen>) -> Stream {
        let seen = seen.into_iter().map(|seen| (Duration::from_secs(seen.revision()), seen)).collect();
        Stream { watcher: "the watcher".into(), seen, is_complete: true }
    }

    pub fn stored(revision: u64, value: &str) -> Answer {
        Answer::Stored(Version { revision, value: value.into() })
    }

    pub fn call(seconds: std::ops::Range<u64>, key: &str, request: Request, answer: Answer) -> Call {
        let [began, ended] = [seconds.start, seconds.end].map(Duration::from_secs);
        Call { server: 0, began, ended, key: key.into(), request, answer }
    }
}
