//! Sends webhooks to 2,000 customers, each in order, while one of them is down.
//!
//! One tenant is noisy, each customer has a pace, and the service is shut down and started again
//! half-way. Every event that was accepted must arrive, in order. It runs twice, to compare the
//! healthy customers' delay with and without the dead one.
//!
//! `cargo run --release --features example-webhooks --example webhooks`

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::{Json, Router, routing::post};
use futures::channel::{mpsc, oneshot};
use futures::{Stream, StreamExt};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use lockset::backon::ExponentialBuilder;
use lockset::spill::Backlog;
use lockset::{LockSet, LockStreamExt, Quota};
use serde::{Deserialize, Serialize};
use tokio::time::{interval, sleep};

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Serialize, Deserialize)]
struct Event {
    tenant: u32,
    customer: u32,
    /// Counts each customer's events from 0.
    number: u32,
    accepted_at: SystemTime,
}

/// The service. It runs until `shutdown`, and then stores what is left for its next start.
async fn deliver(
    events: impl Stream<Item = Event> + Send + 'static,
    url: String,
    path: &Path,
    shutdown: impl Future + Send + 'static,
) -> Result<(), Failure> {
    let customers = LockSet::<u32>::new("customers");
    let client = Client::builder(TokioExecutor::new()).build_http();
    let back_off = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(20))
        .with_max_delay(Duration::from_millis(500))
        .without_max_times();
    let mut sent = events
        .lock_by(&customers, |event| event.customer)
        .fair_by(|event| event.tenant)
        .rate_per_key(Quota::per_second(2_000).with_burst(20))
        // A small buffer, which the dead customer's events would soon fill.
        .max_waiting(1_000)
        .spill_to(&Backlog::open(path)?)
        .drain_on(shutdown, Duration::from_secs(1))
        .try_process(64, move |event, _| {
            let (client, request) = (client.clone(), Request::post(&url));
            async move {
                let body = Body::from(serde_json::to_vec(&event)?);
                let request = request.header("content-type", "application/json").body(body)?;
                let status = client.request(request).await?.status();
                if status.is_success() { Ok(()) } else { Err(Failure::from(status.to_string())) }
            }
        })
        .retry(back_off, |_| true)
        .spawned();
    while let Some(result) = sent.next().await {
        result.map_err(|error| error.to_string())?;
    }
    let metrics = customers.metrics();
    println!(
        "  stopped: {} attempts had failed, and {} events had waited at once",
        metrics.failed, metrics.peak_waiting
    );
    sent.close().await;
    Ok(())
}

const CUSTOMERS: u32 = 2_000;
const DEAD: u32 = 0;
/// Ten events are accepted in each tick, of 5 ms.
const TICKS: u32 = 1_000;

/// The customers' side.
#[derive(Default)]
struct Received {
    is_one_dead: bool,
    /// How many events each customer has had.
    counts: HashMap<u32, u32>,
    out_of_order: u32,
    healthy_delays: Vec<Duration>,
}

impl Received {
    fn take(&mut self, event: &Event) -> StatusCode {
        if event.customer == DEAD && self.is_one_dead {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        // A request that a shutdown cuts off may have arrived, and is then sent again.
        let count = self.counts.entry(event.customer).or_default();
        self.out_of_order += u32::from(event.number != *count && event.number + 1 != *count);
        *count = event.number + 1;
        if event.customer != DEAD {
            self.healthy_delays.push(event.accepted_at.elapsed().unwrap_or_default());
        }
        StatusCode::OK
    }
}

/// Accepts events for `ticks`. Three in ten are for the one customer, and five for the noisy tenant's.
async fn accept(
    ticks: u32,
    counts: &mut HashMap<u32, u32>,
    channel: &mpsc::UnboundedSender<Event>,
) {
    let mut tick = interval(Duration::from_millis(5));
    for nth in 0..10 * ticks {
        let customer = match nth % 10 {
            0..3 => DEAD,
            3..8 => fastrand::u32(1..200),
            _ => fastrand::u32(200..CUSTOMERS),
        };
        let count = counts.entry(customer).or_default();
        let event = Event {
            tenant: customer / 200,
            customer,
            number: *count,
            accepted_at: SystemTime::now(),
        };
        *count += 1;
        channel.unbounded_send(event).expect("the receiver outlives the service");
        if nth % 10 == 9 {
            tick.tick().await;
        }
    }
}

async fn run(is_one_dead: bool) -> Result<(), Failure> {
    let received = Arc::new(Mutex::new(Received { is_one_dead, ..Received::default() }));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (url, endpoint) = (format!("http://{}/", listener.local_addr()?), received.clone());
    let receive = async move |Json(event): Json<Event>| endpoint.lock().unwrap().take(&event);
    let server =
        tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());

    let directory = tempfile::tempdir()?;
    let path = directory.path().join("backlog");
    let ((channel, events), mut accepted) = (mpsc::unbounded(), HashMap::new());
    // Lent, so that what the first start has not read stays in the channel for the second.
    let (lent, lender) = events.lend();
    let (stop, shutdown) = oneshot::channel::<()>();
    let first_half = async {
        accept(TICKS / 2, &mut accepted, &channel).await;
        drop(stop);
    };
    tokio::join!(deliver(lent, url.clone(), &path, shutdown), first_half).0?;

    let second_half = async {
        accept(TICKS / 2, &mut accepted, &channel).await;
        sleep(Duration::from_millis(200)).await;
        received.lock().unwrap().is_one_dead = false;
        drop(channel);
    };
    tokio::join!(
        deliver(lender.take_back(), url, &path, std::future::pending::<()>()),
        second_half
    )
    .0?;
    server.abort();

    let Received { counts, out_of_order, healthy_delays: delays, .. } =
        &mut *received.lock().unwrap();
    if *counts != accepted || *out_of_order > 0 {
        return Err(format!("events were lost, or {out_of_order} came out of order").into());
    }
    delays.sort();
    let [median, p99] = [50, 99].map(|percent| delays[delays.len() * percent / 100]);
    let events: u32 = accepted.values().sum();
    println!(
        "  all {events} events arrived in order; the healthy waited {median:.1?}, and {p99:.1?} at the 99th percentile"
    );
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    println!("With every customer up:");
    run(false).await?;
    println!("With one customer down until the last event has been accepted:");
    run(true).await
}
