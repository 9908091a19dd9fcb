//! The description of one kind, and the steps of a write that are the same for all kinds.

use std::borrow::Cow;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Cause, Kind};
use serde_json::{Value, json};

use crate::check::{Field, inspect};
use crate::edit::Edit;
use crate::format::{DNS_SUBDOMAIN, Format};
use crate::table::{self, Column, Layout};
use crate::{gates, metadata, pod, selector};

/// The part of an object that an update may change: the object itself, or one of its subresources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
    EphemeralContainers,
    Resize,
    Finalize,
}

impl Part {
    /// The last segment of the path; empty for [`Part::Main`].
    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "",
            Self::Status => "status",
            Self::EphemeralContainers => "ephemeralcontainers",
            Self::Resize => "resize",
            Self::Finalize => "finalize",
        }
    }
}

/// Where the scale subresource finds its figures.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub spec_replicas: &'static str,
    pub status_replicas: &'static str,
    pub(crate) selector: fn(&Value) -> String,
}

impl Scale {
    pub(crate) const REPLICAS: Self =
        Self { spec_replicas: ".spec.replicas", status_replicas: ".status.replicas", selector: selector::to_query };

    /// The selector of the object's pods, as in a query string.
    pub fn selector(&self, object: &Value) -> String {
        (self.selector)(&object["spec"]["selector"])
    }
}

/// A field that a field selector may name, and where the stored object holds it.
#[derive(Clone, Copy)]
pub(crate) enum Selectable {
    Text(&'static str),
    Flag(&'static str),
    Moved { name: &'static str, path: &'static str },
    Computed(&'static str, fn(&Value) -> Cow<'_, str>),
}

impl Selectable {
    fn name(self) -> &'static str {
        match self {
            Self::Text(name) | Self::Flag(name) | Self::Moved { name, .. } | Self::Computed(name, _) => name,
        }
    }
}

/// A subresource other than status and scale.
#[derive(Clone, Copy)]
pub(crate) struct Subresource {
    pub part: Part,
    /// Undoes every change that the subresource may not make.
    pub prepare: fn(&mut Value, &Value),
    pub validate: fn(Field, &Value),
}

/// Between the served form of a kind and the form in which it is stored.
#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    pub to_stored: fn(&mut Value),
    pub from_stored: fn(&mut Value),
}

/// One served version of one built-in kind.
pub struct BuiltIn {
    pub kind: Kind,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    /// Whether `status` is written through a subresource of its own.
    pub status: bool,
    pub scale: Option<Scale>,
    /// Whether `metadata.generation` counts changes.
    pub generation: bool,
    /// Whether an update of an object that does not exist creates it.
    pub create_on_update: bool,
    /// Whether an update may leave out `resourceVersion`.
    pub unconditional_update: bool,
    /// Whether a delete answers with the object rather than with a Status.
    pub returns_deleted: bool,
    /// The other version under which objects of this one are stored.
    pub stored_as: Option<Kind>,

    pub(crate) name: Format,
    /// Whether a finalizer without a domain is only warned about.
    pub(crate) bare_finalizers: bool,
    pub(crate) conversion: Option<Conversion>,
    pub(crate) subresources: &'static [Subresource],
    /// The path of the pod spec in it, if it has one.
    pub(crate) pod_spec: Option<&'static str>,
    /// The paths of its other fields that are behind a feature gate.
    pub(crate) gated: &'static [&'static str],
    pub(crate) defaults: fn(&mut Value),
    /// What replaces the status that a create brings. `None` keeps it.
    pub(crate) first_status: Option<fn() -> Value>,
    pub(crate) on_create: fn(&mut Value, Timestamp),
    pub(crate) on_update: fn(&mut Value, &Value),
    pub(crate) on_status: fn(&mut Value, &Value),
    /// What holds after any create or update. Like the other checks and `layout`, it sees the stored form.
    pub(crate) check: fn(Field),
    pub(crate) check_create: fn(Field),
    pub(crate) check_update: fn(Field, &Value),
    pub(crate) check_status: fn(Field, &Value),
    /// The second argument is the replaced object, null in a create.
    pub(crate) warn: fn(Field, &Value),
    /// For a kind that nothing acts on: what therefore does not happen.
    pub(crate) only_stored: Option<&'static str>,
    pub(crate) deprecation: Option<&'static str>,
    pub(crate) selectable: &'static [Selectable],
    pub(crate) layout: Vec<Layout>,
}

