//! The task that owns a store's connection. It gathers the process's requests into rounds, renews
//! the session that they all hang on, and tells their holders when it cannot.
//!
//! It has a thread of its own, so that a busy executor does not cost a lease.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::{AHashMap, AHashSet};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::mpsc::error::TryRecvError;

use super::ask::{Ask, Outcome};
use super::client::{Call, Command, Event, Lease, Listener, Reply};
use super::clock::POLL_EVERY;
use super::connection::Connection;
use super::error::StoreError;
use super::round::{Ending, Requests, Round, Verdicts};
use super::statement::{Failure, PATIENCE};
use super::uptime::Uptime;
use crate::Reason;

/// Holders give up with this share of the lease gone, which leaves them the rest in which to stop.
const TRUSTED_SHARE: f64 = 0.8;
const RENEW_AFTER_SHARE: f64 = 0.25;
const POLL_TRANSACTION_EVERY: Duration = Duration::from_millis(20);
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// A database that another connection has kept locked for this long counts as unavailable.
const CONTENDED_LIMIT: Duration = Duration::from_secs(3);
const NEW_ASKS_PER_ROUND: usize = 4096;
const VACUUM_AFTER_RELEASES: usize = 50_000;

struct Entry {
    ask: Ask,
    listener: Listener,
    /// Whether a round has carried it, so that the database may have rows for it.
    was_sent: bool,
    is_queued: bool,
    has_heard_of_outage: bool,
}

struct Session {
    id: i64,
    lease: Arc<Lease>,
    renewed_at: Uptime,
}

/// A request that has been given up, until that is committed.
struct Release {
    id: i64,
    ask: Ask,
    may_be_queued: bool,
    reply: Option<Reply<bool>>,
}

pub(super) struct Driver {
    connection: Connection,
    tenant: String,
    lease: Duration,
    session: Option<Session>,
    /// A session that was given up, and its requests that may have rows which no caller uses.
    leftovers: Option<(i64, Requests)>,
    pending: BTreeMap<i64, Entry>,
    held: AHashMap<i64, Entry>,
    releases: Vec<Release>,
    /// The releases that are known to have been held to the end.
    confirmed: AHashSet<i64>,
    /// Dropped once no release is left to commit.
    flushes: Vec<std::sync::mpsc::Sender<()>>,
    calls: VecDeque<Call>,
    /// When the next round is due, if there is anything to do.
    next_round: Instant,
    /// When the first of the rounds began that have not been seen to commit.
    in_doubt_since: Option<Instant>,
    is_failing: bool,
    released_since_vacuum: usize,
}

impl Driver {
    pub fn new(connection: Connection, tenant: String, lease: Duration) -> Self {
        Self {
            connection,
            tenant,
            lease,
            session: None,
            leftovers: None,
            pending: BTreeMap::new(),
            held: AHashMap::new(),
            releases: Vec::new(),
            confirmed: AHashSet::new(),
            flushes: Vec::new(),
            calls: VecDeque::new(),
            in_doubt_since: None,
            next_round: Instant::now(),
            is_failing: false,
            released_since_vacuum: 0,
        }
    }

    pub async fn run(mut self, mut commands: UnboundedReceiver<Command>) {
        loop {
            match commands.try_recv() {
                Ok(command) => {
                    self.accept(command);
                    continue;
                }
                Err(TryRecvError::Empty) => {}
                Err(TryRecvError::Disconnected) => return self.close().await,
            }
            self.check_lease();
            if self.releases.is_empty() {
                self.flushes.clear();
            }
            let has_work =
                !(self.pending.is_empty() && self.held.is_empty()) || self.has_releases();
            if !has_work {
                self.in_doubt_since = None;
            }
            let is_due = has_work && self.next_round <= Instant::now();
            if is_due {
                self.round(false).await;
            }
            if let Some(call) = self.calls.pop_front() {
                self.run_script(call).await;
            } else if !is_due {
                let pause = self
                    .next_round
                    .saturating_duration_since(Instant::now())
                    .min(self.time_limit());
                let is_waiting = !self.pending.is_empty() && !self.is_failing;
                tokio::select! {
                    command = commands.recv() => command.into_iter().for_each(|command| self.accept(command)),
                    () = self.connection.changed(), if is_waiting => self.next_round = Instant::now(),
                    () = tokio::time::sleep(pause), if has_work => {}
                    // Nobody else can open the store until this connection has saved its log and
                    // closed, which it does when it is next used.
                    () = self.connection.lost_its_files(), if !has_work => {
                        let _ = self.connection.with(PATIENCE, async |db, _| db.run(Vec::new()).await).await;
                    }
                }
            }
        }
    }

