//! Parts of an input that have their own positions and can be taken back, as Kafka's partitions can.

use std::num::NonZeroU64;

use super::Checkpoint;

pub(crate) type ShareId = NonZeroU64;

/// A part of the input, for as long as it is this Lock's. It gets a new id if it comes back.
///
/// The input begins each position in the checkpoint itself, before it gives out the record.
pub struct Share {
    pub(crate) id: ShareId,
    pub(crate) checkpoint: Checkpoint,
}

/// The two steps of taking a share back. The input gives no record of it after the first.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
pub enum Recall {
    /// No more of its records may start.
    Waiting(ShareId),
    /// Its sections are cancelled, and it is forgotten.
    Running(ShareId),
}
