//! A seeded run: its flags, the scratch cluster that it starts unless it is given one, and its output.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Parser, ValueEnum};
use kelpie_client::Kubeconfig;
use kelpie_lab::chaos::{self, Action, Cluster, News, Options, Report, Role};
use tokio_util::sync::CancellationToken;

use super::{ClusterArgs, Compose, Local, single};
use crate::exit::Failure;
use crate::folder::Folder;
use crate::output::{Format, OutputArgs};
use crate::progress::Progress;
use crate::services::parse_duration;
use crate::up::{self, RuntimeChoice};
use crate::{down, process};

/// The whole history is kept in memory, a few megabytes for each minute.
const MAX_DURATION: Duration = Duration::from_secs(4 * 3600);

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Decides the faults and their times [default: a random one, which is printed].
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// How long faults go on.
    #[arg(long, default_value = "60s", value_parser = parse_length)]
    duration: Duration,

    /// The folder for report.json and report.html.
    #[arg(long, value_name = "DIR", default_value = "chaos-report")]
    report: PathBuf,

    /// Only these kinds of fault [default: all that the cluster allows].
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = one_of(&Action::ALL, Action::name))]
    faults: Vec<Action>,

    /// Strike only these [default: all].
    #[arg(long, value_name = "ROLE", value_delimiter = ',', value_parser = one_of(&Role::ALL, Role::name))]
    targets: Vec<Role>,

    /// How long the cluster may take to come to rest, before the faults and after them.
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_length)]
    patience: Duration,

    /// What runs the pods of the scratch cluster, which is started unless --compose, --data-dir or --kubeconfig names one.
    #[arg(long, default_value = "auto")]
    runtime: RuntimeChoice,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    output: OutputArgs,
}

fn parse_length(text: &str) -> Result<Duration, String> {
    let length = Some(parse_duration(text)?).filter(|length| (Duration::from_secs(1)..=MAX_DURATION).contains(length));
    length.ok_or_else(|| "expected a duration from 1s to 4h".to_owned())
}

fn one_of<T: Copy + Send + Sync>(all: &'static [T], name: fn(T) -> &'static str) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(all.iter().map(|it| name(*it)))
        .try_map(move |text| all.iter().copied().find(|it| name(*it) == text).ok_or("there is no such value"))
}

pub async fn run(args: Args) -> Result<()> {
    let stop = process::stop_signal()?;
    // Before the run, whose result would otherwise be lost.
    let writable = fs::create_dir_all(&args.report).and_then(|()| tempfile::tempfile_in(&args.report));
    let unwritable = |error| format!("cannot write a report in {}: {error}", args.report.display());
    writable.map_err(|error| Failure::BadInput.because(unwritable(error)))?;

    let report = if let Some(project) = &args.cluster.compose {
        let compose = Compose::find(project).await?;
        args.run_on(&compose, &compose.control_plane.kubeconfig, &stop).await?
    } else if args.cluster.local.is_named() {
        args.run_on_local(&args.cluster.local.folder()?, &stop).await?
    } else {
        args.run_on_scratch(&stop).await?
    };
    match args.output.output {
        Format::Json => println!("{:#}", serde_json::to_value(&report)?),
        Format::Text => println!("\n{}\nThe report is {}.", report.text(), args.report.join("report.html").display()),
    }
    ensure!(report.passed, "{}", report.verdict());
    if args.output.output == Format::Text {
        println!("The run with {}.", report.verdict());
    }
    Ok(())
}

impl Args {
    async fn run_on_scratch(&self, stop: &CancellationToken) -> Result<Report> {
        let scratch =
            tempfile::Builder::new().prefix("kelpie-chaos-").tempdir().context("cannot make a scratch folder")?;
        let runtime = self.runtime.to_possible_value().context("the runtime has no name")?;
        let flags = ["up", "--port=0", "--members=3", "--nodes=3", "--isolated", "--no-dns-forwarding", "--runtime"];
        let flags = flags.into_iter().chain([runtime.get_name(), "--data-dir"]).map(OsStr::new);
        let flags = up::Args::try_parse_from(flags.chain([scratch.path().as_os_str()]))?;

        eprintln!("Starting a scratch cluster.");
        let report = async {
            let Some(cluster) = up::Cluster::start(&flags, stop).await? else { bail!("interrupted") };
            let report = self.run_on_local(&cluster.folder, stop).await;
            cluster.stop().await.and(report)
        };
        let report = report.await;
        if Folder::is_at(scratch.path()) {
            down::remove_containers(&Folder::open(scratch.path())?).await?;
            copy_files(&scratch.path().join("logs"), &self.report.join("logs")).context("cannot keep the logs")?;
        }
        report
    }

    async fn run_on_local(&self, folder: &Folder, stop: &CancellationToken) -> Result<Report> {
        let local = Local::open(folder)?;
        self.run_on(&local, &local.control_plane.kubeconfig, stop).await
    }

    async fn run_on(
        &self,
        cluster: &impl Cluster,
        kubeconfig: &Kubeconfig,
        stop: &CancellationToken,
    ) -> Result<Report> {
        let layout = cluster.layout();
        self.faults.iter().try_for_each(|action| single::ensure_possible(layout, *action))?;
        let options = Options {
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
            duration: self.duration,
            patience: self.patience,
            actions: if self.faults.is_empty() { layout.actions.clone() } else { self.faults.clone() },
            roles: if self.targets.is_empty() { Role::ALL.into() } else { self.targets.clone() },
        };
        let progress = Progress::start();
        let tell = |news: News| match news {
            News::Stage(stage) => progress.step(stage),
            News::Elapsed(time) => progress.advance(time.as_secs(), self.duration.as_secs()),
            News::Line(line) => progress.say(line),
        };
        let report = chaos::run(cluster, kubeconfig, &options, stop, &tell).await?;
        let json = format!("{:#}\n", serde_json::to_value(&report)?);
        for (name, contents) in [("report.json", json), ("report.html", report.html())] {
            let path = self.report.join(name);
            fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(report)
    }
}

fn copy_files(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.flatten().try_for_each(|file| fs::copy(file.path(), to.join(file.file_name())).map(drop))
}
