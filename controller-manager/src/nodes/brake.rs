//! Slows or stops evictions when so many nodes fail together that the fault is more likely the network's.

use std::collections::BTreeSet;
use std::time::Duration;

use kelpie_api::Name;

use super::liveness::{Liveness, Silence};

const MIN_NODES: usize = 3;
const SHARE_PERCENT: usize = 55;
/// Between two nodes' evictions while braking.
const INTERVAL: Duration = Duration::from_secs(10);
/// Late nodes recover without a change that would wake anybody.
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    #[default]
    Off,
    Slow,
    Full,
}

impl Level {
    fn of(failed: usize, nodes: usize) -> Self {
        if failed > 0 && failed == nodes {
            Self::Full
        } else if failed >= MIN_NODES && failed * 100 > nodes * SHARE_PERCENT {
            Self::Slow
        } else {
            Self::Off
        }
    }
}

/// How things will stand if every late node fails. Nodes that are cut off together reach their deadlines
/// one by one, and without this the first of them would be treated as failing alone.
#[derive(Clone, Copy)]
struct Outlook {
    taken_at: Duration,
    level: Level,
    last_deadline: Duration,
}

#[derive(Default)]
pub struct Brake {
    down: BTreeSet<Name>,
    level: Level,
    /// When the first node came back after all were down. The rest get a fresh grace.
    recovered_at: Duration,
    next_eviction: Duration,
    outlook: Option<Outlook>,
}

impl Brake {
    pub fn level(&self) -> Level {
        self.level
    }

    /// Notes the state of one of `nodes` nodes; returns those that must be planned again because of it.
    pub fn note(&mut self, name: &Name, down: bool, nodes: usize, now: Duration) -> Vec<Name> {
        if down {
            self.down.insert(name.clone());
        } else {
            self.down.remove(name);
        }
        self.outlook = None;
        let before = std::mem::replace(&mut self.level, Level::of(self.down.len(), nodes));
        if before == self.level {
            return Vec::new();
        }
        if before == Level::Full {
            self.recovered_at = now;
        }
        self.down.iter().cloned().collect()
    }

    /// When to declare a node silent whose grace has run out. If all nodes are late it waits a little for
    /// them, so that they are declared together and their pods never leave their Services.
    pub fn verdict_due(&mut self, silence: Silence, liveness: &Liveness, now: Duration) -> Duration {
        match self.outlook(liveness, now) {
            Outlook { level: Level::Full, last_deadline, .. } => {
                last_deadline.min(silence.deadline() + silence.grace / 2)
            }
            _ => silence.deadline(),
        }
    }

    /// Asks to start evicting from one node. A refusal says when to ask again, unless a change will tell.
    pub fn permit(&mut self, liveness: &Liveness, now: Duration) -> Result<(), Option<Duration>> {
        let listening_since = liveness.listening_since(now).filter(|_| self.level != Level::Full).ok_or(None)?;
        let settled_at = listening_since.max(self.recovered_at) + liveness.agent_grace();
        if now < settled_at {
            return Err(Some(settled_at - now));
        }
        match self.outlook(liveness, now).level {
            Level::Off => Ok(()),
            Level::Slow if now >= self.next_eviction => {
                self.next_eviction = now + INTERVAL;
                Ok(())
            }
            Level::Slow if self.level == Level::Slow => Err(Some(self.next_eviction - now)),
            Level::Slow | Level::Full => Err(Some(RECHECK)),
        }
    }

    /// Looks at every node, so all the plans of one instant share the answer.
    fn outlook(&mut self, liveness: &Liveness, now: Duration) -> Outlook {
        self.outlook.take_if(|outlook| outlook.taken_at != now);
        *self.outlook.get_or_insert_with(|| {
            let up = liveness.names().filter(|name| !self.down.contains(*name));
            let late = up.filter_map(|name| liveness.silence(name, now)).filter(|silence| silence.is_late(now));
            let (count, last_deadline) =
                late.fold((0, now), |(count, last), one| (count + 1, last.max(one.deadline())));
            Outlook { taken_at: now, level: Level::of(self.down.len() + count, liveness.names().len()), last_deadline }
        })
    }
}
