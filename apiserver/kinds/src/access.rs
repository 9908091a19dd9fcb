//! The kinds that say who is asking, what they may do, and who else reviews their writes.

mod admission;
mod rbac;

use kelpie_api::json::Json;
use kelpie_api::kinds;
use serde_json::Value;

use crate::built_in::BuiltIn;
use crate::table::{AGE, Cell, NAME, column};

pub(crate) fn kinds() -> Vec<BuiltIn> {
    [service_account()].into_iter().chain(rbac::kinds()).chain(admission::kinds()).collect()
}

fn service_account() -> BuiltIn {
    /// Only a Secret's name counts; the other members of a reference are discarded.
    fn keep_names(account: &mut Value) {
        account.items_mut("secrets").iter_mut().for_each(|secret| secret.object_mut().retain(|key, _| key == "name"));
    }
    BuiltIn {
        short_names: &["sa"],
        returns_deleted: true,
        defaults: keep_names,
        layout: vec![NAME, column("Secrets", Cell::Count("secrets")).typed("string"), AGE],
        ..BuiltIn::plain(kinds::SERVICE_ACCOUNT)
    }
}
