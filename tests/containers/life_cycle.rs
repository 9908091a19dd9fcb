//! What pods can ask of a node. The cases share one cluster and run side by side, so none may hold up another.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use kelpie_api::json::Json;
use kelpie_api::{Kind, kinds};
use serde_json::{Value, json};

use super::{container, fetch};
use crate::harness::{BUSYBOX, RealCluster, assert_contains, is_ready, name, succeeds, until, wait_for};

/// Serves the container's whole file system, until the stop signal.
const SERVE: &str = "httpd -p 8080 -h /; trap 'exit 0' TERM; sleep 3600 & wait";

/// A container that runs a script. `more` holds further fields.
fn shell(name: &str, script: &str, mut more: Value) -> Value {
    for (field, value) in [("name", json!(name)), ("image", json!(BUSYBOX)), ("command", json!(["sh", "-c", script]))] {
        more.object_mut().entry(field).or_insert(value);
    }
    more
}

struct Bench(RealCluster);

impl Bench {
    fn put(&self, kind: &Kind, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version()), json!(kind.kind));
        object["metadata"] = json!({"name": name, "labels": {"case": name}});
        self.0.create(kind, &object);
    }

    fn run(&self, name: &str, main: Value, mut spec: Value) {
        spec["containers"] = json!([main]);
        self.put(&kinds::POD, name, json!({"spec": spec}));
    }

    #[track_caller]
    fn when(&self, pod: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{pod}: {what}"), || self.0.get(&kinds::POD, pod).filter(&test))
    }

    #[track_caller]
    fn waits(&self, pod: &str, reason: &str, cause: &str) {
        self.when(pod, reason, |pod| {
            let waiting = &container(pod)["state"]["waiting"];
            waiting["reason"] == reason && waiting["message"].text().contains(cause)
        });
    }

    /// How the pod's container ended.
    #[track_caller]
    fn ends(&self, pod: &str, phase: &str) -> Value {
        let pod = self.when(pod, "an end", |pod| matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed"));
        assert_eq!(pod["status"]["phase"], phase, "{pod}");
        container(&pod)["state"]["terminated"].clone()
    }

    #[track_caller]
    fn has_event(&self, pod: &str, reason: &str) {
        let is_it = |event: &Value| event["involvedObject"]["name"] == pod && event["reason"] == reason;
        until(&format!("{pod}: the Event {reason}"), || self.0.list(&kinds::EVENT).iter().any(is_it));
    }

    fn remove(&self, pod: &str) {
        self.0.delete(&kinds::POD, pod);
        until(&format!("{pod} to go"), || self.0.get(&kinds::POD, pod).is_none());
    }

    /// A folder on the host, and a volume of it named `shared`.
    fn shared(&self, case: &str) -> (PathBuf, Value) {
        let folder = self.0.data_dir().with_file_name(case);
        fs::create_dir(&folder).unwrap();
        let volumes = json!([{"name": "shared", "hostPath": {"path": folder, "type": "Directory"}}]);
        (folder, volumes)
    }
}

fn at(volume: &str) -> Value {
    json!({"name": volume, "mountPath": format!("/{volume}")})
}

fn containers_start_and_stop_in_order(bench: &Bench) {
    let (folder, volumes) = bench.shared("order");
    let note = |word: &str| format!("echo {word} >>/shared/log");
    let hook = |word: &str| json!({"exec": {"command": ["sh", "-c", note(word)]}});
    let lasting = |word: &str| format!("trap '{}; exit 0' TERM; touch /tmp/up; sleep 3600 & wait", note(word));
    let up = json!({"exec": {"command": ["ls", "/tmp/up"]}, "timeoutSeconds": 30, "failureThreshold": 30});
    let mounts = json!([at("shared")]);
    let sidecar = json!({"restartPolicy": "Always", "volumeMounts": mounts, "startupProbe": up, "lifecycle": {"postStart": hook("side")}});
    let main = json!({"volumeMounts": mounts, "readinessProbe": up, "lifecycle": {"postStart": hook("post"), "preStop": hook("pre")}});
    let init =
        [shell("side", &lasting("side-stop"), sidecar), shell("init", &note("init"), json!({"volumeMounts": mounts}))];
    let spec = json!({"volumes": volumes, "initContainers": init, "terminationGracePeriodSeconds": 600});
    bench.run("order", shell("main", &lasting("stop"), main), spec);
    bench.when("order", "ready", is_ready);
    bench.remove("order");
    assert_eq!(fs::read_to_string(folder.join("log")).unwrap(), "side\ninit\npost\npre\nstop\nside-stop\n");
}

