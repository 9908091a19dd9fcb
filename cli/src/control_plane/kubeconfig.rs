//! An administrator's kubeconfig.

use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kelpie_proto::{Credentials, identity};

/// kubectl knows one server per context, so each API server gets one: `kelpie`, `kelpie-1` and so on.
pub fn render(apiservers: &[String], admin: &Credentials) -> String {
    let [ca, certificate, key] =
        [&admin.ca_pem, &admin.certificate_pem, &admin.key_pem].map(|pem| BASE64_STANDARD.encode(pem));
    let (mut clusters, mut contexts, user) = (String::new(), String::new(), identity::ADMIN_USER);
    for (index, address) in apiservers.iter().enumerate() {
        let name = if index == 0 { "kelpie".to_owned() } else { format!("kelpie-{index}") };
        let _ = write!(
            clusters,
            "- name: {name}\n  cluster:\n    server: https://{address}\n    certificate-authority-data: {ca}\n"
        );
        let _ = write!(contexts, "- name: {name}\n  context:\n    cluster: {name}\n    user: {user}\n");
    }
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: kelpie\nclusters:\n{clusters}contexts:\n{contexts}\
         users:\n- name: {user}\n  user:\n    client-certificate-data: {certificate}\n    client-key-data: {key}\n"
    )
}
