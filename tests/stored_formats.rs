//! Every version opens what earlier ones stored. Each folder of `fixtures` holds a data folder (`data.tar.gz`), a
//! `backup` of it, and some of the `objects.json` that were in both.
//!
//! A fixture holds no private key, and nothing that expires: its CA lasts until the year 4096, and has a key that
//! anybody can work out.

use std::fs;
use std::path::Path;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use kelpie_store::Backup;
use serde_json::{Value, json};

use crate::harness::{Cluster, checkout, config_map, deployment, name, overlaid, succeeds, until};

const ORANGE: Kind = Kind::namespaced("example.com", "v1", "Orange", "oranges");
const ADDRESS: &str = "10.96.7.7";
const PODS: usize = 3;

/// The P-256 key whose secret is the number 1, so that its public half is the curve's base point.
fn known_key() -> String {
    const PKCS8_HEAD: &str = "308187020100301306072a8648ce3d020106082a8648ce3d030107046d306b0201010420";
    const X: &str = "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296";
    const Y: &str = "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5";
    let hex = format!("{PKCS8_HEAD}{:064x}a14403420004{X}{Y}", 1);
    let der: Vec<u8> = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    let label = "PRIVATE KEY";
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
}

fn has_key(contents: &[u8]) -> bool {
    String::from_utf8_lossy(contents).contains("PRIVATE KEY")
}

fn service(name: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {"clusterIP": ADDRESS, "selector": {"app": "web"}, "ports": [{"port": 80}]}})
}

fn back_up(cluster: &Cluster, file: &Path, edit: impl Fn(&str, &mut Vec<u8>)) {
    succeeds(cluster.kelpie(&["backup"]).arg(file));
    let mut backup = Backup::read(file).unwrap();
    backup.files.iter_mut().for_each(|(name, contents)| edit(name, contents));
    backup.write(file).unwrap();
}

/// A restore gives the cluster the lasting CA, and puts all that it holds so far in a snapshot.
fn restore_under_lasting_authority(cluster: &mut Cluster, file: &Path) {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
    let certificate = authority.self_signed(&rcgen::KeyPair::from_pem(&known_key()).unwrap()).unwrap().pem();
    back_up(cluster, file, |name, contents| match name {
        "ca.crt" => *contents = certificate.clone().into(),
        "ca.key" => *contents = known_key().into(),
        _ => {}
    });
    cluster.stop();
    succeeds(cluster.kelpie(&["restore"]).arg(file));
    cluster.start_again();
}

fn make(fixture: &Path) {
    fs::create_dir(fixture).expect("a fixture is never replaced");
    let mut cluster = Cluster::start(&["--nodes=1"]);
    cluster.create(&kinds::DEPLOYMENT, &deployment("web", 2, "app:1"));
    cluster.create(&kinds::SERVICE, &service("web"));
    cluster.create(&kinds::SECRET, &json!({"metadata": {"name": "bytes"}, "data": {"bytes": "AP8="}}));
    ["changed", "deleted"].iter().for_each(|name| _ = cluster.create(&kinds::CONFIG_MAP, &config_map(name)));
    restore_under_lasting_authority(&mut cluster, &fixture.join("backup"));

    // These are only in the log.
    cluster.patch(&kinds::CONFIG_MAP, "changed", &json!({"data": {"word": "海藻"}}));
    cluster.delete(&kinds::CONFIG_MAP, "deleted");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Orange", "plural": "oranges"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
    let definition = json!({"metadata": {"name": "oranges.example.com"}, "spec": spec});
    cluster.create(&kinds::CUSTOM_RESOURCE_DEFINITION, &definition);
    let orange =
        json!({"apiVersion": "example.com/v1", "kind": "Orange", "metadata": {"name": "a"}, "spec": {"pips": 0}});
    cluster.create(&ORANGE, &orange);
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}});
    let stateful = json!({"kind": "StatefulSet", "spec": {"volumeClaimTemplates": [claim]}});
    cluster.create(&kinds::STATEFUL_SET, &overlaid(deployment("db", 1, "app:1"), &stateful));
    cluster.settled(PODS);

    let workloads =
        [kinds::DEPLOYMENT, kinds::REPLICA_SET, kinds::STATEFUL_SET, kinds::CONTROLLER_REVISION, kinds::POD];
    let others = [kinds::SERVICE, kinds::SECRET, kinds::CONFIG_MAP, kinds::PERSISTENT_VOLUME_CLAIM, ORANGE];
    let mut objects = json!({});
    for kind in workloads.iter().chain(&others) {
        for object in cluster.list(kind).iter().filter(|object| name(object) != "kube-root-ca.crt") {
            let lasting = json!({"uid": object["metadata"]["uid"], "spec": object["spec"], "data": object["data"]});
            objects[kind.path("default", name(object))] = lasting;
        }
    }
    fs::write(fixture.join("objects.json"), format!("{objects:#}\n")).unwrap();
    back_up(&cluster, &fixture.join("backup"), |_, contents| {
        if has_key(contents) {
            contents.clear();
        }
    });
    cluster.stop();
    for file in fs::read_dir(cluster.data_dir().join("pki")).unwrap().map(|entry| entry.unwrap().path()) {
        if has_key(&fs::read(&file).unwrap()) {
            fs::write(file, "").unwrap();
        }
    }
    let mut tar = Command::new("tar");
    tar.args(["--create", "--gzip", "--owner=0", "--group=0", "--exclude=./logs", "--exclude=./replaced", "--file"]);
    succeeds(tar.arg(fixture.join("data.tar.gz")).arg("--directory").arg(cluster.data_dir()).arg("."));
}

