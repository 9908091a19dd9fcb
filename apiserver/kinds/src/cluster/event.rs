//! Event, which the core group and `events.k8s.io` serve under different field names.

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::Value;

use crate::built_in::{BuiltIn, Conversion, Selectable};
use crate::check::Field;
use crate::edit::Edit;
use crate::format::{DNS_SUBDOMAIN, PATH_SEGMENT, QUALIFIED_NAME};
use crate::table::{self, Cell, NAME, column};

/// Names in the core group, where Events are stored, and in `events.k8s.io`.
const RENAMED: [(&str, &str); 7] = [
    ("involvedObject", "regarding"),
    ("message", "note"),
    ("reportingComponent", "reportingController"),
    ("source", "deprecatedSource"),
    ("firstTimestamp", "deprecatedFirstTimestamp"),
    ("lastTimestamp", "deprecatedLastTimestamp"),
    ("count", "deprecatedCount"),
];

pub(super) fn core_event() -> BuiltIn {
    BuiltIn {
        short_names: &["ev"],
        create_on_update: true,
        name: PATH_SEGMENT,
        bare_finalizers: true,
        check: |event| check(event, "reportingComponent"),
        selectable: &[
            Selectable::Text("involvedObject.kind"),
            Selectable::Text("involvedObject.namespace"),
            Selectable::Text("involvedObject.name"),
            Selectable::Text("involvedObject.uid"),
            Selectable::Text("involvedObject.apiVersion"),
            Selectable::Text("involvedObject.resourceVersion"),
            Selectable::Text("involvedObject.fieldPath"),
            Selectable::Text("reason"),
            Selectable::Text("reportingComponent"),
            Selectable::Text("type"),
            Selectable::Computed("source", |event| {
                first_of(event, ["source.component", "reportingComponent"]).text().into()
            }),
        ],
        layout: vec![
            column("Last Seen", Cell::Timed(last_seen)),
            column("Type", Cell::Text("type")),
            column("Reason", Cell::Text("reason")),
            column("Object", Cell::Computed(subject)),
            column("Subobject", Cell::Text("involvedObject.fieldPath")).wide(),
            column("Source", Cell::Computed(source)).wide(),
            column("Message", Cell::Computed(|event| event["message"].text().trim().into())),
            column(
                "First Seen",
                Cell::Timed(|event, now| table::age(first_of(event, ["firstTimestamp", "eventTime"]), now)),
            )
            .wide(),
            column("Count", Cell::Computed(|event| first_of(event, ["series.count", "count"]).int().max(1).into()))
                .wide(),
            NAME.wide(),
        ],
        ..BuiltIn::plain(kinds::EVENT)
    }
}

pub(super) fn event() -> BuiltIn {
    BuiltIn {
        kind: Kind::namespaced("events.k8s.io", "v1", "Event", "events"),
        stored_as: Some(kinds::EVENT),
        conversion: Some(Conversion { to_stored, from_stored }),
        name: DNS_SUBDOMAIN,
        bare_finalizers: false,
        check: |event| check(event, "reportingController"),
        check_create: check_strictly,
        check_update: |event, old| {
            // Only the series goes on.
            event.immutable(old, &["involvedObject", "reason", "message", "source", "firstTimestamp", "lastTimestamp"]);
            event.immutable(old, &["count", "type", "eventTime", "action", "related", "reportingInstance"]);
            if event["reportingComponent"] != old["reportingComponent"] {
                event.at("reportingComponent").called("reportingController").invalid("field is immutable");
            }
            event.with("series", check_series);
        },
        selectable: &[
            Selectable::Moved { name: "regarding.kind", path: "involvedObject.kind" },
            Selectable::Moved { name: "regarding.namespace", path: "involvedObject.namespace" },
            Selectable::Moved { name: "regarding.name", path: "involvedObject.name" },
            Selectable::Moved { name: "regarding.uid", path: "involvedObject.uid" },
            Selectable::Moved { name: "regarding.apiVersion", path: "involvedObject.apiVersion" },
            Selectable::Moved { name: "regarding.resourceVersion", path: "involvedObject.resourceVersion" },
            Selectable::Moved { name: "regarding.fieldPath", path: "involvedObject.fieldPath" },
            Selectable::Moved { name: "reportingController", path: "reportingComponent" },
            Selectable::Text("reason"),
            Selectable::Text("type"),
        ],
        ..core_event()
    }
}

fn to_stored(event: &mut Value) {
    for (core, newer) in RENAMED {
        if let Some(value) = event.remove(newer) {
            event.set(core, value);
        }
    }
    event.or("reportingComponent", "").or("reportingInstance", "");
}

fn from_stored(event: &mut Value) {
    for (core, newer) in RENAMED.into_iter().chain([("reportingInstance", "reportingInstance")]) {
        if let Some(value) = event.remove(core).filter(|value| value != "") {
            event.set(newer, value);
        }
    }
}

/// `reporter` is the served name of `reportingComponent`.
fn check(event: Field, reporter: &str) {
    let (own, subjects) = (event["metadata"]["namespace"].text(), event.at("involvedObject.namespace"));
    let is_modern = event.has("eventTime");
    let agrees = match subjects.text() {
        "" => own == "default" || (is_modern && own == "kube-system"),
        namespace => is_modern || own == namespace,
    };
    if !agrees {
        subjects.invalid("does not match event.namespace");
    }
    if is_modern {
        event.at("reportingComponent").called(reporter).must_be(QUALIFIED_NAME).required();
        for key in ["reportingInstance", "action", "reason"] {
            event.at(key).required().max_bytes(128);
        }
        event.at("message").max_bytes(1024);
    }
}

fn check_strictly(event: Field) {
    event.requires(&["eventTime"]).with("series", check_series);
    let kind = event.at("type");
    if !matches!(kind.text(), "Normal" | "Warning") {
        kind.invalid("must be Normal or Warning");
    }
    for key in ["firstTimestamp", "lastTimestamp", "count", "source"].into_iter().filter(|key| !event[key].is_blank()) {
        event.at(key).invalid("needs to be unset");
    }
}

fn check_series(series: Field) {
    series.at("count").holding(&series["count"].int().into()).at_least(2);
    series.at("lastObservedTime").required();
}

/// The first of `paths` at which there is something.
fn first_of<'v, const N: usize>(event: &'v Value, paths: [&str; N]) -> &'v Value {
    paths.into_iter().map(|path| event.dig(path)).find(|value| !value.is_blank()).unwrap_or(&Value::Null)
}

fn last_seen(event: &Value, now: Timestamp) -> String {
    table::age(first_of(event, ["series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime"]), now)
}

fn subject(event: &Value) -> Value {
    let subject = &event["involvedObject"];
    format!("{}/{}", subject["kind"].text().to_lowercase(), subject["name"].text()).trim_end_matches('/').into()
}

fn source(event: &Value) -> Value {
    let component = first_of(event, ["source.component", "reportingComponent"]).text();
    match first_of(event, ["source.host", "reportingInstance"]).text() {
        "" => component.into(),
        instance => format!("{component}, {instance}").into(),
    }
}
