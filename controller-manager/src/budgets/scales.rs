//! How many pods the controllers of some pods want.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::json::Json;
use kelpie_api::pod::Pod;
use kelpie_api::{Kind, Name, kinds};
use kelpie_client::{Change, Client, Companion, Error, Inbox, Object, Ref, View};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::{Budgets, wake_namespace};

/// How soon a question that found no room or no server is asked again.
pub const RETRY: Duration = Duration::from_secs(1);
const MAX_QUESTIONS: usize = 256;
/// These are in the view in full. The size of any other kind is read from its scale subresource.
const IN_VIEW: [Kind; 3] = [kinds::DEPLOYMENT, kinds::REPLICA_SET, kinds::STATEFUL_SET];

#[derive(Clone)]
pub enum Unknown {
    NotYet,
    Because(String),
}

#[derive(Deserialize)]
struct Scaled {
    spec: Replicas,
}

#[derive(Deserialize)]
struct Replicas {
    replicas: i64,
}

pub struct Scales {
    /// By UID: the generation that was asked about, and the answer.
    answers: HashMap<Name, (i64, Result<i64, Unknown>)>,
    questions: mpsc::Sender<Arc<Object>>,
    /// Until the companion takes it.
    unread: Cell<Option<mpsc::Receiver<Arc<Object>>>>,
}

impl Default for Scales {
    fn default() -> Self {
        let (questions, unread) = mpsc::channel(MAX_QUESTIONS);
        Self { answers: HashMap::default(), questions, unread: Cell::new(Some(unread)) }
    }
}

impl Scales {
    /// Returns whether the change may alter an answer.
    pub fn observe(&mut self, change: &Change) -> bool {
        let unchanged = matches!(change, Change::Updated { old, new }
            if (old.meta.generation, old.meta.controller()) == (new.meta.generation, new.meta.controller()));
        !unchanged
            && (self.answers.remove(&change.object().meta.uid).is_some() || IN_VIEW.iter().any(|kind| change.is(kind)))
    }

    /// A Deployment counts once, however many ReplicaSets its pods are in. Pods without a controller count nothing.
    pub fn wanted_by_owners(&mut self, pods: &[Ref<Pod>], view: &View) -> Result<i64, Unknown> {
        let controllers: BTreeMap<_, _> =
            pods.iter().filter_map(|pod| Some((&pod.meta.controller()?.uid, pod))).collect();
        let mut sizes = BTreeMap::new();
        for (uid, pod) in controllers {
            let missing = || Unknown::Because(format!("found no controllers for pod {:?}", pod.meta.name));
            let owner = view.by_uid(uid).ok_or_else(missing)?;
            let above = owner.meta.controller().filter(|above| above.is_kind(&kinds::DEPLOYMENT));
            let owner = above.and_then(|deployment| view.by_uid(&deployment.uid)).unwrap_or(owner);
            sizes.insert(&owner.meta.uid, self.size_of(owner));
        }
        sizes.into_values().sum()
    }

    fn size_of(&mut self, owner: &Arc<Object>) -> Result<i64, Unknown> {
        if IN_VIEW.iter().any(|kind| owner.kind.is(kind)) {
            return Ok(owner.project::<Scaled>().map_or(0, |scaled| scaled.spec.replicas));
        }
        if !self.answers.contains_key(&owner.meta.uid) && self.questions.try_send(owner.clone()).is_ok() {
            self.answers.insert(owner.meta.uid.clone(), (owner.meta.generation, Err(Unknown::NotYet)));
        }
        self.answers.get(&owner.meta.uid).map_or(Err(Unknown::NotYet), |(_, answer)| answer.clone())
    }

    /// Drops an answer to a question that is out of date.
    pub fn answer(&mut self, owner: &Object, answer: Result<i64, Unknown>) {
        if let Some(entry) = self.answers.get_mut(&owner.meta.uid).filter(|entry| entry.0 == owner.meta.generation) {
            entry.1 = answer;
        }
    }

    pub fn reader(&self, client: Client, inbox: Inbox<Budgets>) -> Option<Companion> {
        let mut questions = self.unread.take()?;
        Some(Box::pin(async move {
            while let Some(owner) = questions.recv().await {
                let answer = read_scale(&client, &owner).await;
                let told = inbox.tell(move |budgets, view, _, wake| {
                    budgets.scales.answer(&owner, answer);
                    wake_namespace(&owner.meta.namespace, view, wake);
                });
                told.await;
            }
        }))
    }
}

async fn read_scale(client: &Client, owner: &Object) -> Result<i64, Unknown> {
    loop {
        return match client.get_subresource(&owner.kind, &owner.meta.key(), "scale").await {
            Ok(Some(scale)) => Ok(scale["spec"]["replicas"].int()),
            Ok(None) => Err(Unknown::Because(format!("{} does not implement the scale subresource", owner.kind))),
            Err(Error::Refused(status)) if status.code < 429 => Err(Unknown::Because(status.message)),
            Err(_) => {
                tokio::time::sleep(RETRY).await;
                continue;
            }
        };
    }
}
