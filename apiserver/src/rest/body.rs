//! Receives a request's body within bounds of size and time.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http_body::Body;
use http_body_util::BodyExt;
use kelpie_api::Status;
use tokio::time::{Instant, timeout, timeout_at};

use crate::cache::MAX_OBJECT_BYTES;
use crate::limits::{Pool, Slot};

/// The longest pause within a body.
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// The longest time for a whole body: the largest one at about a megabit a second.
const MAX_DURATION: Duration = Duration::from_secs(30);
/// Bodies up to this size are bounded by the number of requests alone, so large ones cannot shut them out.
const FREE_BYTES: usize = 64 << 10;
/// Clients that send everything before they read would see a reset in place of our refusal, so for this
/// long the rest is read and thrown away.
const DRAIN_DURATION: Duration = Duration::from_secs(1);

/// The body, and its share of the server's memory for bodies.
pub async fn receive<B>(mut body: B, room: &Pool) -> Result<(Bytes, Vec<Slot>), Status>
where
    B: Body<Error: std::fmt::Display> + Unpin,
{
    let received = collect(&mut body, room).await;
    if received.as_ref().is_err_and(|status| status.code != 408) {
        let _ = timeout(DRAIN_DURATION, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    }
    received
}

async fn collect<B>(body: &mut B, room: &Pool) -> Result<(Bytes, Vec<Slot>), Status>
where
    B: Body<Error: std::fmt::Display> + Unpin,
{
    let too_large =
        || Status::new(413, "RequestEntityTooLarge", format!("Request entity too large: limit is {MAX_OBJECT_BYTES}"));
    if body.size_hint().lower() > MAX_OBJECT_BYTES as u64 {
        return Err(too_large());
    }
    let deadline = Instant::now() + MAX_DURATION;
    let (mut bytes, mut slots) = (Vec::new(), Vec::new());
    while !body.is_end_stream() {
        let frame = timeout_at(deadline.min(Instant::now() + MAX_PAUSE), body.frame()).await.map_err(|_| {
            let limits = format!("it may pause for {MAX_PAUSE:?}, and take {MAX_DURATION:?} in all");
            Status::new(408, "Timeout", format!("the request's body came too slowly: {limits}"))
        })?;
        let Some(frame) = frame else { break };
        let frame = frame.map_err(|error| Status::bad_request(format!("the request's body was cut short: {error}")))?;
        let Ok(data) = frame.into_data() else { continue };
        let length = bytes.len() + data.remaining();
        if length > MAX_OBJECT_BYTES {
            return Err(too_large());
        }
        while length > FREE_BYTES * (slots.len() + 1) {
            slots.push(room.take(FREE_BYTES)?);
        }
        bytes.put(data);
    }
    Ok((bytes.into(), slots))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};
    use http_body::Frame;
    use http_body_util::StreamBody;

    use super::*;
    use crate::limits::Limits;

    #[tokio::test(start_paused = true)]
    async fn a_body_is_bounded_in_size_and_in_time() {
        for (case, pieces, bytes, pause_s, want) in [
            ("the largest", 3, 1 << 20, 0, Ok(MAX_OBJECT_BYTES)),
            ("too large, with no length given", 4, 1 << 20, 0, Err(413)),
            ("slow", 7, 1, 4, Ok(7)),
            ("stalled", 1, 1, 6, Err(408)),
            ("dripping for ever", usize::MAX, 1, 4, Err(408)),
        ] {
            let piece = move |_| async move {
                tokio::time::sleep(Duration::from_secs(pause_s)).await;
                Ok::<_, Infallible>(Frame::data(Bytes::from(vec![0; bytes])))
            };
            let received =
                receive(StreamBody::new(stream::iter(0..pieces).then(piece).boxed()), &Limits::new().body_bytes).await;
            assert_eq!(received.map(|(body, _)| body.len()).map_err(|status| status.code), want, "{case}");
        }
    }
}
