//! `kelpie why`, `tree`, `history` and `dashboard`.

use std::fmt::Display;

use anyhow::Result;
use kelpie_client::Kubeconfig;
use kelpie_explain::{Cluster, Dashboard, Error, Target};
use serde::Serialize;

use crate::exit::Failure;
use crate::output::{Format, OutputArgs};
use crate::process;
use crate::target::TargetArgs;

const DEFAULT_TREE_LIMIT: u32 = 50;

#[derive(clap::Args)]
pub struct ObjectArgs {
    /// The object, such as deployment/web or deploy/web.
    #[arg(value_name = "KIND/NAME")]
    object: String,

    /// Lets KIND and NAME be two words, as kubectl does.
    #[arg(hide = true)]
    name: Option<String>,

    /// Its namespace [default: the kubeconfig's].
    #[arg(short, long)]
    namespace: Option<String>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
pub struct TreeArgs {
    #[command(flatten)]
    object: ObjectArgs,

    /// The most dependents to show under one owner, the least healthy first [default: 50; all in JSON].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    object: ObjectArgs,

    /// How many of the latest changes to show.
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,

    /// Leave out the status, and the changes that touched nothing else.
    #[arg(long)]
    no_status: bool,
}

#[derive(clap::Args)]
pub struct DashboardArgs {
    /// The port on 127.0.0.1 [default: a free one].
    // `KELPIE_PORT` is the API server's.
    #[arg(long, env = "KELPIE_DASHBOARD_PORT", value_name = "N")]
    port: Option<u16>,

    /// Show only this namespace [default: all, if you may watch their pods, or else the kubeconfig's].
    #[arg(short, long)]
    namespace: Option<String>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn why(args: ObjectArgs) -> Result<()> {
    args.answer(async |cluster, target| cluster.why(target).await).await
}

pub async fn tree(TreeArgs { object, limit }: TreeArgs) -> Result<()> {
    let limit = limit.unwrap_or(if object.output.output == Format::Json { u32::MAX } else { DEFAULT_TREE_LIMIT });
    object.answer(async |cluster, target| cluster.tree(target, limit as usize).await).await
}

pub async fn history(HistoryArgs { object, limit, no_status }: HistoryArgs) -> Result<()> {
    object.answer(async |cluster, target| cluster.history(target, limit, !no_status).await).await
}

impl ObjectArgs {
    async fn answer<T: Display + Serialize>(
        self,
        ask: impl AsyncFnOnce(&Cluster, &Target) -> Result<T, Error>,
    ) -> Result<()> {
        let kubeconfig = self.target.kubeconfig()?;
        let client = kubeconfig.client()?;
        let typed = self.name.map_or(self.object.clone(), |name| format!("{}/{name}", self.object));
        let answer = async {
            let target = Target::parse(&typed, self.namespace.as_deref().unwrap_or(&kubeconfig.namespace))?;
            ask(&Cluster::connect(client).await?, &target).await
        };
        let answer = answer.await.map_err(|error| classify(error, &self.target, &kubeconfig))?;
        match self.output.output {
            Format::Text => print!("{answer}"),
            Format::Json => println!("{}", serde_json::to_string_pretty(&answer)?),
        }
        Ok(())
    }
}

pub async fn dashboard(DashboardArgs { port, namespace, target, output }: DashboardArgs) -> Result<()> {
    let (kubeconfig, stop, port) = (target.kubeconfig()?, process::stop_signal()?, port.unwrap_or(0));
    let client = kubeconfig.client()?;
    let dashboard = Dashboard::bind(port).await.map_err(|error| {
        Failure::BadInput.because(format!("cannot listen on 127.0.0.1:{port}: {error}; choose another with --port"))
    })?;
    let announce = move |url: &str| {
        let line = match output.output {
            Format::Text => format!("Open {url} (the link works once; Ctrl-C stops the dashboard)\n"),
            Format::Json => format!("{}\n", serde_json::json!({"url": url})),
        };
        // Whoever read the first link may have closed the pipe.
        let _ = std::io::Write::write_all(&mut std::io::stdout(), line.as_bytes());
    };
    let serve = async {
        let cluster = Cluster::connect(client).await?;
        dashboard.serve(cluster, namespace, kubeconfig.namespace.clone(), announce).await
    };
    match stop.run_until_cancelled(serve).await {
        Some(Err(error)) => Err(classify(error, &target, &kubeconfig)),
        _ => Ok(()),
    }
}

fn classify(error: Error, target: &TargetArgs, kubeconfig: &Kubeconfig) -> anyhow::Error {
    match error {
        Error::BadInput(message) => Failure::BadInput.because(message),
        Error::NotFound(message) => Failure::NotFound.because(message),
        Error::Api(kelpie_client::Error::Unavailable(cause)) => target.unreachable(kubeconfig, &cause),
        Error::Api(refusal) => refusal.into(),
    }
}
