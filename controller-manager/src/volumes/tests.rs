use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kelpie_api::Key;
use kelpie_api::json::Json;
use kelpie_api::kinds::{
    NAMESPACE, NODE, PERSISTENT_VOLUME as VOLUME, PERSISTENT_VOLUME_CLAIM as CLAIM, POD, STORAGE_CLASS,
};
use kelpie_api::pod::Pod;
use kelpie_client::testing::{Model, settle};
use kelpie_client::{Change, Object, View, Write};
use serde_json::{Value, json};

use super::claims::Claims;
use super::local::DefaultClass;
use super::reclaim::Volumes;
use super::*;
use crate::nodes::HOSTNAME;
use crate::scheduler::Scheduler;
use crate::testing::{Subject, any, condition, erase, find, for_seeds, pick, read};

/// Three nodes, the default class, and the controllers that storage involves.
struct Rig {
    model: Model,
    claims: Subject<Claims>,
    volumes: Subject<Volumes>,
    scheduler: Subject<Scheduler>,
}

fn keeps_every_binding(before: &View, change: &Change) {
    let holder = change.before().and_then(|old| old.cast::<Volume>()?.value.spec.claim_ref.as_ref());
    if let Some(claim) = holder.and_then(|holder| before.by_uid(&holder.uid)?.cast::<Claim>()) {
        let kept = change.after().and_then(|new| new.cast::<Volume>()).is_some_and(|new| new.is_bound_to(claim.meta));
        assert!(kept, "{change:?} was taken from a claim that exists");
    }
    if let Change::Removed(claim) = change {
        let mut users = before.list::<Pod>().filter(|pod| !pod.spec.node_name.is_empty()).flat_map(claims_of);
        assert!(!users.any(|used| used == claim.meta.key()), "{claim:?} was in use");
    }
}

fn binds_only_where_the_volumes_are(before: &View, change: &Change) {
    let Some(pod) = change.object().cast::<Pod>() else { return };
    let Some(node) = before.object(&NODE, &Key::cluster(pod.spec.node_name.clone())) else { return };
    for claim in claims_of(pod).map(|key| before.get::<Claim>(&key).unwrap()) {
        let volume = before.get::<Volume>(&Key::cluster(claim.spec.volume_name.clone())).unwrap();
        assert!(volume.is_bound_to(claim.meta) && volume.is_reachable_from(&node.meta));
    }
}

impl Rig {
    fn new() -> Self {
        let mut model = Model::default();
        model.create(&NAMESPACE, json!({"metadata": {"name": "default"}}));
        for name in ["a", "b", "c"] {
            let metadata = json!({"name": name, "labels": {HOSTNAME: name}});
            model.create(&NODE, json!({"metadata": metadata, "status": {"allocatable": {"pods": "99"}}}));
        }
        Subject::new(|| DefaultClass, &model).converge(&mut model);
        Self {
            claims: Subject::new(Claims::default, &model).obeying(keeps_every_binding),
            volumes: Subject::new(Volumes::default, &model).obeying(keeps_every_binding),
            scheduler: Subject::new(Scheduler::default, &model).obeying(binds_only_where_the_volumes_are),
            model,
        }
    }

    fn claim(&mut self, name: &str, class: Option<&str>, size: &str) -> Arc<Object> {
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        self.model.create(
            &CLAIM,
            json!({"metadata": {"name": name, "finalizers": ["kubernetes.io/pvc-protection"]}, "spec": spec}),
        )
    }