    fn accept(&mut self, command: Command) {
        match command {
            Command::Ask(id, ask, listener) => {
                let entry = Entry {
                    ask,
                    listener,
                    was_sent: false,
                    is_queued: false,
                    has_heard_of_outage: false,
                };
                self.pending.insert(id, entry);
            }
            Command::Release(id, reply) => {
                let held = self.held.remove(&id).map(|entry| (entry, false));
                match held
                    .or_else(|| Some((self.pending.remove(&id)?, true)))
                    .filter(|(entry, _)| entry.was_sent)
                {
                    Some((Entry { ask, .. }, may_be_queued)) => {
                        self.releases.push(Release { id, ask, may_be_queued, reply })
                    }
                    None => return reply.into_iter().for_each(|reply| drop(reply.send(Ok(false)))),
                }
            }
            Command::Keep(id) => return drop(self.held.remove(&id)),
            Command::Flush(done) => return self.flushes.push(done),
            Command::Run(call) => return self.calls.push_back(call),
        }
        if !self.is_failing {
            self.next_round = Instant::now();
        }
    }

    fn has_releases(&self) -> bool {
        !self.releases.is_empty() || self.leftovers.is_some()
    }

    /// How long the database may take before holders have to be told that their lease is over.
    fn time_limit(&self) -> Duration {
        self.session
            .as_ref()
            .filter(|_| !self.held.is_empty())
            .map_or(PATIENCE, |session| session.lease.left().min(PATIENCE))
    }

    fn check_lease(&mut self) {
        if self.session.as_ref().is_some_and(|session| session.lease.left().is_zero()) {
            self.abandon_session();
        }
    }

    /// Holds expire with it, which gives their holders time to stop. Requests that were waiting start
    /// again under a new session. A grant that no caller has heard of is released first: its own
    /// request would wait behind it, and a fixed one would outlast the session.
    fn abandon_session(&mut self) {
        let Some(session) = self.session.take() else { return };
        let sent = self.pending.iter().filter(|(_, entry)| entry.was_sent);
        let mut unused = Requests::default();
        sent.for_each(|(id, entry)| unused.add(*id, &entry.ask));
        self.releases.iter().for_each(|release| unused.add(release.id, &release.ask));
        self.leftovers = (!unused.is_empty()).then_some((session.id, unused));
        self.held.drain().for_each(|(_, entry)| (entry.listener)(Event::Lost(Reason::LeaseEnded)));
        self.pending.values_mut().for_each(|entry| entry.was_sent = false);
        self.answer_releases();
    }

    fn answer_releases(&mut self) {
        for Release { id, reply, .. } in self.releases.drain(..) {
            let _ = reply.map(|reply| reply.send(Ok(self.confirmed.contains(&id))));
        }
        self.confirmed.clear();
    }

    async fn round(&mut self, ends_session: bool) {
        let (began, limit) = (Uptime::now(), self.time_limit());
        let (predecessor, unused) = self.leftovers.clone().unzip();
        let mut released = unused.unwrap_or_default();
        let (mut withdrawn, mut doubted) = (released.clone(), Requests::default());
        for Release { id, ask, may_be_queued, reply } in &self.releases {
            released.add(*id, ask);
            if *may_be_queued {
                withdrawn.add(*id, ask);
            }
            if reply.is_some() {
                doubted.add(*id, ask);
            }
        }
        let mut unsent = self.pending.values_mut().filter(|entry| !entry.was_sent);
        // The round that opens a session asks for nothing. If its answer were lost, so would be the
        // session's id, and the requests would wait behind their own holds.
        let new_asks = if self.session.is_some() { NEW_ASKS_PER_ROUND } else { 0 };
        unsent.by_ref().take(new_asks).for_each(|entry| entry.was_sent = true);
        let has_more = unsent.next().is_some();
        let asks: Vec<_> = self
            .pending
            .iter()
            .filter(|(_, entry)| entry.was_sent)
            .map(|(id, entry)| (*id, &entry.ask))
            .collect();
        let ids: Vec<_> = asks.iter().map(|(id, _)| *id).collect();

        let renew_after = self.lease.mul_f64(RENEW_AFTER_SHARE);
        let is_renewing = self
            .session
            .as_ref()
            .is_none_or(|session| session.renewed_at.plus(renew_after) <= began);
        let (tenant, session) = (&self.tenant, self.session.as_ref().map(|session| session.id));
        let lease = self.lease;
        let was_open = self.connection.is_open();
        // A round whose answer was lost may have carried the news of a release by force.
        let verifies_holds = self.in_doubt_since.is_some() && !self.held.is_empty();
        let in_doubt_since = *self.in_doubt_since.get_or_insert_with(Instant::now);
        let confirmed = &mut self.confirmed;
        let done = self.connection.with(limit, async |db, store_id| {
            Round {
                store_id,
                tenant,
                session,
                predecessor,
                lease,
                is_renewing,
                ends_session,
                released,
                withdrawn,
                doubted,
                confirmed,
                verifies_holds,
                asks,
            }
            .run(db)
            .await
        });
        let pause = match done.await {
            Ok(Ending::Committed(verdicts)) => {
                let poll =
                    if verdicts.awaits_transaction { POLL_TRANSACTION_EVERY } else { POLL_EVERY };
                self.apply(verdicts, &ids, is_renewing.then_some(began)).await;
                if has_more { Duration::ZERO } else { poll.min(renew_after) }
            }
            Ok(Ending::ClockRecorded) => Duration::ZERO,
            Ok(Ending::SessionExpired) => {
                self.abandon_session();
                Duration::ZERO
            }
            Err(Failure::Contended) if in_doubt_since.elapsed() < CONTENDED_LIMIT => Duration::ZERO,
            // A connection that was left idle may simply have been closed.
            Err(Failure::Error(_)) if was_open => Duration::ZERO,
            Err(failure) => {
                self.report(&failure.into());
                // Whoever opens the address now knows nothing of this session's lease.
                if self.connection.is_store_gone {
                    self.abandon_session();
                }
                RETRY_AFTER
            }
        };
        self.next_round = Instant::now() + pause;
    }

