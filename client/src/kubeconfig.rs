//! Finding a cluster as kubectl does, or from inside one of its pods.

use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kelpie_api::json::Json;
use kelpie_api::manifest;
use kelpie_proto::Credentials;
use serde_json::Value;

use crate::Client;

const SERVICE_ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {cause}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    cause: String,
}

/// Where a cluster is, and who to be there.
#[derive(Clone)]
#[non_exhaustive]
pub struct Kubeconfig {
    /// The file that this came from.
    pub path: PathBuf,
    /// The current context's server first, then those of the file's other clusters that have the same CA.
    pub addresses: Vec<String>,
    pub credentials: Credentials,
    pub namespace: String,
    /// The name that the servers' certificates hold, if it is not their host's.
    pub server_name: Option<String>,
    token: Option<Token>,
}

#[derive(Clone)]
enum Token {
    Text(String),
    File(PathBuf),
}

impl Kubeconfig {
    /// The file that kubectl would use: the first that exists in `KUBECONFIG`, or else `~/.kube/config`.
    /// If `KUBECONFIG` names only missing files, the first of those.
    pub fn default_path() -> Option<PathBuf> {
        let listed: Vec<PathBuf> = env::var_os("KUBECONFIG").iter().flat_map(env::split_paths).collect();
        let mut listed = listed.iter().filter(|path| !path.as_os_str().is_empty());
        let named = listed.clone().find(|path| path.exists()).or(listed.next());
        named.cloned().or_else(|| Some(env::home_dir()?.join(".kube/config")).filter(|path| path.exists()))
    }

    /// From [`Self::default_path`], or else from the ServiceAccount of the pod that this runs in.
    pub fn discover() -> Result<Self, ConfigError> {
        if let Some(path) = Self::default_path() {
            return Self::load(&path);
        }
        let (Ok(host), Ok(port)) = (env::var("KUBERNETES_SERVICE_HOST"), env::var("KUBERNETES_SERVICE_PORT")) else {
            let cause = "there is no such file, and this is not a pod; set KUBECONFIG".to_owned();
            return Err(ConfigError { path: "~/.kube/config".into(), cause });
        };
        let dir = Path::new(SERVICE_ACCOUNT_DIR);
        let credentials = Credentials { ca_pem: read(&dir.join("ca.crt"))?, ..Credentials::default() };
        Ok(Self {
            path: dir.to_owned(),
            addresses: vec![format!("{host}:{port}")],
            credentials,
            namespace: read(&dir.join("namespace"))?.trim().to_owned(),
            server_name: None,
            token: Some(Token::File(dir.join("token"))),
        })
    }

    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let fault = |cause: String| ConfigError { path: path.to_owned(), cause };
        let bytes = fs::read(path).map_err(|error| fault(error.to_string()))?;
        let file = manifest::parse(&bytes).map_err(|error| fault(error.to_string()))?.pop().unwrap_or_default();
        let named = |what: &str, name: &Value| {
            let entry = file[format!("{what}s")].items().iter().find(|entry| entry["name"] == *name);
            entry.map(|entry| &entry[what]).ok_or_else(|| fault(format!("it has no {what} named {:?}", name.text())))
        };
        let context = named("context", &file["current-context"])?;
        let (cluster, user) = (named("cluster", &context["cluster"])?, named("user", &context["user"])?);
        let beside = |file: &str| path.parent().unwrap_or(Path::new(".")).join(file);
        let pem = |entry: &Value, field: &str| match (entry[format!("{field}-data")].as_str(), entry[field].as_str()) {
            (Some(data), _) => (BASE64_STANDARD.decode(data).ok().and_then(|pem| String::from_utf8(pem).ok()))
                .ok_or_else(|| fault(format!("{field}-data is not base64-encoded PEM"))),
            (None, Some(file)) => read(&beside(file)),
            (None, None) => Ok(String::new()),
        };
        let ca_pem = pem(cluster, "certificate-authority")?;
        if ca_pem.is_empty() {
            return Err(fault("its cluster has no certificate-authority".to_owned()));
        }

        let mut addresses = vec![address(cluster).ok_or_else(|| fault("its server is not an https URL".to_owned()))?];
        for other in file["clusters"].items().iter().map(|entry| &entry["cluster"]) {
            if pem(other, "certificate-authority").is_ok_and(|pem| pem == ca_pem) {
                addresses.extend(address(other).filter(|address| !addresses.contains(address)));
            }
        }
        let token = user["token"].as_str().map(|token| Token::Text(token.to_owned()));
        Ok(Self {
            path: path.to_owned(),
            addresses,
            credentials: Credentials {
                ca_pem,
                certificate_pem: pem(user, "client-certificate")?,
                key_pem: pem(user, "client-key")?,
                file: None,
            },
            namespace: context["namespace"].as_str().unwrap_or("default").to_owned(),
            server_name: cluster["tls-server-name"].as_str().map(str::to_owned),
            token: token.or_else(|| user["tokenFile"].as_str().map(|file| Token::File(beside(file)))),
        })
    }

    /// Must be called inside a tokio runtime. A token file is read again from time to time, since tokens expire.
    pub fn client(&self) -> Result<Client, ConfigError> {
        let fault = |cause: String| ConfigError { path: self.path.clone(), cause };
        let client = Client::new(&self.addresses, &self.credentials).map_err(|error| fault(error.to_string()))?;
        let Some(token) = self.token()? else { return Ok(client) };
        let client = client.with_token(&token).map_err(|error| fault(error.to_string()))?;
        if let Some(Token::File(path)) = &self.token {
            client.follow_token_file(path.clone());
        }
        Ok(client)
    }

    /// The bearer token as it is now, if the user has one.
    pub fn token(&self) -> Result<Option<String>, ConfigError> {
        match &self.token {
            None => Ok(None),
            Some(Token::Text(token)) => Ok(Some(token.clone())),
            Some(Token::File(path)) => read(path).map(Some),
        }
    }
}

fn read(path: &Path) -> Result<String, ConfigError> {
    fs::read_to_string(path).map_err(|error| ConfigError { path: path.to_owned(), cause: error.to_string() })
}

fn address(cluster: &Value) -> Option<String> {
    let uri: http::Uri = cluster["server"].as_str()?.parse().ok()?;
    (uri.scheme_str() == Some("https")).then_some(format!("{}:{}", uri.host()?, uri.port_u16().unwrap_or(443)))
}
