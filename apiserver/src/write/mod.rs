//! Every write, from either front.
//!
//! A write is *planned* against the cache, with no call to the store. The plan is a [`Draft`]: a
//! transaction whose conditions name everything that the plan relied on. If one of them no longer
//! holds, the write is planned again on a newer snapshot. A plan that commits nothing, such as a 404,
//! has no condition to catch a stale cache, so it is confirmed by a linearizable read instead.

mod binding;
mod condition;
mod create;
mod definition;
mod delete;
mod draft;
mod eviction;
mod plan;
mod rounds;
mod scale;
mod service;
mod update;

use std::sync::Arc;

use bytes::Bytes;
use kelpie_api::{Key, Name, Revision, Status};
use kelpie_fields::FieldValidation;
use kelpie_proto::store::Trace;
use serde_json::Value;

pub use self::create::{MAX_COPIES_PER_WRITE, new_uid};
pub use self::delete::DeleteOptions;
pub use self::draft::Draft;
pub use self::rounds::Turns;
use crate::access::User;
use crate::cache::Object;
use crate::catalog::Resource;
use crate::server::Target;

pub const JSON: &str = "application/json";

#[derive(Clone, Debug, Default)]
pub enum Action {
    /// Also a post to a subresource.
    #[default]
    Create,
    Update,
    /// The content type says which kind of patch.
    Patch {
        force: bool,
    },
    /// The body is the whole new value of `status`.
    ReplaceStatus,
    Delete(Box<DeleteOptions>),
}

impl Action {
    /// The verb that authorization sees.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update | Self::ReplaceStatus => "update",
            Self::Patch { .. } => "patch",
            Self::Delete(_) => "delete",
        }
    }
}

/// One write, which its front has already authorized.
#[derive(Clone, Debug, Default)]
pub struct Write {
    pub target: Target,
    pub action: Action,
    /// Empty means JSON.
    pub content_type: Name,
    pub body: Bytes,
    pub dry_run: bool,
    pub validation: FieldValidation,
    pub preconditions: Preconditions,
    pub guards: Vec<Guard>,
    /// For the creation of pods with `generateName`: how many more to stamp out, in the same transaction.
    pub more_copies: u32,
    pub trace: Option<Trace>,
}

impl Write {
    pub fn json(target: Target, action: Action, body: &Value) -> Self {
        Self { target, action, body: body.to_string().into(), ..Self::default() }
    }
}

/// What an object must be for a write to go ahead.
#[derive(Clone, Debug, Default)]
pub struct Preconditions {
    pub uid: Option<Name>,
    pub revision: Option<Revision>,
}

/// Another object that must exist, and be unchanged since a revision or else not be terminating.
#[derive(Clone, Debug)]
pub struct Guard {
    pub target: Target,
    pub uid: Name,
    pub revision: Option<Revision>,
}

/// A Lease that must be as it was when a term began.
pub struct Fence {
    pub lease: Key,
    pub term: Revision,
}

/// What the writes of a batch have in common.
pub struct Caller {
    pub user: Arc<User>,
    pub manager: String,
    /// Which of the manager's controllers writes, if it says.
    pub controller: Option<String>,
    pub fence: Option<Fence>,
}

pub struct Outcome {
    pub result: Result<Done, Status>,
    pub warnings: Vec<String>,
    /// A cache at this revision shows the write, or why it was refused.
    pub revision: Revision,
    /// It was refused because the caller's term has ended.
    pub fenced: bool,
}

pub struct Done {
    pub code: u16,
    /// The name of each object that was created.
    pub created: Vec<Name>,
    pub reply: Reply,
}

pub enum Reply {
    Stored(Stored),
    Json(Value),
}

/// Objects in their stored form. Most gRPC callers never look at them, so they are decoded on demand.
pub struct Stored {
    pub resource: Arc<Resource>,
    copies: Vec<Bytes>,
    /// Of the last copy.
    pub revision: Revision,
}

impl Stored {
    pub fn object(&self, copy: usize) -> Result<Arc<Object>, Status> {
        let later = self.copies.len() - 1 - copy;
        let revision = Revision(self.revision.0.saturating_sub(later as u64));
        Object::decode(&self.copies[copy], revision).map(Arc::new).map_err(Status::internal)
    }
}
