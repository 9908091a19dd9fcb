//! Metrics through the API server, and a trace across the services' logs.

use std::collections::{BTreeMap, BTreeSet};

use http::{Method, Request};
use kelpie_api::json::Json;
use kelpie_api::kinds;
use kelpie_client::{Client, Error, Kubeconfig};
use kelpie_proto::metrics::metrics_client::MetricsClient;
use kelpie_proto::metrics::source::Service;
use kelpie_proto::metrics::{Offering, Source, offering};
use kelpie_proto::pki::Authority;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Api, Cluster, config_map, deployment, until, wait_for};

const TRACED: &str = "0af7651916cd43dd8448eb211c80319c";
const REFUSED: &str = "1bf7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

fn user(cluster: &Cluster, name: &str, group: Option<&str>) -> Api {
    let read = |file| std::fs::read_to_string(cluster.data_dir().join("pki").join(file)).unwrap();
    let credentials = Authority { certificate_pem: read("ca.crt"), key_pem: read("ca.key") }.issue(name, group, &[]);
    let addresses = Kubeconfig::load(&cluster.kubeconfig()).unwrap().addresses;
    Api { client: cluster.block_on(async { Client::new(&addresses, &credentials.unwrap()).unwrap() }) }
}

fn create_traced(api: &Api, trace_id: &str, collection: &str, object: &Value) {
    let request = Request::post(collection).header("traceparent", format!("00-{trace_id}-{CALLER}-01"));
    let request = request.header("content-type", "application/json").body(object.to_string().into()).unwrap();
    assert_eq!(api.block_on(api.client.http(request)).unwrap().status(), 201);
}

/// Each with the name of the log that it is in.
fn spans(cluster: &Cluster) -> Vec<(String, Value)> {
    let mut spans = Vec::new();
    for file in std::fs::read_dir(cluster.data_dir().join("logs")).unwrap().map(|entry| entry.unwrap().path()) {
        let (log, service) = (std::fs::read_to_string(&file).unwrap(), file.file_stem().unwrap().to_str().unwrap());
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        spans.extend(lines.filter(|line| line["trace_id"].is_string()).map(|line| (service.to_owned(), line)));
    }
    spans
}

