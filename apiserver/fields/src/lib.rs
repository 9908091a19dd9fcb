//! Everything that the API server does to an object by its schema alone: decoding, pruning, patching,
//! field ownership, the validation of custom resources, and OpenAPI.
//!
//! Built-in and custom kinds share one handle, [`Schema`]. All of it is pure functions over JSON values:
//! this crate must not know about requests, storage, users or clocks, nor any one kind's own rules.

mod cel;
mod conform;
mod custom;
pub mod definition;
mod faults;
mod managed;
pub mod openapi;
mod patch;
mod pattern;
mod protobuf;
mod schema;
mod shape;

pub use cel::Predicate;
pub use managed::{Writer, keep_times_if_unchanged, manager_name};
pub use patch::Patch;
pub use schema::{FieldValidation, Schema};
