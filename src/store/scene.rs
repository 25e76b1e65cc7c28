//! Who holds and waits for some names, as a transaction has read it, and who gets them next.
//! This is the store's whole logic, on either database.

use std::collections::BTreeSet;

use ahash::{AHashMap, AHashSet};

use super::ask::{Ask, Outcome};
use super::error::millis;
use super::statement::{Failure, Row, Step, step};
use super::{clock, schema, sql};

#[derive(Clone, Copy)]
pub(super) struct OwnSession {
    pub expires_at: i64,
    pub is_revoked: bool,
}

#[derive(Default)]
struct Name {
    is_held: bool,
    /// It has the row of a fixed hold whose time is up.
    has_expired: bool,
    tickets: BTreeSet<i64>,
}

/// The columns of rows that are to be inserted.
#[derive(Default)]
pub(super) struct NewRows {
    names: Vec<String>,
    /// Tokens, or tickets.
    numbers: Vec<i64>,
    requests: Vec<i64>,
    owners: Vec<String>,
    /// 0 and the empty text stand for null.
    expiries: Vec<i64>,
    nodes: Vec<String>,
}

impl NewRows {
    pub fn into_holds(self, tenant: &str, session: i64, now: i64) -> Step {
        let Self { names, numbers, requests, owners, expiries, nodes } = self;
        step!(
            sql::INSERT_HOLDS,
            tenant,
            session,
            now,
            names,
            numbers,
            requests,
            expiries,
            owners,
            nodes
        )
    }

    pub fn add(&mut self, request: i64, ask: &Ask, number: i64, now: i64) {
        for name in &ask.names {
            self.names.push(name.clone());
            self.numbers.push(number);
            self.requests.push(request);
            self.owners.push(ask.owner.to_string());
            self.expiries.push(ask.fixed.map_or(0, |time| now + millis(time)));
            let node = if ask.fixed.is_some() { &ask.node } else { &ask.program };
            self.nodes.push(node.as_deref().unwrap_or_default().to_owned());
        }
    }
}

pub(super) struct Scene<'a> {
    store_id: i64,
    tenant: &'a str,
    pub now: i64,
    /// `None` if it has expired.
    pub own_session: Option<OwnSession>,
    pub awaits_transaction: bool,
    counter: i64,
    /// Whether a number has been drawn, or a grant has been found again.
    writes_counter: bool,
    dead_sessions: AHashSet<i64>,
    marks: AHashSet<i64>,
    names: AHashMap<&'a str, Name>,
    own_tokens: AHashMap<i64, i64>,
    own_tickets: AHashMap<i64, i64>,
    replaced: Vec<String>,
    dequeued: (Vec<String>, Vec<i64>),
    holds: NewRows,
    waits: NewRows,
}

impl<'a> Scene<'a> {
    /// Marks come before holds: a transaction's row is visible by the time its mark is gone.
    pub fn reads(tenant: &str, session: i64, names: Vec<String>) -> [Step; 5] {
        [
            clock::read(),
            step!(sql::READ_SESSIONS, session),
            step!(if names.is_empty() { sql::NONE } else { sql::READ_MARKS }),
            step!(sql::READ_HOLDS, tenant, names.clone()),
            step!(sql::READ_WAITS, tenant, names),
        ]
    }

