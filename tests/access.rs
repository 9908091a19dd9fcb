//! Who may do what, on the REST front and on the gRPC one.

mod nodes;
mod roles;
mod secrets;
mod tokens;

use std::fs;

use http::Method;
use kelpie_api::json::Json;
use kelpie_api::{Kind, Status, kinds};
use kelpie_client::{Client, Error, Kubeconfig, Outcome, Write, Writer};
use kelpie_proto::Credentials;
use kelpie_proto::control::control_client::ControlClient;
use kelpie_proto::control::{Resource, Subscription, WatchRequest, WatchResponse};
use kelpie_proto::pki::Authority;
use serde_json::{Value, json};
use tonic::transport::Channel;

use crate::harness::{Api, Cluster};

fn connect(cluster: &Cluster, server: usize, credentials: &Credentials) -> Api {
    let address = &Kubeconfig::load(&cluster.kubeconfig()).unwrap().addresses[server..=server];
    Api { client: cluster.block_on(async { Client::new(address, credentials).unwrap() }) }
}

fn certificate(cluster: &Cluster, user: &str, group: Option<&str>) -> Credentials {
    let read = |file| fs::read_to_string(cluster.data_dir().join("pki").join(file)).unwrap();
    Authority { certificate_pem: read("ca.crt"), key_pem: read("ca.key") }.issue(user, group, &[]).unwrap()
}

fn user(cluster: &Cluster, name: &str) -> Api {
    connect(cluster, 0, &certificate(cluster, name, None))
}

fn anonymous(cluster: &Cluster) -> Api {
    let ca_pem = Kubeconfig::load(&cluster.kubeconfig()).unwrap().credentials.ca_pem;
    connect(cluster, 0, &Credentials { ca_pem, ..Credentials::default() })
}

fn bearer(cluster: &Cluster, token: &str) -> Api {
    Api { client: anonymous(cluster).client.with_token(token).unwrap() }
}

fn token(cluster: &Cluster, account: &str, spec: Value) -> String {
    let path = kinds::SERVICE_ACCOUNT.path("default", account) + "/token";
    cluster.request(Method::POST, &path, &json!({"spec": spec})).unwrap().body["status"]["token"].text().to_owned()
}

fn rule(verbs: &[&str], group: &str, resource: &str) -> Value {
    json!({"verbs": verbs, "apiGroups": [group], "resources": [resource]})
}

/// Makes a role and a binding, both called `name`: in `default`, or for the whole cluster.
fn grant(cluster: &Cluster, role: &Kind, name: &str, user: &str, rules: &[Value]) {
    cluster.create(role, &json!({"metadata": {"name": name}, "rules": rules}));
    let binding = if role.namespaced { kinds::ROLE_BINDING } else { kinds::CLUSTER_ROLE_BINDING };
    cluster.create(&binding, &bind(name, role, name, user));
}

fn bind(name: &str, role_kind: &Kind, role: &str, user: &str) -> Value {
    json!({"metadata": {"name": name}, "roleRef": {"kind": role_kind.kind, "name": role}, "subjects": [{"kind": "User", "name": user}]})
}

fn code_of<T>(result: Result<T, Error>) -> u16 {
    match result {
        Ok(_) => 200,
        Err(Error::Refused(Status { code, .. })) => code,
        Err(error) => panic!("{error}"),
    }
}

/// Each of these gives 200 for any success.
impl Api {
    fn get_code(&self, path: &str) -> u16 {
        code_of(self.request(Method::GET, path, &Value::Null))
    }

    fn write_code(&self, write: Write) -> u16 {
        match self.block_on(async { Writer::new(self.client.clone(), "test").write(write).await }) {
            Outcome::Done { .. } => 200,
            Outcome::Refused(status) => status.code,
            Outcome::Unknown => panic!("a write got no answer"),
        }
    }

    fn watch_code(&self, subscriptions: &[Subscription]) -> u16 {
        code_of(self.open_watch(subscriptions, None))
    }

    fn open_watch(
        &self,
        subscriptions: &[Subscription],
        token: Option<&str>,
    ) -> Result<tonic::Streaming<WatchResponse>, Error> {
        let mut request =
            tonic::Request::new(WatchRequest { subscriptions: subscriptions.to_vec(), after_revision: 0 });
        if let Some(token) = token {
            request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
        }
        Ok(self.block_on(self.control().watch(request))?.into_inner())
    }

    /// Reads a watch until the server refuses to go on.
    fn final_code(&self, mut watch: tonic::Streaming<WatchResponse>) -> u16 {
        let drain = async {
            while watch.message().await?.is_some() {}
            Ok(())
        };
        code_of(self.block_on(async { tokio::time::timeout(crate::harness::PATIENCE, drain).await.unwrap() }))
    }

    fn control(&self) -> ControlClient<Channel> {
        ControlClient::new(self.client.endpoints().current().1)
    }
}

/// To a kind of the core group, or to `*`.
fn subscription(plural: &str, namespace: &str, fields: &str) -> Subscription {
    let resource = Some(Resource { plural: plural.to_owned(), ..Resource::default() });
    Subscription {
        resource,
        namespace: namespace.to_owned(),
        field_selector: fields.to_owned(),
        ..Subscription::default()
    }
}
