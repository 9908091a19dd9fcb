//! The owner tree around an object, with each member's health.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use kelpie_api::{Name, kinds};
use kelpie_client::Object;
use serde::Serialize;

use crate::why::{self, Finding, Health, examine};
use crate::words::{Subject, printable, shortened};
use crate::world::World;

/// Owner references can form a chain of any length. This is how far the tree reaches above the object, and below.
const MAX_LEVELS: usize = 16;
const MAX_LINE_CHARS: usize = 100;

/// The answer of `kelpie tree`.
#[derive(Serialize)]
pub struct Tree {
    #[serde(flatten)]
    root: Branch,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Branch {
    #[serde(flatten)]
    subject: Subject,
    health: Health,
    reason: &'static str,
    text: String,
    /// It is the object that was asked about.
    asked: bool,
    children: Vec<Branch>,
    /// Children that are left out. None of them is less healthy than one that is shown.
    omitted: usize,
}

struct Walk<'a> {
    world: &'a World,
    /// The object that was asked about, and then its owners.
    path: Vec<&'a Arc<Object>>,
    limit: usize,
    /// An object with several owners is shown once.
    shown: HashSet<Name>,
}

impl Tree {
    pub(crate) fn around(world: &World, object: &Arc<Object>, limit: usize) -> Self {
        let (mut path, mut top) = (vec![object], object);
        while let Some(owner) = owner(world, top).filter(|owner| path.len() <= MAX_LEVELS && !contains(&path, owner)) {
            path.push(owner);
            top = owner;
        }
        let mut notes = world.blind_spots(|kind| kind.namespaced || !object.kind.namespaced);
        for member in &path {
            let others = member.meta.owner_references.iter().filter(|it| path.iter().all(|on| on.meta.uid != it.uid));
            let name = Subject::of(member).seen_from(&object.meta.namespace);
            notes.extend(others.map(|it| format!("{name} names {}/{} as an owner.", it.kind.to_lowercase(), it.name)));
        }
        let levels = path.len() + MAX_LEVELS;
        let shown = path.iter().map(|member| member.meta.uid.clone()).collect();
        Self { root: Walk { world, path, limit, shown }.branch(top, levels), notes }
    }
}

fn contains(path: &[&Arc<Object>], object: &Object) -> bool {
    path.iter().any(|member| member.meta.uid == object.meta.uid)
}

/// Its controller, or else the first owner that is in sight.
fn owner<'a>(world: &'a World, object: &Object) -> Option<&'a Arc<Object>> {
    let references = object.meta.controller().into_iter().chain(&object.meta.owner_references);
    let mut owners = references.filter_map(|reference| world.view.by_uid(&reference.uid));
    owners.find(|owner| !owner.kind.namespaced || owner.meta.namespace == object.meta.namespace)
}

impl<'a> Walk<'a> {
    fn branch(&mut self, object: &'a Arc<Object>, levels: usize) -> Branch {
        let world = self.world;
        let place = self.path.iter().position(|member| member.meta.uid == object.meta.uid);
        let towards_asked = place.and_then(|place| self.path.get(place.checked_sub(1)?)).copied();
        let mut children = world.dependents(object);
        // Neither owns what it holds, but that is what somebody who asks about one wants to see.
        if place == Some(0) && object.kind.is(&kinds::NAMESPACE) {
            children.extend(world.contents(&object.meta.name).filter(|held| owner(world, held).is_none()));
        } else if place == Some(0) && object.kind.is(&kinds::NODE) {
            children.extend(world.view.pods_on(&object.meta.name).map(|pod| pod.object));
        }
        children.retain(|child| self.shown.insert(child.meta.uid.clone()));

        let room = if levels == 0 { 0 } else { self.limit.saturating_sub(towards_asked.iter().len()) };
        let omitted = children.len().saturating_sub(room);
        if omitted > 0 {
            children.sort_by_cached_key(|child| Reverse(why::health(world, child)));
            children.truncate(room);
        }
        children.extend(towards_asked);
        children.sort_by_key(|it| (&it.kind.kind, it.meta.name.len(), &it.meta.name));
        let Finding { health, reason, text, .. } = examine(world, object);
        let children = children.into_iter().map(|child| self.branch(child, levels - 1)).collect();
        Branch { subject: Subject::of(object), health, reason, text, asked: place == Some(0), children, omitted }
    }
}

impl Branch {
    /// Adds a name, a health and a text for each line. `indent` comes before the lines of its children.
    fn lines(&self, start: String, indent: &str, namespace: &str, lines: &mut Vec<(String, &'static str, String)>) {
        let mark = if self.asked && !start.is_empty() { " *" } else { "" };
        let name = format!("{start}{}{mark}", printable(&self.subject.seen_from(namespace)));
        lines.push((name, self.health.word(), printable(&shortened(&self.text, MAX_LINE_CHARS))));
        for (index, child) in self.children.iter().enumerate() {
            let is_last = index + 1 == self.children.len() && self.omitted == 0;
            let (fork, below) = if is_last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let namespace = if self.subject.namespace.is_empty() { namespace } else { &self.subject.namespace };
            child.lines(format!("{indent}{fork}"), &format!("{indent}{below}"), namespace, lines);
        }
        if self.omitted > 0 {
            lines.push((format!("{indent}└─ and {} more", self.omitted), "", "none of them less healthy".to_owned()));
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut lines, top) = (Vec::new(), &self.root.subject);
        self.root.lines(
            String::new(),
            "",
            if top.kind == "Namespace" { &top.name } else { &top.namespace },
            &mut lines,
        );
        let width = lines.iter().map(|(name, ..)| name.chars().count()).max().unwrap_or(0);
        lines.iter().try_for_each(|(name, health, text)| writeln!(f, "{name:width$}  {health:7}  {text}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "Note: {}", printable(note)))
    }
}
