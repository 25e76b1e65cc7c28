//! The holders and their queues.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use lockset::store::{LockPage, LockState, Store};
use serde::Deserialize;

use super::backend::Backend;
use super::extract::{Address, Parameters};
use super::place::Place;
use super::submissions::{Notice, PendingNotice};
use super::view::{Answer, brief, render};
use crate::terminal::printable;

const PAGE: u32 = 50;
const WAITERS_IN_A_ROW: usize = 3;
const WAITERS_IN_A_PAGE: usize = 1000;

#[derive(Deserialize)]
pub struct Named {
    name: String,
}

impl Parameters for Named {
    const NEEDS: &str = "the name of a lock";
}

#[derive(Template)]
#[template(path = "holds.html")]
struct Table<'a> {
    locks: &'a [(String, LockState)],
    place: &'a Place,
    is_own_page: bool,
}

impl Table<'_> {
    fn most_waiters(&self) -> usize {
        if self.is_own_page { WAITERS_IN_A_PAGE } else { WAITERS_IN_A_ROW }
    }
}

#[derive(Template)]
#[template(path = "locks.html")]
struct ListPage<'a> {
    tenant: &'a str,
    notice: Notice,
    place: &'a Place,
    found: &'a LockPage,
    table: Table<'a>,
}

impl ListPage<'_> {
    /// Such as "51 to 100 of 160".
    fn count(&self) -> String {
        let shown = self.found.locks.len();
        let range = match self.found.before {
            Some(before) => format!("{} to {}", before + 1, before + shown),
            None => shown.to_string(),
        };
        match self.found.total {
            Some(total) => format!("{range} of {total}"),
            None => format!("{range} of over {}", LockPage::MAX_COUNT),
        }
    }
}

#[derive(Template)]
#[template(path = "lock.html")]
struct OwnPage<'a> {
    tenant: &'a str,
    notice: Notice,
    table: Table<'a>,
}

pub async fn list(
    State(backend): State<Backend>,
    Extension(notice): Extension<PendingNotice>,
    Address(place): Address<Place>,
) -> Answer {
    let page = async move |store: &Store| {
        let (place, text) = (&place, place.q.trim());
        let mut found = store.search(text, place.queued, &place.after, PAGE).await?;
        // Only its whole name finds a lock that an open transaction holds and nobody waits for.
        if !place.queued && !text.is_empty() {
            let state = store.check(text).await?;
            if state.in_transaction && state.hold.is_none() && state.queue.is_empty() {
                found.total = found.total.map(|total| total + 1);
                match place.after.is_empty() {
                    true => found.locks.insert(0, (text.into(), state)),
                    false => found.before = found.before.map(|before| before + 1),
                }
            }
        }
        let table = Table { locks: &found.locks, place, is_own_page: false };
        let (tenant, notice) = (store.tenant(), notice.take());
        Ok(render(&ListPage { tenant, notice, place, found: &found, table }))
    };
    backend.with(page).await
}

pub async fn show(
    State(backend): State<Backend>,
    Extension(notice): Extension<PendingNotice>,
    Address(Named { name }): Address<Named>,
    Address(place): Address<Place>,
) -> Answer {
    let page = async move |store: &Store| {
        let state = store.check(&name).await?;
        let table = Table { locks: &[(name, state)], place: &place, is_own_page: true };
        Ok(render(&OwnPage { tenant: store.tenant(), notice: notice.take(), table }))
    };
    backend.with(page).await
}
