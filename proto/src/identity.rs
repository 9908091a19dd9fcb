//! Who the services are. A certificate's common name is its user, and its organizations are its groups.

/// The name in every store member's certificate. Clients check it in place of the address, which may change.
pub const STORE_HOST: &str = "store.kelpie.internal";
/// Likewise for API servers.
pub const APISERVER_HOST: &str = "apiserver.kelpie.internal";

pub const STORE_USER: &str = "system:kelpie:store";
pub const APISERVER_USER: &str = "system:kelpie:apiserver";
pub const CONTROLLER_MANAGER_USER: &str = "system:kube-controller-manager";
pub const ADMIN_USER: &str = "kelpie-admin";
/// Followed by the node's name.
pub const NODE_USER_PREFIX: &str = "system:node:";
/// Followed by a fleet's name. A fleet is one agent that simulates the nodes `NAME-0`, `NAME-1` and so on.
pub const FLEET_USER_PREFIX: &str = "system:kelpie:fleet:";
/// Selects the pods on the nodes of one fleet, as `spec.nodeName` does for one node.
pub const FLEET_FIELD: &str = "spec.nodeFleet";
/// On the Node of a machine that has joined: the digest of a secret that only that machine has.
pub const MACHINE_ANNOTATION: &str = "kelpie.dev/machine";
/// On the Nodes of a fleet: its name.
pub const FLEET_LABEL: &str = "kelpie.dev/fleet";
/// With names of the greatest length, one heartbeat for all of them still fits in a message.
pub const MAX_FLEET_NODES: u32 = 25_000;

/// Store members and API servers: the only group that the store serves.
pub const SERVERS_GROUP: &str = "system:kelpie:servers";
pub const NODES_GROUP: &str = "system:nodes";
pub const MASTERS_GROUP: &str = "system:masters";

/// The fleet that a node of this name would be in.
pub fn fleet_of(node: &str) -> Option<&str> {
    let (fleet, number) = node.rsplit_once('-')?;
    (!number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit())).then_some(fleet)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user: String,
    pub groups: Vec<String>,
}

impl Identity {
    pub fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|own| own == group)
    }

    /// Reads the subject of a certificate that has already been verified.
    pub(crate) fn of_certificate(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let subject = certificate.subject();
        let user = subject.iter_common_name().next()?.as_str().ok()?.to_owned();
        let groups = subject.iter_organization().filter_map(|group| Some(group.as_str().ok()?.to_owned())).collect();
        Some(Self { user, groups })
    }
}
