//! A fake store, which answers when the simulation says and can lose what it has granted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lockset::internals::{Granter, Outage, Reply, SecondHold};
use lockset::{Key, Reason};

use crate::request::{Id, Loss, Record};
use crate::simulation::Simulation;

/// A [`Reply`] without its key type.
trait Answer: Send + Sync {
    fn queued(&self);
    fn granted(&self, token: u64);
    fn lost(&self);
}

impl<K: Key> Answer for Reply<K> {
    fn queued(&self) {
        Reply::queued(self);
    }

    fn granted(&self, token: u64) {
        Reply::granted(self, token);
    }

    fn lost(&self) {
        Reply::lost(self);
    }
}

#[derive(Clone)]
struct Ask {
    record: Id,
    reply: Arc<dyn Answer>,
    tokens: u32,
    token: Option<u64>,
    loss: Option<Reason>,
}

#[derive(Default)]
struct Ledger {
    /// Those that have not been given up, by number.
    asks: BTreeMap<u64, Ask>,
    next_ask: u64,
    last_token: u64,
    /// The record of each key that is yet to be named. A key's name is its record's id.
    unnamed: VecDeque<Id>,
    refuses_next: bool,
    refused: BTreeSet<Id>,
}

#[derive(Clone, Default)]
pub struct Store(Arc<Mutex<Ledger>>);

impl Store {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes that a Lock on this store has read a record.
    pub fn expect(&self, record: &Record) {
        self.ledger().unnamed.extend(record.claims.iter().map(|_| record.id));
    }

    /// The token of a record's second hold, if that is granted and has not been lost or freed.
    pub fn token_of(&self, record: Id) -> Option<u64> {
        self.ledger().asks.values().find(|ask| ask.record == record && ask.loss.is_none())?.token
    }

    /// Whether the second hold with this token has yet to be freed.
    pub fn has(&self, token: u64) -> bool {
        self.ledger().asks.values().any(|ask| ask.token == Some(token))
    }

    pub fn open_asks(&self) -> u64 {
        self.ledger().asks.len() as u64
    }

    pub fn refuse_next(&self) {
        self.ledger().refuses_next = true;
    }

    pub fn has_refused(&self, record: Id) -> bool {
        self.ledger().refused.contains(&record)
    }
}

impl<K: Key> Granter<K> for Store {
    fn name(&self, _: &K) -> String {
        self.ledger().unnamed.pop_front().expect("each key is named once").to_string()
    }

    fn ask(
        &mut self,
        names: Vec<String>,
        tokens: u32,
        _: Option<&Arc<str>>,
        reply: Reply<K>,
    ) -> Result<Arc<dyn SecondHold>, Reason> {
        assert!(names.iter().all(|name| *name == names[0]), "a request mixes records: {names:?}");
        let (record, mut ledger) = (names[0].parse().unwrap(), self.ledger());
        let is_repeat = ledger.asks.values().any(|ask| ask.record == record && ask.loss.is_none());
        assert!(!is_repeat, "record {record} would wait for its own second hold");
        if std::mem::take(&mut ledger.refuses_next) {
            ledger.refused.insert(record);
            return Err(Reason::KeyTooLong);
        }
        let number = ledger.next_ask;
        ledger.next_ask += 1;
        ledger.asks.insert(
            number,
            Ask { record, reply: Arc::new(reply), tokens, token: None, loss: None },
        );
        Ok(Arc::new(StoreHold { store: self.clone(), number }))
    }

    fn take_outage(&mut self) -> Option<Outage> {
        None
    }
}

struct StoreHold {
    store: Store,
    number: u64,
}

impl SecondHold for StoreHold {
    fn loss(&self) -> Option<Reason> {
        self.store.ledger().asks[&self.number].loss
    }
}

impl Drop for StoreHold {
    fn drop(&mut self) {
        self.store.ledger().asks.remove(&self.number);
    }
}

impl Simulation {
    /// Changes one ask and returns a copy, since a reply must not be made with the ledger locked.
    fn change_ask(
        &mut self,
        is_fit: impl Fn(&Ask) -> bool,
        change: impl FnOnce(&mut Ask, &mut u64),
    ) -> Option<Ask> {
        let store = self.model.borrow().store.clone();
        let Ledger { asks, last_token, .. } = &mut *store.ledger();
        let fit: Vec<_> = asks.values_mut().filter(|ask| is_fit(ask)).collect();
        let ask = self.random.choice(fit)?;
        change(ask, last_token);
        Some(ask.clone())
    }

    pub fn answer_at_store(&mut self) {
        let grants = self.random.u8(..5) > 0;
        let grant = |ask: &mut Ask, last_token: &mut u64| {
            ask.token = grants.then_some(*last_token + 1);
            *last_token += u64::from(ask.tokens);
        };
        let Some(ask) = self.change_ask(|ask| ask.token.is_none(), grant) else { return };
        self.model.borrow_mut().note(if grants { "granted at store" } else { "queued at store" });
        match ask.token {
            Some(token) => ask.reply.granted(token),
            None => ask.reply.queued(),
        }
    }

    pub fn lose_second_hold(&mut self) {
        let reason = if self.random.bool() { Reason::LeaseEnded } else { Reason::Forced };
        let is_held = |ask: &Ask| ask.token.is_some() && ask.loss.is_none();
        let Some(ask) = self.change_ask(is_held, |ask, _| ask.loss = Some(reason)) else { return };
        let (was_told, mut model) = (self.random.bool(), self.model.borrow_mut());
        let mut state = model.requests.get(&ask.record).map(|request| request.state);
        for request in model.requests.values_mut().filter(|request| request.second == ask.token) {
            request.second_loss = Some(Loss { reason, was_told });
            state = Some(request.state);
        }
        let how = if was_told { "aloud" } else { "silently" };
        state.into_iter().for_each(|state| model.note(&format!("{state:?} lost store {how}")));
        if was_told {
            ask.reply.lost();
        }
    }
}
