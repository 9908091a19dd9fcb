//! `kelpie bench`: its flags, and the files that it leaves. The measuring is in `kelpie_lab::bench`.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::value_parser;
use kelpie_client::Kubeconfig;
use kelpie_lab::bench::{self, Measurement, Observer, OwnTarget, Report, Run, Scenario, Settings, Size, Target};

use crate::exit::Failure;
use crate::output::{Format, OutputArgs};
use crate::process;
use crate::progress::Progress;
use crate::services::parse_duration;

/// A simulated node has room for 1,000, and a Kelpie agent addresses for fewer. Scenarios add pods and take nodes.
const MAX_PODS_PER_NODE: u32 = 100;
const MAX_NODES: u32 = 16_000;
const PODS_PER_NODE: u32 = 10;
/// Unlike `/tmp`, it is meant to be on a disk.
const DEFAULT_SCRATCH: &str = "/var/tmp";

#[derive(clap::Args)]
pub struct Args {
    /// What to measure [default: all but soak].
    #[arg(value_name = "SCENARIO", value_parser = scenario_parser())]
    scenarios: Vec<Scenario>,

    /// Measure this cluster, in place of a Kelpie that is started for the purpose. KUBECONFIG is not read.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// That cluster's control plane on this machine: CPU and memory are read from these processes and their children.
    #[arg(long, value_name = "PID", value_delimiter = ',', requires = "kubeconfig")]
    pids: Vec<u32>,

    /// The sizes to measure at; two or more make scaling plots.
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1000,10000", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pods: Vec<u32>,

    /// How many nodes: one number, or one for each size [default: a tenth of the pods].
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = value_parser!(u32).range(1..=i64::from(MAX_NODES)))]
    nodes: Vec<u32>,

    /// How many of each control-plane service [default: 1, and for burst and writes also 3].
    #[arg(long, value_delimiter = ',', conflicts_with = "kubeconfig", value_parser = PossibleValuesParser::new(["1", "3", "5"]).try_map(|n| n.parse::<u16>()))]
    members: Vec<u16>,

    /// Simulate nodes through the REST API, as with --kubeconfig, in place of Kelpie's own agent.
    #[arg(long)]
    rest_nodes: bool,

    /// How long replace, churn, custom, watchers and each half of writes last; idle lasts three times as long.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_span)]
    duration: Duration,

    /// How long soak lasts.
    #[arg(long, value_name = "DURATION", default_value = "20m", value_parser = parse_span)]
    soak_duration: Duration,

    /// Pods replaced each second in churn and soak.
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u32).range(1..=100_000))]
    churn_rate: u32,

    /// How many watches the scenario watchers opens.
    #[arg(long, value_name = "N", default_value_t = 5000, value_parser = value_parser!(u32).range(1..=100_000))]
    watchers: u32,

    /// How many clients the scenario writes has, each with its own connection.
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u32).range(1..=4096))]
    clients: u32,

    /// A scenario fails if nothing advances for this long.
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_span)]
    patience: Duration,

    /// Where the started Kelpie keeps its data while it runs; its disk is part of what is measured.
    #[arg(long, value_name = "DIR", default_value = DEFAULT_SCRATCH)]
    scratch_dir: PathBuf,

    /// Names this run in tables and plots [default: Kelpie or Kubernetes].
    #[arg(long, value_name = "TEXT")]
    label: Option<String>,

    /// Where to write run.json, report.html and the folder plots.
    #[arg(long, value_name = "DIR", default_value = "kelpie-bench")]
    report_dir: PathBuf,

    /// The run.json of another run, to show beside this one and in its plots.
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,

    /// Measure nothing, and report on this run.json.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["scenarios", "label"])]
    from: Option<PathBuf>,

    #[command(flatten)]
    output: OutputArgs,
}

fn scenario_parser() -> impl TypedValueParser<Value = Scenario> {
    let names = PossibleValuesParser::new(Scenario::ALL.map(|it| PossibleValue::new(it.name()).help(it.about())));
    names.try_map(|name| Scenario::ALL.into_iter().find(|it| it.name() == name).ok_or("there is no such scenario"))
}

fn parse_span(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|span| !span.is_zero()).ok_or_else(|| "it must be more than zero".to_owned())
}

pub async fn run(args: Args) -> Result<()> {
    let other = args.compare.as_deref().map(read_run).transpose()?;
    let run = match &args.from {
        Some(file) => read_run(file)?,
        None => measure(&args).await?,
    };
    let (report, json) = (Report::new(&run, other.as_ref()), serde_json::to_string_pretty(&run)? + "\n");
    // The files come first, since a reader of the output may have gone.
    let saved = save(&args.report_dir, &report, args.from.is_none().then_some(&json));
    print!("{}", if args.output.output == Format::Json { json.clone() } else { report.text() });
    saved?;
    eprintln!("The report is {}.", args.report_dir.join("report.html").display());
    if args.from.is_none() {
        let failed = run.measurements.iter().filter(|measurement| measurement.error.is_some()).count();
        ensure!(failed == 0, "{failed} of {} measurements failed", run.measurements.len());
        ensure!(!run.interrupted, "the run was interrupted");
    }
    Ok(())
}

