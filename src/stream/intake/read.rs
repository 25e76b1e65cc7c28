//! Reads as much of the input as the scheduler wants and the limits allow.

use std::task::{Context, Poll};

use super::{Demand, Intake, MAX_READ_AHEAD};
use crate::metrics::Bytes;
use crate::stream::buffer::Buffer;
use crate::stream::scheduler::Load;

impl<B: Buffer> Intake<B> {
    /// Returns how many items it has read.
    #[inline(always)]
    pub(super) fn read(&mut self, cx: &mut Context<'_>) -> usize {
        let Self { buffer, connection, exchange, input, stage, .. } = self;
        exchange.arrivals.drop_stray_keys();
        let buffered = buffer.records();
        let load = Load {
            buffered,
            room: connection.room_to_wait().saturating_sub(buffered),
            has_finished_sections: !exchange.to_release.is_empty(),
            has_events: connection.has_events,
            at_store: exchange.second.as_ref().map_or(0, |second| second.pending()),
        };
        let mut wanted = exchange.scheduler.items_to_read(&load, B::IS_BATCHED);
        let is_replaying = exchange.tracker.as_ref().is_some_and(|tracker| tracker.is_replaying);
        if is_replaying {
            // No new snapshot can be taken until all that the old one covers has been read.
            wanted = wanted.max(if B::IS_BATCHED { 1 } else { MAX_READ_AHEAD });
        }
        let window = exchange.tracker.as_ref().map_or(usize::MAX, |tracker| tracker.room());
        let is_disk_full = exchange.spill.as_ref().is_some_and(|it| it.status.is_full);
        let is_held_up = input.is_held_up || stage.demand != Demand::Everything || is_disk_full;
        let room = if is_held_up || !input.is_open() {
            0
        } else {
            connection.room_to_read(buffered).min(window)
        };
        let items = if connection.shares_set || stage.has_later() {
            self.read_as_a_stage(cx, wanted, room)
        } else {
            self.read_items(cx, wanted.min(room))
        };
        if let Some(tracker) = &mut self.exchange.tracker
            && tracker.is_replaying
            && tracker.is_mismatched()
        {
            (tracker.is_replaying, self.input.is_closed, self.input.is_mismatched) =
                (false, true, true);
        }
        items
    }

    #[inline(never)]
    fn read_as_a_stage(&mut self, cx: &mut Context<'_>, wanted: usize, room: usize) -> usize {
        let is_waited_for = self.has_records() || self.stage.demand != Demand::Everything;
        let polls_on = room == 0 && is_waited_for && !self.input.has_ended;
        let (room, demand) = match polls_on {
            false => (room, Demand::Everything),
            true if self.input.is_open() => (self.stage.items_past_limit(), Demand::WhatIsInside),
            true => (self.stage.items_past_limit(), Demand::Nothing),
        };
        let wanted = wanted.min(room);
        if wanted == 0 {
            return self.read_items(cx, 0);
        }
        let reading = self.stage.begin_read(self.connection.set.id(), demand);
        let errors = self.input.errors.len();
        let items = self.read_items(cx, wanted);
        let errors = self.input.errors.len() - errors;
        self.stage.end_read(reading, items + errors);
        // An error ends the reading, and the input has not promised a wake-up.
        self.connection.has_events |= errors > 0;
        items
    }

    #[inline(always)]
    fn read_items(&mut self, cx: &mut Context<'_>, wanted: usize) -> usize {
        if self.spill_status().is_some_and(|status| status.has_stored) {
            return self.read_stored(wanted);
        }
        let Self { buffer, connection, exchange, input, .. } = self;
        let arrivals = &mut exchange.arrivals;
        let mut items = arrivals.records.len();
        input.is_dry = false;
        connection.activity.note_polled();
        let cx = &mut Context::from_waker(input.waker.for_task(cx.waker(), &connection.activity));
        while items < wanted {
            let tracker = exchange.tracker.as_deref_mut();
            match buffer.poll_read(cx, &connection.set, arrivals, tracker) {
                Poll::Ready(Some(Ok(()))) => (items, input.was_last_an_error) = (items + 1, false),
                Poll::Ready(Some(Err(error))) => {
                    input.errors.push_back(error);
                    input.was_last_an_error = true;
                    break;
                }
                Poll::Ready(None) => {
                    (input.is_closed, input.has_ended) = (true, true);
                    // An input that ends on an error may have ended in the middle of a position.
                    let tracker = exchange.tracker.as_ref().filter(|_| !input.was_last_an_error);
                    tracker.iter().flat_map(|it| &it.checkpoint).for_each(|it| it.end_input());
                    break;
                }
                Poll::Pending => {
                    input.is_dry = true;
                    break;
                }
            }
            if (Bytes { used: buffer.bytes(), ..connection.status.bytes }).is_full() {
                break;
            }
        }
        if items > 0 {
            connection.activity.note_moved();
        }
        self.budget.spend(if B::IS_BATCHED { arrivals.records.len() / 8 } else { items });
        items
    }

    /// Reads what a backlog has from an earlier start, which goes before the input.
    #[cold]
    fn read_stored(&mut self, wanted: usize) -> usize {
        let wanted = if B::IS_BATCHED { wanted.min(1) * MAX_READ_AHEAD } else { wanted };
        let items = self.with_spill(|spill, host| spill.read_stored(host, wanted));
        self.connection.activity.note_polled();
        if items > 0 {
            self.connection.activity.note_moved();
        }
        self.budget.spend(items);
        // The input has yet to be polled, and so has promised no wake-up.
        self.connection.has_events |= self.spill_status().is_some_and(|it| !it.has_stored);
        items
    }

    /// Begins a poll of the operator. If it returns true, a later Lock is polling, and has to be
    /// [told](Self::leave_stage) how the poll ends.
    #[inline(always)]
    pub(in crate::stream) fn enter_stage(&mut self) -> bool {
        self.stage.enter(self.connection.set.id())
    }

    /// Tells the later Locks how many records are in this one, with its `outputs`. An operator that
    /// `is_idle` has nothing that could run, so keys that it still has can move on only when its
    /// outputs are taken: they are those of errors, or of records on disk.
    #[inline(never)]
    pub(in crate::stream) fn leave_stage(&mut self, outputs: usize, is_idle: bool) {
        let Self { buffer, connection, stage, exchange, .. } = self;
        let spilled =
            exchange.spill.as_ref().map_or(0, |_| connection.set.table().in_runs(exchange.client));
        let inside = buffer.records() + spilled as usize + connection.held + outputs;
        stage.leave(
            connection.set.id(),
            inside,
            is_idle && (connection.held > 0 || spilled > 0),
            &connection.listener.signal,
        );
    }
}
