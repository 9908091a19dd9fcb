//! What the actor loop promises the author of a controller, against a real API server.

use std::sync::atomic::{AtomicUsize, Ordering};

use kelpie_api::{Key, kinds};
use kelpie_client::{Change, Controller, Election, Manager, Now, Plan, Subscription, View, Wake, Write};
use rustix::process::Signal;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::harness::{Cluster, name, until};

/// Keeps as many Secrets as a ConfigMap's label `copies` asks for. It only ever adds, so a single plan
/// from a stale view would leave a surplus for good.
struct Copier;

static COPIER_PANICS: AtomicUsize = AtomicUsize::new(0);

impl Controller for Copier {
    type Key = Key;
    const NAME: &'static str = "copier";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<Key>) {
        assert_ne!(change.object().meta.name, "breaks-observe");
        wake.itself_or_controller(&kinds::CONFIG_MAP, change);
    }

    fn plan(&mut self, key: &Key, view: &View, _: Now) -> Plan {
        if key.name == "breaks-plan" {
            COPIER_PANICS.fetch_add(1, Ordering::Relaxed);
            panic!("on purpose");
        }
        let Some(map) = view.object(&kinds::CONFIG_MAP, key) else { return Plan::default() };
        let wanted: usize = map.meta.labels.get("copies").map_or(0, |copies| copies.parse().unwrap());
        let secret =
            json!({"metadata": {"generateName": format!("{}-", key.name), "ownerReferences": [map.as_controller()]}});
        let is_short = view.dependents(&map.meta.uid).count() < wanted;
        is_short.then(|| Write::create(&kinds::SECRET, &key.namespace, secret).while_alive(map)).into_iter().collect()
    }
}

/// Runs a manager beside `test`.
fn with_copier(cluster: &Cluster, test: impl FnOnce()) {
    let election = Election { lease: Key::new("default", "copier"), holder: "test".to_owned() };
    let manager = Manager::new(cluster.client.clone(), "copier", election)
        .watch(Subscription::to(&kinds::CONFIG_MAP))
        .watch(Subscription::to(&kinds::SECRET).metadata_only())
        .controller(|| Copier);
    let (stop, api) = (CancellationToken::new(), (**cluster).clone());
    std::thread::scope(|scope| {
        let _stop_even_on_failure = stop.clone().drop_guard();
        scope.spawn(move || api.block_on(manager.run(stop)));
        test();
    });
}

fn ask_for(cluster: &Cluster, map: &str, copies: usize) {
    cluster.create(&kinds::CONFIG_MAP, &json!({"metadata": {"name": map, "labels": {"copies": copies.to_string()}}}));
}

fn copies_of(cluster: &Cluster, map: &str) -> usize {
    cluster.list(&kinds::SECRET).iter().filter(|secret| name(secret).starts_with(map)).count()
}

#[test]
fn one_bad_object_stops_no_other() {
    let cluster = Cluster::start(&["--nodes=0"]);
    with_copier(&cluster, || {
        ask_for(&cluster, "before", 3);
        until("the first copies", || copies_of(&cluster, "before") == 3);
        ask_for(&cluster, "breaks-observe", 1);
        ask_for(&cluster, "breaks-plan", 1);
        ask_for(&cluster, "after", 20);
        until("the bad key to be tried again", || COPIER_PANICS.load(Ordering::Relaxed) >= 2);
        until("the later copies", || copies_of(&cluster, "after") >= 20);
    });
    assert_eq!(cluster.list(&kinds::SECRET).len(), 23);
}

#[test]
fn unanswered_writes_never_lead_to_a_surplus() {
    const COPIES: usize = 150;
    let cluster = Cluster::start(&["--nodes=0"]);
    with_copier(&cluster, || {
        ask_for(&cluster, "map", COPIES);
        for (round, service) in ["apiserver-0", "store-0", "apiserver-0"].into_iter().enumerate() {
            until("some more copies", || copies_of(&cluster, "map") > round * COPIES / 4);
            let killed = cluster.signal(service, Signal::KILL);
            until("a new process", || cluster.pid(service).is_some_and(|pid| pid != killed));
        }
        until("all copies", || copies_of(&cluster, "map") >= COPIES);
    });
    assert_eq!(copies_of(&cluster, "map"), COPIES);
}