async fn measure(args: &Args) -> Result<Run> {
    let bad_input = |error| Failure::BadInput.because(error);
    let (scenarios, sizes) = (scenarios(args).map_err(bad_input)?, sizes(&args.pods, &args.nodes).map_err(bad_input)?);
    let mut _scratch = None;
    let target = match &args.kubeconfig {
        Some(file) => Target::Given { kubeconfig: Kubeconfig::load(file)?, pids: args.pids.clone() },
        None => {
            let folder = tempfile::Builder::new().prefix("kelpie-bench-").tempdir_in(&args.scratch_dir);
            let folder = folder.context("cannot use the scratch folder; name another with --scratch-dir");
            let scratch = _scratch.insert(folder.map_err(bad_input)?).path().to_owned();
            Target::Own(OwnTarget { kelpie, scratch, members: args.members.clone(), rest_nodes: args.rest_nodes })
        }
    };
    // Nobody should learn only after the run that it cannot be saved.
    std::fs::create_dir_all(&args.report_dir)
        .and_then(|()| tempfile::tempfile_in(&args.report_dir))
        .with_context(|| {
            format!("cannot write in {}; name another folder with --report-dir", args.report_dir.display())
        })
        .map_err(bad_input)?;
    let settings = Settings {
        label: args.label.clone(),
        target,
        scenarios,
        sizes,
        duration: args.duration,
        soak_duration: args.soak_duration,
        churn_rate: args.churn_rate,
        watchers: args.watchers,
        clients: args.clients,
        patience: args.patience,
    };
    bench::run(&settings, &Progress::start(), &process::stop_signal()?).await
}

fn scenarios(args: &Args) -> Result<Vec<Scenario>> {
    let obstacle = |scenario: &Scenario| match args.kubeconfig {
        Some(_) if scenario.needs_own_cluster() => Some("starts a Kelpie of its own; leave out --kubeconfig"),
        Some(_) if *scenario == Scenario::Idle && args.pids.is_empty() => Some("needs the control plane's --pids"),
        _ => None,
    };
    if let Some((scenario, obstacle)) = args.scenarios.iter().find_map(|it| Some((it.name(), obstacle(it)?))) {
        anyhow::bail!("the scenario {scenario} {obstacle}");
    }
    let usual = Scenario::ALL.into_iter().filter(|it| *it != Scenario::Soak && obstacle(it).is_none());
    Ok(if args.scenarios.is_empty() { usual.collect() } else { args.scenarios.clone() })
}

fn sizes(pods: &[u32], nodes: &[u32]) -> Result<Vec<Size>> {
    ensure!(nodes.len() <= 1 || nodes.len() == pods.len(), "--nodes needs one number, or as many as --pods has");
    let mut sizes = Vec::new();
    for (index, &pods) in pods.iter().enumerate() {
        let usual = pods.div_ceil(PODS_PER_NODE).clamp(2, MAX_NODES);
        let nodes = nodes.get(index).or(nodes.first()).copied().unwrap_or(usual);
        let least = pods.div_ceil(MAX_PODS_PER_NODE);
        ensure!(nodes >= least, "{pods} pods need at least {least} nodes");
        sizes.push(Size { pods, nodes });
    }
    sizes.sort_unstable();
    sizes.dedup();
    Ok(sizes)
}

/// As a supervised service, it dies with this process and takes no flags from the environment.
fn kelpie() -> Command {
    let mut command = Command::new(process::own_program());
    command.arg0("kelpie").env(process::SUPERVISOR_VARIABLE, std::process::id().to_string());
    command
}

fn read_run(file: &Path) -> Result<Run> {
    let run = std::fs::read(file).map_err(anyhow::Error::from).and_then(|json| Run::parse(&json));
    run.map_err(|error| Failure::BadInput.because(error.context(format!("cannot use {}", file.display()))))
}

fn save(folder: &Path, report: &Report, json: Option<&String>) -> Result<()> {
    let write = |name: &str, text: &str| {
        let file = folder.join(name);
        let written =
            std::fs::create_dir_all(file.parent().unwrap_or(folder)).and_then(|()| std::fs::write(&file, text));
        written.with_context(|| format!("cannot write {}", file.display()))
    };
    json.into_iter().try_for_each(|json| write("run.json", json))?;
    write("report.html", &report.html())?;
    report.plots().iter().try_for_each(|(name, svg)| write(&format!("plots/{name}"), svg))
}

impl Observer for Progress {
    fn step(&self, name: &str) {
        self.step(name);
    }

    fn advance(&self, done: u64, total: u64) {
        self.advance(done, total);
    }

    fn measured(&self, measurement: &Measurement) {
        self.say(&measurement.summary());
    }

    fn warn(&self, message: &str) {
        self.say(&format!("warning: {message}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_nodes_that_its_pods_fit_on() {
        let told = |pods: &[u32], nodes: &[u32]| match sizes(pods, nodes) {
            Ok(sizes) => sizes.iter().map(|size| format!("{}/{} ", size.pods, size.nodes)).collect(),
            Err(error) => error.to_string(),
        };
        assert_eq!(told(&[1000, 5, 1000], &[]), "5/2 1000/100 ");
        assert_eq!(told(&[100, 200], &[7]), "100/7 200/7 ");
        assert_eq!(told(&[100, 200], &[1, 2]), "100/1 200/2 ");
        assert_eq!(told(&[201], &[2]), "201 pods need at least 3 nodes");
        assert!(told(&[1], &[1, 2]).starts_with("--nodes needs"));
    }
}
