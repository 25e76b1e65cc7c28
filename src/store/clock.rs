//! Keeps a step of the database's clock from ending leases early, or making them last for years.
//!
//! Stored times are by the database's clock, which can be stepped. A host's uptime cannot, so each
//! host records its *offset*: the database's time less its own uptime. An offset that has grown shows
//! a step forward. Whoever sees one first adds it to every stored time and to every offset, before
//! anything is judged to have expired.
//!
//! A step back only makes holds last longer, so a small one is left alone. A large one, which often
//! takes back a step forward, is taken off the stored times. It is measured by how far the latest
//! record lies in the future, which does not depend on any host's uptime and is never too much.
//!
//! A host that was paused as a whole also sees its offset grow. So no more is added than the time
//! since any host last recorded its offset, which they do every few seconds while they write.
//!
//! An offset is a row of `lockset_sessions` with a negative id, and is kept in the column `revoked`.
//! Every release on schema 1 passes over such a row, and purges it when it expires.

use std::sync::LazyLock;
use std::time::Duration;

use super::db::Db;
use super::error::millis;
use super::statement::{Failure, Row, Sql, Step, both, last, step};
use super::uptime::Uptime;
use super::{schema, sql};

/// Waiters are told of a release, but not of an expiry. Holders look for a release by force, and
/// for a step of the clock.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(250);
/// How long a host with no offset waits for a running process to report a step.
const TIME_TO_SPEAK: Duration = POLL_EVERY.saturating_mul(4);
/// A smaller step is within the fifth of a lease that a holder leaves unused.
const LEAST_STEP_MS: i64 = 100;
/// A smaller fall in an offset may only mean that the database has answered sooner.
const LEAST_STEP_BACK_MS: i64 = 1000;
/// What a step back may add to a hold. Release 0.1.0 does not notice steps, so a session may have been
/// renewed since this one, and must be left the time to be renewed again.
const SPARED_MS: i64 = 5 * 60 * 1000;
const RECORD_EVERY_MS: i64 = 5000;
/// How long an offset is kept after it was recorded.
const KEPT_MS: i64 = 2 * 24 * 3600 * 1000;

const READ: Sql = both(
    "SELECT {now}, counter, version, own.revoked, own.expires_at,
        (SELECT MAX(expires_at) FROM lockset_sessions WHERE id < 0)
    FROM lockset_meta LEFT JOIN lockset_sessions own ON own.id = $1",
);
const READ_FIRST_EXPIRY: Sql = both("SELECT MIN(expires_at) FROM lockset_sessions WHERE id > 0");
const ADD_STEP: [Sql; 4] = [
    both("UPDATE lockset_sessions SET expires_at = expires_at + $1"),
    both("UPDATE lockset_sessions SET revoked = revoked + $1 WHERE id < 0"),
    both("UPDATE lockset_holds SET granted_at = granted_at + $1, expires_at = expires_at + $1"),
    both("UPDATE lockset_waits SET since = since + $1"),
];
/// `$2` is [`SPARED_MS`] from now. A hold that ends before it began has been renewed since the step.
const SUBTRACT_STEP: [Sql; 3] = [
    both(
        "UPDATE lockset_sessions SET expires_at = CASE WHEN expires_at - $1 > $2 THEN expires_at - $1 ELSE $2 END
            WHERE expires_at > $2",
    ),
    both(
        "UPDATE lockset_holds SET granted_at = granted_at - $1, expires_at = expires_at - $1
            WHERE granted_at > $2 AND COALESCE(expires_at, granted_at) >= granted_at",
    ),
    both("UPDATE lockset_waits SET since = since - $1 WHERE since > $2"),
];
const FORGET_OFFSETS: Sql = both("DELETE FROM lockset_sessions WHERE id < 0");
const WRITE_OFFSET: Sql = both(
    "INSERT INTO lockset_sessions VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET expires_at = $2, revoked = $3",
);

/// The id of this host's row. Containers share their host's boot id and its uptime.
static HOST: LazyLock<i64> = LazyLock::new(|| {
    let read = std::fs::read_to_string;
    let name = match read("/proc/sys/kernel/random/boot_id") {
        Ok(boot) => boot + &read("/proc/self/timens_offsets").unwrap_or_default(),
        Err(_) if cfg!(unix) => gethostname::gethostname().to_string_lossy().into(),
        Err(_) => ahash::RandomState::new().hash_one(std::process::id()).to_string(),
    };
    -1 - schema::mark(0, "", &name)
});

