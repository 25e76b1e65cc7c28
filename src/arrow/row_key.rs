//! One row's key, as bytes that are kept inline when they are few.

use std::hash::{Hash, Hasher};

/// With its length, this holds a UUID or a 20-byte address written as text.
const INLINE: usize = 47;

/// A struct of whole words and not an enum, whose odd-sized moves would stall the processor.
#[derive(Clone, Eq)]
pub struct RowKey {
    /// The first bytes, then zeros, and last how many of those bytes there are.
    head: [u8; INLINE + 1],
    #[allow(clippy::box_collection)] // One word in place of three, for what is rarely there.
    tail: Option<Box<Vec<u8>>>,
}

impl RowKey {
    pub(super) const EMPTY: Self = Self { head: [0; INLINE + 1], tail: None };

    #[inline]
    fn head_len(&self) -> usize {
        self.head[INLINE].into()
    }

    #[inline]
    fn blocks(&self) -> [u128; 3] {
        std::array::from_fn(|block| u128::from_ne_bytes(self.head.as_chunks().0[block]))
    }

    #[inline(always)]
    pub(super) fn push(&mut self, more: &[u8]) {
        let start = self.head_len();
        match self.head[..INLINE].get_mut(start..start + more.len()) {
            Some(room) => {
                room.copy_from_slice(more);
                self.head[INLINE] += more.len() as u8;
            }
            None => self.overflow(more),
        }
    }

    fn overflow(&mut self, more: &[u8]) {
        let start = self.head_len();
        let (fits, rest) = more.split_at(INLINE - start);
        self.head[start..INLINE].copy_from_slice(fits);
        self.head[INLINE] = INLINE as u8;
        self.tail.get_or_insert_default().extend_from_slice(rest);
    }

    pub(super) fn to_vec(&self) -> Vec<u8> {
        [&self.head[..self.head_len()], self.tail.as_deref().map_or(&[], Vec::as_slice)].concat()
    }
}

impl PartialEq for RowKey {
    /// Compares in registers. The derived form calls `memcmp`.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        let blocks = self.blocks().into_iter().zip(other.blocks());
        blocks.fold(0, |differing, (ours, theirs)| differing | (ours ^ theirs)) == 0
            && self.tail == other.tail
    }
}

impl Hash for RowKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Short keys that differ only in their trailing zeros collide, but there are few of those.
        let [first, rest @ ..] = self.blocks();
        state.write_u128(first);
        if self.head_len() > size_of::<u128>() {
            rest.into_iter().for_each(|block| state.write_u128(block));
            self.tail.iter().for_each(|tail| state.write(tail));
        }
    }
}
