//! Values at small integer ids, in memory that follows their number.
//!
//! A single `slab::Slab` is as fast as this, but one long-lived value keeps all the room below it.
//! With slabs as the pages, Arrow batches and the pair took 13% longer: their insert is not inlined.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

/// The id that points at nothing.
pub(super) const NIL: u32 = u32::MAX;
/// The size of the first page, which is all that most pools need, and of each further one.
const FIRST_PAGE: usize = 1 << 14;
const PAGE: usize = 1 << 11;
/// A collection with no more room than this is not worth shrinking.
pub(super) const SMALL: usize = 512;

enum Slot<T> {
    Full(T),
    Vacant { next: u32 },
}

/// Values and a list of the gaps between them.
struct Page<T> {
    slots: Vec<Slot<T>>,
    /// Where the next value goes. It is `slots.len()` if there is no gap.
    next: u32,
    len: u32,
}

impl<T> Page<T> {
    const EMPTY: Self = Self { slots: Vec::new(), next: 0, len: 0 };

    #[inline(always)]
    fn remove_if(&mut self, offset: usize, is_meant: impl FnOnce(&T) -> bool) -> Option<T> {
        let slot = self.slots.get_mut(offset)?;
        if !matches!(slot, Slot::Full(value) if is_meant(value)) {
            return None;
        }
        let next = std::mem::replace(&mut self.next, offset as u32);
        let Slot::Full(value) = std::mem::replace(slot, Slot::Vacant { next }) else { misused() };
        self.len -= 1;
        Some(value)
    }

    /// Gives back the slots after the last value, if they are at least half of all.
    fn truncate(&mut self) {
        let end = self.slots.iter().rposition(|slot| matches!(slot, Slot::Full(_)));
        let end = end.map_or(0, |last| last + 1);
        if end <= self.slots.len() / 2 {
            self.slots.truncate(end);
            self.slots.shrink_to_fit();
            self.next = end as u32;
            for (offset, slot) in (0..self.next).zip(&mut self.slots).rev() {
                if let Slot::Vacant { next } = slot {
                    *next = std::mem::replace(&mut self.next, offset);
                }
            }
        }
    }
}

/// A slab in pages, since in a single one a long-lived value would keep all the room below it. Once
/// the pool has outgrown its reserve, each further page is freed when it is empty, and the first is
/// cut back as it empties.
pub struct Pool<T> {
    first: Page<T>,
    further: Vec<Page<T>>,
    /// The further pages that are not full. Values go into the last.
    with_room: Vec<usize>,
    further_len: usize,
    /// It keeps room for this many values, unless it has needed more.
    reserve: usize,
    /// The first page is next cut back when it has fewer values than this.
    shrink_below: u32,
}

impl<T> Pool<T> {
    pub fn with_reserve(reserve: usize) -> Self {
        let (further, with_room, reserve) = (Vec::new(), Vec::new(), reserve.max(SMALL));
        Self { first: Page::EMPTY, further, with_room, further_len: 0, reserve, shrink_below: 0 }
    }

