//! Where a webhook is. A Service is resolved to one of its ready endpoints, so the API server needs no
//! Service rules on its own machine.

use http::Uri;
use kelpie_api::json::Json;
use kelpie_api::{Name, kinds};
use serde::Deserialize;
use serde_json::Value;

use crate::cache::Snapshot;

const HTTPS_PORT: u16 = 443;
const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// A hook's `clientConfig`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Location {
    url: String,
    service: Option<Service>,
    /// PEM, in base64. Empty to trust what this machine trusts.
    pub ca_bundle: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Service {
    namespace: Name,
    name: Name,
    path: String,
    port: Option<u16>,
}

#[derive(Debug, PartialEq)]
pub struct Destination {
    /// What to connect to.
    pub address: (String, u16),
    /// What the certificate must name.
    pub server_name: String,
    pub authority: String,
    pub path: String,
}

impl Location {
    pub fn resolve(&self, snapshot: &Snapshot) -> Result<Destination, String> {
        if let Some(service) = &self.service {
            let (server_name, port) =
                (format!("{}.{}.svc", service.name, service.namespace), service.port.unwrap_or(HTTPS_PORT));
            let path = if service.path.is_empty() { "/".to_owned() } else { service.path.clone() };
            let address = service.endpoint(snapshot, port)?;
            return Ok(Destination { address, authority: format!("{server_name}:{port}"), server_name, path });
        }
        let url = self.url.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https"));
        let (url, authority) =
            url.as_ref().and_then(|url| Some((url, url.authority()?))).ok_or("its URL is not an https URL")?;
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        let address = (host.clone(), authority.port_u16().unwrap_or(HTTPS_PORT));
        Ok(Destination { address, server_name: host, authority: authority.to_string(), path: url.path().to_owned() })
    }
}

impl Service {
    fn endpoint(&self, snapshot: &Snapshot, port: u16) -> Result<(String, u16), String> {
        let name = self.name.as_str();
        let service = snapshot
            .get(&kinds::SERVICE, &self.namespace, name)
            .ok_or_else(|| format!("service {name:?} not found"))?;
        let spec = service.lean_value()["spec"].take();
        if spec["type"] == "ExternalName" {
            return Ok((spec["externalName"].text().to_owned(), port));
        }
        let served = spec["ports"].items().iter().find(|served| served["port"] == port && served["protocol"] == "TCP");
        let port_name =
            served.ok_or_else(|| format!("no service port {port} found for service {name:?}"))?["name"].text();
        let slices = snapshot
            .list(&kinds::ENDPOINT_SLICE, &self.namespace)
            .filter(|slice| slice.labels.get(SERVICE_LABEL) == Some(name));
        let ready: Vec<_> = slices.flat_map(|slice| ready_endpoints(&slice.lean_value(), port_name)).collect();
        fastrand::choice(ready).ok_or_else(|| format!("no endpoints available for service {name:?}"))
    }
}

fn ready_endpoints(slice: &Value, port_name: &str) -> Vec<(String, u16)> {
    let port = slice["ports"].items().iter().find(|port| port["name"].text() == port_name);
    let port = port.and_then(|port| u16::try_from(port["port"].as_i64()?).ok());
    // An endpoint that does not say whether it is ready, is.
    let ready = slice["endpoints"].items().iter().filter(|endpoint| endpoint["conditions"]["ready"] != false);
    ready.filter_map(|endpoint| Some((endpoint["addresses"][0].as_str()?.to_owned(), port?))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::access::tests::snapshot_of;

    #[test]
    fn a_service_resolves_to_a_ready_endpoint_of_the_right_port() {
        let ports = json!([{"name": "metrics", "port": 80, "protocol": "TCP"}, {"name": "hook", "port": 443, "protocol": "TCP"}]);
        let service = |name: &str| {
            (kinds::SERVICE, json!({"metadata": {"namespace": "shop", "name": name}, "spec": {"ports": ports}}))
        };
        let slice = |name: &str, ready: bool| {
            let slice = json!({
                "metadata": {"namespace": "shop", "name": name, "labels": {SERVICE_LABEL: name}},
                "ports": [{"name": "metrics", "port": 8080}, {"name": "hook", "port": 9443}],
                "endpoints": [{"addresses": ["192.0.2.1"], "conditions": {"ready": false}}, {"addresses": ["192.0.2.2"], "conditions": {"ready": ready}}],
            });
            (kinds::ENDPOINT_SLICE, slice)
        };
        let snapshot = snapshot_of([service("up"), slice("up", true), service("down"), slice("down", false)]);
        let resolve = |name: &str, port: u16| {
            Location::deserialize(json!({"service": {"namespace": "shop", "name": name, "port": port}}))
                .unwrap()
                .resolve(&snapshot)
        };
        let found = resolve("up", 443).unwrap();
        assert_eq!((found.address, found.server_name.as_str()), (("192.0.2.2".to_owned(), 9443), "up.shop.svc"));
        assert_eq!(resolve("up", 444).unwrap_err(), r#"no service port 444 found for service "up""#);
        assert_eq!(resolve("down", 443).unwrap_err(), r#"no endpoints available for service "down""#);
        assert_eq!(resolve("gone", 443).unwrap_err(), r#"service "gone" not found"#);
    }
}
