//! PodDisruptionBudget.

use kelpie_api::kinds;
use serde_json::json;

use crate::built_in::BuiltIn;
use crate::check::Field;
use crate::table::{self, AGE, Cell, NAME, column};
use crate::{metadata, selector};

pub(super) fn budget() -> BuiltIn {
    BuiltIn {
        short_names: &["pdb"],
        unconditional_update: false,
        bare_finalizers: true,
        name: crate::format::PATH_SEGMENT,
        first_status: Some(
            || json!({ "disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 0, "expectedPods": 0 }),
        ),
        check: |budget| check(budget.at("spec")),
        check_status: |budget, old| {
            super::check_counts(budget.at("status"), &old["status"], &[]);
            metadata::check_conditions(budget.at("status.conditions"));
        },
        layout: vec![
            NAME,
            column(
                "Min Available",
                Cell::Computed(|budget| table::or(table::plain(&budget["spec"]["minAvailable"]), "N/A")),
            ),
            column(
                "Max Unavailable",
                Cell::Computed(|budget| table::or(table::plain(&budget["spec"]["maxUnavailable"]), "N/A")),
            ),
            column("Allowed Disruptions", Cell::Int("status.disruptionsAllowed")),
            AGE,
        ],
        ..BuiltIn::controlled(kinds::POD_DISRUPTION_BUDGET)
    }
}

fn check(spec: Field) {
    const BOUNDS: [&str; 2] = ["minAvailable", "maxUnavailable"];
    if spec.present(&BOUNDS).count() > 1 {
        spec.invalid("minAvailable and maxUnavailable cannot be both set");
    }
    for bound in BOUNDS {
        super::check_share(spec.at(bound), true);
    }
    spec.with("selector", selector::check);
    spec.at("unhealthyPodEvictionPolicy").one_of(&["AlwaysAllow", "IfHealthyBudget"]);
}
