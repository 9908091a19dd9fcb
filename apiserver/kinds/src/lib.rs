//! What each built-in kind means: its defaults, what is valid, what may change, what draws a warning,
//! and how it is shown in a table.
//!
//! Every rule is a pure function of one object (and, for an update, of the object it replaces), held as
//! JSON that is already well-typed. This crate must not know about requests, storage or any other
//! object: allocating a Service's address or admitting a pod is the API server's business.
//!
//! One [`BuiltIn`] describes each kind. A write goes through its methods in this order:
//! `apply_defaults`, `discard_gated`, `prepare_create` or `prepare_update`, `validate_create` or `validate_update`, `warnings`.
//! Paths and types of causes are upstream's, quirks included, because clients act on them.

mod access;
mod built_in;
mod check;
mod cluster;
mod edit;
mod format;
mod gates;
pub mod metadata;
mod network;
mod pod;
mod selector;
mod storage;
pub mod table;
mod workloads;

use std::sync::LazyLock;

pub use built_in::{BuiltIn, Part, Scale};
pub use pod::validate_binding;
pub use table::Column;
pub use workloads::validate_scale;

/// Every built-in kind that is stored. Of two versions of a kind, the preferred one comes first.
pub fn all() -> &'static [BuiltIn] {
    static ALL: LazyLock<Vec<BuiltIn>> = LazyLock::new(|| {
        let groups =
            [pod::kinds(), cluster::kinds(), workloads::kinds(), network::kinds(), storage::kinds(), access::kinds()];
        groups.into_iter().flatten().collect()
    });
    &ALL
}

/// The kind that a request's path names.
pub fn find(group: &str, version: &str, plural: &str) -> Option<&'static BuiltIn> {
    all().iter().find(|BuiltIn { kind, .. }| kind.plural == plural && kind.group == group && kind.version == version)
}

/// The kind that a body names.
pub fn find_kind(group: &str, version: &str, name: &str) -> Option<&'static BuiltIn> {
    all().iter().find(|BuiltIn { kind, .. }| kind.kind == name && kind.group == group && kind.version == version)
}