impl BuiltIn {
    /// A kind with no rules of its own.
    pub(crate) fn plain(kind: Kind) -> Self {
        Self {
            kind,
            short_names: &[],
            categories: &[],
            status: false,
            scale: None,
            generation: false,
            create_on_update: false,
            unconditional_update: true,
            returns_deleted: false,
            stored_as: None,
            name: DNS_SUBDOMAIN,
            bare_finalizers: false,
            conversion: None,
            subresources: &[],
            pod_spec: None,
            gated: &[],
            defaults: |_| (),
            first_status: None,
            on_create: |_, _| (),
            on_update: |_, _| (),
            on_status: |_, _| (),
            check: |_| (),
            check_create: |_| (),
            check_update: |_, _| (),
            check_status: |_, _| (),
            warn: |_, _| (),
            only_stored: None,
            deprecation: None,
            selectable: &[],
            layout: vec![table::NAME, table::AGE],
        }
    }

    /// A kind whose spec a controller follows, and reports on in a status that starts empty.
    pub(crate) fn controlled(kind: Kind) -> Self {
        Self { status: true, generation: true, first_status: Some(|| json!({})), ..Self::plain(kind) }
    }

    pub fn singular(&self) -> String {
        self.kind.kind.to_ascii_lowercase()
    }

    /// The subresources that [`Self::prepare_update`] and [`Self::validate_update`] know.
    pub fn parts(&self) -> Vec<Part> {
        let others = self.subresources.iter().map(|subresource| subresource.part);
        self.status.then_some(Part::Status).into_iter().chain(others).collect()
    }

    /// Fills in what was left out. Doing so twice changes nothing more.
    pub fn apply_defaults(&self, object: &mut Value) {
        (self.defaults)(object);
    }

    /// Removes the fields that are behind a feature gate, and returns a warning for each.
    pub fn discard_gated(&self, object: &mut Value) -> Vec<String> {
        let mut warnings: Vec<String> =
            self.gated.iter().filter(|path| gates::discard(object, path)).map(|path| gates::warning(path)).collect();
        if let Some(root) = self.pod_spec {
            object.with(root, |spec| {
                warnings.extend(
                    gates::discard_in_pod_spec(spec).iter().map(|path| gates::warning(&format!("{root}.{path}"))),
                )
            });
        }
        warnings
    }

    /// Sets what the server decides about a new object. Its name and UID must be in place.
    pub fn prepare_create(&self, object: &mut Value, now: Timestamp) {
        if let Some(status) = self.first_status {
            object.set("status", status());
        }
        if self.generation {
            object.member_mut("metadata").set("generation", 1);
        }
        (self.on_create)(object, now);
    }

    /// Undoes the changes that a write to `part` may not make, and counts the generation.
    pub fn prepare_update(&self, part: Part, new: &mut Value, old: &Value) {
        match part {
            Part::Main => {
                if self.status {
                    new.keep("status", old);
                }
                (self.on_update)(new, old);
            }
            Part::Status => {
                new.keep("spec", old);
                (self.on_status)(new, old);
            }
            _ => self.subresource(part).into_iter().for_each(|subresource| (subresource.prepare)(new, old)),
        }
        let counts = self.generation && part != Part::Status && self.intent_differs(new, old);
        let metadata = new.member_mut("metadata");
        metadata.keep("generation", &old["metadata"]);
        if counts {
            metadata.set("generation", old["metadata"]["generation"].int().saturating_add(1));
        }
    }

    fn intent_differs(&self, new: &Value, old: &Value) -> bool {
        let is_intent = |key: &str| !matches!(key, "apiVersion" | "kind" | "metadata" | "status");
        let differs = |path: &str| new.dig(path) != old.dig(path);
        let added = new.entries().any(|(key, value)| is_intent(key) && *value != old[key]);
        let removed = old.entries().any(|(key, value)| is_intent(key) && !value.is_null() && new[key].is_null());
        // A Deployment's annotations are copied to its ReplicaSets, and a slice's labels say whose it is.
        added
            || removed
            || (self.kind.kind == "Deployment" && differs("metadata.annotations"))
            || (self.kind.kind == "EndpointSlice" && differs("metadata.labels"))
    }

    /// Everything that is wrong with a new object.
    pub fn validate_create(&self, object: &Value) -> Vec<Cause> {
        inspect(&self.stored(object), &|object| {
            metadata::check(object.at("metadata"), self.kind.namespaced, self.name);
            self.check_finalizers(object);
            (self.check)(object);
            (self.check_create)(object);
        })
    }

