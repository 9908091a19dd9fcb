//! Choosing what runs the pods.

use anyhow::{Context, Result, bail};
use kelpie_node_agent::{RuntimeKind, check_runtime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeChoice {
    /// A real runtime if one answers; otherwise `up` simulates.
    Auto,
    /// The Docker Engine.
    Docker,
    /// containerd, through the Container Runtime Interface.
    Cri,
    /// Nothing runs; pods are only reported as running.
    Simulated,
}

impl RuntimeChoice {
    pub fn kind(self) -> Option<RuntimeKind> {
        match self {
            Self::Auto => None,
            Self::Docker => Some(RuntimeKind::Docker),
            Self::Cri => Some(RuntimeKind::Cri),
            Self::Simulated => Some(RuntimeKind::Simulated),
        }
    }
}

/// `last` is the runtime in which the cluster may still have containers.
pub async fn choose(choice: RuntimeChoice, last: Option<RuntimeKind>, nodes: u16) -> Result<RuntimeKind> {
    let in_use = last.filter(|last| *last != RuntimeKind::Simulated);
    if nodes == 0 {
        return Ok(last.unwrap_or(RuntimeKind::Simulated));
    }
    let asked = choice.kind().or(in_use);
    match (asked, in_use) {
        (Some(asked), Some(in_use)) if asked != in_use => {
            bail!("this cluster's pods run on {in_use}; remove them with `kelpie down` before changing to {asked}")
        }
        (Some(asked), Some(_)) => {
            check_runtime(asked).await.with_context(|| format!("this cluster's pods run on {asked}"))?;
            Ok(asked)
        }
        (Some(asked), None) => Ok(check_runtime(asked).await.map(|_| asked)?),
        (None, _) => Ok(first_that_answers().await),
    }
}

async fn first_that_answers() -> RuntimeKind {
    let Err(no_docker) = check_runtime(RuntimeKind::Docker).await else { return RuntimeKind::Docker };
    if check_runtime(RuntimeKind::Cri).await.is_ok() {
        return RuntimeKind::Cri;
    }
    eprintln!(
        "No container runtime answers, so nodes are simulated: pods will be reported as running, but nothing runs."
    );
    eprintln!("  {no_docker}");
    RuntimeKind::Simulated
}
