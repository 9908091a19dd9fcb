//! The dashboard, by plain HTTP and in a browser.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use kelpie_api::json::Json;
use kelpie_api::kinds::{self, DEPLOYMENT};
use serde_json::{Value, json};

use super::browser::Browser;
use crate::harness::{Cluster, PATIENCE, assert_contains, deployment, kelpie, overlaid, succeeds, until, wait_for};

const MARKUP: &str = r#"<img src=x onerror="window.injected=1"><script>window.injected=1</script>"#;

struct Dashboard {
    process: Child,
    links: Lines<BufReader<ChildStdout>>,
}

impl Dashboard {
    fn start(command: &mut Command) -> Self {
        let mut process = command.args(["-o", "json"]).stdout(Stdio::piped()).spawn().unwrap();
        Self { links: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    fn next_link(&mut self) -> http::Uri {
        let line = self.links.next().expect("the dashboard is running").unwrap();
        serde_json::from_str::<Value>(&line).unwrap()["url"].text().parse().unwrap()
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The whole response to `METHOD PATH`.
fn request(address: &str, line: &str, host: &str, cookie: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("{line} HTTP/1.1\r\nHost: {host}\r\nCookie: {cookie}\r\nConnection: close\r\n\r\n");
    stream.write_all(head.as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn the_dashboard_needs_its_token_and_has_only_the_callers_rights() {
    let cluster = Cluster::start(&["--nodes=1"]);
    cluster.create(&DEPLOYMENT, &deployment("web", 1, "app:1"));
    let secret =
        json!({"metadata": {"name": "key", "annotations": {"copy": "hunter2"}}, "stringData": {"a": "hunter2"}});
    cluster.create(&kinds::SECRET, &secret);
    let kubeconfig =
        super::limited_kubeconfig(&cluster, "viewer", &["get", "list", "watch"], &["deployments", "secrets"]);
    let mut dashboard = Dashboard::start(kelpie().args(["dashboard", "--kubeconfig"]).arg(kubeconfig));
    let link = dashboard.next_link();
    let (address, entrance) = (link.authority().unwrap().as_str(), format!("GET {}", link.path_and_query().unwrap()));
    assert_eq!(link.host(), Some("127.0.0.1"));
    let code = |line: &str, host: &str, cookie: &str| request(address, line, host, cookie)[9..12].to_owned();

    assert_eq!([code("GET /", address, ""), code("GET /?token=guess", address, "")], ["403", "403"]);
    assert_eq!(code(&entrance, "elsewhere.test", ""), "403");
    let welcome = request(address, &entrance, address, "");
    let header =
        |name: &str| welcome.lines().find_map(|line| line.strip_prefix(name)).unwrap().split(';').next().unwrap();
    let (folder, cookie) = (header("location: "), header("set-cookie: "));
    assert_eq!(code(&entrance, address, ""), "403", "a link works once");
    assert_eq!(code(&format!("GET {}", dashboard.next_link().path_and_query().unwrap()), address, ""), "303");
    assert_eq!(code(&format!("GET {folder}overview"), address, "kelpie-session=guess"), "403");
    assert_eq!(code(&format!("POST {folder}overview"), address, cookie), "405");

    let get = |path: &str| request(address, &format!("GET {folder}{path}"), address, cookie);
    assert_contains(&get(""), &["200 OK", "default-src 'none'", "<title>Kelpie"]);
    let overview = wait_for("the overview", || Some(get("overview")).filter(|it| it.contains(r#""available":1"#)));
    assert_contains(&overview, &[r#""name":"web""#, r#""nodes":[]"#, "You may not list nodes, pods"]);
    assert_contains(&get("pulse"), &[r#""namespace":"default""#, r#""members":{"error""#, r#""reconciles":{"error""#]);
    assert_contains(&get("object?target=node/node-0"), &["forbidden"]);
    let secret = get("object?target=secret/key&namespace=default");
    assert!(
        secret.contains("only who and when") && !secret.contains("hunter") && !secret.contains("aHVudGVy"),
        "{secret}"
    );
}

#[test]
#[ignore = "needs root, iproute2 and chromium-headless-shell"]
fn the_page_follows_the_cluster_without_a_reload() {
    let mut cluster = Cluster::start(&["--members=3", "--nodes=3", "--node-grace=4s", "--eviction-delay=0s"]);
    let mut dashboard = Dashboard::start(&mut cluster.kelpie(&["dashboard"]));
    let (link, mut page) = (dashboard.next_link(), Browser::start());
    page.open(&link);
    page.shows("#workloads-note", "No workloads yet");
    page.shows("#members", "leader");
    assert_eq!([page.count(".member"), page.count(".node")], [3, 3]);
    page.evaluate("window.sameDocument = true");
    page.screenshot("empty");

    let annotated = json!({"metadata": {"annotations": {"note": MARKUP}}});
    cluster.create(&DEPLOYMENT, &overlaid(deployment("web", 2, "app:1"), &annotated));
    page.shows(".workload .count", "2 / 2");
    cluster.patch(&DEPLOYMENT, "web", &json!({"spec": {"replicas": 9}}));
    page.shows(".workload .count", "9 / 9");
    until("a mark for each pod", || page.count(".pods .healthy") == 9);
    until("the plot", || page.count("#latency circle") > 0);

    page.click(".workload a");
    page.shows("#parts dl", MARKUP);
    cluster.patch(&DEPLOYMENT, "web", &json!({"metadata": {"annotations": {"note": "<b>bold</b>"}}}));
    for text in ["replicaset/web-", "has 9 of 9 pods available", "spec.replicas: 2 → 9", "→ \"<b>bold</b>\""] {
        page.shows("#parts", text);
    }
    assert_eq!(page.count("body img, body script, dl b, .fields b"), 0);
    page.screenshot("busy");

    let search = |page: &mut Browser, text: &str| {
        page.evaluate("document.querySelector('#search').select()");
        page.call("Input.insertText", json!({"text": text}));
    };
    search(&mut page, "node/node-2");
    until("the filter", || page.count(".node") == 1);
    page.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": "Enter"}));
    page.shows("#parts", "node/node-2 is ready");
    search(&mut page, " ");

    succeeds(&mut cluster.kelpie(&["chaos", "kill-node", "node-1"]));
    page.shows("#problems", "node/node-1 has been lost");
    until("the pods to be replaced", || {
        page.count(".node.broken .pods .Terminating") > 0 && page.count(".node.healthy .pods .healthy") == 9
    });
    cluster.hold_down("store-2");
    page.shows("#members", "store-2down");
    page.screenshot("broken");

    assert_eq!(page.evaluate("[window.sameDocument, window.injected]"), json!([true, null]));
    let origin = format!("http://{}/", link.authority().unwrap());
    let requested: Vec<&str> = page.events.iter().filter_map(|it| it["params"]["request"]["url"].as_str()).collect();
    assert!(requested.len() > 8 && requested.iter().all(|url| url.starts_with(&origin)), "{requested:?}");
    let is_fault = |it: &&Value| it["method"] == "Runtime.exceptionThrown" || it["params"]["entry"]["level"] == "error";
    assert_eq!(page.events.iter().find(is_fault), None);

    cluster.stop();
    page.shows("#trouble", "last known state");
    page.screenshot("unreachable");
    drop(dashboard);
    page.shows("#trouble", "does not answer; is it still running?");
}