fn probes_withdraw_and_restart(bench: &Bench) {
    let (folder, volumes) = bench.shared("probes");
    let probe = |file: &str| json!({"httpGet": {"port": 8080, "path": format!("/shared/{file}")}, "periodSeconds": 1, "timeoutSeconds": 30});
    let startup = json!({"tcpSocket": {"port": 8080}, "failureThreshold": 30});
    let main = json!({"volumeMounts": [at("shared")], "startupProbe": startup, "readinessProbe": probe("ready"), "livenessProbe": probe("alive")});
    ["ready", "alive"].into_iter().for_each(|file| fs::write(folder.join(file), "").unwrap());
    bench.run("probes", shell("main", SERVE, main), json!({"volumes": volumes}));
    bench.when("probes", "ready", is_ready);
    fs::remove_file(folder.join("ready")).unwrap();
    assert_eq!(container(&bench.when("probes", "unready", |pod| !is_ready(pod)))["restartCount"], 0);
    fs::remove_file(folder.join("alive")).unwrap();
    bench.when("probes", "a restart", |pod| container(pod)["restartCount"].int() > 0);
    bench.has_event("probes", "Unhealthy");
}

fn configuration_is_awaited_and_kept_fresh(bench: &Bench) {
    let labels = json!({"downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}});
    let volumes = json!([
        {"name": "config", "projected": {"sources": [{"configMap": {"name": "settings"}}, labels]}},
        {"name": "scratch", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
    ]);
    let main = json!({
        "env": [
            {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "words", "key": "word"}}},
            {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        "volumeMounts": [
            at("config"),
            {"name": "config", "mountPath": "/single", "subPath": "color"},
            {"name": "scratch", "mountPath": "/out", "subPathExpr": "deep/$(WORD)"},
        ],
        "securityContext": {"runAsUser": 1000, "readOnlyRootFilesystem": true},
    });
    let script = format!("echo $(WORD) $IP `id -u` >/out/seen; {SERVE}");
    bench.run("config", shell("main", &script, main), json!({"volumes": volumes}));
    bench.waits("config", "ContainerCreating", "configmap \"settings\" not found");
    bench.has_event("config", "FailedMount");
    bench.put(&kinds::CONFIG_MAP, "settings", json!({"data": {"color": "red"}}));
    bench.waits("config", "CreateContainerConfigError", "secret \"words\" not found");
    bench.put(&kinds::SECRET, "words", json!({"stringData": {"word": "kelp"}}));
    let pod = bench.when("config", "ready", is_ready);
    let read = |path: &str| wait_for(path, || fetch(&pod, path));
    assert_eq!(read("/out/seen"), format!("kelp {} 1000", pod["status"]["podIP"].text()));
    assert_eq!(read("/config/labels"), "case=\"config\"");
    assert_eq!(read("/var/run/secrets/kubernetes.io/serviceaccount/token").split('.').count(), 3);
    bench.0.patch(&kinds::CONFIG_MAP, "settings", &json!({"data": {"color": "blue"}}));
    until("the new color", || read("/config/color") == "blue");
    assert_eq!(read("/single"), "red", "a subPath keeps what it was given");
}

fn a_sub_path_stays_in_its_volume(bench: &Bench) {
    let (outside, _) = bench.shared("outside");
    let link = shell("link", &format!("ln -s {} /v/door", outside.display()), json!({"volumeMounts": [at("v")]}));
    let main =
        shell("main", "true", json!({"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "door/new"}]}));
    bench.run("escape", main, json!({"volumes": [{"name": "v", "emptyDir": {}}], "initContainers": [link]}));
    bench.waits("escape", "CreateContainerConfigError", "leads out of the volume");
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

fn secrets_stay_off_the_disk(bench: &Bench) {
    bench.put(&kinds::SECRET, "key", json!({"stringData": {"key": "kelp"}}));
    let script = "(stat -f -c %T /key; cat /key/key) >/dev/termination-log";
    let spec = json!({"restartPolicy": "Never", "volumes": [{"name": "key", "secret": {"secretName": "key"}}]});
    bench.run("secret", shell("main", script, json!({"volumeMounts": [at("key")]})), spec);
    assert_eq!(bench.ends("secret", "Succeeded")["message"], "tmpfs\nkelp");
}

fn a_volumes_data_goes_only_when_it_should(bench: &Bench) {
    let (claims, volumes) = (&kinds::PERSISTENT_VOLUME_CLAIM, &kinds::PERSISTENT_VOLUME);
    let append_to_each = |claims: &[&str]| {
        let volume = |claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
        let mount = |claim| json!({"name": claim, "mountPath": format!("/v/{claim}"), "subPath": "inner"});
        let script = "for v in /v/*; do printf x >>$v/f; done; cat /v/*/f >/dev/termination-log";
        let main = shell("main", script, json!({"volumeMounts": Value::from_iter(claims.iter().map(mount))}));
        bench.run(
            "claim",
            main,
            json!({"restartPolicy": "Never", "volumes": Value::from_iter(claims.iter().map(volume))}),
        );
        let all_files = bench.ends("claim", "Succeeded")["message"].take();
        bench.remove("claim");
        all_files
    };
    let all = ["unlabelled", "retained", "plain"];
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}});
    all.iter().for_each(|name| bench.put(claims, name, claim.clone()));
    assert_eq!(append_to_each(&all), "xxx");
    let [unlabelled, retained, plain] =
        all.map(|claim| bench.0.get(claims, claim).unwrap()["spec"]["volumeName"].text().to_owned());
    let has_data = |volume: &str| bench.0.node_dir("node-0").join("volumes").join(volume).exists();

    bench.0.patch(volumes, &unlabelled, &json!({"metadata": {"labels": null}}));
    bench.0.patch(volumes, &retained, &json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}));
    bench.0.delete(claims, "retained");
    bench.0.delete(volumes, &retained);
    until("the retained volume to go", || bench.0.get(volumes, &retained).is_none());
    // The agent takes changes in order, so once it has acted on this one it has seen those above.
    bench.0.delete(claims, "plain");
    until("the folder to go", || !has_data(&plain));
    assert_eq!(append_to_each(&["unlabelled"]), "xx");
    assert!(has_data(&retained));
}

fn failures_say_why(bench: &Bench) {
    bench.run(
        "crash",
        shell("main", "echo oops; exit 3", json!({"terminationMessagePolicy": "FallbackToLogsOnError"})),
        json!({}),
    );
    bench.run("typo", shell("main", "", json!({"command": ["/missing"]})), json!({"restartPolicy": "Never"}));
    bench.run("root", shell("main", "true", json!({"securityContext": {"runAsNonRoot": true}})), json!({}));
    bench.run(
        "overdue",
        shell("main", "sleep 3600", json!({})),
        json!({"activeDeadlineSeconds": 5, "terminationGracePeriodSeconds": 1}),
    );

    bench.waits("crash", "CrashLoopBackOff", "restarting failed container=main");
    let last = container(&bench.0.get(&kinds::POD, "crash").unwrap())["lastState"]["terminated"].clone();
    assert_eq!((&last["exitCode"], &last["message"]), (&json!(3), &json!("oops\n")));
    bench.has_event("crash", "BackOff");
    assert_contains(&bench.ends("typo", "Failed").to_string(), &["StartError", "/missing"]);
    bench.waits("root", "CreateContainerConfigError", "will run as root");
    bench.ends("overdue", "Failed");
    assert_eq!(bench.0.get(&kinds::POD, "overdue").unwrap()["status"]["reason"], "DeadlineExceeded");
}

fn a_missing_image_heals_when_it_arrives(bench: &Bench) {
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/late:1", registry.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in registry.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]).and_then(|_| {
                client.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            });
        }
    });
    bench.run("late", shell("main", "true", json!({"image": image})), json!({"restartPolicy": "Never"}));
    bench.waits("late", "ImagePullBackOff", &image);
    succeeds(Command::new("docker").args(["tag", BUSYBOX, &image]));
    bench.0.load(&image);
    bench.ends("late", "Succeeded");
    succeeds(Command::new("docker").args(["image", "remove", &image]));
}

