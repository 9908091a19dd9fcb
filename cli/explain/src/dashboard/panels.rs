//! The parts of the page that are read from the cluster each time. A part that fails says why, and the others stand.

use kelpie_api::{Key, Labels, kinds};
use kelpie_client::Object;
use serde::Serialize;
use serde_json::{Value, json};

use super::mirror::Mirror;
use crate::words::shortened;
use crate::{Error, Target, Tree};

const MAX_CHILDREN: usize = 15;
const MAX_CHANGES: u32 = 20;
const MAX_VALUE_CHARS: usize = 2000;

fn part(result: Result<impl Serialize, impl ToString>) -> Value {
    result.map_or_else(|error| json!({"error": error.to_string()}), |value| json!({"value": value}))
}

/// The state of the control plane, and of the dashboard's link to it.
pub async fn pulse(mirror: &Mirror) -> Value {
    let (client, lease) = (mirror.cluster().client, Key::new("kube-system", "kelpie-controller-manager"));
    let (members, reconciles) = tokio::join!(client.store_members(), client.reconciles(&lease));
    let members = members.map(|members| {
        let describe = |it: &kelpie_proto::store::Member| {
            let role = match (it.answered, it.leads, it.voter) {
                (false, ..) => "down",
                (_, true, _) => "leader",
                (_, _, true) => "follower",
                _ => "learner",
            };
            json!({"id": it.id, "address": it.address, "role": role, "term": it.term, "revision": it.revision})
        };
        members.iter().map(describe).collect::<Value>()
    });
    let reconciles = reconciles.map(|reconciles| {
        let describe = |it: &kelpie_proto::control::ReconcileSecond| {
            let (median, p99) = (it.median_us as f64 / 1000.0, it.p99_us as f64 / 1000.0);
            json!({"time": it.time_s, "count": it.count, "medianMs": median, "p99Ms": p99, "slowest": it.slowest_controller})
        };
        reconciles.seconds.iter().map(describe).collect::<Value>()
    });
    json!({
        "server": client.endpoints().address_of(client.endpoints().current().0),
        "namespace": mirror.namespace,
        "home": mirror.home,
        "trouble": mirror.trouble(),
        "members": part(members),
        "reconciles": part(reconciles),
    })
}

/// `why`, `tree` and `history` for one object. Of a deleted one, only the history is left.
pub async fn detail(mirror: &Mirror, target: Result<Target, Error>) -> Value {
    let target = match target {
        Ok(target) => target,
        Err(error) => return json!({"present": {"error": error.to_string()}}),
    };
    let cluster = mirror.cluster();
    let present = async {
        let object = cluster.find(&target).await?;
        let is_mirrored = mirror.namespace.is_empty() || mirror.namespace == crate::cluster::scope(&object);
        let world = match mirror.world().filter(|_| is_mirrored || object.kind.is(&kinds::NODE)) {
            Some((_, world)) => world,
            None => cluster.surroundings(&object).await?,
        };
        let tree = Tree::around(&world, &object, MAX_CHILDREN);
        let (labels, annotations) = (entries(&object.meta.labels), annotations(&object));
        let why = cluster.explain(world, object).await?;
        Ok::<_, Error>(json!({"why": why, "tree": tree, "labels": labels, "annotations": annotations}))
    };
    let (present, history) = tokio::join!(present, cluster.past(&target, MAX_CHANGES));
    json!({"present": part(present), "history": part(history)})
}

fn entries(map: &Labels) -> Value {
    map.iter().map(|(key, value)| json!([key, shortened(value, MAX_VALUE_CHARS)])).collect()
}

/// `kubectl apply` copies a Secret's data into an annotation.
fn annotations(object: &Object) -> Value {
    if object.kind.is(&kinds::SECRET) { json!([]) } else { entries(&object.meta.annotations) }
}