/// The sum of the samples whose name and labels start with `series`.
fn total(text: &str, series: &str) -> f64 {
    let lines = text.lines().filter(|line| line.starts_with(series));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn one_change_shows_in_every_services_trace_and_metrics() {
    let cluster = Cluster::start(&["--nodes=1", "--log-format=json"]);
    create_traced(&cluster, TRACED, &kinds::DEPLOYMENT.path("default", ""), &deployment("web", 1, "app:1"));
    cluster.settled(1);
    the_trace_leads_from_the_request_to_the_agent(&cluster);
    every_service_is_scraped_through_the_api_server(&cluster);
    only_a_service_may_offer_its_metrics(&cluster);

    // The controller-manager may write, and is no administrator.
    let writer = user(&cluster, "system:kube-controller-manager", None);
    create_traced(&writer, REFUSED, &kinds::CONFIG_MAP.path("default", ""), &config_map("untraced"));
    cluster.hold_down("agent-0");
    let scrape = || cluster.request(Method::GET, "/metrics/agent/node-0", &Value::Null);
    until("a dead agent to leave the list", || matches!(scrape(), Err(Error::Refused(status)) if status.code == 404));
    cluster.release("agent-0");
    cluster.signal("apiserver-0", Signal::KILL);
    until("the agent to offer its metrics again", || scrape().is_ok());
    assert!(spans(&cluster).iter().all(|(_, span)| span["trace_id"] == TRACED), "no other write is traced");
}

fn the_trace_leads_from_the_request_to_the_agent(cluster: &Cluster) {
    let name = |(service, span): &(String, Value)| format!("{service} {}", span["operation"].text());
    let chain = wait_for("the spans from the request to the commit of the pod's status", || {
        let spans = spans(cluster);
        let by_id: BTreeMap<_, _> = spans.iter().map(|entry| (entry.1["span_id"].text(), entry)).collect();
        spans.iter().filter(|(service, _)| service == "store-0").find_map(|commit| {
            let parent = |child: &&(String, Value)| by_id.get(child.1["parent_id"].text()).copied();
            let chain: Vec<_> = std::iter::successors(Some(commit), parent).collect();
            let is_whole = chain.last()?.1["parent_id"] == CALLER && chain.get(2)?.0 == "agent-0";
            is_whole.then(|| chain.into_iter().rev().map(name).collect::<Vec<_>>())
        })
    });
    let actors: Vec<&str> = chain.iter().map(String::as_str).filter(|it| !it.starts_with("apiserver-0")).collect();
    let wanted = [
        "controller-manager-0 deployment-controller",
        "controller-manager-0 replicaset-controller",
        "controller-manager-0 default-scheduler",
        "agent-0 agent",
        "store-0 commit",
    ];
    // A controller may take more than one plan to get there.
    let mut distinct = actors.clone();
    distinct.dedup();
    assert_eq!((chain[0].as_str(), &distinct[..]), ("apiserver-0 create", &wanted[..]), "{chain:#?}");
}

fn every_service_is_scraped_through_the_api_server(cluster: &Cluster) {
    let monitor = user(cluster, "prometheus", Some("system:monitoring"));
    let paths: BTreeMap<String, String> = wait_for("every service to be listed", || {
        let targets = monitor.read("/metrics/services")?;
        let labels = targets.items().iter().map(|target| &target["labels"]);
        let paths = labels.map(|it| (it["service"].text().to_owned(), it["__metrics_path__"].text().to_owned()));
        Some(paths.collect()).filter(|paths: &BTreeMap<_, _>| paths.len() == 4)
    });
    let (documented, mut unknown) = (include_str!("../docs/observability.md"), BTreeSet::new());
    for (service, series) in [
        ("store", "kelpie_commit_duration_seconds_count"),
        ("store", "kelpie_log_sync_duration_seconds_sum"),
        ("store", "kelpie_leader"),
        ("apiserver", r#"kelpie_request_duration_seconds_count{verb="create"}"#),
        ("apiserver", r#"kelpie_store_queue_wait_seconds_count{call="commit"}"#),
        ("apiserver", r#"kelpie_slots_in_use{pool="streams"}"#),
        ("apiserver", "kelpie_cache_lag_seconds_sum"),
        ("apiserver", "kelpie_watch_lag_seconds_sum"),
        ("controller-manager", r#"kelpie_queue_wait_seconds_count{controller="default-scheduler"}"#),
        ("controller-manager", r#"kelpie_reconcile_duration_seconds_sum{controller="replicaset-controller"}"#),
        ("controller-manager", "kelpie_watch_lag_seconds_sum"),
        ("agent", "kelpie_pod_workers"),
        ("agent", "kelpie_pod_sync_duration_seconds_count"),
        ("agent", r#"kelpie_pod_step_duration_seconds_count{step="start"}"#),
        ("agent", "process_resident_memory_bytes"),
    ] {
        let scrape = || Some(monitor.read(&paths[service])?.text().to_owned());
        let text = wait_for(series, || scrape().filter(|text| total(text, series) > 0.0));
        assert!(text.ends_with("# EOF\n"));
        let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
        unknown.extend(names.filter(|name| !documented.contains(&format!("`{name}"))).map(str::to_owned));
    }
    assert_eq!(unknown, BTreeSet::new(), "metrics that the docs lack");

    let stranger = user(cluster, "stranger", None);
    for path in paths.values().map(String::as_str).chain(["/metrics/services"]) {
        assert_eq!(stranger.refusal(Method::GET, path, &Value::Null).code, 403, "{path}");
    }
    for path in ["/metrics/store/7", "/metrics/agent/nobody", "/metrics/other"] {
        assert_eq!(monitor.refusal(Method::GET, path, &Value::Null).code, 404, "{path}");
    }
}

fn only_a_service_may_offer_its_metrics(cluster: &Cluster) {
    let other_node = user(cluster, "system:node:other", Some("system:nodes"));
    for service in [Service::Agent("node-0".into()), Service::ControllerManager("controller-manager-0".into())] {
        let offering = Offering { item: Some(offering::Item::Source(Source { service: Some(service) })) };
        let mut client = MetricsClient::new(other_node.client.endpoints().current().1);
        let refusal = cluster.block_on(client.offer(futures_util::stream::iter([offering]))).unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::PermissionDenied);
    }
}
