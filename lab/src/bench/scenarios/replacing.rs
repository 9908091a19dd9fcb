//! Pods that are lost, and the time until others have taken their place.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kelpie_api::kinds;

use super::deployments::{finish, load};
use crate::bench::Measurement;
use crate::bench::load::Schedule;
use crate::bench::results::Moment;
use crate::bench::session::{Meter, Session};

/// How many windows a soak is cut into.
const WINDOWS: u32 = 120;
const SHORTEST_WINDOW: Duration = Duration::from_millis(250);
const VICTIM_POLL: Duration = Duration::from_millis(5);

pub async fn steadily(session: &mut Session<'_>, out: &mut Measurement, per_second: f64) -> Result<()> {
    load(session).await?;
    let schedule = Schedule::new(per_second, session.settings.duration);
    let meter = session.begin(out).await?;
    delete_pods(session, schedule).await?;
    finish(session, &meter, out, schedule.count).await?;
    out.set("offered_pods_per_s", per_second);
    Ok(())
}

pub async fn soak(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    load(session).await?;
    let (per_second, duration) = (session.settings.churn_rate.into(), session.settings.soak_duration);
    let schedule = Schedule::new(per_second, duration);
    let meter = session.begin(out).await?;
    tokio::select! {
        deleted = delete_pods(session, schedule) => deleted?,
        failed = sample(session, &meter, (duration / WINDOWS).max(SHORTEST_WINDOW), &mut out.timeline) => failed?,
    }
    finish(session, &meter, out, schedule.count).await?;
    out.set("offered_pods_per_s", per_second);
    out.set("memory_late_to_middle_ratio", growth(&out.timeline, |moment| moment.memory_mib.values().sum()));
    out.set("disk_late_to_middle_ratio", growth(&out.timeline, |moment| moment.disk_mib.unwrap_or_default()));
    Ok(())
}

/// Ends only by failing.
async fn sample(session: &Session<'_>, meter: &Meter, window: Duration, timeline: &mut Vec<Moment>) -> Result<()> {
    loop {
        tokio::time::sleep(window).await;
        let latencies = std::mem::take(&mut session.pods.lock().timings.window);
        // On this thread it would make operations late.
        let processes = meter.processes.clone();
        let services = tokio::task::spawn_blocking(move || processes.read()).await??;
        timeline.push(Moment {
            second: meter.started.elapsed().as_secs_f64(),
            ready_p99_ms: (latencies.count() > 0).then(|| latencies.milliseconds_at(99.0)),
            disk_mib: session.own.as_ref().map(|own| own.disk_bytes() as f64 / f64::from(1 << 20)),
            memory_mib: services.into_iter().filter(|it| it.control_plane).map(|it| (it.name, it.memory_mib)).collect(),
        });
    }
}

/// The peak of the last third over that of the middle one. The first is for bounded histories to fill, and peaks
/// are compared because a log grows and is cut in turn. It is not finite if there is nothing to compare.
fn growth(timeline: &[Moment], value: impl Fn(&Moment) -> f64) -> f64 {
    let peak = |moments: &[Moment]| moments.iter().map(&value).fold(0.0, f64::max);
    let third = timeline.len() / 3;
    peak(&timeline[2 * third..]) / peak(&timeline[third..2 * third])
}

/// Takes the Deployments in turn, and of each its oldest pod.
async fn delete_pods(session: &Session<'_>, schedule: Schedule) -> Result<()> {
    let delete = |number: u64, due: Instant| async move {
        session.observer.advance(number, schedule.count);
        let (app, _) = &session.deployments[number as usize % session.deployments.len()];
        let victim = loop {
            if let Some(victim) = session.pods.lock().take_victim(app) {
                break victim;
            }
            ensure!(due.elapsed() < session.settings.patience, "{app} has had no ready pod to delete for too long");
            tokio::time::sleep(VICTIM_POLL).await;
        };
        session.pods.lock().expect(app, 1, due);
        session.api.delete(&kinds::POD.path(&session.name, &victim)).await
    };
    schedule.run(delete).await
}

pub async fn node_loss(session: &mut Session<'_>, out: &mut Measurement) -> Result<()> {
    load(session).await?;
    let (session, doomed) = (&*session, &session.groups[1]);
    ensure!(doomed.count > 0, "it takes at least two nodes to lose one");
    let meter = session.begin(out).await?;
    session.nodes.lock().silenced = Some((doomed.clone(), meter.started));
    let pods = session.pods.lock().expect_replacements(|node| doomed.has(node), meter.started);
    session.silence_nodes(true).await?;
    let measured = async {
        let noticed = || session.nodes.lock().noticed.count();
        session.until("silent nodes are noticed", doomed.count.into(), noticed).await?;
        out.stages.push(session.nodes.lock().noticed.stage("noticed"));
        out.set("silenced_nodes", doomed.count.into());
        finish(session, &meter, out, pods).await
    };
    let measured = measured.await;
    session.silence_nodes(false).await?;
    session.until_nodes_are_ready().await?;
    session.nodes.lock().silenced = None;
    // With fewer pods than nodes, the silenced ones may have had none.
    out.stages.retain(|stage| stage.count > 0);
    measured
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_ignores_the_warm_up_and_a_sawtooth_but_not_a_leak() {
        let of = |values: &[f64]| {
            let moment = |&second| Moment { second, ready_p99_ms: None, disk_mib: None, memory_mib: <_>::default() };
            growth(&values.iter().map(moment).collect::<Vec<_>>(), |moment| moment.second)
        };
        assert_eq!(of(&[1.0, 2.0, 8.0, 4.0, 4.0, 8.0]), 1.0);
        assert_eq!(of(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), 1.5);
        assert!(!of(&[1.0, 2.0]).is_finite() && !of(&[]).is_finite());
    }
}
