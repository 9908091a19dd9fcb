//! `kelpie rollout`: lets a held rollout go on, or calls one off. Each is one edit of the Deployment, so it
//! needs no more rights than `kubectl set image`.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use http::Method;
use kelpie_api::json::Json;
use kelpie_api::rollout::{
    self, ANNOTATION_PROMOTE, ANNOTATION_REVISION, LABEL_TEMPLATE_HASH, Promotion, RolloutStatus,
};
use kelpie_api::{Key, Selector, Status, kinds, names};
use kelpie_client::{Client, Error};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::exit::{Failure, did_you_mean};
use crate::output::{Format, OutputArgs};
use crate::target::TargetArgs;

/// For the controller to take in the last edit, and for ours to get in between its status writes.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Move a BlueGreen Deployment's Service to the new pods, or take a Canary past its next pause.
    Promote {
        #[command(flatten)]
        args: Args,

        /// Skip all of a Canary's remaining steps.
        #[arg(long)]
        full: bool,
    },
    /// Call off the rollout in progress, and return the Deployment to its stable version.
    Abort(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The Deployment, as NAME or deployment/NAME.
    name: String,

    /// Its namespace [default: the kubeconfig's].
    #[arg(short, long, env = "KELPIE_NAMESPACE")]
    namespace: Option<String>,

    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    output: OutputArgs,
}

