//! Machines that each run a member, and start it again whenever it ends.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use fastrand::Rng;
use kelpie_proto::{Credentials, Pulse};
use parking_lot::Mutex;
use tokio::runtime::{Builder, RngSeed};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::disk::Volume;
use super::network::{Process, Switch};
use crate::config::Limits;
use crate::link::Link;
use crate::member::{Host, Member};
use crate::raft::{self, Runtime};
use crate::service::Router;
use crate::{Admin, Config, DEFAULT_QUOTA_BYTES, Error};

/// In simulated time, so it holds however busy the real machine is.
pub const DEADLINE: Duration = Duration::from_secs(60);
/// Where clients run. No partition cuts it off.
const CLIENT_MACHINE: u64 = u64::MAX;

/// A few writes fill a segment, a few more bring on a snapshot, and history is a few changes long.
pub const TINY: Limits = Limits {
    segment_bytes: 2 << 10,
    reserve_bytes: 8 << 10,
    cached_log_bytes: 256,
    snapshot_after_bytes: 4 << 10,
    trailing_log_bytes: 1 << 10,
    history_bytes: 2 << 10,
    max_history_bytes: 6 << 10,
    message_bytes: 512,
};

/// Runs a test on one thread, with a clock that jumps when all are waiting, and all chance from `seed`.
pub fn simulate<T>(seed: u64, test: impl Future<Output = T>) -> T {
    thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    // tokio swallows the panic of a task that nobody waits for, and any panic is a failure here.
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    PANICKED.set(false);
    let mut builder = Builder::new_current_thread();
    builder.enable_time().start_paused(true).rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()));
    let result = builder.build().unwrap().block_on(Runtime::scope(seed, test));
    assert!(!PANICKED.get(), "a task panicked");
    result
}

pub struct Machine {
    pub volume: Volume,
    pub state: Mutex<MachineState>,
}

#[derive(Default)]
pub struct MachineState {
    pub running: Option<(Arc<Member>, CancellationToken)>,
    /// How long the member stays down the next time that it ends.
    pub downtime: Duration,
    /// Raising this gives the member another address at its next start.
    pub port: u16,
}

pub struct World {
    pub machines: Vec<Machine>,
    pub switch: Switch,
    settings: openraft::Config,
    /// The members whose removal has been asked for.
    pub removed: Mutex<BTreeSet<u64>>,
}

impl World {
    pub async fn of(members: u64, seed: u64) -> Arc<Self> {
        Self::with(members, seed, raft::config()).await
    }

    /// Returns once the cluster has formed.
    pub async fn with(members: u64, seed: u64, settings: openraft::Config) -> Arc<Self> {
        let mut random = Rng::with_seed(seed);
        let machine = |_| Machine { volume: Volume::new(random.u64(..)), state: Mutex::default() };
        let machines = (0..members).map(machine).collect();
        let world =
            Arc::new(Self { machines, switch: Switch::new(random.u64(..)), settings, removed: Mutex::default() });
        for id in 0..members {
            tokio::spawn(Runtime::scope(random.u64(..), world.clone().supervise(id, random.fork())));
        }
        world.settled().await;
        world
    }

    pub fn ids(&self) -> std::ops::Range<u64> {
        0..self.machines.len() as u64
    }

    pub fn machine(&self, id: u64) -> &Machine {
        &self.machines[id as usize]
    }

    pub fn member(&self, id: u64) -> Option<Arc<Member>> {
        self.machine(id).state.lock().running.as_ref().map(|(member, _)| member.clone())
    }

    pub fn leader(&self) -> Option<u64> {
        self.ids().find(|id| self.member(*id).is_some_and(|member| member.status(None).leader == Some(*id)))
    }

