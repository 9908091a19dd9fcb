//! What a pod asks of a node.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::PodSpec;
use crate::{Name, Quantity};

/// A resource list in integers: thousandths for `cpu`, whole units (such as bytes) for all else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts(Vec<(Name, i64)>);

impl Amounts {
    pub fn get(&self, resource: &str) -> Option<i64> {
        self.iter().find(|(name, _)| *name == resource).map(|(_, amount)| amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, i64)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    /// Replaces each amount that `other` names by `combine(own, other's)`.
    pub fn merge(&mut self, other: &Amounts, combine: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            match self.0.binary_search_by(|(own, _)| own.cmp(name)) {
                Ok(index) => self.0[index].1 = combine(self.0[index].1, amount),
                Err(index) => self.0.insert(index, (name.clone(), combine(0, amount))),
            }
        }
    }
}

impl From<&BTreeMap<Name, Quantity>> for Amounts {
    fn from(list: &BTreeMap<Name, Quantity>) -> Self {
        let amount =
            |name: &Name, quantity: &Quantity| if name == "cpu" { quantity.millis() } else { quantity.units() };
        Self(list.iter().map(|(name, quantity)| (name.clone(), amount(name, quantity))).collect())
    }
}

impl<'de> Deserialize<'de> for Amounts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(|list| Self::from(&list))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub requests: Amounts,
}

impl PodSpec {
    /// The most that the pod needs at any one time. Init containers run one by one, each beside the
    /// sidecars that started before it; then the ordinary containers run beside all the sidecars.
    pub fn requests(&self) -> Amounts {
        let (mut running, mut peak) = (Amounts::default(), Amounts::default());
        for container in &self.init_containers {
            if container.is_sidecar() {
                running.merge(&container.resources.requests, i64::saturating_add);
            } else {
                let mut beside = running.clone();
                beside.merge(&container.resources.requests, i64::saturating_add);
                peak.merge(&beside, i64::max);
            }
        }
        for container in &self.containers {
            running.merge(&container.resources.requests, i64::saturating_add);
        }
        running.merge(&peak, i64::max);
        if let Some(whole) = &self.resources {
            running.merge(&whole.requests, |_, whole| whole);
        }
        running.merge(&self.overhead, i64::saturating_add);
        running
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn requests_count_init_containers_and_sidecars() {
        let plain = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = |cpu: &str| json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}});
        let cases: [(&str, Vec<Value>, i64); 4] = [
            ("no init container", vec![], 300),
            ("a large init container", vec![plain("1"), plain("500m")], 1000),
            ("a sidecar runs beside later init containers", vec![sidecar("50m"), plain("1")], 1050),
            ("but not beside earlier ones", vec![plain("320m"), sidecar("50m")], 350),
        ];
        for (case, init, want) in cases {
            let spec = json!({"initContainers": init, "containers": [plain("100m"), plain("200m")]});
            assert_eq!(PodSpec::deserialize(spec).unwrap().requests().get("cpu"), Some(want), "{case}");
        }
    }
}
