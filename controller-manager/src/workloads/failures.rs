//! Back-off for pods that fail as soon as they start, which would otherwise be replaced thousands of
//! times a second.

use std::time::Duration;

use kelpie_api::pod::Pod;
use kelpie_client::{Backoff, Now, Plan};

use super::pods::{self, Transition};
use super::template::Digest;

/// A pod that lasts longer than this is replaced at once: such a loop is slow by itself.
const QUICK_SECONDS: i64 = 30;
const DELAY: Backoff = Backoff { first: Duration::from_secs(1), most: Duration::from_secs(300) };
/// A streak is over once replacements have lasted this long.
const FORGET_AFTER: Duration = Duration::from_secs(2 * QUICK_SECONDS as u64);

/// A streak of quick failures. It is not stored, so a new leader starts again from the shortest delay.
#[derive(Default)]
pub struct Failures {
    /// Pods that fail together are one round. The first round may be bad luck, and is not delayed.
    rounds: u32,
    /// How many pods have failed in this round and not been replaced.
    waiting: i64,
    /// The uptime at which they are.
    retry_at: Duration,
    cause: String,
    template: Option<Digest>,
}

impl Failures {
    pub fn observe(&mut self, transition: &Transition, now: Now) {
        let Some(pod) = transition.just_finished() else { return };
        let quick = pod.meta.creation_timestamp.is_some_and(|born| now.time() <= born.plus_seconds(QUICK_SECONDS));
        if !quick || pods::was_disrupted(&pod) {
            return;
        }
        if self.waiting == 0 {
            self.retry_at = now.uptime + DELAY.after(self.rounds);
            self.rounds = self.rounds.saturating_add(1);
        }
        self.waiting += 1;
        self.cause = format!("pod {} {}", pod.meta.name, cause(&pod));
    }

    /// How many pods are not to be replaced yet. Any others that are missing were deleted or evicted.
    pub fn hold_back(&mut self, template: Digest, now: Now, plan: &mut Plan) -> i64 {
        let edited = self.template.replace(template).is_some_and(|old| old != template);
        if edited || now.uptime >= self.retry_at + FORGET_AFTER {
            *self = Self { template: Some(template), ..Self::default() };
        }
        if now.uptime < self.retry_at {
            plan.wake_within(self.retry_at - now.uptime);
        } else if self.rounds > 0 {
            self.waiting = 0;
            plan.wake_within(self.retry_at + FORGET_AFTER - now.uptime);
        }
        self.waiting
    }

    /// Why replacements are delayed, if they are.
    pub fn explanation(&self) -> Option<String> {
        let cause = &self.cause;
        (self.rounds > 1)
            .then(|| format!("pods keep failing soon after they start, so replacements are delayed: {cause}"))
    }
}

fn cause(pod: &Pod) -> String {
    let status = &pod.status;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    let exits = containers.filter_map(|container| Some((container.state.terminated.as_ref()?.exit_code, container)));
    match exits.max_by_key(|(code, _)| *code != 0) {
        _ if !status.reason.is_empty() => format!("failed with {}: {}", status.reason, status.message),
        Some((code, container)) => format!("ended when container {} exited with code {code}", container.name),
        None => format!("ended in phase {:?}", status.phase),
    }
}
