//! Which faults a seed stands for.
//!
//! Faults run in three lanes at once, so they overlap, but no two ever touch the same service. Each lane deals from a
//! shuffled deck of all that it can do, so a run repeats no kind of fault before it has tried them all.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::cluster::{Action, Role};

const LANES: [&[Role]; 3] = [&[Role::Node], &[Role::Store], &[Role::Apiserver, Role::ControllerManager]];
/// The calm before each fault of a lane.
const GAP_MS: Range<u64> = 1000..4000;
/// From "back before it is missed" to "replaced long ago".
const HOLD_MS: Range<u64> = 300..5000;
/// Outlasts a lease of 2 s, so that a leader wakes to find itself deposed.
const LEADER_HOLD_MS: Range<u64> = 3000..6000;
/// On both sides of a node's grace period and of its pods' tolerations.
const NODE_HOLD_MS: Range<u64> = 3000..18_000;
/// Outlasts the 10 s in which pings find a dead peer.
const LONG_HOLD_MS: Range<u64> = 11_000..13_000;
const LONG_HOLD_ODDS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Whom {
    /// Whoever leads when the time comes.
    Leader,
    /// Whichever the fault's `draw` picks.
    Any,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub at: Duration,
    pub hold: Duration,
    pub action: Action,
    pub role: Role,
    pub whom: Whom,
    /// Picks among the services of the role; also if a leader is wanted and there is none.
    pub draw: u16,
}

impl Fault {
    /// Says what was aimed at, in words that depend only on the seed.
    pub fn target(&self) -> String {
        match self.whom {
            Whom::Leader => format!("{} leader", self.role.name()),
            Whom::Any => self.role.name().to_owned(),
            Whom::All => format!("whole {}", self.role.name()),
        }
    }
}

/// The faults of each lane, in order. All end within `duration`.
pub fn plan(seed: u64, duration: Duration, actions: &[Action], roles: &[Role]) -> Vec<Vec<Fault>> {
    let mut random = Rng::with_seed(seed);
    let lane = |lane: &[Role]| {
        let mut deck = deck(lane);
        deck.retain(|(action, role, _)| actions.contains(action) && roles.contains(role));
        deal(deck, duration, random.fork())
    };
    LANES.into_iter().map(lane).collect()
}

fn deck(roles: &[Role]) -> Vec<(Action, Role, Whom)> {
    let mut deck = Vec::new();
    for &role in roles {
        let targets: &[Whom] = match role {
            Role::Node | Role::Apiserver => &[Whom::Any],
            Role::Store => &[Whom::Leader, Whom::Any],
            Role::ControllerManager => &[Whom::Leader],
        };
        deck.extend(Action::ALL.into_iter().flat_map(|action| targets.iter().map(move |whom| (action, role, *whom))));
        // Only this shows whether a write was in the members' files when it was acknowledged.
        deck.extend((role == Role::Store).then_some((Action::Kill, role, Whom::All)));
    }
    deck
}

fn deal(mut deck: Vec<(Action, Role, Whom)>, duration: Duration, mut random: Rng) -> Vec<Fault> {
    let (mut faults, mut now) = (Vec::new(), Duration::ZERO);
    while !deck.is_empty() {
        random.shuffle(&mut deck);
        if faults.is_empty() {
            // A leader that wakes up deposed is the hardest case, so even a short run has it.
            deck.sort_by_key(|(action, _, whom)| (*action, *whom) != (Action::Pause, Whom::Leader));
        }
        for &(action, role, whom) in &deck {
            let gap = Duration::from_millis(random.u64(GAP_MS));
            let at = now + if faults.is_empty() { gap.min(duration / 4) } else { gap };
            if at >= duration {
                return faults;
            }
            let range = match (role, whom) {
                (Role::Node, _) => NODE_HOLD_MS,
                (_, Whom::All) => HOLD_MS,
                _ if random.u32(..LONG_HOLD_ODDS) == 0 => LONG_HOLD_MS,
                (_, Whom::Leader) if action != Action::Kill => LEADER_HOLD_MS,
                _ => HOLD_MS,
            };
            let hold = Duration::from_millis(random.u64(range)).min(duration - at);
            faults.push(Fault { at, hold, action, role, whom, draw: random.u16(..) });
            now = at + hold;
        }
    }
    faults
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn full(seed: u64, duration: Duration) -> Vec<Vec<Fault>> {
        plan(seed, duration, &Action::ALL, &Role::ALL)
    }

    #[test]
    fn a_seed_names_one_schedule() {
        assert_eq!(full(7, MINUTE), full(7, MINUTE));
        assert_ne!(full(7, MINUTE), full(8, MINUTE));
    }

    #[test]
    fn a_lanes_faults_follow_each_other_and_end_in_time() {
        for (seed, duration) in (0..300).zip([1, 10, 60].map(Duration::from_secs).into_iter().cycle()) {
            for lane in full(seed, duration) {
                assert!(lane.windows(2).all(|pair| pair[0].at + pair[0].hold < pair[1].at), "seed {seed}");
                assert!(lane.last().is_some_and(|last| last.at + last.hold <= duration), "seed {seed}");
            }
        }
    }

    #[test]
    fn a_short_run_deposes_both_leaders_and_a_long_one_tries_everything() {
        for seed in 0..100 {
            let short = full(seed, Duration::from_secs(10)).concat();
            let deposes = |fault: &&Fault| {
                (fault.action, fault.whom) == (Action::Pause, Whom::Leader) && fault.hold >= Duration::from_secs(3)
            };
            let deposed: Vec<Role> = short.iter().filter(deposes).map(|fault| fault.role).collect();
            assert_eq!(deposed, [Role::Store, Role::ControllerManager], "seed {seed}");

            let long = full(seed, 2 * MINUTE).concat();
            for card in deck(&Role::ALL) {
                assert!(long.iter().any(|fault| (fault.action, fault.role, fault.whom) == card), "{seed}: {card:?}");
            }
        }
    }

    #[test]
    fn only_the_faults_that_were_asked_for_are_planned() {
        let faults = plan(1, MINUTE, &[Action::Pause], &[Role::Apiserver]).concat();
        assert!(!faults.is_empty());
        assert!(faults.iter().all(|fault| (fault.action, fault.role) == (Action::Pause, Role::Apiserver)));
    }
}
