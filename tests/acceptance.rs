//! Black-box scenarios that all pass on upstream Kubernetes.

use crate::harness::{Cluster, assert_contains, shared, succeeds};

#[test]
#[ignore = "needs the shared scenarios, Python, kubectl and Helm"]
fn every_scenario_passes() {
    let cluster = Cluster::start(&["--nodes=0"]);
    let printed = succeeds(cluster.command(shared().join("acceptance/run")).arg(cluster.kubeconfig()));
    assert_contains(&printed, &[" passed, 0 failed"]);
    println!("{printed}");
}
