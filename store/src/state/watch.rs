//! One watcher's stream. It is pulled, so a reader that stalls costs a cursor and nothing more.

use std::iter::Peekable;
use std::time::Duration;

use futures_util::{Stream, stream};
use kelpie_proto::Pulse;
use kelpie_proto::store::{self, OriginRun, SnapshotPart, WatchResponse};
use tokio::time::timeout_at;

use super::Machine;
use super::history::Cursor;
use super::image::{Change, pieces};

const MARKER_INTERVAL: Duration = Duration::from_secs(1);

type Pieces = Peekable<Box<dyn Iterator<Item = Vec<store::Change>> + Send>>;

struct Watcher {
    machine: Machine,
    cursor: Cursor,
    /// What remains of a snapshot at the cursor's revision.
    snapshot: Option<Pieces>,
}

impl Machine {
    /// Every change after `revision`, or a snapshot wherever history does not reach. The first message
    /// comes at once.
    pub fn watch(&self, revision: u64, pulse: Pulse) -> impl Stream<Item = WatchResponse> + Send + use<> {
        let watcher =
            Watcher { machine: self.clone(), cursor: self.0.live.lock().history.cursor(revision), snapshot: None };
        stream::unfold((watcher, true), move |(mut watcher, first)| async move {
            if !first && watcher.snapshot.is_none() {
                let seen = watcher.cursor.get();
                let news = watcher.machine.reach(|progress| progress.revision > seen);
                let _ = timeout_at(pulse.next(MARKER_INTERVAL), news).await;
            }
            Some((watcher.next(), (watcher, false)))
        })
    }
}

impl Watcher {
    fn next(&mut self) -> WatchResponse {
        let mut pieces = match self.snapshot.take().map_or_else(|| self.read(), Err) {
            Ok(changes) => {
                let runs = changes.chunk_by(|a, b| a.origin == b.origin).map(|run| OriginRun {
                    first_revision: run[0].revision,
                    origin: run[0].origin.as_deref().cloned(),
                });
                let (origins, changes) = (runs.collect(), changes.iter().map(Change::to_wire).collect());
                return WatchResponse { revision: self.cursor.get(), snapshot: None, changes, origins };
            }
            Err(pieces) => pieces,
        };
        let part = SnapshotPart { entries: pieces.next().unwrap_or_default(), last: pieces.peek().is_none() };
        let revision = if part.last { self.cursor.get() } else { 0 };
        self.snapshot = (!part.last).then_some(pieces);
        WatchResponse { revision, snapshot: Some(part), ..WatchResponse::default() }
    }

    /// Moves the cursor past the next changes, or else past a snapshot.
    fn read(&self) -> Result<Vec<Change>, Pieces> {
        let live = self.machine.0.live.lock();
        let Some(changes) = live.history.after(self.cursor.get()) else {
            self.cursor.set(live.image.revision);
            let pieces: Box<dyn Iterator<Item = _> + Send> =
                Box::new(pieces(live.image.map.clone(), self.machine.0.limits.message_bytes));
            return Err(pieces.peekable());
        };
        self.cursor.set(self.cursor.get() + changes.len() as u64);
        Ok(changes)
    }
}
