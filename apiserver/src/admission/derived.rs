//! A value that is worked out from one small table, and kept until that table changes.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use kelpie_api::{Kind, Revision};

use crate::cache::{Snapshot, TableName};

pub struct Derived<T> {
    table: TableName,
    /// Written by whichever request first meets another version of the table.
    latest: ArcSwapOption<(Revision, Arc<T>)>,
}

impl<T> Derived<T> {
    pub fn new(kind: &Kind) -> Self {
        Self { table: TableName::of(kind), latest: ArcSwapOption::empty() }
    }

    /// `derive` may read nothing but the table.
    pub fn get(&self, snapshot: &Snapshot, derive: impl FnOnce() -> T) -> Arc<T> {
        let changed = snapshot.changed(&self.table);
        if let Some((_, value)) = self.latest.load().as_deref().filter(|(at, _)| *at == changed) {
            return value.clone();
        }
        let value = Arc::new(derive());
        self.latest.store(Some(Arc::new((changed, value.clone()))));
        value
    }
}
