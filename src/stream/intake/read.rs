//! Reads as much of the input as the scheduler wants and the limits allow.

use std::task::{Context, Poll, Waker};

use super::{Intake, Stage};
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
        let wanted = exchange.scheduler.items_to_read(&load, B::IS_BATCHED);
        let window = exchange.tracker.as_ref().map_or(usize::MAX, |tracker| tracker.room());
        let is_held_up = input.is_held_up || stage.is_held_up;
        let room = if is_held_up { 0 } else { connection.room_to_read(buffered).min(window) };
        if !input.is_open() {
            self.read_items(cx, 0)
        } else if connection.has_company {
            self.read_as_a_stage(cx, wanted, room)
        } else {
            self.read_items(cx, wanted.min(room))
        }
    }

    #[inline(never)]
    fn read_as_a_stage(&mut self, cx: &mut Context<'_>, wanted: usize, room: usize) -> usize {
        let goes_past_limit =
            room == 0 && self.buffer.records() > 0 && self.stage.must_poll_at_limit();
        let wanted = if goes_past_limit { wanted } else { wanted.min(room) };
        if wanted == 0 {
            return self.read_items(cx, 0);
        }
        let reading = self.stage.begin_read(self.connection.set.id(), goes_past_limit);
        let items = self.read_items(cx, wanted);
        self.stage.end_read(reading, items);
        items
    }

    #[inline(always)]
    fn read_items(&mut self, cx: &mut Context<'_>, wanted: usize) -> usize {
        let Self { buffer, connection, exchange, input, .. } = self;
        let arrivals = &mut exchange.arrivals;
        let mut items = arrivals.records.len();
        while items < wanted {
            let tracker = exchange.tracker.as_deref_mut();
            match buffer.poll_read(cx, &connection.set, arrivals, tracker) {
                Poll::Ready(Some(Ok(()))) => (items, input.was_last_an_error) = (items + 1, false),
                Poll::Ready(Some(Err(error))) => {
                    (input.error, input.was_last_an_error) = (Some(error), true);
                    break;
                }
                Poll::Ready(None) => {
                    input.is_closed = true;
                    // An input that ends on an error may have ended in the middle of a position.
                    let tracker = exchange.tracker.as_ref().filter(|_| !input.was_last_an_error);
                    tracker.iter().flat_map(|it| &it.checkpoint).for_each(|it| it.end_input());
                    break;
                }
                Poll::Pending => break,
            }
            if (Bytes { used: buffer.bytes(), ..connection.status.bytes }).is_full() {
                break;
            }
        }
        self.budget.spend(if B::IS_BATCHED { arrivals.records.len() / 8 } else { items });
        items
    }

    /// Begins a poll of the operator. If it returns true, a later Lock is polling, and has to be
    /// [told](Self::leave_stage) how the poll ends.
    #[inline(always)]
    pub(in crate::stream) fn enter_stage(&mut self) -> bool {
        self.stage.is_held_up = false;
        let is_polled_by_a_lock = Stage::is_polled_by_a_lock();
        if is_polled_by_a_lock {
            self.stage.enter(self.connection.set.id());
        }
        is_polled_by_a_lock
    }

    /// The operator has this many `outputs` in hand, and was polled with `waker`.
    #[inline(never)]
    pub(in crate::stream) fn leave_stage(&mut self, outputs: usize, waker: &Waker) {
        let inside = self.buffer.records() + self.connection.held + outputs;
        self.stage.leave(self.connection.set.id(), inside, waker);
    }
}
