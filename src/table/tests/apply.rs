//! Applies each operation to the table and to the model, and compares their answers.

use super::model::{Keys, News, Record, Stage};
use super::rig::{Rig, hashed};
use super::{Action, Op};
use crate::table::{Reason, State};

/// The tokens that the tests give out start here, above every serial.
const GIVEN_TOKENS: u64 = 1 << 63;
/// Keeps the tags that a hold is given later apart from those of requests.
const LATER_TAGS: u32 = 1 << 16;

/// Picks from the newest backwards.
fn choose(ids: &[usize], pick: usize) -> Option<usize> {
    ids.iter().rev().nth(pick % ids.len().max(1)).copied()
}

impl Action {
    /// Whether a client would do this to a hold in this state.
    fn suits(self, state: State) -> bool {
        use State::{Cancelling, Deferred, Granted, Held, Paused, Running};
        match self {
            Self::Defer => state == Granted,
            Self::Confirm => matches!(state, Deferred | Running),
            Self::Start => matches!(state, Granted | Paused | Cancelling(_)),
            Self::Pause { .. } => matches!(state, Running | Cancelling(_)),
            Self::Park => matches!(state, Running | Paused | Cancelling(_)),
            Self::Detach => state == Held,
            Self::ExtendChunk { .. } => matches!(state, Held | Running),
            Self::Renew | Self::Watch | Self::Release | Self::Cancel => true,
        }
    }
}

impl Rig {
    /// Returns `None` if there is nothing to apply the operation to.
    pub fn apply(&mut self, op: Op) -> Option<()> {
        match op {
            Op::Request { lock, claims, starts_at_once, has_room } => {
                self.request(self.open[lock], &claims, starts_at_once, has_room);
            }
            Op::Try { lock, key, shared } => self.try_request(self.open[lock], key, shared),
            Op::Withdraw { pick, is_refusal } => {
                let id = choose(&self.model.ids(|record| record.stage == Stage::Waiting), pick)?;
                self.withdraw(id, is_refusal.then_some(Reason::Drained));
            }
            Op::WithdrawStale { pick } => {
                let id = choose(&self.waiters.keys().copied().collect::<Vec<_>>(), pick)?;
                self.withdraw_stale(id);
            }
            Op::Collect { lock } => self.collect(self.open[lock]),
            Op::Listen { lock, listens } => self.listens[lock] = listens,
            Op::Close { lock } => {
                let client = self.open[lock];
                self.close(client);
                self.open[lock] = self.open_client(self.model.clients[client].terms.clone());
            }
            Op::Hold { pick, action } => {
                let suits = |record: &Record| record.state().is_some_and(|it| action.suits(it));
                self.act(self.pick(pick, suits)?, action);
            }
            Op::Stale { pick, action } => self.act(self.pick(pick, |it| !it.is_held())?, action),
            Op::Unlock { key, token_of } => {
                let token = self.pick_token(key, token_of);
                let mut meant = self.model.holders(key);
                meant.retain(|&id| match token {
                    Some(token) => self.token(id) == token,
                    None => self.model.plain_holder(key) == Some(id),
                });
                let matched = self.table.release_detached(&hashed(&key, key, false), token);
                assert_eq!(matched, self.model.unlock(meant));
            }
            Op::UnlockByToken { pick } => {
                let token = self.token(self.pick(pick / 2, |it| pick % 2 == 0 || it.is_held())?);
                let named = self.with_token(token);
                assert_eq!(self.table.release_by_token(token), self.model.unlock(named));
            }
            Op::Force { key, token_of } => {
                let token = self.pick_token(key, token_of);
                let named = token.map(|token| self.with_token(token));
                let forced = self.table.force(&hashed(&key, key, false), token);
                assert_eq!(forced, self.model.force(key, named.as_deref()));
            }
            Op::Advance { by } => {
                self.model.advance(by);
                self.table.advance(self.model.now);
            }
        }
        Some(())
    }

    fn act(&mut self, id: usize, action: Action) {
        let (hold, state) = (self.holds[&id], self.model.records[id].state());
        let new_tag = self.model.records[id].tag + LATER_TAGS;
        let in_use = self.state_in_use(self.model.records[id].client);
        let (table, model) = (&mut self.table, &mut self.model);
        match action {
            Action::Defer => {
                table.defer(hold);
                state.into_iter().for_each(|_| model.enter(id, State::Deferred));
            }
            Action::Confirm => {
                // A store's tokens differ from one grant to the next.
                let token = GIVEN_TOKENS + table.serials.next();
                table.confirm(hold, token);
                if state == Some(State::Deferred) {
                    model.enter(id, State::Granted);
                    model.records[id].given_token = Some(token);
                }
            }
            Action::Start => {
                assert_eq!(table.start(hold, in_use, new_tag), model.start(id, in_use, new_tag));
            }
            Action::Pause { delay } => {
                table.pause(hold, new_tag, delay);
                model.pause(id, new_tag, delay);
            }
            Action::Park => assert_eq!(table.park(hold), model.park(id)),
            Action::Detach => {
                table.detach(hold);
                model.detach(id);
            }
            Action::Renew => assert_eq!(table.renew(hold), model.renew(id)),
            Action::Watch => {
                assert_eq!(table.watch(hold), state.is_some());
                model.records[id].is_watched = true;
            }
            Action::ExtendChunk { fits } => self.extend_chunk(id, fits),
            Action::Release => assert_eq!(table.release(hold), model.release(id)),
            Action::Cancel => {
                table.cancel(hold);
                model.cancel(id);
            }
        }
    }

