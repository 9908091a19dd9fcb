//! What is known about one object's health.

use std::sync::Arc;

use kelpie_api::time::Time;
use kelpie_api::{Conditions, Kind};
use kelpie_client::Object;
use serde::{Deserialize, Serialize};

use crate::world::{World, body};

/// A wait that should end by itself counts as broken after this long.
pub const PATIENCE_SECONDS: i64 = 30;
/// The advice when a built-in controller has not done its part.
pub const CHECK_CONTROLLERS: &str = "If this lasts, see whether the controller-manager runs: `kelpie status`.";

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    /// The caller may not read what would tell.
    Unknown,
    /// On its way, or held on purpose.
    Waiting,
    Broken,
}

impl Health {
    pub fn waiting_since(world: &World, since: Option<Time>) -> Self {
        if world.seconds_since(since) > PATIENCE_SECONDS { Self::Broken } else { Self::Waiting }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
            Self::Waiting => "waiting",
            Self::Broken => "broken",
        }
    }
}

pub struct Finding {
    pub health: Health,
    /// One word for scripts. `docs/explain.md` lists them.
    pub reason: &'static str,
    /// Continues a sentence that starts with the object's name.
    pub text: String,
    pub advice: Vec<String>,
    pub notes: Vec<String>,
    /// The object that is to blame.
    pub lead: Option<Arc<Object>>,
}

impl Finding {
    pub fn new(health: Health, reason: &'static str, text: impl Into<String>) -> Self {
        Self { health, reason, text: text.into(), advice: Vec::new(), notes: Vec::new(), lead: None }
    }

    pub fn healthy(text: impl Into<String>) -> Self {
        Self::new(Health::Healthy, "Healthy", text)
    }

    pub fn waiting(reason: &'static str, text: impl Into<String>) -> Self {
        Self::new(Health::Waiting, reason, text)
    }

    pub fn broken(reason: &'static str, text: impl Into<String>) -> Self {
        Self::new(Health::Broken, reason, text)
    }

    pub fn advise(mut self, advice: impl Into<String>) -> Self {
        self.advice.push(advice.into());
        self
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub fn leading_to(mut self, lead: &Arc<Object>) -> Self {
        self.lead = Some(lead.clone());
        self
    }

    /// Blames an object, if there is one, and is no better off than it.
    pub fn blaming(mut self, culprit: Option<(Health, &Arc<Object>)>) -> Self {
        let Some((health, object)) = culprit else { return self };
        self.health = self.health.max(health);
        self.leading_to(object)
    }

    /// Says so if the cause could lie in a kind that was not read.
    pub fn admitting(mut self, world: &World, matters: impl Fn(&Kind) -> bool) -> Self {
        self.notes.extend(world.blind_spots(matters));
        self
    }
}

/// The first of the least healthy, unless all are healthy.
pub fn worst<'a>(
    objects: impl IntoIterator<Item = &'a Arc<Object>>,
    health: impl Fn(&Arc<Object>) -> Health,
) -> Option<(Health, &'a Arc<Object>)> {
    let mut worst = None;
    for object in objects {
        match health(object) {
            Health::Broken => return Some((Health::Broken, object)),
            health if health > worst.map_or(Health::Healthy, |(health, _)| health) => worst = Some((health, object)),
            _ => {}
        }
    }
    worst
}

/// Empty if a custom kind keeps something else under that name.
pub fn conditions(object: &Object) -> Conditions {
    Conditions::deserialize(&body(object)["status"]["conditions"]).unwrap_or_default()
}

/// For a spec that its controller has not yet acted on, so that the status is about an older one.
pub fn unobserved(object: &Object) -> Option<Finding> {
    let observed = body(object)["status"]["observedGeneration"].as_i64().unwrap_or(0);
    (observed < object.meta.generation).then(|| {
        Finding::waiting("NotObserved", "has a change that its controller has not seen yet").advise(CHECK_CONTROLLERS)
    })
}