    pub fn new(
        reads: &'a [Vec<Row>; 5],
        store_id: i64,
        tenant: &'a str,
        session: i64,
    ) -> Result<Self, Failure> {
        let [clock, sessions, marks, holds, waits] = reads;
        let now = schema::first_int(clock)?;
        let counter = clock[0].int(1);
        let (dead, live): (Vec<_>, Vec<_>) = sessions.iter().partition(|row| row.int(1) <= now);
        let own_session = live.iter().find(|row| row.int(0) == session);
        let mut scene = Self {
            store_id,
            tenant,
            now,
            own_session: own_session
                .map(|row| OwnSession { expires_at: row.int(1), is_revoked: row.int(2) != 0 }),
            awaits_transaction: false,
            counter,
            writes_counter: false,
            dead_sessions: dead.iter().map(|row| row.int(0)).collect(),
            marks: marks.iter().map(|row| row.int(0)).collect(),
            names: AHashMap::new(),
            own_tokens: AHashMap::new(),
            own_tickets: AHashMap::new(),
            replaced: Vec::new(),
            dequeued: Default::default(),
            holds: NewRows::default(),
            waits: NewRows::default(),
        };
        for row in holds {
            let name = scene.names.entry(row.text(0)).or_default();
            name.has_expired = row.maybe_int(4).is_some_and(|expires_at| expires_at <= now);
            name.is_held = !name.has_expired
                && (row.maybe_int(4).is_some() || !scene.dead_sessions.contains(&row.int(1)));
            // Holds that callers' transactions took have the session 0, which is nobody's.
            if name.is_held && session != 0 && row.int(1) == session {
                scene.own_tokens.insert(row.int(2), row.int(3));
            }
        }
        for row in waits.iter().filter(|row| !scene.dead_sessions.contains(&row.int(1))) {
            scene.names.entry(row.text(0)).or_default().tickets.insert(row.int(3));
            if row.int(1) == session {
                scene.own_tickets.insert(row.int(2), row.int(3));
            }
        }
        Ok(scene)
    }

    /// A number above every one that the store has given out.
    pub fn draw(&mut self) -> i64 {
        self.counter += 1;
        self.writes_counter = true;
        self.counter
    }

    /// Grants a request if it heads the queue of each of its names and none is held. Otherwise it
    /// joins all their queues with one ticket, so that no two requests can wait for each other.
    pub fn decide(&mut self, request: i64, ask: &'a Ask) -> Outcome {
        if let Some(&token) = self.own_tokens.get(&request) {
            // Its commit may not have reached a synchronous standby. Only a transaction that
            // writes waits for the standby, which then has everything before it too.
            self.writes_counter = true;
            return Outcome::Granted { token };
        }
        let ticket = self.own_tickets.get(&request).copied();
        let is_marked = !self.marks.is_empty()
            && ask
                .names
                .iter()
                .any(|name| self.marks.contains(&schema::mark(self.store_id, self.tenant, name)));
        self.awaits_transaction |= is_marked;
        let mut known = ask.names.iter().filter_map(|name| self.names.get(name.as_str()));
        if !is_marked && known.all(|name| !name.is_held && name.tickets.first() == ticket.as_ref())
        {
            return Outcome::Granted { token: self.grant(request, ask, ticket.is_some()) };
        }
        if !ask.waits {
            return Outcome::Refused;
        }
        if ticket.is_none() {
            let ticket = self.draw();
            self.waits.add(request, ask, ticket, self.now);
            ask.names
                .iter()
                .for_each(|name| _ = self.names.entry(name).or_default().tickets.insert(ticket));
        }
        Outcome::Queued
    }

    fn grant(&mut self, request: i64, ask: &'a Ask, was_queued: bool) -> i64 {
        let token = self.draw();
        self.counter += i64::from(ask.tokens) - 1;
        self.holds.add(request, ask, token, self.now);
        for text in &ask.names {
            let name = self.names.entry(text).or_default();
            name.is_held = true;
            if name.has_expired {
                self.replaced.push(text.clone());
            }
        }
        if was_queued {
            self.dequeued.0.extend_from_slice(&ask.names);
            self.dequeued.1.resize(self.dequeued.0.len(), request);
        }
        token
    }

    /// The statements that make the decisions so.
    pub fn writes(self, session: i64) -> Vec<Step> {
        let Self { tenant, now, holds, waits, dequeued, .. } = self;
        let dead: Vec<_> = self.dead_sessions.into_iter().collect();
        let mut steps = Vec::from(sql::PURGE_SESSIONS.map(|sql| step!(sql, dead.clone())));
        steps.extend([
            step!(sql::DELETE_HOLDS, tenant, self.replaced),
            step!(sql::DELETE_OWN_WAITS, tenant, dequeued.0, session, dequeued.1),
            holds.into_holds(tenant, session, now),
            step!(
                sql::INSERT_WAITS,
                tenant,
                session,
                now,
                waits.names,
                waits.numbers,
                waits.requests,
                waits.owners
            ),
        ]);
        if self.writes_counter {
            steps.push(step!(sql::WRITE_COUNTER, self.counter));
        }
        steps
    }
}
