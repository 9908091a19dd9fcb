//! What `kubectl get` shows, and what field selectors see.

use jiff::SignedDuration;
use kelpie_kinds::table;
use serde_json::Value;

use crate::{NOW, create, edited, example, rules_of, yaml};

/// The cells of the example, with `edits` made after its creation, joined by `|`.
fn row(title: &str, edits: &str) -> String {
    let object = edited(&create(example(title, "")).valid(), &yaml(edits));
    let object = edited(&object, &yaml("metadata.creationTimestamp: '2025-01-01T11:00:00Z'"));
    let text = |cell: &Value| cell.as_str().map_or_else(|| cell.to_string(), Into::into);
    rules_of(&object).cells(&object, NOW).iter().map(text).collect::<Vec<_>>().join("|")
}

#[test]
fn ages_keep_two_or_three_digits() {
    const DAY: i64 = 86_400;
    let cases = [
        (-2, "<invalid>"),
        (-1, "0s"),
        (119, "119s"),
        (120, "2m"),
        (599, "9m59s"),
        (601, "10m"),
        (3 * 3600 - 1, "179m"),
        (3 * 3600 + 60, "3h1m"),
        (2 * DAY - 1, "47h"),
        (2 * DAY + 3600, "2d1h"),
        (8 * DAY + 3600, "8d"),
        (731 * DAY, "2y1d"),
        (3000 * DAY, "8y"),
    ];
    for (seconds, wanted) in cases {
        let time = (NOW - SignedDuration::from_secs(seconds)).to_string();
        assert_eq!(table::age(&time.into(), NOW), wanted);
    }
    assert_eq!(table::age(&Value::Null, NOW), "<unknown>");
}

#[test]
fn a_pods_row_sums_up_its_containers() {
    const SET_UP: &str = "{name: setup, state: {terminated: {exitCode: 0}}, restartCount: 5}";
    const PROXY: &str = "{name: proxy, started: true, ready: true, state: {running: {}}}";
    const CRASHING: &str = "state: {waiting: {reason: CrashLoopBackOff}}, restartCount: 2, \
        lastState: {terminated: {finishedAt: '2025-01-01T11:59:30Z'}}";
    let init = |statuses: &str| format!("status.initContainerStatuses: [{statuses}]");
    let main = |status: &str| {
        format!(
            "{}, status.phase: Running, status.containerStatuses: [{{{status}}}]",
            init(&format!("{SET_UP}, {PROXY}"))
        )
    };
    let cases = [
        (String::new(), "0/2|Pending|0"),
        (init("{name: setup, state: {running: {}}}"), "0/2|Init:0/2|0"),
        (init(&format!("{{name: setup, {CRASHING}}}")), "0/2|Init:CrashLoopBackOff|2 (30s ago)"),
        (
            init(&format!("{SET_UP}, {{name: proxy, state: {{waiting: {{reason: PodInitializing}}}}}}")),
            "0/2|Init:1/2|5",
        ),
        (main("ready: true, state: {running: {}}"), "2/2|Running|0"),
        (main(CRASHING), "1/2|CrashLoopBackOff|2 (30s ago)"),
        (main("state: {terminated: {exitCode: 3}}"), "1/2|ExitCode:3|0"),
        (main("state: {terminated: {exitCode: 0, reason: Completed}}"), "1/2|Completed|0"),
        ("status.phase: Failed, status.reason: Evicted".into(), "0/2|Evicted|0"),
        ("metadata.deletionTimestamp: '2025-01-01T12:00:00Z'".into(), "0/2|Terminating|0"),
    ];
    for (edits, wanted) in cases {
        assert_eq!(row("Pod/containers", &edits), format!("containers|{wanted}|60m|<none>|<none>|<none>|<none>"));
    }
}

#[test]
fn other_rows_are_upstreams() {
    let five = "[{ip: 10.0.0.1}, {ip: 10.0.0.2}, {ip: 10.0.0.3}, {ip: 10.0.0.4}, {ip: 10.0.0.5}]";
    let cases = [
        ("Pod/placement", "", "placement|0/1|SchedulingGated|0|60m|<none>|<none>|<none>|0/1"),
        ("Deployment/web", "status.readyReplicas: 1", "web|1/2|0|0|60m|web|web:1|app=web,app"),
        ("Job/indexed", "status.startTime: '2025-01-01T11:59:00Z'", "indexed|Running|0/5|60s|60m|work|work:1|app=work"),
        ("CronJob/nightly", "", "nightly|0 3 1 6 *|Europe/Paris|False|0|<none>|60m|work|work:1|<none>"),
        (
            "HorizontalPodAutoscaler/simple",
            "status.currentCPUUtilizationPercentage: 7",
            "simple|Deployment/absent|cpu: 7%/50%|1|5|0|60m",
        ),
        (
            "Service/public",
            "spec.ports.0.nodePort: 30080",
            "public|LoadBalancer|<none>|192.0.2.1|80:30080/TCP|60m|<none>",
        ),
        (
            "Endpoints/outside",
            &format!("subsets.0.addresses: {five}"),
            "outside|10.0.0.1:80,10.0.0.2:80,10.0.0.3:80 + 2 more...|60m",
        ),
        (
            "Node/worker",
            "",
            "worker|Unknown,SchedulingDisabled|worker|60m||127.0.0.1|<none>|<unknown>|<unknown>|<unknown>",
        ),
        ("Event/web.2", "", "12h|Normal|Started|pod/web||example.com/agent, a|Started it|12h|2|web.2"),
        ("RoleBinding/readers", "", "readers|Role/reader|60m|ann||/web"),
    ];
    for (title, edits, wanted) in cases {
        assert_eq!(row(title, edits), wanted);
    }
}

#[test]
fn an_absent_field_is_selected_by_its_zero_value() {
    let cases = [
        ("Pod/small", "spec.nodeName", ""),
        ("Pod/small", "spec.hostNetwork", "false"),
        ("Pod/small", "status.phase", "Pending"),
        ("Node/worker", "spec.unschedulable", "true"),
        ("Job/once", "status.successful", "0"),
    ];
    for (title, field, wanted) in cases {
        let object = create(example(title, "")).valid();
        assert!(rules_of(&object).selectable_fields().any(|known| known == field));
        assert_eq!(rules_of(&object).field_value(&object, field), wanted);
    }
}
