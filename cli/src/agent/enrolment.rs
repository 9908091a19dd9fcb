//! How an agent gets its name and its certificate, and keeps them.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use kelpie_node_agent::RuntimeKind;
use kelpie_proto::enrolment::{NodeApplication, NodeGrant};
use kelpie_proto::pki::{self, Application};
use kelpie_proto::token::Token;
use kelpie_proto::{Credentials, Endpoints, version};

use super::home::{FORMAT, Home, Membership, never_joined};
use crate::control_plane::{RENEWAL_RETRY, renewal_time};
use crate::exit::Failure;
use crate::join::{self, Trust};
use crate::process;

/// Servers that have left stay on the list, since after an outage any of them may be the first to be back.
const MAX_REMEMBERED_SERVERS: usize = 12;

pub struct Applicant {
    pub home: Home,
    pub name: String,
    pub count: Option<u32>,
    pub runtime: RuntimeKind,
    pub secret: String,
    pub token: Option<Token>,
}

impl Applicant {
    /// Joins, or has the name and the version confirmed. Also returns when to renew the new certificate.
    pub async fn enrol(&self, given: &[String]) -> Result<(Membership, SystemTime)> {
        let last = self.home.membership()?;
        let credentials = last.as_ref().map(|last| self.credentials_as(last)).transpose()?;
        let trust = match (&credentials, &self.token) {
            (Some(credentials), _) if !pki::has_expired(&credentials.certificate_pem) => Trust::Member(credentials),
            (_, Some(token)) if last.is_some() || !given.is_empty() => Trust::Token(token),
            (Some(_), _) => {
                let advice = "start the agent with a new --token; its name and its pods stay";
                return Err(Failure::Denied.because(format!("this node's certificate has expired; {advice}")));
            }
            (None, _) => return Err(never_joined()),
        };
        // Agents that are all given the same list spread over it.
        let mut addresses = given.to_vec();
        fastrand::shuffle(&mut addresses);
        let addresses = join::distinct(addresses.into_iter().chain(last.into_iter().flat_map(|last| last.apiservers)));
        ensure!(!addresses.is_empty(), never_joined());

        let Application { key_pem, request_der } = Application::generate()?;
        let application = NodeApplication {
            version: version::ours().to_owned(),
            token: self.token.as_ref().map(Token::to_string).unwrap_or_default(),
            name: self.name.clone(),
            count: self.count.unwrap_or(0),
            secret: self.secret.clone(),
            certificate_request: request_der.into(),
        };
        let (answered, NodeGrant { cluster, certificate_pem, lifetime_seconds }) =
            join::ask(&addresses, trust, async |mut server: join::Server| {
                server.join_as_node(application.clone()).await
            })
            .await?;
        let cluster = cluster.context("the server's answer does not describe the cluster")?;
        self.home.save_credentials(&cluster.ca_pem, &(certificate_pem + &key_pem))?;
        let membership = Membership {
            format: FORMAT,
            name: self.name.clone(),
            cluster_id: cluster.id,
            service_range: cluster.service_range.parse()?,
            apiservers: worth_remembering([answered].into_iter().chain(cluster.apiservers).chain(addresses)),
            runtime: Some(self.runtime.to_string()),
        };
        self.home.save(&membership)?;
        Ok((membership, renewal_time(Duration::from_secs(lifetime_seconds))))
    }

    /// Under another name or in another cluster, nothing would look after the containers that are here.
    fn credentials_as(&self, last: &Membership) -> Result<Credentials> {
        let (credentials, folder) = (self.home.credentials()?, self.home.path().display());
        let refusal = |fact: &str| {
            Failure::Denied
                .because(format!("{folder} {fact}; clear it with `kelpie down --purge`, or choose another --data-dir"))
        };
        ensure!(last.name == self.name, refusal(&format!("belongs to the node {}", last.name)));
        let pin = pki::pin(&credentials.ca_pem)?;
        let is_same_cluster = self.token.as_ref().is_none_or(|token| token.pin == pin);
        ensure!(is_same_cluster, refusal("belongs to a cluster with another CA than the token's"));
        Ok(credentials)
    }

    pub async fn keep_renewed(&self, mut due: SystemTime) -> Infallible {
        loop {
            process::sleep_until(due).await;
            due = match self.enrol(&[]).await {
                Ok((_, next)) => next,
                Err(error) => {
                    tracing::error!("cannot renew the node's certificate: {error:#}");
                    SystemTime::now() + RENEWAL_RETRY
                }
            };
        }
    }

    /// So that the agent can restart after the server that it joined through has been replaced.
    pub async fn remember_servers(&self, servers: &Endpoints) -> Infallible {
        let remember = |current: &[String]| {
            let Some(last) = self.home.membership()? else { return Ok(()) };
            let apiservers = worth_remembering(current.iter().cloned().chain(last.apiservers));
            self.home.save(&Membership { apiservers, ..last })
        };
        let mut current = servers.addresses();
        loop {
            current = servers.changed_from(&current).await;
            if let Err(error) = remember(&current) {
                tracing::warn!("cannot note the servers' addresses: {error:#}");
            }
        }
    }
}

fn worth_remembering(addresses: impl Iterator<Item = String>) -> Vec<String> {
    join::distinct(addresses).into_iter().take(MAX_REMEMBERED_SERVERS).collect()
}
