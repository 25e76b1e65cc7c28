//! Locks by name and token: looking at them, ending fixed ones, and release by force.

use std::time::{Duration, Instant};

use super::clock::POLL_EVERY;
use super::error::{check_text, millis};
use super::script::Script;
use super::statement::{Results, Row, Sql, Step, last, step};
use super::{Store, StoreError, schema, sql};

/// How long a running holder has, once it is forced, to stop and let go by itself.
const FORCE_GRACE: Duration = POLL_EVERY.saturating_mul(8);
const FORCE_CHECK_EVERY: Duration = Duration::from_millis(25);

/// A name that is held in a store.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StoredHold {
    /// The lock's name.
    pub name: String,
    /// The fencing token. Names that were taken together have the same.
    pub token: u64,
    /// The holder's label.
    pub owner: String,
    /// How long ago it was granted.
    pub age: Duration,
    /// The time until it ends, unless it is renewed.
    pub time_left: Duration,
    /// Whether it was taken for a fixed time. If not, its process renews it.
    pub is_fixed: bool,
    /// The [program](super::StoreOptions::program) that renews it, if that gave its name.
    pub program: Option<String>,
    /// How many requests wait for the name.
    pub waiting: u64,
}

/// A request in a name's queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StoredWaiter {
    /// Its label.
    pub owner: String,
    /// How long it has been in the queue.
    pub waited: Duration,
}

/// Who holds a name in a store, and who waits for it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LockState {
    /// The hold, if one has been committed.
    pub hold: Option<StoredHold>,
    /// Whether a caller's open transaction on PostgreSQL has the name.
    pub in_transaction: bool,
    /// The queue, from its head.
    pub queue: Vec<StoredWaiter>,
}

fn hold(row: &Row) -> StoredHold {
    StoredHold {
        name: row.text(0).to_owned(),
        token: row.int(1) as u64,
        owner: row.text(2).to_owned(),
        age: row.millis(3),
        time_left: row.millis(4),
        is_fixed: row.maybe_int(5).is_some(),
        program: Some(row.text(7)).filter(|name| !name.is_empty()).map(String::from),
        waiting: row.int(6) as u64,
    }
}

fn waiter(row: &Row) -> StoredWaiter {
    StoredWaiter { owner: row.text(0).to_owned(), waited: row.millis(1) }
}

pub(super) fn check_search(text: &str, after: &str) -> Result<(), StoreError> {
    let mut given = [text, after].into_iter().filter(|text| !text.is_empty());
    given.try_for_each(|text| check_text("search", text))
}

/// No hold has a token that does not fit, nor the token 0.
pub(super) fn stored_token(token: u64) -> i64 {
    token.try_into().unwrap_or(0)
}

/// # Errors and cancel safety
///
/// Each of these fails if a name is not valid or the database is unavailable. One that is dropped,
/// or fails while the database is committing it, has been done wholly or not at all.
impl Store {
    /// Who holds a name, and who waits for it.
    pub async fn check(&self, name: &str) -> Result<LockState, StoreError> {
        check_text("name", name)?;
        let state = self.check_all(vec![name.into()]).await?.pop();
        Ok(state.unwrap_or(LockState { hold: None, in_transaction: false, queue: Vec::new() }))
    }

    /// The state of each name, in one round trip.
    pub(super) async fn check_all(&self, names: Vec<String>) -> Result<Vec<LockState>, StoreError> {
        let mark = |name: &String| schema::mark(self.0.id, self.tenant(), name);
        let marks: Vec<_> = names.iter().map(mark).collect();
        let read = self.read(move |tenant| {
            let checks = names.iter().flat_map(|name| {
                [sql::CHECK_HOLD, sql::CHECK_QUEUE].map(|sql| step!(sql, tenant, &**name))
            });
            [step!(sql::READ_MARKS)].into_iter().chain(checks).collect()
        });
        let mut results = read.await?.into_iter();
        let mut rows = || results.next().unwrap_or_default();
        let marked = rows();
        let state = |mark| LockState {
            hold: rows().first().map(hold),
            in_transaction: marked.iter().any(|row| row.int(0) == mark),
            queue: rows().iter().map(waiter).collect(),
        };
        Ok(marks.into_iter().map(state).collect())
    }

    /// The names that were taken together under this token, in order. There are none once its hold has ended.
    pub async fn names_of(&self, token: u64) -> Result<Vec<String>, StoreError> {
        let read = move |tenant: &str| vec![step!(sql::LIST_BY_TOKEN, tenant, stored_token(token))];
        let [rows] = last(self.read(read).await?);
        Ok(rows.iter().map(|row| row.text(0).to_owned()).collect())
    }

