//! Logs, exec and attach through the Docker Engine.

use std::time::Duration;

use bollard::container::{AttachContainerResults, LogOutput};
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters as query;
use futures_util::TryStreamExt;
use kelpie_proto::stream::{Logs, Process, TerminalSize, input, output};
use tokio::io::AsyncWriteExt;

use super::Docker;
use crate::runtime::{CALL_TIMEOUT, Inputs, Outputs, Result, RuntimeError, Streams};

const EXIT_CODE_POLL: Duration = Duration::from_millis(20);

#[tonic::async_trait]
impl Streams for Docker {
    async fn logs(&self, id: &str, options: &Logs, outputs: &Outputs) -> Result<()> {
        let options = query::LogsOptions {
            stdout: true,
            stderr: true,
            follow: options.follow,
            timestamps: options.timestamps,
            since: options.since.unwrap_or_default().try_into().unwrap_or(i32::MAX),
            tail: options.tail_lines.map_or("all".to_owned(), |lines| lines.to_string()),
            ..Default::default()
        };
        let mut chunks = self.engine.logs(id, Some(options));
        while let Some(chunk) = chunks.try_next().await? {
            outputs.stdout(chunk.into_bytes()).await?;
        }
        Ok(())
    }

    async fn converse(&self, id: &str, process: &Process, mut inputs: Inputs, outputs: &Outputs) -> Result<i32> {
        let (exec, AttachContainerResults { mut output, mut input }) = self.open(id, process).await?;
        let inward = async {
            while let Some(item) = inputs.recv().await {
                // Each of these fails only if the process has ended, which the output will show.
                match item {
                    input::Item::Data(data) => drop(input.write_all(&data).await),
                    input::Item::End(_) => drop(input.shutdown().await),
                    input::Item::Resize(size) => drop(self.resize(id, exec.as_deref(), size).await),
                }
            }
            Err(RuntimeError("the user has gone".into()))
        };
        let outward = async {
            while let Some(chunk) = output.try_next().await? {
                match chunk {
                    LogOutput::StdErr { message } if process.stderr => {
                        outputs.send(output::Item::Stderr(message)).await?
                    }
                    LogOutput::StdOut { message } | LogOutput::Console { message } if process.stdout => {
                        outputs.stdout(message).await?;
                    }
                    _ => {}
                }
            }
            let Some(exec) = &exec else { return Ok(0) };
            let code = tokio::time::timeout(CALL_TIMEOUT, self.exit_code(exec)).await;
            Ok(code.map_err(|_| RuntimeError("Docker did not say how the command ended".into()))?? as i32)
        };
        tokio::select! { gone = inward => gone, ended = outward => ended }
    }

    async fn sandbox_pid(&self, id: &str) -> Result<i64> {
        let pid = self.engine.inspect_container(id, None).await?.state.and_then(|state| state.pid);
        pid.filter(|pid| *pid > 0).ok_or_else(|| RuntimeError("the pod's sandbox is not running".into()))
    }
}

impl Docker {
    /// Also returns the id of the exec, unless this attaches to the container.
    async fn open(&self, id: &str, process: &Process) -> Result<(Option<String>, AttachContainerResults)> {
        let Process { stdin, tty, .. } = *process;
        if process.command.is_empty() {
            let options =
                query::AttachContainerOptions { stream: true, stdin, stdout: true, stderr: true, ..Default::default() };
            return Ok((None, self.engine.attach_container(id, Some(options)).await?));
        }
        // Both outputs are always taken, since their end is how the engine tells that the command has ended.
        let config = ExecConfig {
            cmd: Some(process.command.clone()),
            attach_stdin: Some(stdin),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            ..Default::default()
        };
        let exec = self.engine.create_exec(id, config).await?.id;
        match self.engine.start_exec(&exec, Some(StartExecOptions { tty, ..Default::default() })).await? {
            StartExecResults::Attached { output, input } => Ok((Some(exec), AttachContainerResults { output, input })),
            StartExecResults::Detached => Err(RuntimeError("Docker did not attach to the command".into())),
        }
    }

    async fn resize(&self, id: &str, exec: Option<&str>, size: TerminalSize) -> Result<()> {
        let [w, h] = [size.width, size.height].map(|cells| i32::from(cells as u16));
        match exec {
            Some(exec) => Ok(self.engine.resize_exec(exec, query::ResizeExecOptions { w, h }).await?),
            None => Ok(self.engine.resize_container_tty(id, query::ResizeContainerTTYOptions { w, h }).await?),
        }
    }

    /// The output can end a moment before the engine has the exit code.
    pub(super) async fn exit_code(&self, exec: &str) -> Result<i64> {
        loop {
            if let Some(code) = self.engine.inspect_exec(exec).await?.exit_code {
                return Ok(code);
            }
            tokio::time::sleep(EXIT_CODE_POLL).await;
        }
    }
}
