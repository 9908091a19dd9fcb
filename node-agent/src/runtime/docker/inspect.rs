//! Reads the engine's account of a container.

use bollard::models::{ContainerInspectResponse, ContainerState};
use jiff::Timestamp;

use crate::runtime::{Container, Exit, Observed, Sandbox, SandboxState, State, labels};

/// The exit code that Kubernetes gives a container whose command never ran.
const START_ERROR_CODE: i32 = 128;

pub fn add(observed: &mut Observed, details: ContainerInspectResponse) {
    let labels = details.config.and_then(|config| config.labels).unwrap_or_default();
    let (id, run) = (details.id.unwrap_or_default().into(), labels::run(&labels));
    let state = state(details.state.unwrap_or_default(), time(details.created).unwrap_or_default());
    if run.name == labels::SANDBOX_NAME {
        let networks = details.network_settings.and_then(|settings| settings.networks).unwrap_or_default();
        let ip = networks.into_values().find_map(|network| network.ip_address?.parse().ok());
        let state = if matches!(state, State::Running { .. }) { SandboxState::Ready } else { SandboxState::Stopped };
        observed.sandboxes.push(Sandbox { id, attempt: run.attempt, state, ip });
    } else {
        let (sandbox, image_id) = (labels::text(&labels, labels::SANDBOX_ID), details.image.unwrap_or_default().into());
        observed.containers.push(Container { id, sandbox, run, image_id, state });
    }
}

/// The engine writes the year 1 for a time that has not come.
fn time(text: Option<String>) -> Option<Timestamp> {
    text?.parse().ok().filter(|time| *time > Timestamp::UNIX_EPOCH)
}

fn state(state: ContainerState, created_at: Timestamp) -> State {
    let error = state.error.unwrap_or_default();
    match time(state.started_at) {
        Some(started_at) if state.running == Some(true) => State::Running { started_at },
        Some(started_at) => {
            // A very short run can be recorded as having ended before it began.
            let finished_at = time(state.finished_at).unwrap_or(started_at).max(started_at);
            let mut exit = Exit::new(state.exit_code.unwrap_or_default() as i32, started_at, finished_at);
            if state.oom_killed == Some(true) && exit.code != 0 {
                exit.reason = "OOMKilled".into();
            }
            State::Exited(exit)
        }
        None if error.is_empty() => State::Created,
        None => State::Exited(Exit {
            reason: "StartError".into(),
            message: error.into(),
            ..Exit::new(START_ERROR_CODE, created_at, created_at)
        }),
    }
}
