//! The items that `process` has ready, as they finished or in input order.

use std::collections::VecDeque;

use super::Origins;
use crate::table::Shrink;

struct Output<T> {
    /// `None` stands in for records that have no item, so that later ones can pass them.
    item: Option<T>,
    origins: Origins,
}

enum Entry<T> {
    Unfinished,
    /// The record went with an earlier one, in a chunk or batch.
    Merged,
    Finished(Output<T>),
}

/// One entry for each record from number `first` on.
struct Window<T> {
    first: u64,
    size: u64,
    entries: VecDeque<Entry<T>>,
}

pub(in crate::stream) struct Outputs<T> {
    queue: VecDeque<Output<T>>,
    /// How many at the front of the queue have had their keys freed.
    published: usize,
    window: Option<Box<Window<T>>>,
}

impl<T> Outputs<T> {
    pub fn new() -> Self {
        Self { queue: VecDeque::new(), published: 0, window: None }
    }

    pub fn keep_input_order(&mut self, size: u64) {
        self.window = Some(Box::new(Window { first: 0, size, entries: VecDeque::new() }));
    }

    /// With ordered outputs, the number of the first record that may not be read yet.
    #[inline]
    pub fn window_end(&self) -> Option<u64> {
        self.window.as_ref().map(|window| window.first.saturating_add(window.size))
    }

    #[inline(always)]
    pub fn push(&mut self, item: T, origins: Origins) {
        self.queue.push_back(Output { item: Some(item), origins });
    }

    /// Notes that these records have been settled, and have no item.
    pub fn settle(&mut self, origins: Origins) {
        self.queue.push_back(Output { item: None, origins });
    }

    /// Notes that these records will never finish, and have no item.
    pub fn skip(&mut self, mut origins: Origins) {
        origins.take_positions().for_each(drop);
        self.queue.push_back(Output { item: None, origins });
    }

    /// Lets out everything so far. Call it when no finished section still has its keys.
    #[inline(always)]
    pub fn publish(&mut self) {
        self.published = self.queue.len();
        self.queue.shrink_if_sparse();
    }

    /// Whether `has_next` may find something.
    #[inline(always)]
    pub fn has_published(&self) -> bool {
        self.published > 0 || self.window.as_ref().is_some_and(|window| !window.entries.is_empty())
    }

    /// How many records it has, at least.
    pub fn len(&self) -> usize {
        self.queue.len() + self.window.as_ref().map_or(0, |window| window.entries.len())
    }

    #[inline(always)]
    pub fn has_unpublished(&self) -> bool {
        self.published < self.queue.len()
    }

    /// Puts an item before all the others. It has to be [taken](Self::take) at once.
    pub fn put_first(&mut self, item: T) {
        self.queue.push_front(Output { item: Some(item), origins: Origins::default() });
        self.published += 1;
    }

    /// Whether there is a next item. If so, it has to be [taken](Self::take) at once.
    #[inline(always)]
    pub fn has_next(&mut self) -> bool {
        loop {
            if let Some(window) = &mut self.window {
                let next = window.next(self.queue.drain(..self.published));
                self.published = next.map(|next| self.queue.push_front(next)).is_some().into();
            }
            match self.queue.front().filter(|_| self.published > 0) {
                None => return false,
                Some(Output { item: Some(_), .. }) => return true,
                Some(_) => _ = self.take(Origins::finish),
            }
        }
    }

    /// Takes the next item, and gives `origins` what is to be [finished](Origins::finish) when that
    /// is yielded. Returning both together would copy a wide item several times.
    #[inline(always)]
    pub fn take(&mut self, origins: impl FnOnce(Origins)) -> Option<T> {
        origins(std::mem::take(&mut self.queue.front_mut()?.origins));
        self.published -= 1;
        self.queue.pop_front()?.item
    }
}

impl<T> Window<T> {
    #[inline(never)]
    fn next(&mut self, finished: impl Iterator<Item = Output<T>>) -> Option<Output<T>> {
        for output in finished {
            for origin in output.origins.iter() {
                *self.entry(origin.sequence) = Entry::Merged;
            }
            let first =
                output.origins.first_sequence().expect("an ordered Lock tracks its records");
            *self.entry(first) = Entry::Finished(output);
        }
        while !matches!(self.entries.front()?, Entry::Unfinished) {
            self.first += 1;
            if let Some(Entry::Finished(output)) = self.entries.pop_front() {
                self.entries.shrink_if_sparse();
                return Some(output);
            }
        }
        None
    }

    fn entry(&mut self, sequence: u64) -> &mut Entry<T> {
        let offset = (sequence - self.first) as usize;
        if self.entries.len() <= offset {
            self.entries.resize_with(offset + 1, || Entry::Unfinished);
        }
        &mut self.entries[offset]
    }
}
