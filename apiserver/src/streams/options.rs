//! Turns a request's parameters into a call to an agent, or says what is wrong with them.

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::time::Time;
use kelpie_api::{Cause, CauseKind, Kind, Status};
use kelpie_proto::stream::{Logs, Process};
use serde_json::{Value, json};

use crate::rest::Query;

const LOG_OPTIONS: Kind = Kind::namespaced("", "v1", "PodLogOptions", "podlogoptions");
/// Each port takes two of a WebSocket's channels, whose numbers are one byte.
const MAX_PORTS: usize = 127;

/// The container that was named, or else the pod's only one.
pub fn container<'a>(pod: &'a Value, query: &Query) -> Result<&'a Value, Status> {
    let (spec, pod_name, wanted) = (&pod["spec"], pod["metadata"]["name"].text(), query.text("container"));
    let mut all =
        ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| spec[list].items());
    match (wanted, spec["containers"].items()) {
        ("", [only]) => Ok(only),
        ("", _) => {
            let names = all.map(|container| container["name"].text()).collect::<Vec<_>>().join(" ");
            Err(Status::bad_request(format!(
                "a container name must be specified for pod {pod_name}, choose one of: [{names}]"
            )))
        }
        _ => (all.find(|container| container["name"] == wanted))
            .ok_or_else(|| Status::bad_request(format!("container {wanted} is not valid for pod {pod_name}"))),
    }
}

/// Also returns the limit on bytes.
pub fn logs(pod: &Value, query: &Query, now: Timestamp) -> Result<(Logs, Option<u64>), Status> {
    let mut causes = Vec::new();
    let mut at_least = |key: &str, least: i64| {
        let number = query.number(key)?;
        if let Some(number) = number.filter(|number| *number < least) {
            causes.push(Cause::new(
                CauseKind::Invalid,
                key,
                Some(&json!(number)),
                &format!("must be at least {least}"),
            ));
        }
        Ok::<_, Status>(number)
    };
    let (tail, limit, seconds) = (at_least("tailLines", 0)?, at_least("limitBytes", 1)?, at_least("sinceSeconds", 1)?);
    let time = match query.text("sinceTime") {
        "" => None,
        text => Some(Time::parse(text).ok_or_else(|| Status::bad_request("sinceTime is not an RFC 3339 time"))?),
    };
    if seconds.and(time).is_some() {
        causes.push(Cause::new(CauseKind::Forbidden, "sinceTime", None, "may not be given together with sinceSeconds"));
    }
    if !causes.is_empty() {
        return Err(Status::invalid(&LOG_OPTIONS, pod["metadata"]["name"].text(), causes));
    }
    let logs = Logs {
        follow: query.flag("follow"),
        previous: query.flag("previous"),
        timestamps: query.flag("timestamps"),
        tail_lines: tail.map(i64::unsigned_abs),
        since: time.or(seconds.map(|seconds| Time::from(now).plus_seconds(-seconds))).map(|since| since.unix().max(0)),
    };
    Ok((logs, limit.map(i64::unsigned_abs)))
}

pub fn process(query: &Query, attach: bool) -> Result<Process, Status> {
    let command: Vec<String> = query.all("command").filter(|_| !attach).map(str::to_owned).collect();
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|key| query.flag(key));
    if !attach && command.is_empty() {
        return Err(Status::bad_request("you must specify at least one command for the container"));
    }
    // A terminal has one output.
    let stderr = stderr && !tty;
    if !(stdin || stdout || stderr) {
        return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    }
    Ok(Process { command, stdin, stdout, stderr, tty })
}

pub fn port(text: &str) -> Result<u16, Status> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| Status::bad_request(format!("{text:?} is not a port between 1 and 65535")))
}

pub fn ports(query: &Query) -> Result<Vec<u16>, Status> {
    let ports: Vec<u16> = query.all("ports").flat_map(|list| list.split(',')).map(port).collect::<Result<_, _>>()?;
    if (1..=MAX_PORTS).contains(&ports.len()) {
        return Ok(ports);
    }
    Err(Status::bad_request(format!("the parameter \"ports\" must name between 1 and {MAX_PORTS} ports")))
}
