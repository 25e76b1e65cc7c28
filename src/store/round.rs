//! One transaction of the driver: release, read, decide, write.
//!
//! Rounds run one at a time across all processes, so each sees a settled state, and tokens and
//! tickets drawn from one counter rise in the order of the commits. A round takes what it knows of
//! its own requests from the database, so after a commit whose answer was lost it can just run again.

use std::time::Duration;

use ahash::AHashSet;

use super::ask::{Ask, Outcome};
use super::clock::{self, Reading, State};
use super::db::Db;
use super::error::millis;
use super::scene::Scene;
use super::sql;
use super::statement::{Failure, last, step};
use super::uptime::Uptime;

/// Requests of one session, as the lists that statements take.
#[derive(Clone, Default)]
pub(super) struct Requests {
    names: Vec<String>,
    ids: Vec<i64>,
}

impl Requests {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn add(&mut self, id: i64, ask: &Ask) {
        self.names.extend_from_slice(&ask.names);
        self.ids.resize(self.names.len(), id);
    }
}

pub(super) struct Round<'a> {
    pub store_id: i64,
    pub tenant: &'a str,
    /// `None` opens one.
    pub session: Option<i64>,
    /// When a session is opened, the one before it, whose requests `released` and `withdrawn` are.
    pub predecessor: Option<i64>,
    pub lease: Duration,
    /// Extends the session to a lease from now.
    pub is_renewing: bool,
    pub ends_session: bool,
    /// Requests that may have a hold, and those of them that may have a place in a queue, to be given up.
    pub released: Requests,
    pub withdrawn: Requests,
    /// Those of `released` whose callers want to know whether they were still held.
    pub doubted: Requests,
    /// Gains those of `doubted` that were, even if the commit's answer is then lost.
    pub confirmed: &'a mut AHashSet<i64>,
    /// Asks which holds are intact, even if the session is not marked as having lost one.
    pub verifies_holds: bool,
    /// In the order in which they were made.
    pub asks: Vec<(i64, &'a Ask)>,
}

pub(super) struct Verdicts {
    pub session: i64,
    /// For each of the asks.
    pub outcomes: Vec<Outcome>,
    /// If a hold of the session may have been released by force, the requests that still have theirs.
    pub intact: Option<AHashSet<i64>>,
    /// Whether an ask waits for a caller's transaction, whose end nobody announces.
    pub awaits_transaction: bool,
}

pub(super) enum Ending {
    Committed(Verdicts),
    /// Nothing was done.
    SessionExpired,
    /// The clock had to be recorded first. Nothing else was done, so run the round again.
    ClockRecorded,
}

impl Round<'_> {
    pub async fn run(self, db: &mut Db) -> Result<Ending, Failure> {
        let (tenant, known_session) = (self.tenant, self.session.unwrap_or(0));
        let releaser = self.predecessor.unwrap_or(known_session);
        let own =
            |sql, requests: Requests| step!(sql, tenant, requests.names, releaser, requests.ids);
        let freed = self.released.names.clone();
        let mut names: Vec<_> = self.asks.iter().flat_map(|(_, ask)| &ask.names).cloned().collect();
        names.sort_unstable();
        names.dedup();
        let mut steps = vec![
            step!(sql::BEGIN),
            step!(sql::LATCH, self.store_id),
            own(sql::READ_OWN_HOLDS, self.doubted),
            own(sql::DELETE_OWN_HOLDS, self.released),
            own(sql::DELETE_OWN_WAITS, self.withdrawn),
            step!(sql::NOTIFY_WAITERS, tenant, freed, known_session),
        ];
        steps.extend(Scene::reads(tenant, known_session, names));
        let began = Uptime::now();
        let [doubted, _, _, _, reads @ ..] = last::<9>(db.run(steps).await?);
        if Reading::new(began, &reads[0])?.state() != State::Recorded {
            db.run(vec![step!(sql::ROLLBACK)]).await?;
            return clock::record(db, self.store_id).await.map(|()| Ending::ClockRecorded);
        }
        let mut scene = Scene::new(&reads, self.store_id, tenant, known_session)?;

        let session = match self.session {
            None => scene.draw(),
            Some(session) if scene.own_session.is_some() => session,
            Some(_) => {
                return db.run(vec![step!(sql::ROLLBACK)]).await.map(|_| Ending::SessionExpired);
            }
        };
        self.confirmed.extend(doubted.iter().filter(|row| row.int(1) == 0).map(|row| row.int(0)));
        let outcomes = self.asks.iter().map(|&(id, ask)| scene.decide(id, ask)).collect();
        let awaits_transaction = scene.awaits_transaction;

        let (now, is_revoked) = (scene.now, scene.own_session.is_some_and(|own| own.is_revoked));
        // A renewal is due long before this, unless the clock has stepped and that was not all seen.
        let is_short =
            scene.own_session.is_some_and(|own| own.expires_at < now + millis(self.lease / 2));
        let expires_at = (self.is_renewing || is_short).then(|| now + millis(self.lease));
        let mut steps = Vec::new();
        if let Some(expires_at) =
            expires_at.or(scene.own_session.filter(|_| is_revoked).map(|own| own.expires_at))
        {
            steps.extend([
                step!(sql::WRITE_SESSION, session, expires_at),
                step!(sql::PURGE_EXPIRED, now),
            ]);
        }
        if self.ends_session {
            steps.push(step!(sql::END_SESSION, session));
        }
        steps.extend(scene.writes(session));
        let verifies_holds = self.verifies_holds || is_revoked;
        if verifies_holds {
            steps.push(step!(sql::READ_INTACT, tenant, session));
        }
        steps.push(step!(sql::COMMIT));
        let [intact, _] = last(db.run(steps).await?);
        Ok(Ending::Committed(Verdicts {
            session,
            outcomes,
            intact: verifies_holds.then(|| intact.iter().map(|row| row.int(0)).collect()),
            awaits_transaction,
        }))
    }
}
