//! One forwarded connection to a port of a pod.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use futures_util::TryStreamExt;
use kelpie_proto::stream::input;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio_util::io::ReaderStream;

use crate::runtime::{Inputs, Outputs, Result, RuntimeError, Sandbox, Streams};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 32 << 10;

pub async fn relay(
    streams: &dyn Streams,
    sandbox: &Sandbox,
    port: u16,
    mut inputs: Inputs,
    outputs: &Outputs,
) -> Result<()> {
    let pid = streams.sandbox_pid(&sandbox.id).await?;
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect(pid, sandbox.ip, port)).await;
    let connection = connected.unwrap_or_else(|late| Err(late.into()));
    let (reader, mut writer) = connection
        .map_err(|error| RuntimeError(format!("cannot connect to port {port} in the pod: {error}")))?
        .into_split();
    let inward = async {
        while let Some(input::Item::Data(data)) = inputs.recv().await {
            if writer.write_all(&data).await.is_err() {
                break;
            }
        }
        // The pod may still have something to say, and it is the pod that ends the connection.
        drop((writer, inputs));
        std::future::pending().await
    };
    let outward = async {
        let mut chunks = ReaderStream::with_capacity(reader, CHUNK_BYTES);
        // A reset is how many servers close. Reporting it would make kubectl end the whole port-forward.
        while let Ok(Some(chunk)) = chunks.try_next().await {
            outputs.stdout(chunk).await?;
        }
        Ok(())
    };
    tokio::select! { never = inward => never, ended = outward => ended }
}

/// From inside the pod, so that a server on its loopback is reached. Without the privilege for that, from outside.
async fn connect(pid: i64, pod_ip: Option<IpAddr>, port: u16) -> io::Result<TcpStream> {
    let (sender, sockets) = oneshot::channel();
    // A socket stays in the namespace where it was made. The thread that goes there is not used again.
    std::thread::Builder::new().spawn(move || {
        let make = || -> io::Result<_> {
            move_into_link_name_space(
                File::open(format!("/proc/{pid}/ns/net"))?.as_fd(),
                Some(LinkNameSpaceType::Network),
            )?;
            Ok((TcpSocket::new_v4()?, TcpSocket::new_v6().ok()))
        };
        let _ = sender.send(make());
    })?;
    let Ok(Ok((v4, v6))) = sockets.await else {
        return TcpStream::connect((pod_ip.unwrap_or(Ipv4Addr::LOCALHOST.into()), port)).await;
    };
    match (v4.connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).await, v6) {
        (Err(first), Some(v6)) => v6.connect(SocketAddr::from((Ipv6Addr::LOCALHOST, port))).await.map_err(|_| first),
        (connected, _) => connected,
    }
}
