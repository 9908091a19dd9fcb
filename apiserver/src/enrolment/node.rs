//! Who may have a node's name. It is one machine's for as long as the Node exists.

use std::sync::Arc;

use kelpie_api::{Name, Status, kinds, names};
use kelpie_proto::Peer;
use kelpie_proto::enrolment::{NodeApplication, NodeGrant};
use kelpie_proto::identity::{FLEET_LABEL, MACHINE_ANNOTATION, MAX_FLEET_NODES, NODES_GROUP, fleet_of};
use kelpie_proto::pki::{self, Subject};
use kelpie_proto::token::Role;
use serde_json::{Value, json};

use super::{Desk, Failure, check_version, refuse};
use crate::access::{Agent, User};
use crate::bootstrap::MANAGER;
use crate::cache::{Object, Snapshot};
use crate::server::Target;
use crate::write::{Action, Caller, Write};

impl Desk {
    pub(super) async fn admit_node(&self, peer: &Peer, application: &NodeApplication) -> Result<NodeGrant, Failure> {
        let NodeApplication { version, token, name, count, secret, certificate_request } = application;
        check_version(version)?;
        let (issuer, agent) = (self.issuer()?, if *count == 0 { Agent::Node(name) } else { Agent::Fleet(name) });
        let user = agent.user();
        let is_certified = peer.identity.as_ref().is_some_and(|it| it.user == user && it.is_in(NODES_GROUP));
        let token_id = if is_certified { None } else { Some(self.check_token(token, Role::Agent).await?) };
        if !names::is_dns_subdomain(name) {
            return refuse("that cannot be a node's name: use lower-case letters, digits, '-' and '.'");
        } else if *count > 0 && (*count > MAX_FLEET_NODES || !names::is_label_value(name)) {
            return refuse(format!("a fleet has at most {MAX_FLEET_NODES} nodes, and a name of at most 63 characters"));
        }
        let subject = Subject { user: &user, group: Some(NODES_GROUP), hosts: &[], lifetime: issuer.lifetime };
        let certified = issuer.authority.certify(&subject, certificate_request);
        let certificate_pem = certified.or_else(|error| refuse(error.to_string()))?;

        let (snapshot, machine) = (self.latest().await?, pki::digest(secret.as_bytes()));
        if let Some(held) = in_the_way(&snapshot, agent, &machine, is_certified) {
            return refuse(format!(
                "the node name {held:?} is already taken by another machine; choose another --name, or if that \
                 machine is gone for good, run `kubectl delete node {held}`"
            ));
        }
        self.reserve(&snapshot, agent, &machine).await?;
        if let Some(id) = token_id {
            tracing::info!("the node {name:?} at {} has joined, with the token {id}", peer.address.ip());
        }
        let lifetime_seconds = issuer.lifetime.as_secs();
        Ok(NodeGrant { cluster: Some(self.describe(issuer)), certificate_pem, lifetime_seconds })
    }

    /// Creates the agent's first Node. Of two machines that ask at once, one must ask again, and is then refused.
    async fn reserve(&self, snapshot: &Snapshot, agent: Agent<'_>, machine: &str) -> Result<(), Status> {
        let (name, labels) = match agent {
            Agent::Node(name) => (name.to_owned(), json!({})),
            Agent::Fleet(fleet) => (format!("{fleet}-0"), json!({FLEET_LABEL: fleet})),
        };
        if snapshot.get(&kinds::NODE, "", &name).is_some() {
            return Ok(());
        }
        let node = json!({"metadata": {"name": name, "labels": labels, "annotations": {MACHINE_ANNOTATION: machine}}});
        let caller =
            Caller { user: Arc::new(User::loopback()), manager: MANAGER.to_owned(), fence: None, controller: None };
        let create = Write::json(Target::of(&kinds::NODE, "", ""), Action::Create, &node);
        self.server.write_one(&caller, create).await?.result.map(drop)
    }
}

/// A Node of another machine that this agent would speak for, or whose agent would speak for this one's.
fn in_the_way(snapshot: &Snapshot, agent: Agent, machine: &str, is_certified: bool) -> Option<Name> {
    let is_foreign = |node: &&Arc<Object>| {
        let node: Value = serde_json::from_slice(&node.lean_metadata()).unwrap_or_default();
        // The nodes of `kelpie up` have no mark. Nor has one whose mark somebody has just removed.
        node["metadata"]["annotations"][MACHINE_ANNOTATION].as_str().map_or(!is_certified, |mark| mark != machine)
    };
    let found = match agent {
        Agent::Fleet(_) => snapshot.list(&kinds::NODE, "").filter(|node| agent.runs(&node.key.name)).find(is_foreign),
        Agent::Node(name) => snapshot.get(&kinds::NODE, "", name).filter(is_foreign).or_else(|| {
            let first = snapshot.get(&kinds::NODE, "", &format!("{}-0", fleet_of(name)?));
            first.filter(|first| first.labels.get(FLEET_LABEL).is_some())
        }),
    };
    found.map(|node| node.key.name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::tests::snapshot_of;

    #[test]
    fn no_two_machines_speak_for_one_node() {
        let marked = |name: &str, labels: Value| {
            (
                kinds::NODE,
                json!({"metadata": {"name": name, "labels": labels, "annotations": {MACHINE_ANNOTATION: "a"}}}),
            )
        };
        let unmarked = (kinds::NODE, json!({"metadata": {"name": "node-0"}}));
        let snapshot =
            snapshot_of([marked("web-1", json!({})), marked("sim-0", json!({FLEET_LABEL: "sim"})), unmarked]);
        for (agent, machine, is_certified, obstacle) in [
            (Agent::Node("web-1"), "a", false, None),
            (Agent::Node("web-1"), "b", false, Some("web-1")),
            (Agent::Node("web-1"), "b", true, Some("web-1")),
            (Agent::Node("web-2"), "b", false, None),
            (Agent::Node("node-0"), "b", false, Some("node-0")),
            (Agent::Node("node-0"), "b", true, None),
            (Agent::Node("node-1"), "b", false, None),
            (Agent::Node("sim-70"), "b", false, Some("sim-0")),
            (Agent::Node("sim-x"), "b", false, None),
            (Agent::Fleet("sim"), "a", false, None),
            (Agent::Fleet("sim"), "b", false, Some("sim-0")),
            (Agent::Fleet("web"), "b", false, Some("web-1")),
            (Agent::Fleet("we"), "b", false, None),
        ] {
            assert_eq!(in_the_way(&snapshot, agent, machine, is_certified).as_deref(), obstacle, "{agent:?} {machine}");
        }
    }
}