    /// Up to `limit` holds whose name or owner contains `text`, in the order of their names, from
    /// the first name above `after`. Empty texts give the first page of all of them.
    pub async fn list(
        &self,
        text: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<StoredHold>, StoreError> {
        Ok(self.read_page(sql::LIST_HOLDS, text, after, limit).await?.iter().map(hold).collect())
    }

    /// As [`list`](Self::list), but the names that are waited for, whether or not they have a hold.
    /// `text` may also be part of a waiter's owner.
    pub async fn list_queued(
        &self,
        text: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<String>, StoreError> {
        let rows = self.read_page(sql::LIST_QUEUED, text, after, limit).await?;
        Ok(rows.iter().map(|row| row.text(0).to_owned()).collect())
    }

    async fn read_page(
        &self,
        sql: Sql,
        text: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<Row>, StoreError> {
        check_search(text, after)?;
        let (text, after) = (text.to_owned(), after.to_owned());
        let read =
            self.read(move |tenant| vec![step!(sql, tenant, &*after, &*text, i64::from(limit))]);
        let [rows] = last(read.await?);
        Ok(rows)
    }

    /// Ends the [fixed](super::StoreLock::for_fixed_time) hold that has this name and token, with
    /// its other names. Returns false, and frees nothing, if there is none.
    pub async fn unlock(&self, name: &str, token: u64) -> Result<bool, StoreError> {
        check_text("name", name)?;
        let name = name.to_owned();
        let [_, freed] = last(self.write(move |tenant| unlock_steps(tenant, &name, token)).await?);
        Ok(!freed.is_empty())
    }

    /// Makes the fixed hold that has this name and token end `time` from now. Returns false if
    /// there is none, since one that has ended cannot be brought back.
    pub async fn renew(&self, name: &str, token: u64, time: Duration) -> Result<bool, StoreError> {
        check_text("name", name)?;
        let name = name.to_owned();
        let renew = move |tenant: &str| {
            vec![step!(sql::RENEW_FIXED, tenant, &*name, stored_token(token), millis(time))]
        };
        let [renewed] = last(self.write(renew).await?);
        Ok(!renewed.is_empty())
    }

    /// Takes a name, and the others that were taken with it, from whoever holds it. With a `token`
    /// it takes only that hold, and so never its successor. Returns whether there was one.
    ///
    /// A running holder is told first, and has two seconds to stop and let go by itself. If the
    /// future is dropped in that time, the name is freed when it does.
    pub async fn force_release(&self, name: &str, token: Option<u64>) -> Result<bool, StoreError> {
        let is_meant = |hold: &StoredHold| token.is_none_or(|token| token == hold.token);
        let Some(hold) = self.check(name).await?.hold.filter(is_meant) else { return Ok(false) };
        let token = stored_token(hold.token);
        self.write(move |tenant| sql::REVOKE.map(|sql| step!(sql, tenant, token)).into()).await?;
        let began = Instant::now();
        while !hold.is_fixed && began.elapsed() < FORCE_GRACE {
            crate::set::sleep(FORCE_CHECK_EVERY).await;
            if self.check(name).await?.hold.is_none_or(|now| now.token != hold.token) {
                return Ok(true);
            }
        }
        let free = move |tenant: &str| {
            vec![step!(sql::DELETE_BY_TOKEN, tenant, token), notify(tenant, &hold.name)]
        };
        self.write(free).await.map(|_| true)
    }

    pub(super) async fn read(
        &self,
        steps: impl Fn(&str) -> Vec<Step> + Send + 'static,
    ) -> Result<Results, StoreError> {
        let tenant = self.tenant().to_owned();
        self.0.client.run(Script::Read(Box::new(move || steps(&tenant)))).await
    }

    /// Runs the steps as one of the store's transactions, and returns their results.
    pub(super) async fn write(
        &self,
        steps: impl Fn(&str) -> Vec<Step> + Send + 'static,
    ) -> Result<Results, StoreError> {
        self.read_then_write(|_| Vec::new(), move |tenant, _| steps(tenant)).await
    }

    /// As [`write`](Self::write), with steps that depend on what the same transaction has read.
    pub(super) async fn read_then_write(
        &self,
        reads: impl Fn(&str) -> Vec<Step> + Send + 'static,
        writes: impl Fn(&str, Results) -> Vec<Step> + Send + 'static,
    ) -> Result<Results, StoreError> {
        let [reader, writer] = [self.tenant(); 2].map(str::to_owned);
        let script = Script::Write {
            reads: Box::new(move || reads(&reader)),
            writes: Box::new(move |read| writes(&writer, read)),
        };
        self.0.client.run(script).await
    }
}

/// The last step's rows are the names that were freed.
pub(super) fn unlock_steps(tenant: &str, name: &str, token: u64) -> Vec<Step> {
    vec![notify(tenant, name), step!(sql::UNLOCK_FIXED, tenant, name, stored_token(token))]
}

fn notify(tenant: &str, name: &str) -> Step {
    step!(sql::NOTIFY_WAITERS, tenant, vec![name.to_owned()], 0)
}
