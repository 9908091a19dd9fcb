//! Leader election, and the term that fences a leader's writes.
//!
//! Safety does not rest on the timers here. Every write names a term, and the store refuses it once that
//! term has ended. The timers only decide how soon a silent leader is replaced.

use std::sync::Arc;
use std::time::Duration;

use kelpie_api::{Key, Revision};
use kelpie_proto::Pulse;
use kelpie_proto::control::{Fence, LeadRequest};
use tokio::sync::watch;

use crate::{Backoff, Client, Error};

/// A leader that is silent for this long is replaced.
const LEASE_SECONDS: u32 = 2;
const RENEW_INTERVAL: Duration = Duration::from_millis(500);
const STANDBY_INTERVAL: Duration = Duration::from_millis(250);
/// Short at first, so that a leader leaves a dead server before its lease runs out; longer after
/// failures, in case all servers are slow.
const CALL_TIMEOUT: Backoff = Backoff { first: Duration::from_millis(800), most: Duration::from_secs(8) };

/// While a cluster is being founded, the Lease's namespace and the right to it are missing for a moment.
const QUIET_FAILURES: u32 = 16;

/// The contest that a [`crate::Manager`] enters.
#[derive(Clone, Debug)]
pub struct Election {
    /// The Lease that stands for leadership. It is created if need be.
    pub lease: Key,
    /// Names this candidate. One that restarts under the same name takes over without waiting.
    pub holder: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Standby,
    /// Between two terms: the first must end, because one of its writes went unanswered or was fenced.
    Renewing,
    /// Since this revision.
    Leading(Revision),
}

pub(crate) struct Leadership {
    election: Election,
    role: watch::Sender<Role>,
}

/// One term of leadership, which may have ended.
#[derive(Clone)]
pub(crate) struct Term {
    leadership: Arc<Leadership>,
    began: Revision,
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.began == other.began
    }
}

impl Term {
    pub fn fence(&self) -> Fence {
        let lease = &self.leadership.election.lease;
        Fence { namespace: lease.namespace.to_string(), name: lease.name.to_string(), term: self.began.0 }
    }

    /// Stops all planning at once, until a new term has begun.
    pub fn end(&self) {
        self.leadership.change(Role::Leading(self.began), Role::Renewing);
    }
}

impl Leadership {
    pub fn new(election: Election) -> Arc<Self> {
        Arc::new(Self { election, role: watch::Sender::new(Role::Standby) })
    }

    pub fn watch(&self) -> watch::Receiver<Role> {
        self.role.subscribe()
    }

    /// The current term, if a view at `seen` shows its beginning, and so every write of earlier terms.
    pub fn term_visible_at(self: &Arc<Self>, seen: Revision) -> Option<Term> {
        match *self.role.borrow() {
            Role::Leading(began) if began <= seen => Some(Term { leadership: self.clone(), began }),
            _ => None,
        }
    }

    /// Seeks leadership and keeps it, for ever.
    pub async fn campaign(&self, client: &Client) {
        let (mut roles, mut failures) = (self.watch(), 0_u32);
        loop {
            let role = *roles.borrow_and_update();
            match self.ask(client, role, false, CALL_TIMEOUT.after(failures.saturating_add(1))).await {
                Ok(term) => {
                    failures = 0;
                    self.change(role, next_role(role, term));
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if matches!(error, Error::Refused(_)) && failures >= QUIET_FAILURES && failures.is_power_of_two() {
                        tracing::warn!(%error, lease = %self.election.lease, "cannot seek leadership; still trying");
                    }
                    tokio::time::sleep(Backoff::RECONNECT.after(failures).min(STANDBY_INTERVAL)).await;
                    continue;
                }
            }
            let pause = if *roles.borrow() == Role::Standby { STANDBY_INTERVAL } else { RENEW_INTERVAL };
            let ended = roles.wait_for(|role| *role == Role::Renewing);
            let _ = tokio::time::timeout_at(Pulse::of_machine().next(pause), ended).await;
        }
    }

    /// Lets a successor start at once. If this fails, the successor waits for the lease to run out.
    pub async fn resign(&self, client: &Client) {
        if let role @ Role::Leading(_) = self.role.send_replace(Role::Standby) {
            let _ = self.ask(client, role, true, CALL_TIMEOUT.first).await;
        }
    }

    async fn ask(&self, client: &Client, role: Role, resign: bool, timeout: Duration) -> Result<Revision, Error> {
        let Election { lease, holder } = &self.election;
        let term = if let Role::Leading(began) = role { began.0 } else { 0 };
        let request = LeadRequest {
            namespace: lease.namespace.to_string(),
            name: lease.name.to_string(),
            holder: holder.clone(),
            term,
            duration_seconds: LEASE_SECONDS,
            new_term: term == 0,
            resign,
        };
        let answer = client.call(timeout, request, |mut control, request| async move { control.lead(request).await });
        Ok(Revision(answer.await?.term))
    }

    /// Does nothing if the role is no longer `from`: news about an older term must not undo newer news.
    fn change(&self, from: Role, to: Role) {
        self.role.send_if_modified(|role| {
            let changes = *role == from && from != to;
            if changes {
                *role = to;
            }
            changes
        });
    }
}

fn next_role(asked_as: Role, term: Revision) -> Role {
    match asked_as {
        _ if term == Revision(0) => Role::Standby,
        // A term that this process did not begin may be in use by another process of the same name.
        Role::Leading(held) if held != term => Role::Renewing,
        _ => Role::Leading(term),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_term_that_was_asked_for_is_used() {
        let leading = |began| Role::Leading(Revision(began));
        for (role, answer, want) in [
            (Role::Standby, 0, Role::Standby),
            (Role::Standby, 7, leading(7)),
            (Role::Renewing, 9, leading(9)),
            (leading(7), 7, leading(7)),
            (leading(7), 9, Role::Renewing),
            (leading(7), 0, Role::Standby),
        ] {
            assert_eq!(next_role(role, Revision(answer)), want, "{role:?} told {answer}");
        }
    }

    #[test]
    fn a_term_is_usable_only_once_seen_and_until_ended() {
        let leadership = Leadership::new(Election { lease: Key::new("a", "b"), holder: "me".into() });
        leadership.change(Role::Standby, Role::Leading(Revision(7)));
        assert!(leadership.term_visible_at(Revision(6)).is_none());
        let old = leadership.term_visible_at(Revision(7)).unwrap();
        old.end();
        assert!(leadership.term_visible_at(Revision(8)).is_none());

        leadership.change(Role::Renewing, Role::Leading(Revision(9)));
        old.end();
        assert_eq!(leadership.term_visible_at(Revision(9)).unwrap().fence().term, 9);
    }
}