pub async fn run(command: Command) -> Result<()> {
    let (Command::Promote { args, .. } | Command::Abort(args)) = &command;
    let kubeconfig = args.target.kubeconfig()?;
    let (client, key) =
        (kubeconfig.client()?, args.key(&kubeconfig.namespace).map_err(|error| Failure::BadInput.because(error))?);
    let (path, deadline) = (kinds::DEPLOYMENT.path(&key.namespace, &key.name), Instant::now() + PATIENCE);
    loop {
        let mut deployment = match client.get(&kinds::DEPLOYMENT, &key).await {
            Ok(Some(deployment)) => deployment,
            Ok(None) => return Err(not_found(&client, &key).await),
            Err(Error::Unavailable(cause)) => return Err(args.target.unreachable(&kubeconfig, &cause)),
            Err(refusal) => return Err(refusal.into()),
        };
        let is_observed = deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"];
        if is_observed {
            let rollout = Rollout::read(&client, &key, &deployment).await?;
            let mut report = match command {
                Command::Promote { full, .. } => rollout.promote(&mut deployment, full)?,
                Command::Abort(_) => rollout.abort(&mut deployment)?,
            };
            // While it is paused, neither would have any effect.
            if deployment.member_mut("spec").remove("paused").is_some() {
                report.push_str(", and resumed");
            }
            match client
                .rest(Method::PUT, &format!("{path}?fieldManager=kelpie-rollout"), "application/json", &deployment)
                .await
            {
                Err(Error::Refused(Status { code: 409, .. })) if Instant::now() < deadline => {}
                Err(error) => return Err(error.into()),
                Ok(reply) => {
                    match args.output.output {
                        Format::Text => println!("deployment.apps/{} {report}", key.name),
                        Format::Json => println!("{:#}", reply.body),
                    }
                    return Ok(());
                }
            }
        }
        ensure!(
            is_observed || Instant::now() < deadline,
            "the controller-manager has not seen the last change to {key}; is it running?"
        );
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// Suggests the nearest name, if the caller may list them.
async fn not_found(client: &Client, Key { namespace, name }: &Key) -> anyhow::Error {
    let others = client.list(&kinds::DEPLOYMENT, namespace, "").await.unwrap_or_default();
    let hint = did_you_mean(name, others.iter().map(|other| other["metadata"]["name"].text()));
    Failure::NotFound.because(format!("there is no Deployment {name:?} in namespace {namespace:?}{hint}"))
}

impl Args {
    fn key(&self, default_namespace: &str) -> Result<Key> {
        let name = match self.name.split_once('/') {
            None => &self.name,
            Some(("deployment" | "deployments" | "deploy" | "deployment.apps" | "deployments.apps", name)) => name,
            Some((kind, _)) => bail!("only Deployments can be promoted or aborted, not {kind:?}"),
        };
        let namespace = self.namespace.as_deref().unwrap_or(default_namespace);
        ensure!(names::is_dns_subdomain(name), "{name:?} is not the name of a Deployment");
        ensure!(names::is_dns_label(namespace), "{namespace:?} is not the name of a namespace");
        Ok(Key::new(namespace, name))
    }
}

struct Rollout {
    key: Key,
    state: RolloutStatus,
    /// The Deployment's ReplicaSets, from the oldest revision to the newest.
    sets: Vec<Value>,
}

impl Rollout {
    async fn read(client: &Client, key: &Key, deployment: &Value) -> Result<Self> {
        let selector = Selector::deserialize(&deployment["spec"]["selector"])?;
        let mut sets = client.list(&kinds::REPLICA_SET, &key.namespace, &selector.to_string()).await?;
        let is_owner = |owner: &Value| owner["uid"] == deployment["metadata"]["uid"];
        sets.retain(|set| set["metadata"]["ownerReferences"].items().iter().any(is_owner));
        sets.sort_by_key(revision);
        let state = Option::deserialize(&deployment["status"]["rollout"])?.unwrap_or_default();
        Ok(Self { key: key.clone(), state, sets })
    }

    /// Each of these edits the Deployment, and says what that will do.
    fn promote(&self, deployment: &mut Value, full: bool) -> Result<String> {
        let (key, strategy, revision) = (&self.key, &deployment["spec"]["strategy"], self.state.revision);
        let kind = strategy["type"].text();
        ensure!(
            matches!(kind, "BlueGreen" | "Canary"),
            "{key} has the strategy {kind}; only BlueGreen and Canary wait to be promoted"
        );
        let is_under_way = self.sets.last().is_some_and(|newest| hash(newest) != self.state.stable_hash);
        ensure!(is_under_way, "{key} has nothing to promote: revision {revision} is its stable version");

        // The pause may not have begun yet, and an earlier promotion may not have been acted on yet.
        let earlier = Promotion::parse(deployment["metadata"]["annotations"][ANNOTATION_PROMOTE].text());
        let from = match earlier.filter(|earlier| earlier.revision == revision) {
            Some(earlier) => {
                earlier.through_step.map_or(usize::MAX, |step| self.state.step.max(step.saturating_add(1)))
            }
            None => self.state.step,
        };
        let steps = if kind == "Canary" && !full { strategy["canary"]["steps"].items() } else { &[] };
        let through_step = (from..steps.len()).find(|step| steps[*step]["pause"].is_object());
        let report = match through_step {
            Some(step) => format!("promoted past step {} of {}", step + 1, steps.len()),
            None => format!("promoted to revision {revision}"),
        };
        let annotations = deployment.member_mut("metadata").member_mut("annotations");
        *annotations.member_mut(ANNOTATION_PROMOTE) = json!(Promotion { revision, through_step }.to_string());
        Ok(report)
    }

    fn abort(&self, deployment: &mut Value) -> Result<String> {
        let old = self.sets.split_last().map_or(&[][..], |(_, old)| old);
        let with_hash = |wanted: &str| old.iter().find(|set| !wanted.is_empty() && hash(set) == wanted);
        // RollingUpdate keeps no record, but while it runs, the version that it replaces still serves.
        let serving = old.iter().filter(|set| set["spec"]["replicas"].int() > 0);
        let stable = with_hash(&self.state.stable_hash)
            .or_else(|| with_hash(&self.state.standby.last()?.hash))
            .or_else(|| serving.max_by_key(|set| set["status"]["availableReplicas"].int()));
        let stable = stable.with_context(|| {
            format!("{} has no rollout to abort; `kubectl rollout undo` returns to an earlier revision", self.key)
        })?;
        rollout::restore(deployment, stable);
        Ok(format!("aborted, returning to revision {}", revision(stable)))
    }
}

fn revision(set: &Value) -> i64 {
    set["metadata"]["annotations"][ANNOTATION_REVISION].text().parse().unwrap_or(0)
}

fn hash(set: &Value) -> &str {
    set["metadata"]["labels"][LABEL_TEMPLATE_HASH].text()
}
