use std::time::Duration;

use super::*;
use crate::bench::latency::Latencies;

fn run(label: &str, members: Option<u16>, ready_ms: u64) -> Run {
    let burst = |pods| {
        let mut latencies = Latencies::default();
        (0..pods).for_each(|_| latencies.record(Duration::from_millis(ready_ms)));
        let stages = vec![latencies.stage("ready")];
        let mut measurement = Measurement { scenario: "burst".into(), members, pods, stages, ..<_>::default() };
        measurement.set("ready_pods_per_s", 1000.0 / ready_ms as f64);
        measurement.set("cpu_ms_per_pod", f64::NAN);
        measurement
    };
    Run { format: 1, label: label.into(), measurements: vec![burst(100), burst(1000)], ..Run::default() }
}

#[test]
fn two_runs_are_compared_size_by_size_and_share_their_plots() {
    let (ours, theirs) = (run("new", Some(1), 1), run("old", None, 2));
    let report = Report::new(&ours, Some(&theirs));
    let rows: Vec<String> =
        report.text().lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(rows.contains(&"burst, 1,000 pods ready 1,000 1 1 1 2 2 0.5".into()), "{rows:#?}");
    assert!(rows.contains(&"burst, 100 pods ready_pods_per_s 1,000 500 2".into()), "{rows:#?}");

    let (plots, html) = (report.plots(), report.html());
    let names: Vec<&str> = plots.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, ["burst-latency.svg", "burst-scaling-latency.svg", "burst-scaling-throughput.svg"]);
    for (name, svg) in &plots {
        assert!(svg.contains(", new<") && svg.contains(", old<") && html.contains(svg), "{name}");
    }
    assert!(!Report::new(&ours, Some(&run("old", Some(3), 2))).text().contains("500"), "other members");
}

#[test]
fn a_label_or_an_error_stays_text() {
    let mut run = run("<script>", None, 1);
    run.measurements[0].error = Some("<img src=x>".into());
    let html = Report::new(&run, None).html();
    assert!(html.contains("1 of 2 measurements failed") && html.contains("&lt;img src=x&gt;"));
    assert!(!html.contains("<script") && !html.contains("<img"));
}

#[test]
fn a_saved_run_reads_back_and_other_files_are_refused() {
    let run = run("saved", Some(1), 2);
    let read = Run::parse(&serde_json::to_vec(&run).unwrap()).unwrap();
    assert_eq!(Report::new(&read, None).html(), Report::new(&run, None).html());
    for (json, complaint) in
        [("[1", "not the JSON"), (r#"{"format":1}"#, "not the JSON"), (r#"{"format":2}"#, "format 2")]
    {
        assert!(Run::parse(json.as_bytes()).unwrap_err().to_string().contains(complaint), "{json}");
    }
}
