//! A first-in, first-out queue of small values.
//!
//! `VecDeque::push_back` is not inlined, so each value goes by way of the stack, and reading it back
//! stalls the processor. With it, the pair took 5% longer, and Arrow rows that wait up to 16%.

use std::ops::{Deref, DerefMut};

use super::pool::{SMALL, Shrink};

/// It derefs to its values, oldest first.
pub struct Fifo<T> {
    values: Vec<T>,
    /// How many of them have been popped.
    popped: usize,
}

impl<T: Copy> Fifo<T> {
    #[inline(always)]
    pub fn push(&mut self, value: T) {
        if self.values.len() == self.values.capacity() {
            self.make_room();
        }
        self.values.push(value);
    }

    /// Moving the values only when that frees half the room takes amortised constant time.
    #[cold]
    fn make_room(&mut self) {
        if self.popped >= self.len() {
            self.forget_popped();
        }
    }

    fn forget_popped(&mut self) {
        self.values.drain(..std::mem::take(&mut self.popped));
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let value = *self.values.get(self.popped)?;
        self.popped += 1;
        if self.popped == self.values.len() {
            self.clear();
        }
        Some(value)
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.values.clear();
        self.popped = 0;
    }

    pub fn retain(&mut self, stays: impl FnMut(&T) -> bool) {
        self.forget_popped();
        self.values.retain(stays);
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.values.len() - self.popped
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }
}

impl<T: Copy> Shrink for Fifo<T> {
    #[inline(always)]
    fn shrink_if_sparse(&mut self) {
        if self.values.capacity() > SMALL {
            self.make_room();
            self.values.shrink_if_sparse();
        }
    }
}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { values: Vec::new(), popped: 0 }
    }
}

impl<T> Deref for Fifo<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.values[self.popped..]
    }
}

impl<T> DerefMut for Fifo<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values[self.popped..]
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn it_agrees_with_a_deque_and_its_room_follows_its_length() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut fifo, mut model) = (Fifo::default(), VecDeque::new());
        for target in [5_000, 3, 100, 0, 40] {
            for _ in 0..50_000 {
                if (model.len() < target) == (random.u8(..4) > 0) {
                    let value = random.u32(..);
                    fifo.push(value);
                    model.push_back(value);
                } else {
                    assert_eq!(fifo.pop(), model.pop_front());
                }
                assert_eq!((fifo.len(), fifo.is_empty()), (model.len(), model.is_empty()));
                fifo.shrink_if_sparse();
            }
            fifo.retain(|value| value % 8 > 0);
            model.retain(|value| value % 8 > 0);
            assert!(fifo.iter().eq(&model));
            assert!(fifo.values.capacity() <= 512.max(8 * target), "{}", fifo.values.capacity());
        }
    }
}
