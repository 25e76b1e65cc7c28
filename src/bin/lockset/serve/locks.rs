//! The holders and their queues, and release by force.

use std::fmt;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect};
use futures::future::try_join_all;
use lockset::store::{LockState, Store, StoreError, StoredHold, StoredWaiter};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::backend::Backend;
use super::view::{Answer, brief, notice, render};
use crate::terminal::printable;

const PAGE: usize = 50;
const WAITERS_IN_A_ROW: usize = 3;
const WAITERS_IN_A_PAGE: usize = 1000;

/// Which locks are listed. Links carry it, so that it outlasts paging and a release.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    queued: bool,
}

/// As the query of an address.
impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queued = if self.queued { "&queued=true" } else { "" };
        write!(f, "q={}{queued}", utf8_percent_encode(&self.q, NON_ALPHANUMERIC))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Place {
    after: String,
    done: String,
}

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

/// It travels in the address even for a POST, since a browser rewrites line breaks in a form's fields.
#[derive(Deserialize)]
pub struct Shown {
    name: String,
    token: u64,
}

struct Row {
    name: String,
    hold: Option<StoredHold>,
    in_transaction: bool,
    queue: Vec<StoredWaiter>,
    /// How many more are in the queue.
    more: usize,
}

impl Row {
    fn new(name: String, state: LockState, most_waiters: usize) -> Self {
        let LockState { hold, in_transaction, mut queue, .. } = state;
        let more = queue.len().saturating_sub(most_waiters);
        queue.truncate(most_waiters);
        Self { name, hold, in_transaction, queue, more }
    }

    async fn read(store: &Store, name: &str, most_waiters: usize) -> Result<Self, StoreError> {
        Ok(Self::new(name.into(), store.check(name).await?, most_waiters))
    }

    async fn of(store: &Store, hold: StoredHold) -> Result<Self, StoreError> {
        if hold.waiting > 0 {
            return Self::read(store, &hold.name, WAITERS_IN_A_ROW).await;
        }
        let name = hold.name.clone();
        Ok(Self { name, hold: Some(hold), in_transaction: false, queue: Vec::new(), more: 0 })
    }
}

#[derive(Template)]
#[template(path = "locks.html")]
struct ListPage<'a> {
    tenant: &'a str,
    filter: Filter,
    is_first: bool,
    notice: Option<&'a str>,
    rows: Vec<Row>,
    next_after: Option<String>,
}

#[derive(Template)]
#[template(path = "lock.html")]
struct LockPage<'a> {
    tenant: &'a str,
    filter: Filter,
    rows: [Row; 1],
}

#[derive(Template)]
#[template(path = "release.html")]
struct ReleasePage<'a> {
    tenant: &'a str,
    filter: Filter,
    hold: StoredHold,
}

pub async fn list(
    State(backend): State<Backend>,
    Query(filter): Query<Filter>,
    Query(Place { after, done }): Query<Place>,
) -> Answer {
    let page = async move |store: &Store| {
        let (q, is_first, limit) = (&filter.q, after.is_empty(), PAGE as u32 + 1);
        let mut rows = if filter.queued {
            let names = store.list_queued(q, &after, limit).await?;
            try_join_all(names.iter().map(|name| Row::read(store, name, WAITERS_IN_A_ROW))).await?
        } else {
            let holds = store.list(q, &after, limit).await?;
            try_join_all(holds.into_iter().map(|hold| Row::of(store, hold))).await?
        };
        let next_after = (rows.len() > PAGE).then(|| rows[PAGE - 1].name.clone());
        rows.truncate(PAGE);
        // A name can have a queue and no listed hold, as under an open transaction.
        if !filter.queued && !q.is_empty() && is_first && rows.iter().all(|row| row.name != *q) {
            let exact = Row::read(store, q, WAITERS_IN_A_ROW).await?;
            if exact.hold.is_none() && (exact.in_transaction || !exact.queue.is_empty()) {
                rows.insert(0, exact);
            }
        }
        let (tenant, notice) = (store.tenant(), notice(&done));
        Ok(render(&ListPage { tenant, filter, is_first, notice, rows, next_after }))
    };
    backend.with(page).await
}

pub async fn show(State(backend): State<Backend>, Query(Named { name }): Query<Named>) -> Answer {
    let page = async move |store: &Store| {
        let rows = [Row::read(store, &name, WAITERS_IN_A_PAGE).await?];
        Ok(render(&LockPage { tenant: store.tenant(), filter: Filter::default(), rows }))
    };
    backend.with(page).await
}

pub async fn confirm(
    State(backend): State<Backend>,
    Query(filter): Query<Filter>,
    Query(shown): Query<Shown>,
) -> Answer {
    let page = async move |store: &Store| {
        let hold = store.check(&shown.name).await?.hold.filter(|hold| hold.token == shown.token);
        Ok(match hold {
            Some(hold) => render(&ReleasePage { tenant: store.tenant(), filter, hold }),
            None => back_to_list(&filter, false).into_response(),
        })
    };
    backend.with(page).await
}

pub async fn release(
    State(backend): State<Backend>,
    Query(filter): Query<Filter>,
    Query(shown): Query<Shown>,
) -> Answer {
    let Shown { name, token } = shown;
    let release = async move |store: &Store| {
        let store = store.clone();
        // A task, so that closing the tab does not leave the hold half released.
        let task = tokio::spawn(async move { store.force_release(&name, Some(token)).await });
        Ok(task.await.map_err(|error| StoreError::Unavailable(error.to_string()))??)
    };
    Ok(back_to_list(&filter, backend.with(release).await?).into_response())
}

fn back_to_list(filter: &Filter, is_released: bool) -> Redirect {
    Redirect::to(&format!("/?{filter}&done={}", if is_released { "released" } else { "ended" }))
}
