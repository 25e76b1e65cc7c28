//! Values at small integer ids that are reused.
//!
//! The `slab` crate does this too, but moves each value through the stack, and the processor then
//! stalls on reading back what it has just written. Here everything inlines into field writes.

use std::ops::{Index, IndexMut};

/// The id that points at nothing.
pub(crate) const NIL: u32 = u32::MAX;

enum Slot<T> {
    Full(T),
    Vacant { next: u32 },
}

pub(crate) struct Pool<T> {
    slots: Vec<Slot<T>>,
    /// The id of the next insert. It is `slots.len()` if no slot is vacant.
    next: u32,
    len: usize,
}

#[cold]
#[inline(never)]
fn vacant() -> ! {
    unreachable!("the id of a value that has been removed")
}

impl<T> Pool<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A number above every id.
    #[inline]
    pub fn end(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn next_id(&self) -> u32 {
        self.next
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u32 {
        let id = self.next;
        if id as usize == self.slots.len() {
            self.grow();
        }
        let slot = &mut self.slots[id as usize];
        let Slot::Vacant { next } = *slot else {
            unreachable!("the list of vacant slots has a full one")
        };
        *slot = Slot::Full(value);
        self.next = next;
        self.len += 1;
        id
    }

    #[inline(never)]
    fn grow(&mut self) {
        // Reaching this would take hundreds of gigabytes.
        assert!(self.next < NIL - 1, "a lock set holds fewer than 2^32 records");
        self.slots.push(Slot::Vacant { next: self.next + 1 });
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> T {
        let slot = &mut self.slots[id as usize];
        let Slot::Full(value) = std::mem::replace(slot, Slot::Vacant { next: self.next }) else {
            vacant()
        };
        self.next = id;
        self.len -= 1;
        value
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<&T> {
        match self.slots.get(id as usize)? {
            Slot::Full(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        match self.slots.get_mut(id as usize)? {
            Slot::Full(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..self.slots.len() as u32).filter_map(|id| Some((id, self.get(id)?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (u32, &mut T)> {
        (0..).zip(&mut self.slots).filter_map(|(id, slot)| match slot {
            Slot::Full(value) => Some((id, value)),
            Slot::Vacant { .. } => None,
        })
    }

    /// Gives back the slots after the last value.
    pub fn shrink(&mut self) {
        let end = self
            .slots
            .iter()
            .rposition(|slot| matches!(slot, Slot::Full(_)))
            .map_or(0, |last| last + 1);
        self.slots.truncate(end);
        self.slots.shrink_to_fit();
        self.next = end as u32;
        for (id, slot) in (0..self.next).zip(&mut self.slots).rev() {
            if let Slot::Vacant { next } = slot {
                *next = std::mem::replace(&mut self.next, id);
            }
        }
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), next: 0, len: 0 }
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: u32) -> &T {
        self.get(id).unwrap_or_else(|| vacant())
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.get_mut(id).unwrap_or_else(|| vacant())
    }
}