    async fn apply(&mut self, verdicts: Verdicts, asked: &[i64], renewed_at: Option<Uptime>) {
        (self.is_failing, self.in_doubt_since, self.leftovers) = (false, None, None);
        if let Some(renewed_at) = renewed_at {
            let end = renewed_at.plus(self.lease.mul_f64(TRUSTED_SHARE));
            let lease =
                self.session.take().map_or_else(|| Lease::until(end), |session| session.lease);
            lease.extend(end);
            self.session = Some(Session { id: verdicts.session, lease, renewed_at });
        }
        self.released_since_vacuum +=
            self.releases.iter().map(|release| release.ask.names.len()).sum::<usize>();
        self.answer_releases();
        // If this process was paused, what it has just been granted may be gone already.
        self.check_lease();
        let Some(lease) = self.session.as_ref().map(|session| session.lease.clone()) else {
            return;
        };

        for (id, outcome) in asked.iter().zip(verdicts.outcomes) {
            let Some(mut entry) = self.pending.remove(id) else { continue };
            let was_failing = std::mem::take(&mut entry.has_heard_of_outage);
            match outcome {
                Outcome::Granted { token } => {
                    (entry.listener)(Event::Granted { token: token as u64, lease: lease.clone() });
                    self.held.insert(*id, entry);
                }
                Outcome::Queued => {
                    if !std::mem::replace(&mut entry.is_queued, true) || was_failing {
                        (entry.listener)(Event::Queued);
                    }
                    self.pending.insert(*id, entry);
                }
                Outcome::Refused => (entry.listener)(Event::Refused),
            }
        }
        // A revoked hold stays here, so that its holder's release lets the name go sooner.
        if let Some(intact) = verdicts.intact {
            self.held
                .iter()
                .filter(|(id, entry)| !intact.contains(id) && !entry.ask.names.is_empty())
                .for_each(|(_, entry)| (entry.listener)(Event::Lost(Reason::Forced)));
        }
        if self.released_since_vacuum >= VACUUM_AFTER_RELEASES {
            self.released_since_vacuum = 0;
            // If it fails, autovacuum still comes.
            let _ = self.connection.with(self.time_limit(), async |db, _| db.vacuum().await).await;
        }
    }

    fn report(&mut self, error: &StoreError) {
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(target: "lockset", "{error}; nothing is granted until it is back");
        }
        for entry in self.pending.values_mut().filter(|entry| !entry.has_heard_of_outage) {
            entry.has_heard_of_outage = true;
            (entry.listener)(Event::Failed(error.clone()));
        }
        self.releases
            .iter_mut()
            .filter_map(|release| release.reply.take())
            .for_each(|reply| drop(reply.send(Err(error.clone()))));
    }

    async fn run_script(&mut self, call: Call) {
        let Call { script, reply, asked_at } = &call;
        // Otherwise each call in line would wait out the same silence in its turn.
        if let Some(error) = self.connection.silence_since(*asked_at) {
            return drop(call.reply.send(Err(error)));
        }
        // A script cannot be run again in doubt, so checking the clock first also tests a connection
        // that was left idle. If that fails, or finds a newer schema, connecting again gives the error.
        let check = async |db: &mut _, store_id| script.check_clock(db, store_id).await;
        let is_checked = self.connection.is_open()
            && self.connection.with(self.time_limit(), check).await.is_ok();
        self.check_lease();
        let run = async |db: &mut _, store_id| {
            // A read goes ahead regardless, since its role may not be allowed to record a step.
            if !is_checked && script.is_write() {
                script.check_clock(db, store_id).await?;
            }
            script.run(db, store_id).await
        };
        match self.connection.with(self.time_limit(), run).await {
            Err(Failure::Contended) if asked_at.elapsed() < PATIENCE && !reply.is_closed() => {
                self.calls.push_back(call);
            }
            done => {
                let _ = call.reply.send(done.map_err(StoreError::from));
                // It may have freed a name, and no database tells a connection of its own changes.
                self.next_round = Instant::now();
            }
        }
    }

    /// Commits the last releases. If that fails, they expire with the session.
    async fn close(mut self) {
        for _ in 0..4 {
            self.check_lease();
            if self.session.is_none() && !self.has_releases() {
                return;
            }
            self.round(true).await;
            if !self.has_releases() {
                return;
            }
        }
    }
}
