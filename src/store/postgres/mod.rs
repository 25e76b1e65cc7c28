//! PostgreSQL: one connection, on which each list of statements goes as one pipeline.
//!
//! A direct connection has settings, prepared statements and notifications. Through a pooler the
//! server's connection may pass to another client after any transaction, so there it has none of them.

mod address;
mod connect;
mod parameters;
mod passfile;
mod pipeline;
mod pooler;
mod set_up;
mod tls;
mod url;

use std::sync::Arc;
use std::time::Duration;

use super::error::StoreError;
use super::sql;
use super::statement::{
    CONTENTION_LIMIT, Failure, PATIENCE, Results, Sql, Step, last, on_postgres, step,
};
pub(super) use address::Address;
use connect::Connected;
use pipeline::Prepared;
pub(super) use pipeline::run;
pub(super) use set_up::{allow_publication, check_environment, check_search_path};

/// How often a waiter looks for a release that it cannot be notified of.
const POOLED_POLL_EVERY: Duration = Duration::from_millis(20);

/// `$3` is 1 for this transaction alone, and 0 for the session.
const SET: Sql = on_postgres(
    "SELECT 1::bigint FROM unnest($1::text[], $2::text[]) AS setting(name, value), set_config(name, value, $3::bigint = 1)",
);
const LISTEN: Sql = on_postgres("LISTEN lockset");
/// `VACUUM` runs outside any transaction, where a pooled connection has no `search_path` of ours.
const WRITE_VACUUM: Sql = on_postgres(
    "SELECT format('VACUUM (SKIP_LOCKED) %1$s.lockset_holds, %1$s.lockset_waits, %1$s.lockset_meta', relnamespace::regnamespace)
        FROM pg_class WHERE oid = to_regclass('lockset_meta')",
);

pub(super) struct Db {
    address: Arc<Address>,
    connected: Connected,
    settings: Vec<(String, String)>,
    prepared: Prepared,
    /// Kept only through a pooler.
    is_in_transaction: bool,
}

impl Db {
    pub async fn connect(address: &Arc<Address>, idle_limit: Duration) -> Result<Self, Failure> {
        let connected = connect::connect(address, &address.config).await?;
        let millis = |time: Duration| time.as_millis().to_string();
        let own = [
            ("lock_timeout", millis(CONTENTION_LIMIT)),
            ("idle_in_transaction_session_timeout", millis(idle_limit)),
            // A client that is paused while its rows are being sent is not idle, and has the latch.
            ("tcp_user_timeout", millis(PATIENCE)),
            // A commit that has stopped waiting for the standby says so only in a warning.
            ("client_min_messages", "warning".into()),
            // The tables swing between empty and large faster than their statistics follow, so the
            // planner is held to their indexes.
            ("jit", "off".into()),
            ("enable_seqscan", "off".into()),
            ("enable_bitmapscan", "off".into()),
            ("plan_cache_mode", "force_generic_plan".into()),
        ];
        // A pooler refuses the address's options, or drops them.
        let given = address.options.iter().flatten().filter(|_| connected.is_pooled).cloned();
        let settings = given.chain(own.map(|(name, value)| (name.into(), value))).collect();
        let (address, prepared) = (address.clone(), Prepared::new());
        let db = Self { address, connected, settings, prepared, is_in_transaction: false };
        if !db.connected.is_pooled {
            let [set, be_durable] = db.settings();
            run(&db.connected.client, None, &[set, be_durable, step!(LISTEN)]).await?;
        }
        Ok(db)
    }

    fn settings(&self) -> [Step; 2] {
        let (names, values): (Vec<_>, Vec<_>) = self.settings.iter().cloned().unzip();
        let is_local = i64::from(self.connected.is_pooled);
        [step!(SET, names, values, is_local), step!(sql::BE_DURABLE, is_local)]
    }

    pub async fn run(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        let results = if self.connected.is_pooled {
            self.run_pooled(steps).await
        } else {
            run(&self.connected.client, Some(&mut self.prepared), &steps).await
        };
        if self.connected.has_missed_standby() {
            let cause = "a commit was cancelled while it waited for the standby";
            return Err(StoreError::Unavailable(cause.into()).into());
        }
        results
    }

    /// Runs every statement in a transaction that starts with the settings.
    async fn run_pooled(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        let (mut all, mut places, mut is_wrapped) = (Vec::new(), Vec::new(), false);
        for step in steps {
            let is = |sql: Sql| step.sql.postgres == sql.postgres;
            let (begins, ends) = (is(sql::BEGIN), is(sql::COMMIT) || is(sql::ROLLBACK));
            if !self.is_in_transaction && !ends {
                all.push(step!(sql::BEGIN));
                all.extend(self.settings());
                is_wrapped = !begins;
            }
            self.is_in_transaction = !ends;
            places.push(all.len());
            all.push(if begins { step!(sql::NONE) } else { step });
        }
        if is_wrapped {
            all.push(step!(sql::COMMIT));
            self.is_in_transaction = false;
        }
        let mut results = run(&self.connected.client, None, &all).await?;
        Ok(places.into_iter().map(|place| std::mem::take(&mut results[place])).collect())
    }

    /// Autovacuum comes once a minute at most, and by then a busy table is mostly dead rows.
    pub async fn vacuum(&mut self) -> Result<(), Failure> {
        let [statements] = last(self.run(vec![step!(WRITE_VACUUM)]).await?);
        for statement in statements {
            self.connected.client.batch_execute(statement.text(0)).await?;
        }
        Ok(())
    }

    pub async fn changed(&self) {
        if self.connected.is_pooled {
            tokio::time::sleep(POOLED_POLL_EVERY).await;
        } else {
            self.connected.notified().await;
        }
    }
}
