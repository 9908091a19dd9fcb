//! From what somebody typed to an object, or to the nearest thing that they may have meant.

use std::sync::Arc;

use kelpie_api::{Key, Kind, Status, kinds, names};
use kelpie_client::Object;

use crate::catalog::Catalog;
use crate::nearest::nearest;
use crate::words::{Subject, list, printable};
use crate::{Cluster, Error};

/// Most names that are typed under the wrong kind belong to one of these.
static COMMON_KINDS: [Kind; 7] = [
    kinds::DEPLOYMENT,
    kinds::STATEFUL_SET,
    kinds::DAEMON_SET,
    kinds::CRON_JOB,
    kinds::JOB,
    kinds::SERVICE,
    kinds::POD,
];

/// An object as it was asked for.
pub struct Target {
    kind: String,
    name: String,
    namespace: String,
}

impl Target {
    /// `typed` is `KIND/NAME`. The namespace is ignored for a cluster-scoped kind.
    pub fn parse(typed: &str, namespace: &str) -> Result<Self, Error> {
        let parts = typed.trim().split_once('/');
        let Some((kind, name)) =
            parts.filter(|(kind, name)| !kind.is_empty() && !name.is_empty() && !name.contains('/'))
        else {
            return Err(Error::BadInput(format!("{typed:?} is not KIND/NAME, such as deployment/web")));
        };
        Ok(Self { kind: kind.to_owned(), name: name.to_owned(), namespace: namespace.to_owned() })
    }

    pub(crate) fn resolve(&self, catalog: &Catalog) -> Result<(Arc<Kind>, Key), Error> {
        let kind = catalog.resolve(&self.kind)?;
        if kind.namespaced && !names::is_dns_label(&self.namespace) {
            return Err(Error::BadInput(format!("{:?} is not the name of a namespace", self.namespace)));
        }
        let key = Key::new(if kind.namespaced { &self.namespace } else { "" }, &self.name);
        Ok((kind, key))
    }
}

impl Cluster {
    pub(crate) async fn find(&self, target: &Target) -> Result<Arc<Object>, Error> {
        let (kind, key) = target.resolve(&self.catalog)?;
        if let Some(found) = self.client.get(&kind, &key).await? {
            let parsed = Object::parse(kind, found.to_string().as_bytes());
            return Ok(parsed.map_err(|error| kelpie_client::Error::from(Status::internal(error)))?.into());
        }
        let place = if kind.namespaced { format!(" in namespace {}", key.namespace) } else { String::new() };
        let missing = format!("there is no {}{place}", Subject::new(&kind, &key).seen_from(&key.namespace));
        let hint = self.hint(target, &kind, &key).await.map(|hint| format!("; {hint}")).unwrap_or_default();
        Err(Error::NotFound(printable(&(missing + &hint))))
    }

    /// Made only from what the caller may read; a read that fails gives no hint.
    async fn hint(&self, target: &Target, kind: &Arc<Kind>, key: &Key) -> Option<String> {
        let subject = Subject::new(kind, key);
        if let Some(deletion) = self.past(target, 1).await.ok().and_then(|history| history.deletion()) {
            return Some(format!("{deletion}: see `kelpie history {}`", subject.argument()));
        }
        let meant = |object: &Object| Some(format!("did you mean {}?", Subject::of(object).argument()));
        let read = async |kind: &Kind, namespace: &str, fields: &str| {
            self.list(&Arc::new(kind.clone()), namespace, fields, true).await.unwrap_or_default()
        };
        let same_name = format!("metadata.name={}", key.name);
        if let Some(elsewhere) = read(kind, "", &same_name).await.first() {
            return meant(elsewhere);
        }
        let siblings = read(kind, &key.namespace, "").await;
        let names = || siblings.iter().map(|object| object.meta.name.as_str());
        if let Some(name) = nearest(&key.name, names()) {
            return meant(siblings.iter().find(|object| object.meta.name == name)?);
        }
        for other in COMMON_KINDS.iter().filter(|_| kind.namespaced) {
            if let Some(namesake) = read(other, &key.namespace, &same_name).await.first() {
                return meant(namesake);
            }
        }
        if !siblings.is_empty() {
            return Some(format!("there {} {}", if siblings.len() == 1 { "is only" } else { "are" }, list(names())));
        }
        let namespaces = read(&kinds::NAMESPACE, "", "").await;
        let namespaces = || namespaces.iter().map(|object| object.meta.name.as_str());
        if !kind.namespaced || namespaces().next().is_none() || namespaces().any(|name| name == key.namespace) {
            return None;
        }
        let near = nearest(&key.namespace, namespaces()).map(|name| format!("; did you mean -n {name}?"));
        Some(format!("that namespace does not exist{}", near.unwrap_or_default()))
    }
}
