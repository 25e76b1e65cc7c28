//! `--sticky`: each key has one worker.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::timeout;

use super::job::Failure;
use super::record::Key;
use super::shared::Hold;
use super::worker::Pool;

/// How many records may wait for each worker, on average. They have their keys meanwhile, and
/// with too few a busy worker's records would leave the other workers idle.
pub const QUEUED_PER_WORKER: usize = 64;
/// Well within the shortest lease.
const RENEWAL: Duration = Duration::from_millis(200);

/// A pool of one for each worker. The hash of a key picks it, so no memory is spent on keys.
pub struct Assignments {
    pools: Vec<Mutex<Pool>>,
}

impl Assignments {
    pub fn new(workers: usize) -> Self {
        Self { pools: (0..workers).map(|_| Mutex::default()).collect() }
    }

    /// The pools that no record is using.
    pub fn free(&self) -> impl Iterator<Item = MutexGuard<'_, Pool>> {
        self.pools.iter().filter_map(|pool| pool.try_lock().ok())
    }

    /// Waits until the key's worker is free, and keeps the record's lease alive meanwhile.
    pub async fn turn(
        &self,
        keys: &[Key],
        hold: Option<&Hold>,
    ) -> Result<MutexGuard<'_, Pool>, Failure> {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(keys);
        let mut turn = pin!(self.pools[(hash % self.pools.len() as u64) as usize].lock());
        let Some(hold) = hold else { return Ok(turn.await) };
        loop {
            let waited = timeout(RENEWAL, &mut turn).await;
            hold.attempt.renew().map_err(|_| Failure::Lost)?;
            if let Ok(pool) = waited {
                return Ok(pool);
            }
        }
    }
}
