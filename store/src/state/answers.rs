//! The answers to recent commits, by request id, so that one that is sent again is applied once.

use std::collections::VecDeque;
use std::collections::hash_map::HashMap;
use std::sync::Arc;

use kelpie_proto::store::TransactionResult;

pub type RequestId = [u8; 16];

/// A resend follows within seconds, and few commits pass during the failover that causes it.
pub(super) const MAX_REQUESTS: usize = 28_000;
/// Results are 16 bytes each.
pub(super) const MAX_RESULTS: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Results(Arc<[TransactionResult]>),
    /// The request is so old that a first copy may have been applied and forgotten. This one was not applied.
    TooOld,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answers {
    by_id: HashMap<RequestId, Arc<[TransactionResult]>, foldhash::fast::RandomState>,
    oldest_first: VecDeque<RequestId>,
    results: usize,
    /// Every forgotten request was applied before the store reached this revision.
    pub remembered_from: u64,
}

impl Answers {
    pub fn forgotten_before(revision: u64) -> Self {
        Self { remembered_from: revision, ..Self::default() }
    }

    pub fn get(&self, id: &RequestId) -> Option<Answer> {
        self.by_id.get(id).cloned().map(Answer::Results)
    }

    /// The answer to a request that must not be applied now, if this is one.
    pub fn recall(&self, id: &RequestId, sent_after: u64, revision: u64) -> Option<Answer> {
        // If nothing has changed since the request was first sent, then neither did any earlier copy.
        let may_be_forgotten = sent_after < self.remembered_from && sent_after < revision;
        self.get(id).or(may_be_forgotten.then_some(Answer::TooOld))
    }

    pub fn remember(&mut self, id: RequestId, results: Arc<[TransactionResult]>) {
        // Such a request does nothing, however often it is applied.
        if results.is_empty() {
            return;
        }
        self.results += results.len();
        self.by_id.insert(id, results);
        self.oldest_first.push_back(id);
        while self.oldest_first.len() > MAX_REQUESTS || (self.results > MAX_RESULTS && self.oldest_first.len() > 1) {
            let forgotten = self.oldest_first.pop_front().and_then(|id| self.by_id.remove(&id)).unwrap_or_default();
            self.results -= forgotten.len();
            self.remembered_from = self.remembered_from.max(forgotten.last().map_or(0, |last| last.revision + 1));
        }
    }

    pub fn into_oldest_first(mut self) -> impl Iterator<Item = (RequestId, Arc<[TransactionResult]>)> {
        self.oldest_first.into_iter().filter_map(move |id| Some((id, self.by_id.remove(&id)?)))
    }
}
