//! The `docker` command, which finds the engine as `docker compose` did.

use std::net::IpAddr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kelpie_api::json::Json;
use serde_json::Value;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(60);

/// A container of a compose project.
pub struct Machine {
    pub id: String,
    /// Such as `server-1` or `node-2`.
    pub name: String,
    /// None while it is stopped.
    pub address: Option<IpAddr>,
}

/// Returns what the command printed.
pub async fn docker(arguments: &[&str]) -> Result<String> {
    let mut command = Command::new("docker");
    // A process group of its own keeps Ctrl-C from it, so that no fault is left half done or half undone.
    command.args(arguments).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
    let output = tokio::time::timeout(TIMEOUT, command.output()).await;
    let output = output.with_context(|| format!("`docker {}` took over {TIMEOUT:?}", arguments[0]))?;
    let output = output.context("cannot run docker; install it")?;
    ensure!(output.status.success(), "`docker {}`: {}", arguments[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// Running or not, by service and then by number.
pub async fn machines(project: &str) -> Result<Vec<Machine>> {
    // Containers also inherit the project's label from an image that compose built, but not the second one.
    let filter = format!("--filter=label=com.docker.compose.project={project}");
    let ids = docker(&["ps", "--all", "--quiet", &filter, "--filter=label=com.docker.compose.oneoff=False"]).await?;
    if ids.trim().is_empty() {
        return Ok(Vec::new());
    }
    let details = docker(&["inspect"].into_iter().chain(ids.lines()).collect::<Vec<_>>()).await?;
    let mut all: Vec<Value> = serde_json::from_str(&details).context("cannot read what `docker inspect` printed")?;
    let label = |it: &Value, name: &str| it["Config"]["Labels"][format!("com.docker.compose.{name}")].text().to_owned();
    all.sort_by_key(|it| (label(it, "service"), label(it, "container-number").parse::<u32>().ok()));
    let machine = |it: &Value| {
        let mut networks = it["NetworkSettings"]["Networks"].as_object().into_iter().flat_map(|all| all.values());
        Machine {
            id: it["Id"].text().to_owned(),
            name: match label(it, "service") {
                service if service == "node" => format!("node-{}", label(it, "container-number")),
                service => service,
            },
            address: networks.find_map(|network| network["IPAddress"].text().parse().ok()),
        }
    };
    Ok(all.iter().map(machine).collect())
}

impl Machine {
    /// Such as `running`, `paused` or `exited`.
    pub async fn state(&self) -> Result<String> {
        Ok(docker(&["inspect", "--format={{.State.Status}}", &self.id]).await?.trim().to_owned())
    }

    /// The script gets the arguments as `$1` and so on.
    pub async fn shell(&self, script: &str, arguments: &[&str]) -> Result<String> {
        docker(&[&["exec", &self.id, "sh", "-ec", script, "sh"], arguments].concat()).await
    }

    pub async fn nft(&self, commands: &str) -> Result<()> {
        docker(&["exec", &self.id, "nft", commands]).await.map(drop)
    }
}
