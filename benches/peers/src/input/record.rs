//! The record of the typed rows.

use super::shapes::{Keys, Shape};

/// The padding of a 32-byte record.
pub const NARROW: usize = 8;
/// The padding of a 1 KiB record.
pub const WIDE: usize = 1000;

const _: () = assert!(size_of::<Record<NARROW>>() == 32 && size_of::<Record<WIDE>>() == 1024);

#[derive(Clone)]
pub struct Record<const PAD: usize> {
    pub keys: Keys,
    pub position: u64,
    _padding: [u8; PAD],
}

impl<const PAD: usize> Record<PAD> {
    pub fn new(keys: Keys, position: u64) -> Self {
        Self { keys, position, _padding: [0; PAD] }
    }

    /// The key, in the rows that lock one.
    pub fn key(&self) -> u64 {
        self.keys[0]
    }
}

pub fn records<const PAD: usize>(shape: &Shape) -> impl Iterator<Item = Record<PAD>> {
    shape.keys().iter().zip(0..).map(|(&keys, position)| Record::new(keys, position))
}
