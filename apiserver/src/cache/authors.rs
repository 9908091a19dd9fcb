//! Who made each change in history. There are few authors and many changes, so each is kept once.

use std::sync::Arc;

use foldhash::HashSet;
use kelpie_proto::store::OriginRun;

use super::Change;

/// Sweeping a set smaller than this would free nothing worth the time.
const MIN_SWEPT: usize = 64;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Author {
    pub user: String,
    /// The controller, or else the field manager.
    pub program: String,
}

#[derive(Default)]
pub(super) struct Authors {
    known: HashSet<Arc<Author>>,
    /// Authors whose changes have all left history are dropped when there are this many.
    sweep_at: usize,
}

impl Authors {
    /// Gives each change the time, author and trace of its run. Both lists are in revision order.
    pub fn sign(&mut self, mut changes: &mut [Change], runs: Vec<OriginRun>) {
        for run in runs.into_iter().rev() {
            let (earlier, own) = changes.split_at_mut(changes.partition_point(|it| it.revision.0 < run.first_revision));
            changes = earlier;
            let Some(origin) = run.origin else { continue };
            let author = self.share(Author { user: origin.user, program: origin.program });
            let trace = origin.trace.map(Arc::new);
            for change in own {
                (change.time_us, change.author, change.trace) = (origin.time_us, Some(author.clone()), trace.clone());
            }
        }
    }

    fn share(&mut self, author: Author) -> Arc<Author> {
        if let Some(known) = self.known.get(&author) {
            return known.clone();
        }
        if self.known.len() >= self.sweep_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.sweep_at = MIN_SWEPT.max(2 * self.known.len());
        }
        let author = Arc::new(author);
        self.known.insert(author.clone());
        author
    }
}
