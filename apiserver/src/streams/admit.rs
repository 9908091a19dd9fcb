//! Shows an exec, an attach or a port-forward to admission webhooks, as the operation `CONNECT`.

use kelpie_api::{Kind, Name, Status, kinds};
use serde_json::{Value, json};

use super::SUBRESOURCES;
use crate::access::User;
use crate::admission::{Operation, Review};
use crate::rest::Query;
use crate::server::{Server, Target};
use crate::write::Draft;

pub async fn admit(server: &Server, user: &User, target: &Target, query: &Query) -> Result<(), Status> {
    let connects = |(name, ..): &&(&str, _, _)| target.subresource == *name && *name != "log";
    let Some((subresource, options_kind, _)) = SUBRESOURCES.iter().find(connects) else { return Ok(()) };
    let snapshot = server.recent().await?;
    let kind = Kind { kind: Name::new_static(options_kind), ..kinds::POD };
    let review = Review {
        user,
        operation: Operation::Connect,
        resource: target.resource(&snapshot)?,
        subresource,
        kind: &kind,
        namespace: &target.namespace,
        name: &target.name,
        old: None,
        dry_run: false,
    };
    let (mut options, mut draft) = (options(&kind, query), Draft::new(snapshot.clone()));
    server.admission.mutate(&review, Some(&mut options), &mut draft).await?;
    server.admission.validate(&review, Some(&options), &mut draft).await
}

/// The query as an object, without what it leaves unset.
fn options(kind: &Kind, query: &Query) -> Value {
    let mut options = json!({"apiVersion": kind.api_version(), "kind": kind.kind});
    for flag in ["stdin", "stdout", "stderr", "tty"].into_iter().filter(|flag| query.flag(flag)) {
        options[flag] = json!(true);
    }
    let ports = query.all("ports").flat_map(|list| list.split(',')).filter_map(|port| port.parse::<u16>().ok());
    let fields = [
        ("container", json!(query.text("container"))),
        ("command", query.all("command").collect()),
        ("ports", ports.collect()),
    ];
    for (field, value) in fields.into_iter().filter(|(_, value)| *value != "" && *value != json!([])) {
        options[field] = value;
    }
    options
}
