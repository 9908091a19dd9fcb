//! Whole applications, reached through Services and DNS. Every client is a pod, which has no route out.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use kelpie_api::json::Json;
use kelpie_api::{Resource, kinds};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::harness::{BUSYBOX, RealCluster, assert_contains, deployment, is_ready, succeeds, until, wait_for};
use crate::operators::redis::Redis;
use crate::operators::{self, redis};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn kubectl(cluster: &RealCluster, words: &str) -> String {
    succeeds(cluster.command("kubectl").args(words.split(' ')))
}

fn start_pod(cluster: &RealCluster, name: &str, script: &str) {
    let main = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    cluster.create(
        &kinds::POD,
        &json!({"metadata": {"name": name}, "spec": {"containers": [main], "terminationGracePeriodSeconds": 1}}),
    );
    until(name, || cluster.get(&kinds::POD, name).is_some_and(|pod| is_ready(&pod)));
}

/// What a pod gets for a URL: the page, or why there is none.
fn get_from(cluster: &RealCluster, pod: &str, url: &str) -> String {
    let output =
        cluster.command("kubectl").args(["exec", pod, "--", "timeout", "20", "wget", "-qO-", url]).output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned()
}

fn a_two_tier_chart_keeps_its_data(cluster: &RealCluster) {
    let redis = cluster.load_programs("redis", &["redis-server", "redis-cli"]);
    let mut install = cluster.command("helm");
    install.args([
        "install",
        "visits",
        "--wait",
        "--timeout=3m",
        "--set",
        &format!("web.image={BUSYBOX},redis.image={redis},greeting=Hi"),
    ]);
    succeeds(install.arg(repository().join("deploy/charts/visits")));
    let visit = || {
        wait_for("a page", || Some(get_from(cluster, "client", "http://visits")).filter(|page| page.starts_with("Hi")))
    };
    assert_eq!([visit(), visit()], ["Hi, visitor 1", "Hi, visitor 2"]);
    kubectl(cluster, "delete pod visits-redis-0");
    assert_eq!(visit(), "Hi, visitor 3");
}

fn an_operator_takes_a_real_backup(cluster: &RealCluster) {
    let image = cluster.load_programs("redis", &["redis-server", "redis-cli"]);
    let _operator =
        operators::start(cluster, &Redis::KIND, redis::operate(cluster.client.clone(), CancellationToken::new()));
    cluster.create(&Redis::KIND, &json!({"metadata": {"name": "cache"}, "spec": {"image": image, "replicas": 1}}));
    until("the database", || cluster.get(&Redis::KIND, "cache").unwrap()["status"]["phase"] == "Ready");
    kubectl(cluster, "exec cache-0 -- redis-cli set motto herd-them-all");
    cluster.delete(&Redis::KIND, "cache");
    until("the last backup", || cluster.get(&Redis::KIND, "cache").is_none());

    let restore = "redis-server --dir /backups --dbfilename $(ls /backups) --daemonize yes; until redis-cli -e get motto; do sleep 0.1; done";
    let main = json!({"name": "main", "image": image, "command": ["sh", "-c", restore], "volumeMounts": [{"name": "backups", "mountPath": "/backups"}]});
    let volume = json!({"name": "backups", "persistentVolumeClaim": {"claimName": "cache-backups"}});
    let spec = json!({"containers": [main], "volumes": [volume], "restartPolicy": "Never"});
    cluster.create(&kinds::POD, &json!({"metadata": {"name": "restore"}, "spec": spec}));
    until("the restore", || cluster.get(&kinds::POD, "restore").unwrap()["status"]["phase"] == "Succeeded");
    assert_contains(&kubectl(cluster, "logs restore"), &["herd-them-all"]);
}

