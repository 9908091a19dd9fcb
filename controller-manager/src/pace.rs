//! Keeps a controller whose plans look at many pods from doing so for each change to one of them.

use std::time::Duration;

use foldhash::HashMap;
use kelpie_api::Key;
use kelpie_client::{Now, Plan};

/// Some twenty times what it costs to look at a pod, so such plans take a small share of a core at any size.
const REST_PER_POD: Duration = Duration::from_micros(20);
const MAX_REST: Duration = Duration::from_secs(1);
/// Below this, a plan is too cheap to be worth delaying the next.
const MIN_PODS: usize = 100;

/// The first change after a quiet spell is always planned at once.
#[derive(Default)]
pub struct Pace {
    resting_until: HashMap<Key, Duration>,
}

impl Pace {
    /// If the key is still resting, the plan that puts it off.
    pub fn postpone(&self, key: &Key, now: Now) -> Option<Plan> {
        let until = *self.resting_until.get(key).filter(|until| now.uptime < **until)?;
        Some(Plan { wake_in: Some(until - now.uptime), ..Plan::default() })
    }

    pub fn looked_at(&mut self, pods: usize, key: &Key, now: Now) {
        self.resting_until.retain(|_, until| now.uptime < *until);
        if pods >= MIN_PODS {
            let rest = REST_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX)).min(MAX_REST);
            self.resting_until.insert(key.clone(), now.uptime + rest);
        }
    }
}
