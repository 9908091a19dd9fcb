//! ControllerRevisions: the templates that a StatefulSet or a DaemonSet has had.

use kelpie_api::json::Json;
use kelpie_api::{Key, Kind, Name, Resource, Selector, kinds};
use kelpie_client::{Change, Event, Object, Ref, View, Wake, Write};
use serde::Deserialize;
use serde_json::{Value, json};

use super::adoption::Adoption;
use super::template::{self, Template};

/// Says which revision a pod was made from.
pub const LABEL_REVISION: &str = "controller-revision-hash";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ControllerRevision {
    revision: i64,
    data: Data,
}

/// A strategic merge patch of the owner, which is how `kubectl rollout undo` applies it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Data {
    spec: DataSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DataSpec {
    template: Template,
}

impl Resource for ControllerRevision {
    const KIND: Kind = kinds::CONTROLLER_REVISION;
}

pub type Revision<'a> = Ref<'a, ControllerRevision>;

/// The template that a revision holds.
pub fn template_of(revision: Revision) -> Value {
    let mut template = revision.object.to_value().member_mut("data").member_mut("spec").member_mut("template").take();
    template.remove("$patch");
    template
}

/// What the history needs to know of its owner.
pub struct Subject<'a> {
    pub owner: &'a Object,
    pub template: &'a Template,
    /// The label that gives a revision's hash. The two kinds of owner differ in it.
    pub hash_label: &'static str,
    /// From the owner's status.
    pub collisions: i64,
}

#[derive(Default)]
pub struct History {
    adoption: Adoption,
}

impl History {
    pub fn observe_owner(&mut self, change: &Change, selector: &Selector) {
        self.adoption.observe_owner(change, selector);
    }

    pub fn observe_revision(&mut self, change: &Change, owner: &Kind, wake: &mut Wake<Key>) {
        self.adoption.observe_dependent(change, owner, wake);
        wake.itself_or_controller(owner, change);
    }

    /// The revision that holds the owner's template and has the highest number; or else the writes that
    /// lead to there being one.
    pub fn newest<'a>(&mut self, subject: &Subject<'a>, view: &'a View) -> Result<Revision<'a>, Vec<Write>> {
        let owner = subject.owner;
        let claims = self.adoption.plan::<ControllerRevision>(owner, view, |_| true);
        if !claims.is_empty() {
            return Err(claims);
        }
        let (same, others): (Vec<Revision>, Vec<Revision>) = view
            .controlled_by(owner)
            .partition(|old: &Revision| old.data.spec.template.digest == subject.template.digest);
        let number = others.iter().map(|other| other.revision).max().unwrap_or(0).saturating_add(1);
        let write = match same.into_iter().max_by_key(|same| same.revision) {
            Some(same) if same.revision >= number => return Ok(same),
            _ if owner.meta.is_terminating() => return Err(Vec::new()),
            Some(same) => Write::patch(same.object, json!({"revision": number})),
            None => create(subject, number, view),
        };
        Err(vec![write])
    }
}

fn create(subject: &Subject, number: i64, view: &View) -> Write {
    let (owner, hash) = (subject.owner, subject.template.digest.hash(subject.collisions));
    let key = Key::new(owner.meta.namespace.clone(), template::child_name(&owner.meta.name, &hash));
    if view.object(&kinds::CONTROLLER_REVISION, &key).is_some() {
        let status = json!({"status": {"collisionCount": subject.collisions + 1}});
        return Write::patch(owner, status).subresource("status").if_unchanged(owner);
    }
    let mut template = template::of(owner);
    *template.member_mut("$patch") = "replace".into();
    let mut revision = json!({
        "metadata": {
            "name": key.name, "labels": subject.template.labels, "annotations": owner.meta.annotations,
            "ownerReferences": [owner.as_controller()],
        },
        "data": {"spec": {"template": template}},
        "revision": number,
    });
    template::mark(&mut revision, "labels", subject.hash_label, hash);
    Write::create(&kinds::CONTROLLER_REVISION, &key.namespace, revision).while_alive(owner).on_failure(Event::warning(
        owner,
        "FailedCreate",
        "Error creating a ControllerRevision: ",
    ))
}

/// Deletes the oldest revisions that are not in use, beyond `limit`.
pub fn trim(owner: &Object, limit: Option<usize>, view: &View, is_used: impl Fn(Revision) -> bool) -> Vec<Write> {
    let mut unused: Vec<Revision> =
        view.controlled_by(owner).filter(|old: &Revision| !old.meta.is_terminating() && !is_used(*old)).collect();
    unused.sort_by_key(|old| old.revision);
    let excess = limit.map_or(0, |limit| unused.len().saturating_sub(limit));
    unused[..excess].iter().map(|old| Write::delete(old.object).if_unchanged(old.object)).collect()
}

/// The owner's revision of this name.
pub fn named<'a>(owner: &'a Object, name: &Name, view: &'a View) -> Option<Revision<'a>> {
    view.controlled_by(owner).find(|revision: &Revision| revision.meta.name == *name)
}
