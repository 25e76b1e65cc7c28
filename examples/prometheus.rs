//! Serves a set's measurements to Prometheus, while a pipeline with a hot key runs.
//!
//! `cargo run --features example-prometheus --example prometheus [-- SECONDS [PORT]]`
//!
//! It listens on loopback, by default on port 9464 and until it is interrupted. Port 0 picks a
//! free one.

use std::error::Error;
use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures::{StreamExt, stream};
use lockset::{LockSet, LockStreamExt};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::time::sleep;

async fn post_credits(accounts: LockSet<u64>) {
    let credits = stream::repeat(()).then(|()| async {
        sleep(Duration::from_millis(5)).await;
        if fastrand::bool() { 7 } else { fastrand::u64(..1_000) }
    });
    credits
        .lock_by(&accounts, |account| *account)
        .named("credits")
        .max_waiting(1_000)
        .process(256, |_| sleep(Duration::from_millis(40)))
        .spawned()
        .collect()
        .await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let seconds = arguments.next().map_or(Ok(u64::MAX), |seconds| seconds.parse())?;
    let port = arguments.next().map_or(Ok(9464), |port| port.parse())?;

    let recorder = PrometheusBuilder::new().install_recorder()?;
    let accounts = LockSet::<u64>::new("accounts");
    tokio::spawn(post_credits(accounts.clone()));

    let scrape = move || {
        accounts.export_metrics();
        recorder.render()
    };
    let page = scrape.clone();
    let app = Router::new().route("/metrics", get(async move || page()));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("serving http://{}/metrics", listener.local_addr()?);
    axum::serve(listener, app).with_graceful_shutdown(sleep(Duration::from_secs(seconds))).await?;
    print!("{}", scrape());
    Ok(())
}