fn a_pod_may_share_the_hosts_network(bench: &Bench) {
    let main = shell("main", "readlink /proc/self/ns/net >/dev/termination-log", json!({}));
    bench.run("host", main, json!({"hostNetwork": true, "restartPolicy": "Never"}));
    assert_eq!(
        bench.ends("host", "Succeeded")["message"].text().trim(),
        fs::read_link("/proc/self/ns/net").unwrap().to_str().unwrap()
    );
}

fn lives(runtime: &str) {
    let bench = Bench(RealCluster::start(runtime, &["--nodes=1"]));
    let cases = [
        containers_start_and_stop_in_order,
        probes_withdraw_and_restart,
        configuration_is_awaited_and_kept_fresh,
        a_sub_path_stays_in_its_volume,
        secrets_stay_off_the_disk,
        a_volumes_data_goes_only_when_it_should,
        failures_say_why,
        a_missing_image_heals_when_it_arrives,
        a_pod_may_share_the_hosts_network,
    ];
    std::thread::scope(|scope| {
        for case in cases {
            let bench = &bench;
            scope.spawn(move || case(bench));
        }
    });

    let (pods, node_dir) = (bench.0.list(&kinds::POD), bench.0.node_dir("node-0"));
    pods.iter().for_each(|pod| bench.0.delete(&kinds::POD, name(pod)));
    bench.0.settled(0);
    until("all containers to go", || pods.iter().all(|pod| bench.0.count_containers(pod) == 0));
    let files = |folder: &str| fs::read_dir(node_dir.join(folder)).into_iter().flatten().count();
    until("all files to go", || files("pods") + files("logs") == 0);
    assert!(!fs::read_to_string("/proc/self/mountinfo").unwrap().contains(node_dir.to_str().unwrap()));
}

#[test]
#[ignore = "needs root, Docker and busybox-static"]
fn pods_live_and_leave_nothing_on_docker() {
    lives("docker");
}

#[test]
#[ignore = "needs root, containerd, the CNI plugins, Docker and busybox-static"]
fn pods_live_and_leave_nothing_on_containerd() {
    lives("cri");
}
