//! One change, and the time until each of many watchers has it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use kelpie_api::kinds;
use parking_lot::Mutex;
use serde_json::json;

use crate::bench::Measurement;
use crate::bench::latency::Latencies;
use crate::bench::load::{Schedule, at_once};
use crate::bench::mirror::{Follower, Mirror, Object};
use crate::bench::session::Session;

const CHANGES_PER_SECOND: f64 = 5.0;
/// Well within the number of streams that any API server allows on a connection.
const WATCHERS_PER_CONNECTION: u32 = 50;

#[derive(Default)]
struct Deliveries {
    /// For each change: when it was due, and how many watchers still lack it.
    changes: Vec<(Instant, u32)>,
    each: Latencies,
    all: Latencies,
}

struct Watcher {
    deliveries: Arc<Mutex<Deliveries>>,
    /// By the change's number.
    has: Vec<bool>,
}

impl Follower for Watcher {
    fn put(&mut self, object: Object, now: Instant) {
        let Deliveries { changes, each, all } = &mut *self.deliveries.lock();
        let Some(number) = object.number().filter(|number| *number < changes.len()) else { return };
        self.has.resize(changes.len(), false);
        if !std::mem::replace(&mut self.has[number], true) {
            let (due, lacking) = &mut changes[number];
            each.record(now - *due);
            *lacking -= 1;
            if *lacking == 0 {
                all.record(now - *due);
            }
        }
    }
}

pub async fn fan_out(session: &Session<'_>, out: &mut Measurement) -> Result<()> {
    let (count, collection) = (session.settings.watchers, &kinds::CONFIG_MAP.path(&session.name, ""));
    session.observer.step(&format!("opening {count} watches"));
    let (deliveries, watchers) = (&Arc::<Mutex<Deliveries>>::default(), &Mutex::new(Vec::new()));
    let servers = session.addresses.iter().cycle().take(count.div_ceil(WATCHERS_PER_CONNECTION) as usize);
    let connections: &Vec<_> = &servers.map(|address| session.api.to(address).rest).collect();
    let open = |number: u32| async move {
        let watcher = Watcher { deliveries: deliveries.clone(), has: Vec::new() };
        let connection = &connections[(number / WATCHERS_PER_CONNECTION) as usize];
        let watcher = Mirror::start(connection, collection, "app%3Dwatched", watcher).await?;
        watchers.lock().push(watcher);
        session.observer.advance(number.into(), count.into());
        Ok(())
    };
    at_once(0..count, open).await?;

    let schedule = Schedule::new(CHANGES_PER_SECOND, session.settings.duration);
    let change = |number: u64, due| {
        deliveries.lock().changes.push((due, count));
        let metadata = json!({"name": format!("change-{number}"), "labels": {"app": "watched"}});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "value"}});
        async move { session.api.create(collection, &object).await }
    };
    let (meter, total) = (session.begin(out).await?, schedule.count * u64::from(count));
    let delivered = session.until("events are delivered", total, || deliveries.lock().each.count());
    tokio::try_join!(schedule.run(change), delivered)?;
    meter.finish(out)?;
    let deliveries = deliveries.lock();
    out.stages = vec![deliveries.each.stage("delivered"), deliveries.all.stage("delivered to all")];
    out.set("open_watches", count.into());
    out.set("offered_events_per_s", CHANGES_PER_SECOND * f64::from(count));
    Ok(())
}