    /// Everything that is wrong with replacing `old` by `new`.
    pub fn validate_update(&self, part: Part, new: &Value, old: &Value) -> Vec<Cause> {
        let old = self.stored(old);
        inspect(&self.stored(new), &|new| {
            metadata::check_update(new.at("metadata"), &old["metadata"]);
            if new["metadata"]["finalizers"] != old["metadata"]["finalizers"] {
                self.check_finalizers(new);
            }
            match part {
                Part::Main => {
                    (self.check)(new);
                    (self.check_update)(new, &old);
                }
                Part::Status => (self.check_status)(new, &old),
                _ => self.subresource(part).into_iter().for_each(|subresource| (subresource.validate)(new, &old)),
            }
        })
    }

    /// What a cluster that does not allow privileged containers finds wrong as well. An object that already
    /// has them can still be changed in other ways, so that it can be scaled down and deleted.
    pub fn validate_unprivileged(&self, new: &Value, old: Option<&Value>) -> Vec<Cause> {
        match self.pod_spec.filter(|root| old.is_none_or(|old| old.dig(root) != new.dig(root))) {
            Some(root) => inspect(new, &|new| pod::check_unprivileged(new.at(root))),
            None => Vec::new(),
        }
    }

    fn check_finalizers(&self, object: Field) {
        if !self.bare_finalizers {
            object.each("metadata.finalizers", metadata::check_finalizer_domain);
        }
    }

    /// The text of the `Warning` headers that a valid create (no `old`) or update gets.
    pub fn warnings(&self, object: &Value, old: Option<&Value>) -> Vec<String> {
        let old = self.stored(old.unwrap_or(&Value::Null));
        let found = inspect(&self.stored(object), &|object| {
            if let Some(consequence) = self.only_stored {
                object.warn(&format!("{} is stored but not acted on: {consequence}", self.kind.kind));
            }
            metadata::warn(object.at("metadata"), &old["metadata"]);
            (self.warn)(object, &old);
        });
        let line =
            |Cause { field, message, .. }| if field.is_empty() { message } else { format!("{field}: {message}") };
        found.into_iter().map(line).collect()
    }

    /// The warning that every request for this kind gets, reads too.
    pub fn deprecation(&self) -> Option<&'static str> {
        self.deprecation
    }

    /// What a field selector may name, besides `metadata.name` and `metadata.namespace`.
    pub fn selectable_fields(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.selectable.iter().map(|field| field.name())
    }

    /// The value of a selectable field in an object in its stored form.
    pub fn field_value<'v>(&self, stored: &'v Value, field: &str) -> Cow<'v, str> {
        match self.selectable.iter().find(|known| known.name() == field) {
            Some(Selectable::Flag(path)) => if stored.dig(path).is_true() { "true" } else { "false" }.into(),
            Some(Selectable::Moved { path, .. }) => stored.dig(path).text().into(),
            Some(Selectable::Computed(_, read)) => read(stored),
            Some(Selectable::Text(_)) | None => stored.dig(field).text().into(),
        }
    }

    pub fn columns(&self) -> Vec<Column> {
        self.layout.iter().map(Layout::column).collect()
    }

    /// One cell for each of [`Self::columns`].
    pub fn cells(&self, object: &Value, now: Timestamp) -> Vec<Value> {
        let object = self.stored(object);
        self.layout.iter().map(|layout| layout.cell(&object, now)).collect()
    }

    pub fn to_stored(&self, object: &mut Value) {
        if let (Some(conversion), Some(kind)) = (self.conversion, &self.stored_as) {
            (conversion.to_stored)(object);
            object.set("apiVersion", kind.api_version());
        }
    }

    pub fn from_stored(&self, object: &mut Value) {
        if let Some(conversion) = self.conversion {
            (conversion.from_stored)(object);
            object.set("apiVersion", self.kind.api_version());
        }
    }

    fn stored<'v>(&self, object: &'v Value) -> Cow<'v, Value> {
        let mut object = Cow::Borrowed(object);
        if self.conversion.is_some() && !object.is_null() {
            self.to_stored(object.to_mut());
        }
        object
    }

    fn subresource(&self, part: Part) -> Option<&Subresource> {
        self.subresources.iter().find(|subresource| subresource.part == part)
    }
}
