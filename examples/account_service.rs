//! An HTTP service that serialises the writes to each account.
//!
//! `cargo run --features example-account-service --example account_service` starts it on a loopback
//! port and checks it as a client. Given an address, it serves until it is stopped:
//!
//! ```text
//! cargo run --features example-account-service --example account_service -- 127.0.0.1:3000
//! curl -X POST http://127.0.0.1:3000/accounts/7/credit/100
//! ```

use std::collections::HashMap;
use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use lockset::LockSet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::RwLock;
use tokio::time::{sleep, timeout};

const MAX_QUEUE: usize = 4;

/// A store whose read and write are separate steps, so that it loses updates without a lock.
#[derive(Default)]
struct Ledger {
    balances: Mutex<HashMap<u64, i64>>,
    /// Writes stall while this is locked, which is how the check catches one half done.
    outage: RwLock<()>,
}

impl Ledger {
    async fn credit(&self, account: u64, amount: i64) -> Option<i64> {
        let balance = self.balances.lock().unwrap().get(&account).copied().unwrap_or(0);
        let balance = balance.checked_add(amount)?;
        sleep(Duration::from_millis(10)).await;
        drop(self.outage.read().await);
        self.balances.lock().unwrap().insert(account, balance);
        Some(balance)
    }
}

#[derive(Clone)]
struct Service {
    accounts: LockSet<u64>,
    ledger: Arc<Ledger>,
}

async fn credit(
    State(service): State<Service>,
    Path((account, amount)): Path<(u64, i64)>,
) -> Result<String, StatusCode> {
    // The server drops this future when its client disconnects. While it waits, that only gives up
    // its place in the queue.
    let request = service.accounts.lock(account).max_waiting_per_key(MAX_QUEUE);
    let guard = request.await.map_err(|_| StatusCode::TOO_MANY_REQUESTS)?.into_owned();
    // A write that has begun must keep the key until it ends, so both move to a task of their own.
    let write = tokio::spawn(async move {
        let balance = service.ledger.credit(account, amount).await;
        drop(guard);
        balance
    });
    let balance = write.await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    balance.map(|balance| format!("{balance}\n")).ok_or(StatusCode::UNPROCESSABLE_ENTITY)
}

async fn serve(listener: TcpListener, service: Service) -> io::Result<()> {
    let routes = Router::new().route("/accounts/{account}/credit/{amount}", post(credit));
    axum::serve(listener, routes.with_state(service)).await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let service = Service { accounts: LockSet::new("accounts"), ledger: Arc::default() };
    if let Some(address) = std::env::args().nth(1) {
        let listener = TcpListener::bind(address).await?;
        println!("listening on http://{}", listener.local_addr()?);
        return Ok(serve(listener, service).await?);
    }
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(serve(listener, service.clone()));
    timeout(Duration::from_secs(30), async {
        check_long_queue(address, &service).await?;
        check_disconnect(address, &service).await
    })
    .await??;
    Ok(())
}

async fn check_long_queue(address: SocketAddr, service: &Service) -> io::Result<()> {
    let outage = service.ledger.outage.write().await;
    let mut clients = Vec::new();
    for waiting in 0..=MAX_QUEUE as u64 {
        clients.push((send(address, 7, 10).await?, 10 * (waiting + 1)));
        until_queued(service, 7, waiting).await;
    }
    assert_eq!(reply(send(address, 7, 10).await?).await?.0, 429);
    clients.push((send(address, 8, 5).await?, 5));
    until_queued(service, 8, 0).await;
    drop(outage);
    for (client, balance) in clients {
        assert_eq!(reply(client).await?, (200, balance.to_string()));
    }
    println!("with {MAX_QUEUE} waiting on an account the next got 429, and the rest ran in order");
    Ok(())
}

async fn check_disconnect(address: SocketAddr, service: &Service) -> io::Result<()> {
    let outage = service.ledger.outage.write().await;
    let mut leaver = send(address, 9, 100).await?;
    until_queued(service, 9, 0).await;
    let writer = service.accounts.check(&9).holders[0].token;
    let stayer = send(address, 9, 1).await?;
    until_queued(service, 9, 1).await;

    // The server closes its end once it has dropped the handler.
    leaver.shutdown().await?;
    assert_eq!(leaver.read_to_end(&mut Vec::new()).await?, 0);
    let state = service.accounts.check(&9);
    assert_eq!((state.holders[0].token, state.waiting), (writer, 1), "the key moved on");
    drop(outage);
    assert_eq!(reply(stayer).await?, (200, "101".into()));
    println!("a client left in the middle of a write, which kept its key and finished");
    Ok(())
}

/// Returns when the account is held and this many wait for it.
async fn until_queued(service: &Service, account: u64, waiting: u64) {
    loop {
        let state = service.accounts.check(&account);
        if !state.holders.is_empty() && state.waiting == waiting {
            return;
        }
        sleep(Duration::from_millis(1)).await;
    }
}

async fn send(address: SocketAddr, account: u64, amount: i64) -> io::Result<TcpStream> {
    let mut client = TcpStream::connect(address).await?;
    let headers = format!("Host: {address}\r\nConnection: close\r\nContent-Length: 0");
    let request = format!("POST /accounts/{account}/credit/{amount} HTTP/1.1\r\n{headers}\r\n\r\n");
    client.write_all(request.as_bytes()).await?;
    Ok(client)
}

/// The status and the body.
async fn reply(mut client: TcpStream) -> io::Result<(u16, String)> {
    let mut text = String::new();
    client.read_to_string(&mut text).await?;
    let status = text.split(' ').nth(1).and_then(|status| status.parse().ok());
    let body = text.split_once("\r\n\r\n").map(|(_, body)| body.trim().to_string());
    status.zip(body).ok_or_else(|| io::Error::other("the reply is not HTTP"))
}