/// Its row starts with the database's time and the store's counter.
pub(super) fn read() -> Step {
    step!(READ, *HOST)
}

#[derive(PartialEq, Eq)]
pub(super) enum State {
    /// This host has lately recorded the offset that it sees now.
    Recorded,
    Unrecorded,
    SteppedForward,
}

/// The database's clock, beside what is recorded of it.
pub(super) struct Reading {
    now: i64,
    /// The offset is between these, since the answer took some time.
    lowest: i64,
    highest: i64,
    recorded: Option<i64>,
    /// When this host last recorded its offset, and when any did.
    recorded_at: i64,
    any_recorded_at: i64,
}

impl Reading {
    /// `rows` have just come in answer to a [`read`] that was sent after `began`.
    pub fn new(began: Uptime, rows: &[Row]) -> Result<Self, Failure> {
        let (now, row) = (schema::first_int(rows)?, &rows[0]);
        schema::refuse_newer(row.int(2))?;
        Ok(Self {
            now,
            lowest: now - Uptime::now().0,
            highest: now - began.0,
            recorded: row.maybe_int(3),
            recorded_at: row.int(4).saturating_sub(KEPT_MS),
            any_recorded_at: row.int(5).saturating_sub(KEPT_MS),
        })
    }

    pub async fn take(db: &mut Db) -> Result<Self, Failure> {
        let began = Uptime::now();
        let [rows] = last(db.run(vec![read()]).await?);
        Self::new(began, &rows)
    }

    pub fn state(&self) -> State {
        let is_recent = self.recorded_at > self.now - RECORD_EVERY_MS;
        match self.recorded {
            Some(offset) if offset < self.lowest - LEAST_STEP_MS => State::SteppedForward,
            Some(offset) if offset < self.highest + LEAST_STEP_MS && is_recent => State::Recorded,
            _ => State::Unrecorded,
        }
    }

    /// Whether there may have been a step that this host cannot see, and a running process can.
    /// Such a process renews its session in time, and keeps its host's offset fresh.
    fn may_hide_step(&self, first_expiry: i64) -> bool {
        let is_stale = self.any_recorded_at < self.now - RECORD_EVERY_MS - millis(TIME_TO_SPEAK);
        self.recorded.is_none() && (first_expiry <= self.now || is_stale)
    }

    /// The statements that allow for a step and record the offset, in the transaction that read this.
    pub fn writes(&self) -> Vec<Step> {
        let recorded = self.recorded.unwrap_or(self.highest);
        let mut steps = Vec::new();
        let offset = match self.state() {
            State::Recorded => return steps,
            // The lower is kept, so that a drift adds up to a step.
            State::Unrecorded => recorded.min(self.highest),
            State::SteppedForward => {
                let since_any = self.now.saturating_sub(self.any_recorded_at);
                let step = self.highest.saturating_sub(recorded).min(since_any).max(0);
                steps.extend(ADD_STEP.map(|sql| step!(sql, step)));
                self.highest
            }
        };
        let step_back = self.any_recorded_at.saturating_sub(self.now);
        if step_back > SPARED_MS {
            steps.extend(SUBTRACT_STEP.map(|sql| step!(sql, step_back, self.now + SPARED_MS)));
        }
        // To a host that has missed a step back, the next step forward would look like none.
        if recorded > self.highest + LEAST_STEP_BACK_MS || step_back > LEAST_STEP_BACK_MS {
            steps.push(step!(FORGET_OFFSETS));
        }
        steps.push(step!(WRITE_OFFSET, *HOST, self.now + KEPT_MS, offset));
        steps
    }
}

/// Allows for any step, and records this host's offset, in a transaction of its own.
pub(super) async fn record(db: &mut Db, store_id: i64) -> Result<(), Failure> {
    let [clock, sessions] = last(db.run(vec![read(), step!(READ_FIRST_EXPIRY)]).await?);
    let reading = Reading::new(Uptime::now(), &clock)?;
    let first_expiry = sessions.first().and_then(|row| row.maybe_int(0));
    if first_expiry.is_some_and(|first_expiry| reading.may_hide_step(first_expiry)) {
        tokio::time::sleep(TIME_TO_SPEAK).await;
    }
    db.run(vec![step!(sql::BEGIN), step!(sql::LATCH, store_id)]).await?;
    let mut steps = Reading::take(db).await?.writes();
    steps.push(step!(sql::COMMIT));
    db.run(steps).await.map(drop)
}