    /// Waits until every member is a voter and follows the same leader, and returns that leader.
    pub async fn settled(&self) -> u64 {
        let is_settled = |id, leader| {
            let status = self.member(id)?.status(None);
            let membership = status.membership?;
            let all_vote = membership.voters.len() == 1 && self.ids().all(|id| membership.is_voter(id));
            let all_present = membership.seats.get(&id)?.folder == status.member?.seat?.folder;
            Some(all_vote && all_present && status.membership_committed && status.leader == Some(leader))
        };
        let all = |leader: &u64| self.ids().all(|id| is_settled(id, *leader) == Some(true));
        until("every member votes and follows one leader", || self.leader().filter(all)).await
    }

    pub fn stop(&self, id: u64) {
        if let Some((_, stop)) = &self.machine(id).state.lock().running {
            stop.cancel();
        }
    }

    fn address(&self, id: u64) -> String {
        format!("machine-{id}:{}", self.machine(id).state.lock().port + 1)
    }

    pub fn link(&self, id: u64) -> Link {
        let client = Process { machine: CLIENT_MACHINE, power: CancellationToken::new() };
        Link(self.switch.port(client).channel(&self.address(id)))
    }

    pub fn admin(&self, id: u64) -> Admin {
        Admin { link: self.link(id), address: self.address(id) }
    }

    async fn supervise(self: Arc<Self>, id: u64, mut random: Rng) {
        // This task ends only with the simulation.
        let (machine, _unplug) = (self.machine(id), self.switch.unplug_on_drop());
        loop {
            let (disk, power) = machine.volume.mount();
            let process = Process { machine: id, power: power.clone() };
            let (network, settings) = (self.switch.port(process.clone()), self.settings.clone());
            let host =
                Host { disk, network, seed: random.u64(..), pulse: Pulse::starting_now(), limits: TINY, settings };
            let ended = self.run(process, host).await;
            let was_removed = self.removed.lock().contains(&id);
            match ended {
                Ok(()) => {}
                Err(_) if power.is_cancelled() => {}
                Err(Error::Removed { .. }) if was_removed => machine.volume.lock().wipe(),
                // The members that it asked have yet to hear of the removal.
                Err(Error::LostData { .. } | Error::Refused(_)) if was_removed => {}
                // It has just been wiped, and there is no room to make its folder.
                Err(error) if was_removed && error.is_disk_full() && machine.state.lock().running.is_none() => {}
                Err(error) => panic!("member {id} stopped: {error}"),
            }
            power.cancel();
            let downtime = {
                let mut state = machine.state.lock();
                state.running = None;
                std::mem::replace(&mut state.downtime, Duration::from_millis(100))
            };
            sleep(downtime).await;
        }
    }

    async fn run(&self, process: Process, host: Host) -> Result<(), Error> {
        let (id, advertise) = (process.machine, self.address(process.machine));
        let config = Config {
            data_dir: host.disk.path(),
            id,
            listen: ([127, 0, 0, 1], 1).into(),
            advertise: advertise.clone(),
            members: self.ids().map(|id| (id, self.address(id))).collect(),
            join: None,
            learner: false,
            credentials: Credentials { ca_pem: "CA".into(), ..Credentials::default() },
            quota_bytes: DEFAULT_QUOTA_BYTES,
        };
        let member = Member::start(config, host).await?;
        // A dead process is cut off from disk and network, so how it winds down changes nothing.
        let stop = process.power.child_token();
        self.machine(id).state.lock().running = Some((member.clone(), stop.clone()));
        self.switch.listen(advertise, process.clone(), Router::new(&member));
        let mut running = tokio::spawn(Runtime::scope(id, async move { member.run(stop).await }));
        process.power.run_until_cancelled(&mut running).await.map_or(Ok(()), Result::unwrap)
    }
}

pub async fn until<T>(what: &str, found: impl Fn() -> Option<T>) -> T {
    let polling = async {
        loop {
            match found() {
                Some(found) => return found,
                None => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    timeout(DEADLINE, polling).await.unwrap_or_else(|_| panic!("it never came to be that {what}"))
}
