//! The SPDY protocols, in which the client opens a stream for each channel and says in a header what it is for.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kelpie_proto::spdy::Frame;
use kelpie_proto::stream::{Process, input, output};
use tokio::sync::{Mutex, mpsc};
use tokio::time::timeout;

use super::agents::Session;
use super::upgrade::{LINGER, Spdy};
use super::{IDLE_TIMEOUT, Line, options, resize, verdict};

pub const FORWARD: &str = "portforward.k8s.io";
pub const TUNNELLED_FORWARD: &str = "SPDY/3.1+portforward.k8s.io";

/// How long a client may take to open the streams of a process.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
/// Of one port-forward. Further streams are reset.
const MAX_CONNECTIONS: usize = 256;
/// Beyond this the user's connection is not read, since SPDY peers ignore flow control.
const MAX_QUEUED_INPUTS: usize = 16;

/// Every method returns `None` if the user has gone.
struct Writer(Mutex<SplitSink<Spdy, Frame>>);

impl Writer {
    async fn send(&self, frame: Frame) -> Option<()> {
        self.0.lock().await.send(frame).await.ok()
    }

    async fn data(&self, stream: u32, data: Bytes) -> Option<()> {
        self.send(Frame::Data { stream, data, last: false }).await
    }

    async fn finish(&self, stream: u32, data: Bytes) -> Option<()> {
        self.send(Frame::Data { stream, data, last: true }).await
    }

    /// The next frame that is not a ping.
    async fn receive(&self, frames: &mut SplitStream<Spdy>) -> Option<Frame> {
        loop {
            match timeout(IDLE_TIMEOUT, frames.next()).await.ok()??.ok()? {
                ping @ Frame::Ping(_) => self.send(ping).await?,
                other => return Some(other),
            }
        }
    }
}

fn header<'a>(headers: &'a [(String, String)], name: &str) -> &'a str {
    headers.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
}

pub async fn converse(connection: Spdy, Session { input, mut output }: Session, process: &Process) {
    let (writer, mut frames) = connection.split();
    let writer = Writer(Mutex::new(writer));
    let Process { stdin, stdout, stderr, tty, .. } = *process;
    let expected = [("error", true), ("stdin", stdin), ("stdout", stdout), ("stderr", stderr), ("resize", tty)];
    let mut streams = [None; 5];
    let opening = async {
        while expected.iter().zip(&streams).any(|((_, wanted), stream)| *wanted && stream.is_none()) {
            if let Frame::Open { stream, headers } = writer.receive(&mut frames).await? {
                streams[expected.iter().position(|(name, _)| *name == header(&headers, "streamtype"))?] = Some(stream);
                writer.send(Frame::Accept { stream }).await?;
            }
        }
        Some(())
    };
    let Ok(Some(())) = timeout(OPEN_TIMEOUT, opening).await else { return };
    let [error, stdin, stdout, stderr, resizes] = streams;

    let inward = async {
        while let Some(frame) = writer.receive(&mut frames).await {
            let items = match frame {
                Frame::Data { stream, data, last } if Some(stream) == stdin => bytes_and_end(data, last),
                Frame::Data { stream, data, .. } if Some(stream) == resizes => [resize(&data), None],
                _ => [None, None],
            };
            for item in items.into_iter().flatten() {
                input.say(item).await;
            }
        }
    };
    let outward = async {
        let last = loop {
            match output.next().await {
                output::Item::Stdout(data) => writer.data(stdout?, data).await?,
                output::Item::Stderr(data) => writer.data(stderr?, data).await?,
                last => break last,
            }
        };
        for stream in [stdout, stderr].into_iter().flatten() {
            writer.finish(stream, Bytes::new()).await?;
        }
        writer.finish(error?, verdict(&last)).await?;
        tokio::time::sleep(LINGER).await;
        Some(())
    };
    tokio::select! { () = inward => {}, _ = outward => {} }
}

fn bytes_and_end(data: Bytes, last: bool) -> [Option<input::Item>; 2] {
    [(!data.is_empty()).then_some(input::Item::Data(data)), last.then_some(input::Item::End(true))]
}

/// For each connection, the client opens a stream for its error and then one for its data.
pub async fn forward(connection: Spdy, line: Line) {
    let (writer, mut frames) = connection.split();
    let writer = &Writer(Mutex::new(writer));
    let (start, mut started) = mpsc::channel(1);
    let inward = async {
        let mut error_streams = HashMap::<String, u32>::new();
        let mut inputs = HashMap::<u32, mpsc::Sender<input::Item>>::new();
        while let Some(frame) = writer.receive(&mut frames).await {
            match frame {
                Frame::Open { stream, headers } => {
                    inputs.retain(|_, input| !input.is_closed());
                    let (request, port) =
                        (header(&headers, "requestid").to_owned(), options::port(header(&headers, "port")));
                    let has_room = error_streams.len() + inputs.len() < MAX_CONNECTIONS;
                    match (header(&headers, "streamtype"), error_streams.remove(&request), port) {
                        ("error", None, Ok(_)) if has_room => {
                            error_streams.insert(request, stream);
                            writer.send(Frame::Accept { stream }).await?;
                        }
                        ("data", Some(error), Ok(port)) => {
                            let (input, queued) = mpsc::channel(MAX_QUEUED_INPUTS);
                            inputs.insert(stream, input);
                            writer.send(Frame::Accept { stream }).await?;
                            start.send(relay(writer, &line, port, [stream, error], queued)).await.ok()?;
                        }
                        _ => writer.send(Frame::Reset { stream }).await?,
                    }
                }
                Frame::Data { stream, data, last } => {
                    for (item, input) in
                        bytes_and_end(data, last).into_iter().flatten().zip(inputs.get(&stream).into_iter().cycle())
                    {
                        // The pod may have closed the connection.
                        let _ = input.send(item).await;
                    }
                }
                Frame::Reset { stream } => drop(inputs.remove(&stream)),
                Frame::Accept { .. } | Frame::Ping(_) => {}
            }
        }
        Some(())
    };
    let outward = async {
        let mut relays = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(relay) = started.recv() => relays.push(relay),
                Some(_) = relays.next() => {}
                else => return,
            }
        }
    };
    tokio::select! { _ = inward => {}, () = outward => {} }
}

async fn relay(
    writer: &Writer,
    line: &Line,
    port: u16,
    [data, error]: [u32; 2],
    mut queued: mpsc::Receiver<input::Item>,
) -> Option<()> {
    let complaint = match line.connect(port).await {
        Err(refusal) => refusal.message,
        Ok(Session { input, mut output }) => {
            let mut inward = std::pin::pin!(async {
                while let Some(item) = queued.recv().await {
                    input.say(item).await;
                }
            });
            // Only the wait is raced with the input: a frame that was half sent would break every connection.
            loop {
                match tokio::select! { item = output.next() => item, () = &mut inward => break String::new() } {
                    output::Item::Stdout(bytes) => writer.data(data, bytes).await?,
                    output::Item::Failure(why) => break why,
                    _ => break String::new(),
                }
            }
        }
    };
    writer.finish(data, Bytes::new()).await?;
    writer.finish(error, complaint.into()).await
}