/// A later version may add fields, such as new defaults.
fn includes(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| includes(&found[name], field)),
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(found, wanted)| includes(found, wanted))
        }
        _ => found == wanted,
    }
}

/// Starts the cluster whose folder `unpack` makes. It must have the same objects and the same pods, and carry on.
fn check(fixture: &Path, unpack: impl Fn(&Cluster)) {
    let mut cluster = Cluster::unstarted();
    unpack(&cluster);
    for key in ["pki/ca.key", "pki/token.key"].map(|file| cluster.data_dir().join(file)) {
        assert_eq!(fs::read(&key).unwrap(), b"", "{key:?}");
        fs::write(key, known_key()).unwrap();
    }
    cluster.start_with(&[]);

    // Once both controllers have acted, they would have replaced any pod that they no longer recognise.
    cluster.patch(&kinds::DEPLOYMENT, "web", &json!({"spec": {"revisionHistoryLimit": 99}}));
    cluster.patch(&kinds::STATEFUL_SET, "db", &json!({"spec": {"revisionHistoryLimit": 99}}));
    for (kind, name) in [(kinds::DEPLOYMENT, "web"), (kinds::STATEFUL_SET, "db")] {
        until(&format!("{name} to be up to date"), || {
            let set = cluster.get(&kind, name).unwrap();
            set["status"]["observedGeneration"] == 2 && set["status"]["updatedReplicas"] == set["spec"]["replicas"]
        });
        cluster.patch(&kind, name, &json!({"spec": {"revisionHistoryLimit": 10}}));
    }
    cluster.settled(PODS);

    let objects: Value = serde_json::from_slice(&fs::read(fixture.join("objects.json")).unwrap()).unwrap();
    assert!(objects.entries().count() > PODS);
    for (path, wanted) in objects.entries() {
        let mut found = cluster.read(path).unwrap_or_else(|| panic!("{path} of {fixture:?} is gone"));
        found["uid"] = found["metadata"]["uid"].clone();
        assert!(includes(&found, wanted), "{path} of {fixture:?} was {wanted}, and is {found}");
    }
    assert_eq!(cluster.get(&kinds::CONFIG_MAP, "deleted"), None);
    let refusal = cluster.refusal(Method::POST, &kinds::SERVICE.path("default", ""), &service("twin"));
    assert!(refusal.message.contains(ADDRESS), "the address is still taken: {refusal}");
}

fn check_both_forms(fixture: &Path) {
    assert!(!has_key(&fs::read(fixture.join("backup")).unwrap()));
    check(fixture, |cluster| _ = succeeds(cluster.kelpie(&["restore"]).arg(fixture.join("backup"))));
    check(fixture, |cluster| {
        fs::create_dir(cluster.data_dir()).unwrap();
        let mut tar = Command::new("tar");
        succeeds(tar.args(["--extract", "--file"]).arg(fixture.join("data.tar.gz")).current_dir(cluster.data_dir()));
    });
}

#[test]
fn what_earlier_versions_stored_still_opens() {
    let fixtures: Vec<_> = fs::read_dir(checkout().join("tests/fixtures")).unwrap().collect();
    assert!(!fixtures.is_empty());
    fixtures.into_iter().for_each(|fixture| check_both_forms(&fixture.unwrap().path()));
}

/// With `KELPIE_NEW_FIXTURE`, it is kept in that folder.
#[test]
fn this_version_makes_a_fixture_that_opens() {
    let scratch = tempfile::tempdir().unwrap();
    let fixture = std::env::var_os("KELPIE_NEW_FIXTURE").map_or(scratch.path().join("fixture"), Into::into);
    make(&fixture);
    check_both_forms(&fixture);
}
