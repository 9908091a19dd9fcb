//! Bounds the number of finished pods, which nothing else may ever delete.

use std::collections::BTreeSet;
use std::sync::Arc;

use kelpie_api::pod::Pod;
use kelpie_api::time::Time;
use kelpie_api::{Key, kinds};
use kelpie_client::{Change, Controller, Now, Object, Plan, View, Wake, Write};

const MAX_DELETES_PER_PLAN: usize = 500;

pub struct FinishedPods {
    limit: usize,
    oldest_first: BTreeSet<(Option<Time>, Key)>,
}

impl FinishedPods {
    pub fn keeping(limit: usize) -> Self {
        Self { limit, oldest_first: BTreeSet::new() }
    }
}

impl Controller for FinishedPods {
    type Key = ();
    const NAME: &'static str = "pod-garbage-collector";

    fn observe(&mut self, change: &Change, _: &View, _: Now, wake: &mut Wake<()>) {
        let entry = |object: &Arc<Object>| {
            let pod = object.cast::<Pod>().filter(|pod| pod.is_finished() && !pod.meta.is_terminating())?;
            Some((pod.meta.creation_timestamp, pod.meta.key()))
        };
        if let Some(old) = change.before().and_then(entry) {
            self.oldest_first.remove(&old);
        }
        self.oldest_first.extend(change.after().and_then(entry));
        if self.oldest_first.len() > self.limit {
            wake.key(());
        }
    }

    fn plan(&mut self, (): &(), view: &View, _: Now) -> Plan {
        let excess = self.oldest_first.len().saturating_sub(self.limit).min(MAX_DELETES_PER_PLAN);
        let oldest = self.oldest_first.iter().take(excess).filter_map(|(_, key)| view.object(&kinds::POD, key));
        oldest.map(|pod| Write::delete(pod)).collect()
    }
}