fn web(name: &str, strategy: &Value) -> Value {
    let mut web = deployment(name, 2, BUSYBOX);
    web["spec"]["strategy"] = strategy.clone();
    web["spec"]["template"]["spec"]["containers"][0].object_mut().extend([
        (
            "command".to_owned(),
            json!([
                "sh",
                "-c",
                "echo $VERSION > /tmp/index.html; httpd -p 8080 -h /tmp; trap exit TERM; sleep 3600 & wait"
            ]),
        ),
        ("env".to_owned(), json!([{"name": "VERSION", "value": "v1"}])),
        ("readinessProbe".to_owned(), json!({"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10})),
    ]);
    web
}

fn expose(cluster: &RealCluster, name: &str) {
    let spec = json!({"selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]});
    cluster.create(&kinds::SERVICE, &json!({"metadata": {"name": name}, "spec": spec}));
}

fn rollouts_fail_no_request(cluster: &RealCluster) {
    for (name, strategy) in [
        ("rolling", json!({"type": "RollingUpdate"})),
        (
            "blue-green",
            json!({"type": "BlueGreen", "blueGreen": {"activeService": "blue-green", "scaleDownDelaySeconds": 1}}),
        ),
        ("canary", json!({"type": "Canary", "canary": {"steps": [{"setWeight": 50}, {"pause": {"duration": 1}}]}})),
    ] {
        expose(cluster, name);
        cluster.create(&kinds::DEPLOYMENT, &web(name, &strategy));
        kubectl(cluster, &format!("rollout status deployment/{name} --timeout=3m"));
        let (user, request) = (format!("{name}-user"), format!("timeout 20 wget -qO- http://{name}"));
        start_pod(
            cluster,
            &user,
            &format!(
                "until {request} 2>/dev/null; do sleep 0.1; done; while sleep 0.02; do {request} || echo failed; done"
            ),
        );
        until("the first answer", || kubectl(cluster, &format!("logs {user}")).contains("v1"));

        kubectl(cluster, &format!("set env deployment/{name} VERSION=v2"));
        until("the old pods to be gone", || {
            let pods = cluster.list(&kinds::POD).into_iter().filter(|pod| pod["metadata"]["labels"]["app"] == name);
            pods.map(|pod| pod["spec"]["containers"][0]["env"][0]["value"] == "v2").collect::<Vec<_>>() == [true; 2]
        });
        let answers = kubectl(cluster, &format!("logs {user}"));
        assert!(
            answers.ends_with("v2\n") && answers.lines().all(|line| ["v1", "v2"].contains(&line)),
            "{name}: {answers}"
        );
        kubectl(cluster, &format!("delete --wait=false pod/{user} deployment/{name}"));
    }
}

fn a_service_follows_readiness_and_leads_a_pod_to_itself(cluster: &RealCluster) {
    expose(cluster, "alone");
    let mut alone = web("alone", &json!({}));
    alone["spec"]["replicas"] = json!(1);
    cluster.create(&kinds::DEPLOYMENT, &alone);
    until("its own page", || get_from(cluster, "deployment/alone", "http://alone.default.svc.cluster.local") == "v1");
    kubectl(cluster, "exec deployment/alone -- rm /tmp/index.html");
    until("a refusal", || get_from(cluster, "client", "http://alone").contains("refused"));
    assert_contains(&get_from(cluster, "client", "http://absent"), &["bad address"]);
}

fn an_ingress_controller_routes_to_a_canary(cluster: &RealCluster) {
    let traefik = cluster.load_programs("traefik", &["traefik"]);
    for file in ["traefik.yaml", "shop.yaml"] {
        let written = fs::read_to_string(repository().join("deploy/ingress").join(file)).unwrap();
        fs::write(
            cluster.data_dir().with_file_name(file),
            written.replace("traefik:v3", &traefik).replace("busybox:1.37", BUSYBOX),
        )
        .unwrap();
        kubectl(cluster, &format!("apply -f {file}"));
    }
    let pages = || ["/", "/canary/"].map(|path| get_from(cluster, "client", &format!("http://traefik{path}")));
    kubectl(cluster, "rollout status deployment/shop --timeout=3m");
    until("the first version", || pages()[0] == "v1");
    kubectl(cluster, "set env deployment/shop VERSION=v2");
    until("the canary", || pages()[1] == "v2");
    assert_eq!([pages(), pages(), pages()], [["v1", "v2"]; 3]);
    succeeds(&mut cluster.kelpie(&["rollout", "promote", "shop"]));
    until("the new version", || pages() == ["v2", "v2"]);
}

fn an_autoscaler_follows_real_load(cluster: &RealCluster) {
    let mut burner = deployment("burner", 1, BUSYBOX);
    let main = &mut burner["spec"]["template"]["spec"]["containers"][0];
    main["command"] = json!(["sh", "-c", "trap exit TERM; sleep 3600 & wait"]);
    main["resources"] = json!({"requests": {"cpu": "20m"}, "limits": {"cpu": "100m"}});
    cluster.create(&kinds::DEPLOYMENT, &burner);
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "burner"}, "maxReplicas": 2,
        "behavior": {"scaleDown": {"stabilizationWindowSeconds": 0}},
    });
    cluster.create(&kinds::HORIZONTAL_POD_AUTOSCALER, &json!({"metadata": {"name": "burner"}, "spec": spec}));
    kubectl(cluster, "rollout status deployment/burner --timeout=3m");
    let pod = kubectl(cluster, "get pods -l app=burner -o name");
    let replicas = || cluster.get(&kinds::DEPLOYMENT, "burner").unwrap()["spec"]["replicas"].int();
    let inside =
        |script: &str| succeeds(cluster.command("kubectl").args(["exec", pod.trim(), "--", "sh", "-c", script]));
    inside("yes >/dev/null 2>&1 &");
    until("a second replica", || replicas() == 2);
    inside("killall yes");
    until("one replica again", || replicas() == 1);
}

fn applications(runtime: &str) {
    let rules = || succeeds(Command::new("nft").args(["list", "ruleset"]));
    let cluster = RealCluster::start(runtime, &["--nodes=2"]);
    start_pod(&cluster, "client", "sleep 3600");
    std::thread::scope(|scope| {
        let cases: [&[fn(&RealCluster)]; 3] = [
            &[a_two_tier_chart_keeps_its_data, an_ingress_controller_routes_to_a_canary],
            &[rollouts_fail_no_request, an_operator_takes_a_real_backup],
            &[a_service_follows_readiness_and_leads_a_pod_to_itself, an_autoscaler_follows_real_load],
        ];
        for cases in cases {
            scope.spawn(|| cases.iter().for_each(|case| case(&cluster)));
        }
    });

    let address = cluster.get(&kinds::SERVICE, "visits").unwrap()["spec"]["clusterIP"].text().to_owned();
    let installed = rules();
    let table = installed.split("table ip kelpie-").find(|table| table.contains(&format!("to-{address}-"))).unwrap();
    drop(cluster);
    assert!(!rules().contains(table.split(' ').next().unwrap()), "a rule is left");
}

#[test]
#[ignore = "needs root, Docker, nftables, kubectl, Helm, Redis and Traefik"]
fn applications_run_on_docker() {
    applications("docker");
}

#[test]
#[ignore = "needs root, Docker, containerd, nftables, kubectl, Helm, Redis and Traefik"]
fn applications_run_on_containerd() {
    applications("cri");
}
