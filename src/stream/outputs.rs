//! The items that `process` has ready, as they finished or in input order.

use std::collections::VecDeque;

use super::tracking::{Ticket, Tracking, first_sequence};

pub(super) struct Output<T> {
    /// `None` stands in for a record whose section panicked.
    pub item: Option<T>,
    pub ticket: Ticket,
    /// Whether yielding it finishes its records. One that is handed back has to be settled.
    pub finishes: bool,
}

enum Turn<T> {
    Unfinished,
    /// The record went with an earlier one, in a chunk or batch.
    Merged,
    Finished(Output<T>),
}

/// The turns of the records from `first` on.
struct Window<T> {
    first: u64,
    size: u64,
    turns: VecDeque<Turn<T>>,
}

pub(super) struct Outputs<T> {
    queue: VecDeque<Output<T>>,
    /// How many at the front of the queue have had their keys freed.
    unlocked: usize,
    window: Option<Window<T>>,
}

impl<T> Outputs<T> {
    pub fn new() -> Self {
        Self { queue: VecDeque::new(), unlocked: 0, window: None }
    }

    pub fn keep_input_order(&mut self, size: u64, tracking: &mut Tracking) {
        self.window = Some(Window { first: 0, size, turns: VecDeque::new() });
        tracking.window_ends_at = Some(size);
    }

    #[inline(always)]
    pub fn push(&mut self, output: Output<T>) {
        self.queue.push_back(output);
    }

    /// Lets out everything so far. Call it when no finished section still has its keys.
    #[inline(always)]
    pub fn publish(&mut self) {
        self.unlocked = self.queue.len();
    }

    /// Whether `next` may have something.
    #[inline(always)]
    pub fn has_published(&self) -> bool {
        self.unlocked > 0 || self.window.as_ref().is_some_and(|window| !window.turns.is_empty())
    }

    #[inline(always)]
    pub fn has_unpublished(&self) -> bool {
        self.unlocked < self.queue.len()
    }

    #[inline(always)]
    pub fn next(&mut self, tracking: &mut Option<Box<Tracking>>) -> Option<T> {
        match tracking {
            None => loop {
                if let Some(item) = self.pop()?.item {
                    return Some(item);
                }
            },
            Some(tracking) => self.next_tracked(tracking),
        }
    }

    #[inline(always)]
    fn pop(&mut self) -> Option<Output<T>> {
        self.unlocked = self.unlocked.checked_sub(1)?;
        self.queue.pop_front()
    }

    fn next_tracked(&mut self, tracking: &mut Tracking) -> Option<T> {
        loop {
            let output = match &mut self.window {
                None => self.pop()?,
                Some(window) => {
                    self.queue
                        .drain(..std::mem::take(&mut self.unlocked))
                        .for_each(|output| window.place(output));
                    let output = window.next();
                    tracking.window_ends_at = Some(window.first.saturating_add(window.size));
                    output?
                }
            };
            if let (true, Some(checkpoint), Some(origins)) =
                (output.finishes, tracking.checkpoint_of(&output.ticket), &output.ticket)
            {
                checkpoint.finish(origins.0.iter().map(|origin| origin.position));
            }
            if output.item.is_some() {
                return output.item;
            }
        }
    }
}

impl<T> Window<T> {
    fn place(&mut self, output: Output<T>) {
        for origin in output.ticket.iter().flat_map(|origins| &origins.0) {
            *self.turn(origin.sequence) = Turn::Merged;
        }
        let first =
            first_sequence(&output.ticket).expect("every record of an ordered Lock is tracked");
        *self.turn(first) = Turn::Finished(output);
    }

    fn turn(&mut self, sequence: u64) -> &mut Turn<T> {
        let offset = (sequence - self.first) as usize;
        if self.turns.len() <= offset {
            self.turns.resize_with(offset + 1, || Turn::Unfinished);
        }
        &mut self.turns[offset]
    }

    fn next(&mut self) -> Option<Output<T>> {
        while !matches!(self.turns.front()?, Turn::Unfinished) {
            self.first += 1;
            if let Some(Turn::Finished(output)) = self.turns.pop_front() {
                return Some(output);
            }
        }
        None
    }
}
