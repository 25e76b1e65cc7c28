//! One row's key, as bytes that are kept inline when they are few.

use std::hash::{Hash, Hasher};

const INLINE: usize = 30;

/// A key of a given length has only one form, so the derived equality is that of the bytes.
#[derive(Clone, PartialEq, Eq)]
pub enum RowKey {
    /// The bytes past `len` are zero.
    Inline {
        len: u8,
        bytes: [u8; INLINE],
    },
    Heap(Vec<u8>),
}

impl RowKey {
    pub(super) const EMPTY: Self = Self::Inline { len: 0, bytes: [0; INLINE] };

    #[inline(always)]
    pub(super) fn push(&mut self, more: &[u8]) {
        if let Self::Inline { len, bytes } = self
            && let Some(room) = bytes.get_mut(*len as usize..*len as usize + more.len())
        {
            room.copy_from_slice(more);
            *len += more.len() as u8;
        } else {
            self.push_to_heap(more);
        }
    }

    fn push_to_heap(&mut self, more: &[u8]) {
        match self {
            Self::Heap(bytes) => bytes.extend_from_slice(more),
            Self::Inline { .. } => {
                // With room for the number that often follows a text.
                let mut bytes = Vec::with_capacity(self.bytes().len() + more.len() + 9);
                bytes.extend_from_slice(self.bytes());
                bytes.extend_from_slice(more);
                *self = Self::Heap(bytes);
            }
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline { len, bytes } => &bytes[..*len as usize],
            Self::Heap(bytes) => bytes,
        }
    }
}

impl Hash for RowKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.bytes());
    }
}
