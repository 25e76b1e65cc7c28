//! Statements that the driver runs for a caller, apart from the rounds.

use super::clock::{self, Reading, State};
use super::db::Db;
use super::sql;
use super::statement::{Failure, Results, Step, step};

/// Its steps are made again each time that the database is found contended.
pub(super) enum Script {
    Read(Box<dyn Fn() -> Vec<Step> + Send>),
    /// One of the store's transactions. Its results are those of `writes`.
    Write {
        reads: Box<dyn Fn() -> Vec<Step> + Send>,
        writes: Box<dyn Fn(Results) -> Vec<Step> + Send>,
    },
}

impl Script {
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Write { .. })
    }

    /// Records the clock if the script needs that. A read does only after a step.
    pub async fn check_clock(&self, db: &mut Db, store_id: i64) -> Result<(), Failure> {
        match Reading::take(db).await?.state() {
            State::Recorded => Ok(()),
            State::Unrecorded if !self.is_write() => Ok(()),
            _ => clock::record(db, store_id).await,
        }
    }

    pub async fn run(&self, db: &mut Db, store_id: i64) -> Result<Results, Failure> {
        let (reads, writes) = match self {
            Self::Read(steps) => return db.run(steps()).await,
            Self::Write { reads, writes } => (reads(), writes),
        };
        let begin = [step!(sql::BEGIN), step!(sql::LATCH, store_id), step!(sql::BE_IMPATIENT)];
        let (mut steps, mut read) = (Vec::from(begin), Vec::new());
        if !reads.is_empty() {
            let skipped = steps.len();
            read = db.run(steps.drain(..).chain(reads).collect()).await?.split_off(skipped);
        }
        let skipped = steps.len();
        steps.extend(writes(read));
        steps.push(step!(sql::COMMIT));
        let mut results = db.run(steps).await?.split_off(skipped);
        results.pop();
        Ok(results)
    }
}
