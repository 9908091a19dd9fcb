//! A further server gets the cluster's keys and a member id. It then joins the store by itself.

use kelpie_api::Status;
use kelpie_proto::enrolment::{ServerApplication, ServerGrant};
use kelpie_proto::store::transaction_result::Outcome;
use kelpie_proto::token::Role;

use super::{Desk, Failure, check_version, quoted, refuse};
use crate::access::User;
use crate::bootstrap::MANAGER;
use crate::cache::CLAIM_PREFIX;
use crate::write::Draft;

impl Desk {
    pub(super) async fn admit_server(&self, application: &ServerApplication) -> Result<ServerGrant, Failure> {
        let ServerApplication { version, token, store_address } = application;
        check_version(version)?;
        let (issuer, token_id) = (self.issuer()?, self.check_token(token, Role::Server).await?);
        let members = self.server.link.members().await?;
        if let Some((id, _)) = members.iter().find(|(_, address)| *address == store_address) {
            return refuse(format!(
                "the address {store_address} is already taken by member {id}; if this machine replaces that one, \
                 first run `kelpie member remove {id}` on another server"
            ));
        }
        let (highest, _) =
            members.last_key_value().ok_or_else(|| Status::unavailable("the store has no members yet"))?;
        let member_id = self.claim_id(highest.saturating_add(1)).await?;
        tracing::info!(
            "the server at {} joins as member {member_id}, with the token {token_id}",
            quoted(store_address)
        );
        Ok(ServerGrant {
            cluster: Some(self.describe(issuer)),
            ca_key_pem: issuer.authority.key_pem.clone(),
            token_key_pem: self.token_key_pem.clone(),
            member_id,
            store_addresses: members.into_values().collect(),
        })
    }

    /// Claims are never released, so a server that comes back from the dead cannot be taken for its successor.
    async fn claim_id(&self, mut id: u64) -> Result<u64, Status> {
        let claim = |id| format!("{CLAIM_PREFIX}server/{id}");
        let mut draft = Draft::new(self.latest().await?);
        while draft.snapshot.revision_of(&claim(id)).0 != 0 {
            id += 1;
        }
        draft.claim(claim(id), "");
        let results = self.server.link.commit(vec![draft.into_transaction()], &User::loopback().name, MANAGER).await?;
        match results.first().map(|result| result.outcome()) {
            Some(Outcome::Applied) => Ok(id),
            Some(Outcome::NoSpace) => Err(Status::unavailable("the store is full")),
            _ => Err(Status::unavailable("another server is joining at this moment")),
        }
    }
}
