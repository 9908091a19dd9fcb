//! One watch request: its body cut into events. It never resumes, so that its caller sees every gap.

use bytes::{Buf, Bytes, BytesMut};
use h2::RecvStream;
use kelpie_api::Status;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Error, next_chunk, parse};

/// Several times the largest object.
const MAX_EVENT_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: EventType,
    /// JSON.
    pub object: Bytes,
}

impl Event {
    /// The object as a `Value`, or as a struct of the few fields that are needed.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        parse(&self.object)
    }

    /// Servers write events in one way, which spares a pass over the object. Any other way is parsed.
    fn read(line: Bytes) -> Result<Self, Error> {
        const STARTS: [(&str, EventType); 3] = [
            (r#"{"type":"MODIFIED","object":"#, EventType::Modified),
            (r#"{"type":"ADDED","object":"#, EventType::Added),
            (r#"{"type":"DELETED","object":"#, EventType::Deleted),
        ];
        for (start, kind) in STARTS {
            if line.starts_with(start.as_bytes()) && line.ends_with(b"}}") {
                return Ok(Self { kind, object: line.slice(start.len()..line.len() - 1) });
            }
        }
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            r#type: &'a RawValue,
            object: &'a RawValue,
        }
        let Envelope { r#type, object } = parse(&line)?;
        match r#type.get() {
            r#""ERROR""# => Err(parse::<Status>(object.get().as_bytes())?.into()),
            kind => Ok(Self { kind: parse(kind.as_bytes())?, object: line.slice_ref(object.get().as_bytes()) }),
        }
    }
}

/// Dropping it ends the request.
pub struct Watch {
    body: RecvStream,
    lines: Lines,
}

impl Watch {
    pub(super) fn new(body: RecvStream) -> Self {
        Self { body, lines: Lines::default() }
    }

    /// `None` once the server has ended the watch. An `ERROR` event, such as a 410, is [`Error::Refused`].
    /// Cancelling this loses no event.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(line) = self.lines.next()? {
                return Event::read(line).map(Some);
            }
            match next_chunk(&mut self.body).await? {
                Some(chunk) => self.lines.chunk = chunk,
                None if self.lines.begun.is_empty() => return Ok(None),
                None => return Err(Error::Unanswered("the watch ended in the middle of an event".to_owned())),
            }
        }
    }
}

/// Copies only the lines that span chunks.
#[derive(Default)]
struct Lines {
    begun: BytesMut,
    chunk: Bytes,
}

impl Lines {
    /// `None` once the chunk is used up.
    fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(end) = memchr::memchr(b'\n', &self.chunk) else {
            self.begun.extend_from_slice(&std::mem::take(&mut self.chunk));
            if self.begun.len() > MAX_EVENT_BYTES {
                return Err(Error::Unanswered(format!("an event is over {MAX_EVENT_BYTES} bytes")));
            }
            return Ok(None);
        };
        let line = self.chunk.split_to(end);
        self.chunk.advance(1);
        if self.begun.is_empty() {
            return Ok(Some(line));
        }
        self.begun.extend_from_slice(&line);
        Ok(Some(std::mem::take(&mut self.begun).freeze()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_body_is_cut() {
        let body = concat!(
            "{\"type\":\"ADDED\",\"object\":{\"a\":1}}\n",
            "{\"object\": {\"b\":2}, \"type\": \"DELETED\"}\n",
            "{\"type\":\"BOOKMARK\",\"object\":{}}\n",
        );
        for size in 1..=body.len() {
            let (mut lines, mut events) = (Lines::default(), Vec::new());
            for chunk in body.as_bytes().chunks(size) {
                lines.chunk = Bytes::from_static(chunk);
                while let Some(line) = lines.next().unwrap() {
                    events.push(Event::read(line).map(|event| (event.kind, event.object)).unwrap());
                }
            }
            let want =
                [(EventType::Added, "{\"a\":1}"), (EventType::Deleted, "{\"b\":2}"), (EventType::Bookmark, "{}")];
            assert_eq!(events, want.map(|(kind, object)| (kind, Bytes::from(object))), "chunks of {size}");
        }
    }

    #[test]
    fn an_error_event_is_a_refusal() {
        let line = r#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}"#;
        assert_eq!(Event::read(line.into()).unwrap_err().code(), Some(410));
    }
}
