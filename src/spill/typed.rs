//! Typed records in a backlog, as MessagePack.
//!
//! That describes itself, so `serde_json::Value`, untagged enums and flattened fields all work, and
//! a field can be added with a default while records are stored.

use rmp_serde::decode::Error as DecodeError;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Backlog;
use crate::stream::buffer::Codec;
use crate::stream::{Keys, Mode, Records, Unit, Unpartitioned};
use crate::{Key, Lock};

#[derive(Default)]
struct MessagePack {
    /// Records are encoded here, so that each needs one allocation of just its size.
    scratch: Vec<u8>,
}

impl<T: Serialize + DeserializeOwned> Codec<T> for MessagePack {
    fn encode(&mut self, record: &T) -> Result<Vec<u8>, String> {
        self.scratch.clear();
        rmp_serde::encode::write_named(&mut self.scratch, record).map_err(|it| it.to_string())?;
        Ok(self.scratch.clone())
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<T, String> {
        rmp_serde::from_slice(bytes).map_err(|error| without_value(&error))
    }
}

/// The messages quote the value that is wrong, which may be personal data.
fn without_value(error: &DecodeError) -> String {
    let message = error.to_string();
    match (error, message.split_once(": "), message.rsplit_once(", expected ")) {
        (DecodeError::TypeMismatch(_), ..) => "a value has the wrong type".into(),
        (_, Some(("invalid type" | "invalid value", _)), Some((_, expected))) => {
            format!("a value is not {expected}")
        }
        _ => message,
    }
}

impl<I, K, F, U, M> Lock<Records<I, K, F, U>, M>
where
    I: Unpartitioned<Record: Serialize + DeserializeOwned>,
    K: Key,
    F: Keys<I::Record, K>,
    U: Unit,
    M: Mode,
{
    /// Keeps the far end of each long queue on disk, so that a stuck key never stops the others and
    /// nothing is refused. It turns on the error port. The [`spill`](crate::spill) module says how it
    /// works.
    ///
    /// ```
    /// use futures::{StreamExt, future, stream};
    /// use lockset::spill::Backlog;
    /// use lockset::{LockSet, LockStreamExt};
    ///
    /// # futures::executor::block_on(async {
    /// let (endpoints, backlog) = (LockSet::<u32>::new("endpoints"), Backlog::temporary()?);
    /// let mut sent = stream::iter((0..1000).map(|event| event % 2))
    ///     .lock_by(&endpoints, |endpoint| *endpoint)
    ///     .max_waiting(100)
    ///     .spill_to(&backlog)
    ///     .process(8, |endpoint| async move {
    ///         if endpoint == 0 { future::pending().await }
    ///     });
    /// assert_eq!(sent.by_ref().take(500).count().await, 500);
    /// assert!(endpoints.metrics().spilled > 400);
    /// # Ok::<_, lockset::spill::BacklogError>(()) }).unwrap();
    /// ```
    ///
    /// # Panics
    ///
    /// If the backlog has been given to a Lock before, or this Lock has one. With
    /// [`max_wait`](Self::max_wait), at the first poll.
    #[track_caller]
    pub fn spill_to(self, backlog: &Backlog) -> Lock<Records<I, K, F, U>, M::Refusing> {
        let mut lock = self.with(|it| it.buffer.codec = Some(Box::new(MessagePack::default())));
        backlog.attach(&mut lock.intake);
        lock
    }
}
