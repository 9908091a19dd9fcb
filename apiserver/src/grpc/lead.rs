//! `Control.Lead`: leadership that costs a write only when it changes hands.
//!
//! A term is one revision of a Lease. Its holder keeps it by refreshing a soft key, and a rival takes it
//! once that key has been silent for the Lease's duration. Timing only decides *when* the Lease is
//! rewritten; safety comes from the fence, which makes the term a condition of each of the leader's writes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kelpie_api::json::Json;
use kelpie_api::time::micro_time;
use kelpie_api::{Status, kinds};
use kelpie_proto::control::{LeadRequest, LeadResponse};
use serde_json::{Value, json};

use crate::access::{Attributes, User};
use crate::cache::{Object, Snapshot};
use crate::server::{Server, Target};
use crate::write::{Action, Caller, Write};

const BOOTSTRAP_PATIENCE: Duration = Duration::from_secs(1);

pub async fn lead(server: &Server, user: Arc<User>, request: &LeadRequest) -> Result<LeadResponse, Status> {
    if request.holder.is_empty() || request.name.is_empty() || (request.duration_seconds == 0 && !request.resign) {
        return Err(Status::bad_request("a Lead call needs a name, a holder and a duration"));
    }
    // In a new cluster the caller's role and the Lease's namespace are moments away.
    let _ = tokio::time::timeout_at(server.started + BOOTSTRAP_PATIENCE, server.bootstrapped.cancelled()).await;
    let target = Target::of(&kinds::LEASE, &request.namespace, &request.name);
    server.authorize(&user, &Attributes::of("update", &target)).await?;
    let find = |snapshot: &Snapshot| snapshot.get(&kinds::LEASE, &request.namespace, &request.name).cloned();
    let spec_of =
        |lease: &Option<Arc<Object>>| lease.as_ref().map(|lease| lease.lean_value()["spec"].take()).unwrap_or_default();
    let key = |holder: &str| format!("lease/{}/{}/{holder}", request.namespace, request.name);

    // The beat does not wait for the cache, which a burst of writes may have put behind. A candidate beats
    // too, so that it is never silent in the moment after it has won.
    let presumed = spec_of(&find(&server.cache.snapshot()))["holderIdentity"].take();
    let silences = server.link.beat(vec![key(&request.holder)], vec![key(presumed.text())]).await?;
    // After a beat, this is a linearizable read.
    let lease = find(&*server.recent().await?);
    let spec = spec_of(&lease);
    let holder = spec["holderIdentity"].text();
    let silence = silences.first().copied().filter(|_| presumed == holder).unwrap_or_default();
    let term = lease.as_ref().map_or(0, |lease| lease.revision.0);
    let next_holder = match decide(request, &spec, term, silence, Timestamp::now()) {
        Decision::Keep => return Ok(LeadResponse { term, holder: holder.to_owned() }),
        Decision::Wait => return Ok(LeadResponse { term: 0, holder: holder.to_owned() }),
        Decision::Begin => &request.holder,
        Decision::Resign => "",
    };
    let caller = Caller { user, manager: "kelpie-apiserver".to_owned(), controller: None, fence: None };
    let outcome =
        server.write_one(&caller, hand_over(target, lease.as_deref(), next_holder, request.duration_seconds)).await?;
    match outcome.result {
        Ok(_) => Ok(LeadResponse {
            term: if request.resign { 0 } else { outcome.revision.0 },
            holder: next_holder.to_owned(),
        }),
        // A rival was quicker.
        Err(status) if status.code == 409 => Ok(LeadResponse { term: 0, holder: holder.to_owned() }),
        Err(status) => Err(status),
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Decision {
    Keep,
    Wait,
    Begin,
    Resign,
}

fn decide(request: &LeadRequest, spec: &Value, term: u64, silence: Duration, now: Timestamp) -> Decision {
    let holder = spec["holderIdentity"].text();
    let duration = Duration::from_secs(spec["leaseDurationSeconds"].int().try_into().unwrap_or_default());
    // A holder that uses REST renews by writing the time, and has no soft key.
    let renewed = spec["renewTime"].text().parse().is_ok_and(|time| now.duration_since(time).unsigned_abs() < duration);
    match (holder == request.holder, request.resign) {
        (true, true) => Decision::Resign,
        (true, false) if request.term == term && !request.new_term => Decision::Keep,
        // Whoever is unsure of its term gets a new one, which also fences what it sent before.
        (true, false) => Decision::Begin,
        (false, false) if holder.is_empty() || (silence >= duration && !renewed) => Decision::Begin,
        (false, _) => Decision::Wait,
    }
}

/// The write carries the version that the decision was based on, so of two rivals one fails.
fn hand_over(target: Target, lease: Option<&Object>, holder: &str, duration_seconds: u32) -> Write {
    let mut value = lease.map_or_else(|| json!({"metadata": {"name": target.name}}), Object::lean_value);
    let (spec, now) = (value.member_mut("spec"), json!(micro_time(Timestamp::now())));
    if spec["holderIdentity"] != holder && !holder.is_empty() {
        let transitions = lease.map_or(0, |_| (spec["leaseTransitions"].int() + 1).min(i32::MAX.into()));
        *spec.member_mut("leaseTransitions") = json!(transitions);
        *spec.member_mut("acquireTime") = now.clone();
    }
    *spec.member_mut("holderIdentity") = json!(holder);
    *spec.member_mut("leaseDurationSeconds") = json!(duration_seconds.max(1));
    *spec.member_mut("renewTime") = now;
    match lease {
        Some(_) => Write::json(target, Action::Update, &value),
        None => Write::json(Target { name: Default::default(), ..target }, Action::Create, &value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_changes_hands_only_when_its_holder_is_silent_or_willing() {
        let ask = |holder: &str, term| LeadRequest { holder: holder.into(), term, ..LeadRequest::default() };
        for (case, request, holder, silent_ms, now_s, want) in [
            ("a renewal", ask("a", 7), "a", 0, 99, Decision::Keep),
            ("a late renewal", ask("a", 7), "a", 9000, 99, Decision::Keep),
            ("the Lease was rewritten", ask("a", 6), "a", 0, 99, Decision::Begin),
            ("a new term", LeadRequest { new_term: true, ..ask("a", 7) }, "a", 0, 99, Decision::Begin),
            ("a resignation", LeadRequest { resign: true, ..ask("a", 7) }, "a", 0, 99, Decision::Resign),
            ("a rival cannot resign", LeadRequest { resign: true, ..ask("b", 0) }, "a", 9000, 99, Decision::Wait),
            ("nearly silent", ask("b", 0), "a", 1999, 99, Decision::Wait),
            ("silent", ask("b", 0), "a", 2000, 99, Decision::Begin),
            ("renewed over REST", ask("b", 0), "a", 9000, 1, Decision::Wait),
            ("vacant", ask("b", 0), "", 0, 1, Decision::Begin),
        ] {
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 2, "renewTime": "1970-01-01T00:00:00.000000Z"});
            let (silence, now) = (Duration::from_millis(silent_ms), Timestamp::from_second(now_s).unwrap());
            assert_eq!(decide(&request, &spec, 7, silence, now), want, "{case}");
        }
    }
}
