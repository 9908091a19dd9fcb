//! What goes wrong, in an order that follows from a seed.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::world::World;

const FAULTS_PER_RUN: usize = 12;
const USUAL_LATENCY: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    PowerCut,
    /// The power goes in the middle of the disk's next few operations.
    TornWrite,
    Blackout,
    Kill,
    CleanStop,
    Move,
    Isolate,
    /// The victim can send but not receive, or the reverse.
    OneWay,
    /// Each link is cut or not, by itself.
    Scatter,
    SlowNetwork,
    SlowDisk,
    FullDisk,
    AllDisksFull,
    /// The victim is removed. When it finds out, it is wiped and joins again.
    Replace,
    Heal,
}

/// Healing comes often enough for the cluster to make progress between faults.
const MENU: [Fault; 19] = {
    use Fault::*;
    [
        PowerCut,
        TornWrite,
        TornWrite,
        Blackout,
        Kill,
        CleanStop,
        Move,
        Isolate,
        OneWay,
        Scatter,
        SlowNetwork,
        SlowDisk,
        FullDisk,
        AllDisksFull,
        Replace,
        Replace,
        Heal,
        Heal,
        Heal,
    ]
};

/// Returns what it did, with everything healed.
pub async fn inflict(world: &Arc<World>, mut random: Rng) -> Vec<(Fault, u64)> {
    let mut done = Vec::new();
    for _ in 0..FAULTS_PER_RUN {
        let fault = MENU[random.usize(..MENU.len())];
        let victim = world.leader().filter(|_| random.bool()).unwrap_or_else(|| random.u64(world.ids()));
        strike(world, fault, victim, &mut random).await;
        done.push((fault, victim));
        sleep(Duration::from_millis(random.u64(50..1500))).await;
    }
    heal(world);
    done
}

async fn strike(world: &Arc<World>, fault: Fault, victim: u64, random: &mut Rng) {
    let machine = world.machine(victim);
    // A quick restart finds the old term still running; a slow one needs a snapshot.
    machine.state.lock().downtime = Duration::from_millis(if random.bool() { 0 } else { random.u64(..3000) });
    let others = || world.ids().filter(move |id| *id != victim);
    match fault {
        Fault::PowerCut => machine.volume.lock().cut_power(),
        Fault::TornWrite => machine.volume.lock().fuse = Some(random.u32(..30)),
        Fault::Blackout => world.machines.iter().for_each(|machine| machine.volume.lock().cut_power()),
        Fault::Kill => machine.volume.lock().kill(),
        Fault::CleanStop => world.stop(victim),
        Fault::Move => {
            machine.state.lock().port += 1;
            machine.volume.lock().kill();
        }
        Fault::Isolate => world.switch.lock().cuts = others().flat_map(|id| [(victim, id), (id, victim)]).collect(),
        Fault::OneWay => {
            let deaf = random.bool();
            world.switch.lock().cuts = others().map(|id| if deaf { (id, victim) } else { (victim, id) }).collect();
        }
        Fault::Scatter => {
            let links = world.ids().flat_map(|from| world.ids().map(move |to| (from, to)));
            world.switch.lock().cuts = links.filter(|_| random.u8(..4) == 0).collect();
        }
        Fault::SlowNetwork => world.switch.lock().latency = Duration::from_millis(random.u64(20..300)),
        Fault::SlowDisk => machine.volume.lock().latency = Duration::from_millis(random.u64(20..800)),
        Fault::FullDisk => machine.volume.lock().fill(),
        Fault::AllDisksFull => world.machines.iter().for_each(|machine| machine.volume.lock().fill()),
        Fault::Replace => {
            world.removed.lock().insert(victim);
            let admin = world.admin(random.u64(world.ids()));
            // It may be refused, or be overtaken by the next fault.
            let removal = tokio::spawn(async move { admin.remove(victim).await });
            let _ = tokio::time::timeout(Duration::from_millis(random.u64(..30)), removal).await;
        }
        Fault::Heal => heal(world),
    }
}

fn heal(world: &World) {
    let mut wires = world.switch.lock();
    wires.cuts.clear();
    wires.latency = USUAL_LATENCY;
    for machine in &world.machines {
        let mut platter = machine.volume.lock();
        (platter.fuse, platter.capacity, platter.latency) = (None, usize::MAX, USUAL_LATENCY);
    }
}