    fn volume(&mut self, name: &str, class: &str, size: &str, node: &str) -> Arc<Object> {
        let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
        let spec = json!({
            "storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        });
        self.model.create(
            &VOLUME,
            json!({"metadata": {"name": name, "finalizers": ["kubernetes.io/pv-protection"]}, "spec": spec}),
        )
    }

    fn pod(&mut self, name: &str, claim: &str, mut spec: Value) -> Arc<Object> {
        spec["volumes"] = json!([{"persistentVolumeClaim": {"claimName": claim}}]);
        self.model.create(&POD, json!({"metadata": {"name": name, "labels": {"app": "db"}}, "spec": spec}))
    }

    fn stumble(&mut self, random: &mut Rng) {
        self.claims.stumble(&mut self.model, random);
        self.volumes.stumble(&mut self.model, random);
        self.scheduler.stumble(&mut self.model, random);
    }

    fn settle(&mut self) {
        for _ in 0..3 {
            settle(&mut self.model, &mut [&mut self.claims, &mut self.volumes, &mut self.scheduler]);
            self.model.advance(Duration::from_secs(30));
        }
    }

    /// The pod's node, or else why it has none.
    fn fate(&self, pod: &str) -> String {
        let pod = read(&POD, pod, &self.model);
        let why_not = condition(&pod, "PodScheduled")["message"].text().replace("0/3 nodes are available: ", "");
        pod["spec"]["nodeName"].as_str().map_or(why_not, str::to_owned)
    }

    fn phase(&self, kind: &kelpie_api::Kind, name: &str) -> Value {
        read(kind, name, &self.model)["status"]["phase"].clone()
    }
}

#[test]
fn a_local_volume_is_made_for_the_first_pod_holds_later_ones_and_goes_with_its_claim() {
    let mut rig = Rig::new();
    let first = rig.pod("first", "data", json!({"nodeSelector": {HOSTNAME: "b"}}));
    rig.settle();
    assert_eq!(rig.fate("first"), "persistentvolumeclaim \"data\" not found.");
    let claim = rig.claim("data", None, "1Gi");
    rig.settle();
    erase(&first, &mut rig.model);
    let second = rig.pod("second", "data", json!({}));
    rig.settle();
    let volume = format!("pvc-{}", claim.meta.uid);
    assert_eq!((rig.fate("second").as_str(), rig.phase(&VOLUME, &volume)), ("b", json!("Bound")));

    rig.model.apply(&Write::delete(&claim));
    rig.pod("third", "data", json!({}));
    rig.settle();
    assert_eq!(rig.fate("third"), "persistentvolumeclaim \"data\" is being deleted.");
    erase(&second, &mut rig.model);
    rig.settle();
    assert!(find(&CLAIM, "data", &rig.model).is_none() && find(&VOLUME, &volume, &rig.model).is_none());
}

#[test]
fn a_claim_takes_the_smallest_volume_that_will_do_and_a_retained_one_is_not_reused() {
    let mut rig = Rig::new();
    for (name, class, size) in
        [("large", "", "9Gi"), ("small", "", "1Gi"), ("right", "", "3Gi"), ("other", "fast", "2Gi")]
    {
        rig.volume(name, class, size, "a");
    }
    for want in ["right", "large", ""] {
        let claim = rig.claim("data", Some(""), "2Gi");
        rig.settle();
        assert_eq!(read(&CLAIM, "data", &rig.model)["spec"]["volumeName"].text(), want);
        rig.model.apply(&Write::delete(&claim));
        rig.settle();
    }
    assert_eq!(["small", "right"].map(|name| rig.phase(&VOLUME, name)), ["Available", "Released"]);
}

#[test]
fn a_bound_volume_outlasts_a_delete_and_its_loss_shows_on_the_claim() {
    let mut rig = Rig::new();
    let volume = rig.volume("disk", "", "1Gi", "a");
    rig.claim("data", Some(""), "1Gi");
    rig.settle();
    rig.model.apply(&Write::delete(&volume));
    rig.settle();
    assert_eq!(rig.phase(&VOLUME, "disk"), "Bound");
    rig.model.merge(&volume, &json!({"metadata": {"finalizers": null}}));
    rig.settle();
    assert_eq!(rig.phase(&CLAIM, "data"), "Lost");
}

#[test]
fn pods_go_where_hand_made_volumes_are_and_one_pod_claims_are_not_shared() {
    let mut rig = Rig::new();
    let class = json!({"metadata": {"name": "disks"}, "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    rig.model.create(&STORAGE_CLASS, class);
    rig.volume("disk", "disks", "1Gi", "c");
    for name in ["one", "two"] {
        rig.claim(name, Some("disks"), "1Gi");
        rig.pod(name, name, json!({}));
    }
    rig.settle();
    assert_eq!(
        [rig.fate("one"), rig.fate("two")],
        ["c", "3 node(s) didn't find available persistent volumes to bind."]
    );

    let claim = find(&CLAIM, "one", &rig.model).unwrap();
    rig.model.merge(&claim, &json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    rig.pod("rival", "one", json!({}));
    rig.settle();
    assert!(rig.fate("rival").contains("ReadWriteOncePod"));
    erase(&find(&POD, "one", &rig.model).unwrap(), &mut rig.model);
    rig.settle();
    assert_eq!(rig.fate("rival"), "c");
}

#[test]
fn pods_that_must_stay_apart_get_their_volumes_on_different_nodes() {
    let mut rig = Rig::new();
    let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": "db"}}});
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    for name in ["0", "1", "2"] {
        rig.claim(name, Some("local"), "1Gi");
        rig.pod(name, name, apart.clone());
    }
    rig.settle();
    assert_eq!(["0", "1", "2"].map(|pod| rig.fate(pod)), ["a", "b", "c"]);
}

#[test]
fn no_volume_serves_two_claims_or_is_lost_in_use_whatever_crashes() {
    for_seeds(30, |random| {
        let mut rig = Rig::new();
        for serial in (0..40).map(|serial| serial.to_string()) {
            match (random.u8(..9), any(&CLAIM, &rig.model, random), any(&POD, &rig.model, random)) {
                (0, Some(claim), _) => _ = rig.model.apply(&Write::delete(&claim)),
                (1, _, Some(pod)) => erase(&pod, &mut rig.model),
                (2..5, Some(claim), _) => _ = rig.pod(&serial, &claim.meta.name, json!({})),
                (5, ..) => _ = rig.volume(&serial, pick(random, &["", "local"]), "1Gi", pick(random, &["a", "b"])),
                _ => _ = rig.claim(&serial, pick(random, &[Some(""), Some("local")]), "1Gi"),
            }
            rig.stumble(random);
        }
        rig.settle();
        rig.claims.converge(&mut rig.model);
        rig.volumes.converge(&mut rig.model);
        let view = rig.model.view();
        let spare =
            view.list::<Volume>().any(|one| one.spec.storage_class_name.is_empty() && one.status.phase == "Available");
        for claim in view.list::<Claim>().filter(|claim| !claim.meta.is_terminating()) {
            let volumes = view.list::<Volume>().filter(|volume| volume.is_bound_to(claim.meta)).count();
            assert_eq!(volumes, usize::from(claim.status.phase == "Bound"));
            let users: Vec<_> =
                view.list::<Pod>().filter(|pod| claims_of(*pod).any(|key| key == claim.meta.key())).collect();
            let can_be_served = if claim.class(view).is_some() { !users.is_empty() } else { spare };
            assert!(volumes == 1 || !can_be_served, "{:?} waits", claim.object);
            assert!(volumes == 0 || users.iter().all(|pod| !pod.spec.node_name.is_empty()), "{users:?} wait");
        }
    });
}
