//! Real containers under a whole cluster, on both runtimes.

mod applications;
mod faults;
mod life_cycle;
mod streams;

use std::io::{Read, Write};
use std::net::TcpStream;

use kelpie_api::json::Json;
use serde_json::Value;

use crate::harness::PATIENCE;

/// The body of a page that a pod serves on port 8080, if it does.
fn fetch(pod: &Value, path: &str) -> Option<String> {
    let address = format!("{}:8080", pod["status"]["podIP"].text()).parse().ok()?;
    let (mut socket, mut reply) = (TcpStream::connect_timeout(&address, PATIENCE).ok()?, String::new());
    socket.set_read_timeout(Some(PATIENCE)).ok()?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
    socket.read_to_string(&mut reply).ok()?;
    reply.split_once("\r\n\r\n").filter(|(head, _)| head.contains(" 200 ")).map(|(_, body)| body.trim().to_owned())
}

/// The status of a pod's first container.
fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}
