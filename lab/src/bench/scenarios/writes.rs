//! Plain REST writes: first as many as the clients can make, then the latency at half that rate.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use http::Method;
use kelpie_api::kinds;

use crate::bench::api::Api;
use crate::bench::latency::Latencies;
use crate::bench::load::Schedule;
use crate::bench::session::Session;
use crate::bench::{Measurement, usage};
use crate::rest::JSON;

const VALUE_BYTES: usize = 2048;
/// Of each half, which bounds what a given cluster must store to about 200 MB.
const MAX_WRITES: u64 = 40_000;

pub async fn config_maps(session: &Session<'_>, out: &mut Measurement) -> Result<()> {
    let (duration, collection) = (session.settings.duration, &kinds::CONFIG_MAP.path(&session.name, ""));
    let servers = session.addresses.iter().cycle().take(session.settings.clients as usize);
    let clients: &Vec<Api> = &servers.map(|address| session.api.to(address)).collect();
    try_join_all(clients.iter().map(|client| client.get("/version"))).await?;
    let value: &String = &std::iter::repeat_with(fastrand::alphanumeric).take(VALUE_BYTES).collect();
    let write = async |client: &Api, name: String| {
        let body = format!(
            r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"{name}"}},"data":{{"key":"{value}"}}}}"#
        );
        client.send(Method::POST, collection, JSON, body.into()).await.map(drop)
    };

    // A highest rate can only be found by letting the server set the pace. No latency is taken from this half.
    let (meter, sent) = (session.begin(out).await?, &Cell::new(0));
    let saturate = async |client| {
        while meter.started.elapsed() < duration && sent.get() < MAX_WRITES {
            write(client, format!("fast-{}", sent.replace(sent.get() + 1))).await?;
        }
        anyhow::Ok(())
    };
    try_join_all(clients.iter().map(|client| saturate(client))).await?;
    let rate = sent.get() as f64 / meter.started.elapsed().as_secs_f64();
    meter.finish(out)?;
    out.set("writes_per_s", rate);
    out.set("connected_clients", clients.len() as f64);
    if meter.processes.has_control_plane() {
        let cpu_seconds = usage::total(&out.services, |service| service.cpu_seconds);
        out.set("cpu_ms_per_write", cpu_seconds * 1000.0 / sent.get() as f64);
    }

    session.begin(out).await?;
    let (mut schedule, latencies, write) =
        (Schedule::new(rate / 2.0, duration), &RefCell::new(Latencies::default()), &write);
    schedule.count = schedule.count.min(MAX_WRITES);
    let timed = |number: u64, due: Instant| async move {
        write(&clients[number as usize % clients.len()], format!("timed-{number}")).await?;
        latencies.borrow_mut().record(due.elapsed());
        session.observer.advance(number, schedule.count);
        Ok(())
    };
    schedule.run(timed).await?;
    out.stages.push(latencies.borrow().stage("acknowledged"));
    out.set("offered_writes_per_s", rate / 2.0);
    Ok(())
}
