//! Keeps in every namespace what its pods need to reach the API: an identity, and the cluster's CA.

use kelpie_api::{Key, Name, kinds};
use kelpie_client::{Change, Controller, Now, Plan, View, Wake, Write};
use serde_json::json;

pub const ROOT_CA: &str = "kube-root-ca.crt";
const DEFAULT_ACCOUNT: &str = "default";

pub struct Defaults {
    pub ca_pem: String,
}

impl Controller for Defaults {
    /// A namespace.
    type Key = Name;
    const NAME: &'static str = "serviceaccount-controller";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Name>) {
        let meta = &change.object().meta;
        if change.is(&kinds::NAMESPACE) {
            wake.key(meta.name.clone());
        } else if meta.name == DEFAULT_ACCOUNT && change.is(&kinds::SERVICE_ACCOUNT)
            || meta.name == ROOT_CA && change.is(&kinds::CONFIG_MAP)
        {
            wake.key(meta.namespace.clone());
        }
    }

    fn plan(&mut self, name: &Name, view: &View, _: Now) -> Plan {
        let mut plan = Plan::default();
        let namespace = view.object(&kinds::NAMESPACE, &Key::cluster(name.clone()));
        if namespace.is_none_or(|namespace| namespace.meta.is_terminating()) {
            return plan;
        }
        if view.object(&kinds::SERVICE_ACCOUNT, &Key::new(name.clone(), DEFAULT_ACCOUNT)).is_none() {
            plan.write(Write::create(&kinds::SERVICE_ACCOUNT, name, json!({"metadata": {"name": DEFAULT_ACCOUNT}})));
        }
        let data = json!({"ca.crt": self.ca_pem});
        match view.object(&kinds::CONFIG_MAP, &Key::new(name.clone(), ROOT_CA)) {
            None => {
                let about = json!({"kubernetes.io/description": "The CA by which pods verify the API server."});
                let body = json!({"metadata": {"name": ROOT_CA, "annotations": about}, "data": data});
                plan.write(Write::create(&kinds::CONFIG_MAP, name, body));
            }
            Some(published) => {
                let mut body = published.to_value();
                if body["data"] != data {
                    body["data"] = data;
                    plan.write(Write::update(published, body));
                }
            }
        }
        plan
    }
}
