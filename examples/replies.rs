//! Requests that leave the process holding their keys, and replies that unlock them.
//!
//! The service here sends some replies twice. Each reply names its hold by token, so a repeat
//! cannot free the account's next request.

use std::collections::HashMap;
use std::time::Duration;

use futures::channel::mpsc;
use futures::{Stream, StreamExt, stream};
use lockset::{LockSet, LockStreamExt, Locked};

struct Request {
    id: u64,
    account: u64,
}

#[derive(Clone)]
struct Reply {
    id: u64,
    account: u64,
    token: u64,
}

/// Another system. It works on all its requests at once, and is quicker with the later ones.
fn service(requests: impl Stream<Item = (Request, u64)>) -> impl Stream<Item = Reply> {
    requests
        .map(|(Request { id, account }, token)| async move {
            tokio::time::sleep(Duration::from_millis(60 - 5 * id)).await;
            stream::repeat(Reply { id, account, token }).take(if id % 4 == 0 { 2 } else { 1 })
        })
        .buffer_unordered(100)
        .flatten()
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let accounts = LockSet::<u64>::new("accounts");
    let (outbox, inbox) = mpsc::channel(16);

    // `detach` leaves the key held, and gives the token that frees it.
    let send = stream::iter((0..12).map(|id| Request { id, account: id % 3 }))
        .lock_by(&accounts, |request| request.account)
        .map(Locked::detach)
        .map(Ok)
        .forward(outbox);

    let receive = service(inbox)
        .unlock_by_token(&accounts, |reply| (reply.account, reply.token))
        .collect::<Vec<_>>();

    let (sent, replies) = futures::join!(send, receive);
    sent.expect("the service reads every request");

    let mut latest = HashMap::new();
    for Reply { id, account, token } in replies {
        let before = latest.insert(account, id);
        assert!(before <= Some(id), "request {id} was overtaken");
        let note = if before == Some(id) { ", again: it frees nothing" } else { "" };
        println!("account {account}: reply to request {id} with token {token}{note}");
    }
    let metrics = accounts.metrics();
    println!(
        "released {}, unmatched {}, held {}",
        metrics.released, metrics.unmatched, metrics.held
    );
    assert_eq!((metrics.released, metrics.unmatched, metrics.held), (12, 3, 0));
}