    pub fn set_reserve(&mut self, reserve: usize) {
        self.reserve = reserve.max(SMALL);
        if self.end() > self.reserve {
            self.shrink();
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.first.len as usize + self.further_len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A number above every id.
    #[inline]
    pub fn end(&self) -> usize {
        match self.further.len() {
            0 => self.first.slots.len(),
            pages => FIRST_PAGE + pages * PAGE,
        }
    }

    /// The id that the next `insert` returns.
    #[inline(always)]
    pub fn next_id(&mut self) -> u32 {
        if self.first.next as usize == FIRST_PAGE {
            self.next_further_id()
        } else {
            self.first.next
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, value: T) -> u32 {
        let mut id = self.first.next;
        let slot = match self.first.slots.get_mut(id as usize) {
            Some(slot) => {
                let Slot::Vacant { next } = *slot else { misused() };
                (self.first.next, self.first.len) = (next, self.first.len + 1);
                slot
            }
            None => self.take_new_slot(&mut id),
        };
        // Dropping the vacant slot would make the compiler build the value elsewhere and copy it.
        std::mem::forget(std::mem::replace(slot, Slot::Full(value)));
        id
    }

    #[inline(never)]
    fn take_new_slot(&mut self, id: &mut u32) -> &mut Slot<T> {
        *id = self.next_id();
        if self.end() > self.reserve {
            self.shrink_below = self.first.len / 4 + 1;
        }
        let page = match (*id as usize).checked_sub(FIRST_PAGE) {
            None => &mut self.first,
            Some(beyond) => {
                self.further_len += 1;
                self.with_room.pop_if(|page| self.further[*page].len as usize == PAGE - 1);
                &mut self.further[beyond / PAGE]
            }
        };
        if page.next as usize == page.slots.len() {
            page.slots.push(Slot::Vacant { next: page.next + 1 });
        }
        let slot = &mut page.slots[page.next as usize];
        let Slot::Vacant { next } = *slot else { misused() };
        (page.next, page.len) = (next, page.len + 1);
        slot
    }

    #[inline(never)]
    fn next_further_id(&mut self) -> u32 {
        if self.with_room.is_empty() {
            // Reaching this would take a hundred gigabytes.
            assert!(self.end() + PAGE < 1 << 31, "a lock set holds fewer than 2^31 records");
            self.with_room.push(self.further.len());
            self.further.push(Page { slots: Vec::with_capacity(PAGE), ..Page::EMPTY });
        }
        let page = self.with_room[self.with_room.len() - 1];
        (FIRST_PAGE + page * PAGE) as u32 + self.further[page].next
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> T {
        self.remove_if(id, |_| true).unwrap_or_else(|| misused())
    }

    /// Removes the value with this id, if there is one and it `is_meant`.
    #[inline(always)]
    pub fn remove_if(&mut self, id: u32, is_meant: impl FnOnce(&T) -> bool) -> Option<T> {
        if (id as usize) < self.first.slots.len() {
            let value = self.first.remove_if(id as usize, is_meant)?;
            if self.first.len < self.shrink_below {
                self.shrink();
            }
            return Some(value);
        }
        let beyond = (id as usize).checked_sub(FIRST_PAGE)?;
        let value = self.further.get_mut(beyond / PAGE)?.remove_if(beyond % PAGE, is_meant)?;
        self.note_removal(beyond / PAGE);
        Some(value)
    }

    #[inline(never)]
    fn note_removal(&mut self, page: usize) {
        self.further_len -= 1;
        if self.further[page].len as usize == PAGE - 1 {
            self.with_room.push(page);
        } else if self.further[page].len == 0 && self.end() > self.reserve {
            self.further[page] = Page::EMPTY;
            if self.further_len == 0 {
                self.shrink();
            }
        }
    }

    #[cold]
    fn shrink(&mut self) {
        if self.further_len == 0 {
            (self.further, self.with_room) = (Vec::new(), Vec::new());
        }
        self.first.truncate();
        // Each try can cost a scan, so they are spaced out until few values are left.
        let len = if self.first.slots.len() > SMALL { self.first.len } else { 0 };
        self.shrink_below = if len < 64 { len } else { len / 2 };
    }

    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<&T> {
        let further = || {
            let beyond = (id as usize).checked_sub(FIRST_PAGE)?;
            self.further.get(beyond / PAGE)?.slots.get(beyond % PAGE)
        };
        match self.first.slots.get(id as usize).or_else(further)? {
            Slot::Full(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        let slot = match self.first.slots.get_mut(id as usize) {
            Some(slot) => slot,
            None => {
                let beyond = (id as usize).checked_sub(FIRST_PAGE)?;
                self.further.get_mut(beyond / PAGE)?.slots.get_mut(beyond % PAGE)?
            }
        };
        match slot {
            Slot::Full(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..self.end() as u32).filter_map(|id| Some((id, self.get(id)?)))
    }
}

#[cold]
#[inline(never)]
fn misused() -> ! {
    unreachable!("an id that is not the pool's")
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self::with_reserve(0)
    }
}

impl<T> Index<u32> for Pool<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: u32) -> &T {
        self.get(id).unwrap_or_else(|| misused())
    }
}

impl<T> IndexMut<u32> for Pool<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: u32) -> &mut T {
        self.get_mut(id).unwrap_or_else(|| misused())
    }
}

/// A collection that can give back the room that a burst needed.
pub trait Shrink {
    /// Shrinks it if it is large and three quarters empty, which takes amortised constant time.
    fn shrink_if_sparse(&mut self);
}

macro_rules! impl_shrink {
    ($([$($generics:tt)*] $collection:ty),*) => {$(
        impl<$($generics)*> Shrink for $collection {
            #[inline]
            fn shrink_if_sparse(&mut self) {
                if self.capacity() > SMALL && self.len() < self.capacity() / 4 {
                    let keep = 2 * self.len();
                    self.shrink_to(keep);
                }
            }
        }
    )*};
}
impl_shrink!([T] Vec<T>, [T] VecDeque<T>, [K: Eq + std::hash::Hash, T] ahash::AHashMap<K, T>);

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn room(pool: &Pool<u64>) -> usize {
        pool.further.iter().chain([&pool.first]).map(|page| page.slots.capacity()).sum()
    }

    #[test]
    fn it_agrees_with_a_map_as_it_grows_past_its_first_page_and_shrinks_again() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut pool, mut model, mut ids) = (Pool::default(), BTreeMap::new(), Vec::new());
        for target in [FIRST_PAGE + 3 * PAGE, 10, FIRST_PAGE + PAGE, 700, 2_000, 0] {
            while ids.len() != target {
                if ids.is_empty() || (ids.len() < target) == (random.u8(..4) > 0) {
                    let (expected, value) = (pool.next_id(), random.u64(..));
                    assert_eq!(pool.insert(value), expected);
                    assert_eq!(model.insert(expected, value), None);
                    ids.push(expected);
                } else {
                    let id = ids.swap_remove(random.usize(..ids.len()));
                    assert_eq!((Some(pool.remove(id)), pool.get(id)), (model.remove(&id), None));
                }
            }
            assert!(pool.iter().eq(model.iter().map(|(id, value)| (*id, value))));
            assert_eq!(pool.len(), target);
        }
        assert!(room(&pool) <= 2 * SMALL, "{}", room(&pool));
    }

    #[test]
    fn a_value_that_outlives_a_burst_keeps_only_its_own_page() {
        for survivor in [0, 100_000] {
            let mut pool = Pool::default();
            let ids: Vec<_> = (0..200_000).map(|value| pool.insert(value)).collect();
            ids.iter().filter(|&&id| id != survivor).for_each(|&id| _ = pool.remove(id));
            assert_eq!(pool[survivor], u64::from(survivor));
            assert!(room(&pool) <= PAGE + 2 * SMALL, "{}", room(&pool));
        }
    }
}