    fn extend_chunk(&mut self, lead: usize, fits: bool) {
        let added =
            self.table.extend_chunk(self.holds[&lead], crate::table::Followers::OfOneKey, |_| fits);
        let expected = if fits { self.model.extend_chunk(lead) } else { None };
        assert_eq!(added.map(|(tag, _)| tag as usize), expected);
        let Some((id, (_, hold))) = expected.zip(added) else { return };
        self.holds.insert(id, hold);
        // The records of a section share the token that their lead was given.
        let lead = &self.model.records[lead];
        if let (Some(token), Some(State::Running)) = (lead.given_token, lead.state()) {
            self.table.set_token(hold, token);
            self.model.records[id].given_token = Some(token);
        }
    }

    /// One of the records whose client knows its hold.
    fn pick(&self, pick: usize, wanted: impl Fn(&Record) -> bool) -> Option<usize> {
        let mut ids = self.model.ids(|record| !record.has_uncollected_grant() && wanted(record));
        ids.retain(|id| self.holds.contains_key(id));
        choose(&ids, pick)
    }

    /// Mostly the token of a holder of the key, and otherwise a wrong or stale one.
    fn pick_token(&self, key: u8, pick: Option<usize>) -> Option<u64> {
        let pick = pick?;
        let holds_key = |record: &Record| record.is_held() && record.keys.contains_key(&key);
        Some(self.token(self.pick(pick / 4, |record| pick % 4 == 0 || holds_key(record))?))
    }

    fn with_token(&self, token: u64) -> Vec<usize> {
        self.holds.keys().copied().filter(|&id| self.token(id) == token).collect()
    }

    fn state_in_use(&self, client: usize) -> State {
        let runs_sections = !self.model.clients[client].terms.lease_starts_at_grant;
        if runs_sections { State::Running } else { State::Held }
    }

    fn request(&mut self, client: usize, wanted: &[(u8, bool)], starts: bool, has_room: bool) {
        let (id, client_id) = (self.model.records.len(), self.client_id(client));
        let (mut keys, mut claims) = (Keys::new(), Vec::new());
        for &(key, shared) in wanted {
            *keys.entry(key).or_insert(true) &= shared;
        }
        let wanted = wanted.iter().map(|&(key, shared)| hashed(key, key, shared));
        self.table.claim_all(wanted, &mut claims);
        assert_eq!(self.table.is_free(&claims), self.model.may_go(id, &keys));
        if self.table.is_free(&claims) {
            let state = if starts { self.state_in_use(client) } else { State::Granted };
            self.holds.insert(id, self.table.grant_now(client_id, &claims, state, id as u32));
            self.model.arrive(client, keys);
            self.model.enter(id, state);
        } else {
            let answer = self.table.enqueue(client_id, &claims, id as u32, has_room);
            assert_eq!(answer.map(|it| it.depth), self.model.enqueue(client, keys, has_room));
            self.waiters.extend(answer.map(|waiting| (id, waiting.waiter)));
        }
    }

    fn try_request(&mut self, client: usize, key: u8, shared: bool) {
        let (id, keys) = (self.model.records.len(), Keys::from([(key, shared)]));
        let (claim, is_free) = self.table.claim(hashed(key, key, shared));
        assert_eq!(is_free, self.model.may_go(id, &keys), "a try on key {key}");
        if !is_free {
            return self.table.drop_claim(claim);
        }
        let (client_id, state) = (self.client_id(client), self.state_in_use(client));
        self.holds.insert(id, self.table.grant_now(client_id, &[claim], state, id as u32));
        self.model.arrive(client, keys);
        self.model.enter(id, state);
    }

    fn withdraw(&mut self, id: usize, reason: Option<Reason>) {
        let client = self.client_id(self.model.records[id].client);
        assert!(self.table.withdraw(client, id as u32, self.waiters[&id], reason));
        self.model.end(id, if reason.is_some() { Stage::Refused } else { Stage::Cancelled });
    }

    /// A waiter's id matches nothing once it has left, nor ever in the hands of another client.
    fn withdraw_stale(&mut self, id: usize) {
        let record = &self.model.records[id];
        let client = match record.stage {
            Stage::Waiting => *self.open.iter().find(|&&open| open != record.client).unwrap(),
            _ => record.client,
        };
        assert!(!self.table.withdraw(self.client_id(client), id as u32, self.waiters[&id], None));
    }

    /// The newest waiters go first, so that none of the client's is granted on the way.
    fn close(&mut self, client: usize) {
        let waiting = self.model.ids(|it| it.client == client && it.stage == Stage::Waiting);
        waiting.into_iter().rev().for_each(|id| self.withdraw(id, None));
        self.table.close(self.client_id(client));
        self.model.close(client);
    }

    fn collect(&mut self, client: usize) {
        // Nobody is asked to stop work that has stopped.
        for record in self.model.records.iter_mut().filter(|record| record.client == client) {
            if !record.is_cancelling() {
                record.news.retain(|(_, news)| !matches!(news, News::Cancel { .. }));
            }
        }
        let id = self.client_id(client);
        let events: Vec<_> = std::iter::from_fn(|| self.table.poll_event(id)).collect();
        self.compare_events(client, events);
        let records = self.model.records.iter_mut().filter(|record| record.client == client);
        records.for_each(|record| record.news.clear());
    }
}
