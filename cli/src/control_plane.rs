//! What `kelpie up` and `kelpie server` share: the services' common flags, and their certificates.

mod kubeconfig;
mod settings;

use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use kelpie_apiserver::Ipv4Net;
use kelpie_proto::pki::{Authority, Subject};
use kelpie_proto::{Credentials, identity};

pub use self::settings::{DEFAULT_CERTIFICATE_LIFETIME, Settings, parse_certificate_lifetime};
use crate::files::{self, Durability};
use crate::folder::{Folder, node_name};
use crate::process;
use crate::services::{SERVICE_RANGE, read_credentials};
use crate::up::{Role, Service};

/// The names under which users and pods reach any API server.
const APISERVER_NAMES: [&str; 7] = [
    identity::APISERVER_HOST,
    "127.0.0.1",
    "localhost",
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
];
/// An administrator's certificate, which lasts a year, is replaced at least this often.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(120 * 24 * 3600);
pub const RENEWAL_RETRY: Duration = Duration::from_secs(10);

/// Certificates are renewed after a third of their life, so a machine may be off for the other two.
pub fn renewal_time(lifetime: Duration) -> SystemTime {
    SystemTime::now() + MAX_RENEWAL_INTERVAL.min(lifetime / 3)
}

#[derive(Clone)]
pub struct ControlPlane {
    pub folder: Folder,
    pub cluster_id: String,
    pub authority: Authority,
    pub settings: Settings,
    /// Further names and addresses for the API servers' certificates.
    pub hosts: Vec<String>,
}

impl ControlPlane {
    /// Adds to `flags` those that do not depend on where the services are, and issues a fresh certificate.
    pub fn service(&self, role: Role, index: u16, flags: &[(&str, &dyn AsRef<OsStr>)]) -> Result<Service> {
        self.issue(role, index)?;
        let mut arguments = Vec::<OsString>::new();
        let mut add = |flags: &[(&str, &dyn AsRef<OsStr>)]| {
            arguments.extend(flags.iter().flat_map(|(flag, value)| [flag.into(), value.as_ref().to_owned()]));
        };
        add(flags);
        add(&[("--ca", &self.folder.pki("ca.crt")), ("--identity", &self.identity_file(role, index))]);
        match role {
            Role::Store => add(&[("--data-dir", &self.folder.store_dir(index))]),
            Role::Apiserver => add(&[
                ("--token-key", &self.folder.pki("token.key")),
                ("--ca-key", &self.folder.pki("ca.key")),
                ("--cluster-id", &self.cluster_id),
            ]),
            Role::ControllerManager => {}
            Role::Agent => add(&[("--cluster-id", &self.cluster_id), ("--data-dir", &self.folder.node_dir(index))]),
        }
        arguments.extend(self.settings.flags_for(role).map(OsString::from));
        Ok(Service { role, index, arguments })
    }

    fn identity_file(&self, role: Role, index: u16) -> PathBuf {
        self.folder.pki(&format!("{}.pem", role.name(index)))
    }

    /// A service's own, which follow its renewals.
    pub fn credentials_of(&self, role: Role, index: u16) -> Result<Credentials> {
        read_credentials(&self.folder.pki("ca.crt"), &self.identity_file(role, index))
    }

    fn issue(&self, role: Role, index: u16) -> Result<()> {
        let (servers, node) =
            (Some(identity::SERVERS_GROUP), identity::NODE_USER_PREFIX.to_owned() + &node_name(index));
        let (user, group, hosts) = match role {
            Role::Store => (identity::STORE_USER, servers, vec![identity::STORE_HOST.to_owned()]),
            Role::Apiserver => {
                let first_service = Ipv4Addr::from(u32::from(SERVICE_RANGE.parse::<Ipv4Net>()?.network()) + 1);
                let hosts = APISERVER_NAMES.map(str::to_owned).into_iter().chain([first_service.to_string()]);
                (identity::APISERVER_USER, servers, hosts.chain(self.hosts.clone()).collect())
            }
            Role::ControllerManager => (identity::CONTROLLER_MANAGER_USER, None, Vec::new()),
            Role::Agent => (node.as_str(), Some(identity::NODES_GROUP), Vec::new()),
        };
        let subject = Subject { user, group, hosts: &hosts, lifetime: self.settings.certificate_lifetime };
        let Credentials { certificate_pem, key_pem, .. } = self.authority.issue_to(&subject)?;
        files::write_private(&self.identity_file(role, index), certificate_pem + &key_pem, Durability::Disposable)
    }

    pub fn admin(&self) -> Result<Credentials> {
        Ok(self.authority.issue(identity::ADMIN_USER, Some(identity::MASTERS_GROUP), &[])?)
    }

    pub fn write_kubeconfig(&self, apiservers: &[String]) -> Result<()> {
        let text = kubeconfig::render(apiservers, &self.admin()?);
        files::write_private(&self.folder.kubeconfig(), text, Durability::Disposable)
    }

    /// Replaces the services' certificates and the kubeconfig for ever. Each new connection uses the newest.
    pub async fn keep_renewed(&self, services: &[(Role, u16)], apiservers: impl Fn() -> Vec<String>) {
        let renew = || {
            services.iter().try_for_each(|(role, index)| self.issue(*role, *index))?;
            if self.folder.kubeconfig().exists() { self.write_kubeconfig(&apiservers()) } else { Ok(()) }
        };
        loop {
            process::sleep_until(renewal_time(self.settings.certificate_lifetime)).await;
            while let Err(error) = renew() {
                tracing::error!("cannot renew the services' certificates: {error:#}");
                tokio::time::sleep(RENEWAL_RETRY).await;
            }
        }
    }
}
