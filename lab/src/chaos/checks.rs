//! The promises that a run judges. Each check is a pure function from what was recorded to the ways in which it
//! breaks one promise. None judges how long anything took, so a slow machine cannot fail them.

pub mod bounds;
pub mod durability;
pub mod identity;
pub mod linearizability;
pub mod rest;
pub mod revisions;
pub mod watches;

/// Asserts that a check finds nothing if `want` is empty, and otherwise something that contains it.
#[cfg(test)]
#[track_caller]
fn expect(case: &str, violations: &[String], want: &str) {
    let as_wanted = if want.is_empty() { violations.is_empty() } else { violations.iter().any(|it| it.contains(want)) };
    assert!(as_wanted, "{case}: expected {want:?}, found {violations:#?}");
}
