//! Release by force: the confirmation, and what is said afterwards.

use std::time::{Duration, Instant};

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use lockset::store::{LockState, Store, StoreError, StoredHold};
use serde::Deserialize;

use super::backend::Backend;
use super::extract::{Address, Parameters};
use super::place::{Place, encode};
use super::problem::Problem;
use super::submissions::{Done, Doubt, Notice};
use super::view::{Answer, ConfirmPage, brief, render, render_form};
use crate::store::options::PROGRAM;
use crate::terminal::printable;

/// How long the notice waits for the head of the queue to take the lock.
const HANDOVER_LIMIT: Duration = Duration::from_secs(1);
const HANDOVER_CHECK_EVERY: Duration = Duration::from_millis(25);

/// It travels in the address even for a POST, since a browser rewrites line breaks in a form's fields.
#[derive(Deserialize)]
pub struct Shown {
    name: String,
    token: u64,
    /// Whether it was shown on the lock's own page.
    #[serde(default)]
    own: bool,
}

impl Parameters for Shown {
    const NEEDS: &str = "a name and a token";
}

impl Shown {
    fn hold_in<'a>(&self, state: &'a LockState) -> Option<&'a StoredHold> {
        state.hold.as_ref().filter(|hold| hold.token == self.token)
    }

    fn action(&self, place: &Place) -> String {
        let Self { name, token, own } = self;
        format!("/release?name={}&token={token}&own={own}&{place}", encode(name))
    }

    fn origin(&self, place: &Place) -> String {
        match self.own {
            true => format!("/lock?name={}&{place}", encode(&self.name)),
            false => format!("/?{place}"),
        }
    }

    /// The names that were taken together with this one.
    async fn other_names(&self, store: &Store) -> Result<Vec<String>, StoreError> {
        let mut names = store.names_of(self.token).await?;
        names.retain(|name| *name != self.name);
        Ok(names)
    }
}

#[derive(Template)]
#[template(path = "release.html")]
struct ReleasePage<'a> {
    tenant: &'a str,
    shown: &'a Shown,
    place: &'a Place,
    state: &'a LockState,
    other_names: Vec<String>,
}

pub async fn confirm(
    State(backend): State<Backend>,
    Address(shown): Address<Shown>,
    Address(place): Address<Place>,
) -> Answer {
    let page = async move |store: &Store| {
        let (shown, place, other_names) = (&shown, &place, shown.other_names(store).await?);
        let state = &store.check(&shown.name).await?;
        Ok(render(&ReleasePage { tenant: store.tenant(), shown, place, state, other_names }))
    };
    backend.with(page).await
}

pub async fn submit(
    State(backend): State<Backend>,
    Extension(doubt): Extension<Doubt>,
    Address(shown): Address<Shown>,
    Address(place): Address<Place>,
) -> Response {
    let problem = match backend.with(async |store| release(store, &shown).await).await {
        Ok(notice) => return Done { return_to: shown.origin(&place), notice }.into_response(),
        Err(problem) => doubt.carry_over(problem),
    };
    let page = ConfirmPage {
        tenant: backend.tenant(),
        verb: "Release",
        past: "released",
        subject: &shown.name,
        consequence: "If the lock has changed hands by the time you confirm, nothing is released.",
        action: shown.action(&place),
        cancel: shown.origin(&place),
        problem: Some(&problem),
    };
    render_form(&page, page.problem)
}

async fn release(store: &Store, shown: &Shown) -> Result<Notice, Problem> {
    let name = &shown.name;
    let mut notice =
        vec![format!("The hold on “{name}” had already ended, so this released nothing.")];
    if let Some(hold) = shown.hold_in(&store.check(name).await?) {
        let others = match shown.other_names(store).await?.len() {
            0 => String::new(),
            1 => " and 1 other name".into(),
            count => format!(" and {count} other names"),
        };
        match store.force_release(name, Some(shown.token)).await {
            Ok(true) => notice = vec![format!("Released “{name}”{others} from “{}”.", hold.owner)],
            Ok(false) => {}
            Err(error) => {
                // A running holder may have been told to stop, which nothing here can see.
                let is_intact = hold.is_fixed
                    && store.check(name).await.is_ok_and(|now| shown.hold_in(&now).is_some());
                return Err(Problem { is_in_doubt: !is_intact, ..error.into() });
            }
        }
    }
    // The outcome stands even if this cannot be read.
    notice.extend(after_handover(store, name).await.as_ref().map(who_holds));
    Ok(notice)
}

async fn after_handover(store: &Store, name: &str) -> Result<LockState, StoreError> {
    let began = Instant::now();
    loop {
        let state = store.check(name).await?;
        if state.hold.is_some() || state.queue.is_empty() || began.elapsed() > HANDOVER_LIMIT {
            return Ok(state);
        }
        tokio::time::sleep(HANDOVER_CHECK_EVERY).await;
    }
}

fn who_holds(state: &LockState) -> String {
    match (&state.hold, state.queue.first()) {
        (Some(hold), _) => format!("“{}” holds it now.", hold.owner),
        _ if state.in_transaction => "An open transaction holds it now.".into(),
        (None, Some(waiter)) => format!("Nobody holds it yet, and “{}” is next.", waiter.owner),
        (None, None) => "Nobody holds it now.".into(),
    }
}
