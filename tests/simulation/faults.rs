//! What goes wrong. Each seed has only some of the faults, so that none hides another.

use fastrand::Rng;
use lockset::{Forced, Place};

use crate::plan::Feed;
use crate::request::KEYS;
use crate::section::Ending;
use crate::set::Holder;
use crate::simulation::Simulation;

#[derive(Default)]
pub struct Faults {
    /// How many sections in twenty fail in a way that is retried.
    passing_faults: u8,
    sections_panic: bool,
    inputs_fail: bool,
    forces: bool,
    drains: bool,
    drops: bool,
    store_loses: bool,
    store_refuses: bool,
    revokes: bool,
    pub forgets_to_settle: bool,
}

impl Faults {
    pub fn pick(random: &mut Rng) -> Self {
        Self {
            passing_faults: [0, 0, 7, 15][random.usize(..4)],
            sections_panic: random.bool(),
            inputs_fail: random.bool(),
            forces: random.bool(),
            drains: random.bool(),
            drops: random.bool(),
            store_loses: random.u8(..4) > 0,
            store_refuses: random.bool(),
            revokes: random.u8(..4) > 0,
            forgets_to_settle: random.bool(),
        }
    }

    pub fn ending(&self, random: &mut Rng) -> Ending {
        match random.u8(..20) {
            draw if draw < self.passing_faults => Ending::PassingFault,
            17..19 if self.passing_faults > 0 => Ending::LastingFault,
            19 if self.sections_panic => Ending::Panic,
            _ => Ending::Success,
        }
    }
}

impl Simulation {
    pub fn inject_fault(&mut self) {
        match self.random.u8(..30) {
            0..4 => self.renew_hold(),
            4..8 => self.renew_section(),
            8..11 => self.detach(),
            11..15 if self.faults.forces => self.force(),
            15 if self.faults.inputs_fail => self.fail_input(),
            16 if self.faults.drains => self.begin_drain(),
            17..20 if self.faults.drops => self.drop_actor(),
            20..26 if self.faults.store_loses => self.lose_second_hold(),
            26 if self.faults.store_refuses => self.model.borrow().store.refuse_next(),
            27..30 if self.faults.revokes => self.revoke_partition(),
            _ => {}
        }
    }

    fn force(&mut self) {
        let key = self.random.u8(..KEYS);
        let mut holders = self.set.holders_of(key);
        let token = self.random.choice(&holders).map(|it| it.token).filter(|_| self.random.bool());
        holders.retain(|holder| token.is_none_or(|token| token == holder.token));
        let forced = self.set.force(key, token);
        assert_eq!(forced == Forced::NotHeld, holders.is_empty());

        // A Lock without an error port could not hand the record back.
        let is_inside_plain_lock = |holder: &Holder| {
            let actor = holder.actor.and_then(|number| self.actors.get(&number));
            actor.is_some_and(|actor| actor.account.plan.is_plain)
                && !matches!(holder.place, Place::Downstream | Place::Detached)
        };
        assert_eq!(forced == Forced::NotCancellable, holders.iter().any(is_inside_plain_lock));
        let mut model = self.model.borrow_mut();
        model.note(&format!("force: {forced:?}"));
        for request in model.requests.values_mut() {
            request.saw_force |= request.record.keys().contains(&key);
        }
    }

    fn fail_input(&mut self) {
        let Some(number) = self.pick_actor(|actor| !actor.is_guard()) else { return };
        let mut source = self.actors[&number].account.source.borrow_mut();
        source.fails_next = true;
        source.wake();
    }

    fn begin_drain(&mut self) {
        let Some(number) = self.pick_actor(|actor| actor.drain.is_some()) else { return };
        let actor = self.actors.get_mut(&number).unwrap();
        actor.drain.take().unwrap().send(()).unwrap();
        actor.account.source.borrow_mut().is_draining = true;
    }

    fn drop_actor(&mut self) {
        let is_guard = self.random.u8(..4) > 0;
        let Some(number) = self.pick_actor(|actor| actor.is_guard() == is_guard) else { return };
        let account = self.actors.remove(&number).unwrap().account;
        account.note(if is_guard { "wait given up" } else { "operator dropped" });
        let inside = &account.source.borrow().inside;
        self.model.borrow_mut().requests.retain(|id, _| !inside.contains(id));
    }

    fn revoke_partition(&mut self) {
        let picked = self.pick_actor(|actor| actor.account.plan.feed == Feed::Partitions);
        let Some(account) = picked.map(|number| &self.actors[&number].account) else { return };
        if self.random.u8(..3) == 0 {
            account.partitions.borrow_mut().revokes_at_next_read = true;
            account.source.borrow_mut().wake();
        } else {
            account.revoke();
        }
    }
}
