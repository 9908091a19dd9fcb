//! The Kubernetes object model: kinds, metadata, selectors, quantities and the rules about pods that
//! several services share.
//!
//! Nothing here does I/O or reads a clock. Objects are JSON; the structs are *projections* that hold
//! only what their readers need, so none of them is ever written back as a whole object.

mod condition;
pub mod cron;
pub mod json;
mod kind;
pub mod kinds;
pub mod manifest;
mod meta;
pub mod names;
pub mod node;
mod path;
pub mod pod;
mod quantity;
pub mod rollout;
pub mod schema;
mod selector;
mod status;
pub mod time;

pub use condition::{Condition, Conditions};
pub use kind::{Kind, Resource};
pub use meta::{IntOrString, Key, Labels, Meta, Name, OwnerReference, Revision, random_suffix};
pub use path::FieldPath;
pub use quantity::{Quantity, QuantityError};
pub use selector::{FieldSelector, FieldTerm, Operator, Requirement, Selector, SelectorError};
pub use status::{Cause, CauseKind, Status, StatusDetails};
