//! The WebSocket protocols, in which the first byte of each message names a channel.

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use kelpie_proto::stream::{Process, input, output};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::CloseFrame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;

use super::agents::Session;
use super::upgrade::{LINGER, WebSocket};
use super::{IDLE_TIMEOUT, Line, resize, verdict};

pub const V4: &str = "v4.channel.k8s.io";
/// Adds a way to close standard input.
pub const V5: &str = "v5.channel.k8s.io";

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const VERDICT: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;

struct Writer(Mutex<SplitSink<WebSocket, Message>>);

impl Writer {
    /// `None` if the user has gone.
    async fn send(&self, channel: u8, data: &[u8]) -> Option<()> {
        self.0.lock().await.send(Message::binary([&[channel], data].concat())).await.ok()
    }

    async fn close(&self) {
        let normal = CloseFrame { code: CloseCode::Normal, reason: Default::default() };
        let _ = self.0.lock().await.send(Message::Close(Some(normal))).await;
        tokio::time::sleep(LINGER).await;
    }
}

/// `None` once the user has gone.
async fn receive(messages: &mut SplitStream<WebSocket>) -> Option<(u8, Bytes)> {
    loop {
        let message = timeout(IDLE_TIMEOUT, messages.next()).await.ok()??.ok()?;
        // The Python client sends its input as text.
        if (message.is_binary() || message.is_text()) && !message.is_empty() {
            let data = message.into_data();
            return Some((data[0], data.slice(1..)));
        }
    }
}

pub async fn converse(socket: WebSocket, Session { input, mut output }: Session, process: &Process) {
    let (writer, mut messages) = socket.split();
    let writer = Writer(Mutex::new(writer));
    let inward = async {
        while let Some((channel, data)) = receive(&mut messages).await {
            let item = match channel {
                STDIN => Some(input::Item::Data(data)),
                RESIZE => resize(&data),
                CLOSE if *data == [STDIN] => Some(input::Item::End(true)),
                _ => None,
            };
            if let Some(item) = item {
                input.say(item).await;
            }
        }
    };
    let outward = async {
        // Some clients wait for this empty message as the sign that the stream is open.
        let first = [(process.stdout, STDOUT), (process.stderr, STDERR)].into_iter().find(|(wanted, _)| *wanted);
        writer.send(first.map_or(VERDICT, |(_, channel)| channel), &[]).await?;
        loop {
            match output.next().await {
                output::Item::Stdout(data) => writer.send(STDOUT, &data).await?,
                output::Item::Stderr(data) => writer.send(STDERR, &data).await?,
                last => break writer.send(VERDICT, &verdict(&last)).await?,
            }
        }
        writer.close().await;
        Some(())
    };
    tokio::select! { () = inward => {}, _ = outward => {} }
}

/// One connection to each port. Port `i` has its data on channel `2i`, and its error on the next.
pub async fn forward(socket: WebSocket, line: Line, ports: Vec<u16>) {
    let (writer, mut messages) = socket.split();
    let writer = &Writer(Mutex::new(writer));
    let sessions = join_all(ports.iter().map(|port| line.connect(*port))).await;
    let inputs: Vec<_> = sessions.iter().map(|session| Some(session.as_ref().ok()?.input.clone())).collect();
    let inward = async {
        while let Some((channel, data)) = receive(&mut messages).await {
            if let Some(Some(input)) = inputs.get(usize::from(channel / 2)).filter(|_| channel % 2 == 0) {
                input.say(input::Item::Data(data)).await;
            }
        }
    };
    let relays = (0..=u8::MAX).step_by(2).zip(ports).zip(sessions).map(|((channel, port), session)| async move {
        writer.send(channel, &port.to_le_bytes()).await?;
        writer.send(channel + 1, &port.to_le_bytes()).await?;
        let mut session = match session {
            Ok(session) => session,
            Err(refusal) => return writer.send(channel + 1, refusal.message.as_bytes()).await,
        };
        loop {
            match session.output.next().await {
                output::Item::Stdout(data) => writer.send(channel, &data).await?,
                output::Item::Failure(why) => return writer.send(channel + 1, why.as_bytes()).await,
                _ => return Some(()),
            }
        }
    });
    let outward = async {
        join_all(relays).await;
        writer.close().await;
    };
    tokio::select! { () = inward => {}, () = outward => {} }
}
