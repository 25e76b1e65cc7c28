//! What goes wrong. Each seed has only some of the faults, so that none hides another.

use std::task::Waker;

use fastrand::Rng;
use tokio::time::Instant;

use crate::model::KEYS;
use crate::section::Ending;
use crate::simulation::{Grip, Hold, Simulation};

#[derive(Default)]
pub struct Faults {
    sections_fail: bool,
    sections_panic: bool,
    inputs_fail: bool,
    forces: bool,
    drains: bool,
    drops: bool,
    pub forgets_to_settle: bool,
}

impl Faults {
    pub fn pick(random: &mut Rng) -> Self {
        Self {
            sections_fail: random.bool(),
            sections_panic: random.bool(),
            inputs_fail: random.bool(),
            forces: random.bool(),
            drains: random.bool(),
            drops: random.bool(),
            forgets_to_settle: random.bool(),
        }
    }

    pub fn ending(&self, random: &mut Rng) -> Ending {
        match random.u8(..20) {
            0..7 if self.sections_fail => Ending::PassingFault,
            7..9 if self.sections_fail => Ending::LastingFault,
            9 if self.sections_panic => Ending::Panic,
            _ => Ending::Success,
        }
    }
}

impl Simulation {
    pub fn inject_fault(&mut self) {
        match self.random.u8(..20) {
            0..4 => self.renew_hold(),
            4..8 => self.renew_section(),
            8..11 => self.detach(),
            11..15 if self.faults.forces => self.force(),
            15 if self.faults.inputs_fail => self.fail_input(),
            16 if self.faults.drains => self.begin_drain(),
            17..20 if self.faults.drops => self.drop_actor(),
            _ => {}
        }
    }

    fn renew_hold(&mut self) {
        let Some(index) = self.random.choice(0..self.holds.len()) else { return };
        let Hold { id, grip: Grip::Guard(ref guard), leased_by } = self.holds[index] else {
            return;
        };
        let is_late = guard.renew().is_err();
        self.check_loss(id, leased_by, is_late);
        let mut model = self.model.borrow_mut();
        model.note(if is_late { "late renewal" } else { "renewed" });
        if !is_late {
            self.holds[index].leased_by = Instant::now();
            model.request(id).leased_from = Instant::now();
        }
    }

    fn renew_section(&mut self) {
        let model = self.model.borrow();
        let Some(running) = self.random.choice(model.sections.values()) else { return };
        let Some(attempt) = &running.attempt else { return };
        let (ids, is_late) = (running.ids.clone(), attempt.renew().is_err());
        let leased_by = model.requests[&ids[0]].leased_from;
        drop(model);
        self.check_loss(ids[0], leased_by, is_late);
        for &id in ids.iter().filter(|_| !is_late) {
            self.model.borrow_mut().request(id).leased_from = Instant::now();
        }
    }

    fn detach(&mut self) {
        let Some(index) = self.random.choice(0..self.holds.len()) else { return };
        let mut hold = self.holds.swap_remove(index);
        let key = self.random.choice(self.model.borrow().requests[&hold.id].record.keys());
        hold.grip = match (hold.grip, key) {
            (Grip::Guard(guard), Some(key)) => Grip::Detached { key, token: guard.detach() },
            (grip, _) => grip,
        };
        self.holds.push(hold);
    }

    fn force(&mut self) {
        let key = self.random.u8(..KEYS);
        let holder = self.random.choice(self.set.check(&key).holders);
        let token = holder.map(|holder| holder.token).filter(|_| self.random.bool());
        self.set.force_release(&key, token);
        for request in self.model.borrow_mut().requests.values_mut() {
            request.saw_force |= request.record.keys().contains(&key);
        }
    }

    fn fail_input(&mut self) {
        let Some(number) = self.pick_actor(|actor| !actor.is_guard) else { return };
        let mut source = self.actors[&number].source.borrow_mut();
        source.fails_next = true;
        source.waker.take().into_iter().for_each(Waker::wake);
    }

    fn begin_drain(&mut self) {
        let Some(number) = self.pick_actor(|actor| actor.drain.is_some()) else { return };
        let actor = self.actors.get_mut(&number).unwrap();
        actor.drain.take().unwrap().send(()).unwrap();
        actor.source.borrow_mut().is_draining = true;
    }

    fn drop_actor(&mut self) {
        let is_guard = self.random.u8(..4) > 0;
        let Some(number) = self.pick_actor(|actor| actor.is_guard == is_guard) else { return };
        let source = self.actors.remove(&number).unwrap().source;
        let mut model = self.model.borrow_mut();
        model.requests.retain(|id, _| !source.borrow().inside.contains(id));
        model.note(if is_guard { "wait given up" } else { "operator dropped" });
    }
}
