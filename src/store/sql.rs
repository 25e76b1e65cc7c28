//! The schema and every statement. Times are milliseconds since 1970, by the database's clock.
//!
//! Most are written once. `{now}` is the time, and `{in $n}` tests against a list.

use super::statement::{Sql, both, on_postgres};

pub(super) const VERSION: i64 = 1;

pub(super) const NONE: Sql = both("");

/// `{text}` compares bytewise, and `{churn}` sets a table up for rows that come and go.
/// A hold's `node` is its program if it has no `expires_at`.
pub(super) const SCHEMA: &[Sql] = &[
    both("CREATE TABLE lockset_meta (version BIGINT NOT NULL, id BIGINT NOT NULL, counter BIGINT NOT NULL) {churn}"),
    both("CREATE TABLE lockset_sessions (id BIGINT PRIMARY KEY, expires_at BIGINT NOT NULL, revoked BIGINT NOT NULL) {churn}"),
    both(
        "CREATE TABLE lockset_holds (
            tenant {text} NOT NULL, name {text} NOT NULL, token BIGINT NOT NULL,
            session BIGINT NOT NULL, request BIGINT NOT NULL, granted_at BIGINT NOT NULL,
            revoked BIGINT NOT NULL, expires_at BIGINT, owner {text} NOT NULL, node {text},
            PRIMARY KEY (tenant, name)) {churn}",
    ),
    both("CREATE INDEX lockset_holds_expiry ON lockset_holds (expires_at) WHERE expires_at IS NOT NULL"),
    both("CREATE INDEX lockset_holds_token ON lockset_holds (token) WHERE expires_at IS NOT NULL"),
    both(
        "CREATE TABLE lockset_waits (
            tenant {text} NOT NULL, name {text} NOT NULL, ticket BIGINT NOT NULL,
            session BIGINT NOT NULL, request BIGINT NOT NULL, since BIGINT NOT NULL, owner {text} NOT NULL,
            PRIMARY KEY (tenant, name, ticket)) {churn}",
    ),
    // `levels` are joined by `/`.
    both("CREATE TABLE lockset_catalogues (tenant {text} NOT NULL PRIMARY KEY, revision BIGINT NOT NULL, levels {text} NOT NULL)"),
    both(
        "CREATE TABLE lockset_types (
            tenant {text} NOT NULL, id {text} NOT NULL, description {text} NOT NULL, wait_ms BIGINT,
            level {text} NOT NULL, built_in BIGINT NOT NULL, deleted BIGINT NOT NULL,
            PRIMARY KEY (tenant, id))",
    ),
    IDENTIFY_META,
];
/// A published table cannot be updated unless it has a primary key or this.
pub(super) const IDENTIFY_META: Sql = on_postgres("ALTER TABLE lockset_meta REPLICA IDENTITY FULL");

pub(super) const HAS_SCHEMA: Sql = Sql {
    sqlite: "SELECT 1 FROM sqlite_master WHERE name = 'lockset_meta'",
    postgres: "SELECT 1::bigint FROM pg_class WHERE relname = 'lockset_meta' AND pg_table_is_visible(oid)",
};
pub(super) const READ_VERSION: Sql = both("SELECT version FROM lockset_meta");
pub(super) const READ_ID: Sql = both("SELECT id, version FROM lockset_meta");
pub(super) const WRITE_META: Sql = both("INSERT INTO lockset_meta VALUES ($1, $2, 0)");

pub(super) const BEGIN: Sql =
    Sql { sqlite: "BEGIN IMMEDIATE", postgres: "BEGIN ISOLATION LEVEL READ COMMITTED" };
/// Makes the store's transactions run one at a time, as SQLite's do by themselves.
pub(super) const LATCH: Sql =
    on_postgres("SELECT 1::bigint FROM pg_advisory_xact_lock(1819239275, $1::bigint::int)");
/// The latch under which the tables are created. Stores in other schemas do not wait for it.
pub(super) const SETUP_LATCH: Sql = on_postgres(
    "SELECT 1::bigint FROM pg_advisory_xact_lock(1819239276, hashtext(current_schema()))",
);
/// Whoever has the latch must not keep it while a caller's transaction has a row that it needs.
pub(super) const BE_IMPATIENT: Sql = on_postgres("SET LOCAL lock_timeout = 5");
#[cfg(feature = "sqlite")]
pub(super) const TAKE_WRITE_LOCK: Sql = both("UPDATE lockset_meta SET counter = counter");
pub(super) const COMMIT: Sql = both("COMMIT");
pub(super) const ROLLBACK: Sql = both("ROLLBACK");

/// A commit then waits for the disk and for any synchronous standby. `$1` is 1 for this transaction
/// alone, and 0 for the session.
#[cfg(feature = "postgres")]
pub(super) const BE_DURABLE: Sql = on_postgres(
    "SELECT 1::bigint FROM set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, $1::bigint = 1)",
);

#[cfg(feature = "postgres")]
pub(super) const READ_NOW: Sql = both("SELECT {now}");
pub(super) const WRITE_COUNTER: Sql = both("UPDATE lockset_meta SET counter = $1");

pub(super) const READ_SESSIONS: Sql = both(
    "SELECT id, expires_at, revoked FROM lockset_sessions WHERE id = $1 OR expires_at <= {now}",
);
pub(super) const WRITE_SESSION: Sql = both(
    "INSERT INTO lockset_sessions VALUES ($1, $2, 0) ON CONFLICT (id) DO UPDATE SET expires_at = $2, revoked = 0",
);
pub(super) const END_SESSION: Sql = both("DELETE FROM lockset_sessions WHERE id = $1");
pub(super) const PURGE_SESSIONS: [Sql; 3] = [
    both("DELETE FROM lockset_holds WHERE session {in $1} AND expires_at IS NULL"),
    both("DELETE FROM lockset_waits WHERE session {in $1}"),
    both("DELETE FROM lockset_sessions WHERE id {in $1}"),
];
/// Passes over rows that a caller's transaction has locked.
pub(super) const PURGE_EXPIRED: Sql = Sql {
    sqlite: "DELETE FROM lockset_holds WHERE expires_at <= $1",
    postgres: "DELETE FROM lockset_holds WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM lockset_holds WHERE expires_at <= $1 LIMIT 10000 FOR UPDATE SKIP LOCKED))",
};

/// The marks that callers' open transactions have put on names.
pub(super) const READ_MARKS: Sql = on_postgres(
    "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ShareLock' AND classid::bigint < 2147483648",
);
#[cfg(feature = "postgres")]
pub(super) const MARK: Sql = on_postgres(
    "SELECT 1::bigint FROM unnest($1::bigint[]) AS mark, pg_advisory_xact_lock_shared(mark)",
);

/// The rows of a table that have one of the names `$2`.
///
/// PostgreSQL is made to look up each name. Given `name = ANY(..)` and the statistics of a table
/// that was empty a moment ago, it reads all of the tenant's rows, the dead ones too.
macro_rules! look_up {
    ($columns:literal, $table:literal, $wanted:literal, $condition:literal) => {
        concat!(
            "SELECT found.* FROM ",
            $wanted,
            ", LATERAL (SELECT ",
            $columns,
            " FROM ",
            $table,
            " WHERE tenant = $1 AND name = wanted.name",
            $condition,
            " OFFSET 0) AS found"
        )
    };
}

/// Selects or deletes the rows with the names `$2`. `own` keeps to the session `$3` and the requests
/// `$4`, which has an item for each name.
macro_rules! by_name {
    (select $columns:literal from $table:literal, $whose:ident) => {
        Sql {
            sqlite: concat!("SELECT ", $columns, " FROM ", $table, by_name!(@sqlite $whose)),
            postgres: by_name!(@postgres $whose, $columns, $table),
        }
    };
    (delete from $table:literal, $whose:ident) => {
        Sql {
            sqlite: concat!("DELETE FROM ", $table, by_name!(@sqlite $whose)),
            postgres: concat!(
                "DELETE FROM ", $table, " WHERE ctid = ANY(ARRAY(", by_name!(@postgres $whose, "ctid", $table), "))"
            ),
        }
    };
    (@sqlite any) => { " WHERE tenant = $1 AND name {in $2}" };
    (@sqlite own) => { " WHERE tenant = $1 AND name {in $2} AND session = $3 AND request {in $4}" };
    (@postgres any, $columns:literal, $table:literal) => {
        look_up!($columns, $table, "unnest($2::text[]) AS wanted(name)", "")
    };
    (@postgres own, $columns:literal, $table:literal) => {
        look_up!($columns, $table, "unnest($2::text[], $4::bigint[]) AS wanted(name, request)",
            " AND session = $3 AND request = wanted.request")
    };
}

pub(super) const READ_HOLDS: Sql =
    by_name!(select "name, session, request, token, expires_at" from "lockset_holds", any);
pub(super) const READ_WAITS: Sql =
    by_name!(select "name, session, request, ticket" from "lockset_waits", any);
pub(super) const READ_INTACT: Sql =
    both("SELECT request FROM lockset_holds WHERE tenant = $1 AND session = $2 AND revoked = 0");

/// SQLite runs a statement whose lists are not under `{in}` once for each of their items.
pub(super) const INSERT_HOLDS: Sql = Sql {
    sqlite: "INSERT INTO lockset_holds VALUES ($1, $4, $5, $2, $6, $3, 0, NULLIF($7, 0), $8, NULLIF($9, ''))",
    postgres: "INSERT INTO lockset_holds
        SELECT $1, name, token, $2, request, $3, 0, NULLIF(expires_at, 0), owner, NULLIF(node, '')
        FROM unnest($4::text[], $5::bigint[], $6::bigint[], $7::bigint[], $8::text[], $9::text[])
        AS batch(name, token, request, expires_at, owner, node)",
};
pub(super) const INSERT_WAITS: Sql = Sql {
    sqlite: "INSERT INTO lockset_waits VALUES ($1, $4, $5, $2, $6, $3, $7)",
    postgres: "INSERT INTO lockset_waits SELECT $1, name, ticket, $2, request, $3, owner
        FROM unnest($4::text[], $5::bigint[], $6::bigint[], $7::text[]) AS batch(name, ticket, request, owner)",
};

pub(super) const READ_OWN_HOLDS: Sql =
    by_name!(select "request, revoked" from "lockset_holds", own);
pub(super) const DELETE_OWN_HOLDS: Sql = by_name!(delete from "lockset_holds", own);
pub(super) const DELETE_OWN_WAITS: Sql = by_name!(delete from "lockset_waits", own);
pub(super) const DELETE_HOLDS: Sql = by_name!(delete from "lockset_holds", any);

/// Notifications serialise commits, so there is one only if another session waits on these names.
pub(super) const NOTIFY_WAITERS: Sql = on_postgres(concat!(
    "SELECT 1::bigint FROM (SELECT pg_notify('lockset', '') FROM (",
    look_up!("1", "lockset_waits", "unnest($2::text[]) AS wanted(name)", " AND session <> $3"),
    ") AS waiter WHERE (SELECT true FROM lockset_waits WHERE tenant = $1 LIMIT 1) LIMIT 1) AS sent"
));

/// A fixed hold of token `$3` that is still in force on the name `$2`.
macro_rules! if_fixed_hold {
    ($statement:literal) => {
        both(concat!(
            $statement,
            " WHERE tenant = $1 AND token = $3 AND expires_at > {now}",
            " AND EXISTS (SELECT 1 FROM lockset_holds WHERE tenant = $1 AND name = $2 AND token = $3)",
            " RETURNING name"
        ))
    };
}
pub(super) const UNLOCK_FIXED: Sql = if_fixed_hold!("DELETE FROM lockset_holds");
pub(super) const RENEW_FIXED: Sql =
    if_fixed_hold!("UPDATE lockset_holds SET expires_at = {now} + $4");
pub(super) const CLEAR_NODE: Sql =
    both("DELETE FROM lockset_holds WHERE tenant = $1 AND node = $2 AND expires_at IS NOT NULL");

pub(super) const REVOKE: [Sql; 2] = [
    both("UPDATE lockset_holds SET revoked = 1 WHERE tenant = $1 AND token = $2"),
    both(
        "UPDATE lockset_sessions SET revoked = 1 WHERE id IN (SELECT session FROM lockset_holds WHERE tenant = $1 AND token = $2)",
    ),
];
pub(super) const DELETE_BY_TOKEN: Sql =
    both("DELETE FROM lockset_holds WHERE tenant = $1 AND token = $2");

macro_rules! live_holds {
    ($condition:literal) => {
        both(concat!(
            "SELECT h.name, h.token, h.owner, {now} - h.granted_at, COALESCE(h.expires_at, s.expires_at) - {now}, h.expires_at,
                (SELECT COUNT(*) FROM lockset_waits w JOIN lockset_sessions ws ON ws.id = w.session
                    WHERE w.tenant = h.tenant AND w.name = h.name AND ws.expires_at > {now}),
                CASE WHEN h.expires_at IS NULL THEN h.node END
            FROM lockset_holds h LEFT JOIN lockset_sessions s ON s.id = h.session
            WHERE h.tenant = $1 AND COALESCE(h.expires_at, s.expires_at) > {now} AND ",
            $condition
        ))
    };
}
pub(super) const CHECK_HOLD: Sql = live_holds!("h.name = $2");
pub(super) const LIST_BY_TOKEN: Sql = live_holds!("h.token = $2 ORDER BY h.name");
pub(super) const LIST_HOLDS: Sql = live_holds!(
    "h.name > $2 AND ({find}(h.name, $3) > 0 OR {find}(h.owner, $3) > 0) ORDER BY h.name LIMIT $4"
);
pub(super) const LIST_QUEUED: Sql = both(
    "SELECT DISTINCT w.name FROM lockset_waits w JOIN lockset_sessions s ON s.id = w.session
        WHERE w.tenant = $1 AND w.name > $2 AND s.expires_at > {now}
        AND ({find}(w.name, $3) > 0 OR {find}(w.owner, $3) > 0
            OR {find}((SELECT h.owner FROM lockset_holds h WHERE h.tenant = $1 AND h.name = w.name), $3) > 0)
        ORDER BY w.name LIMIT $4",
);
pub(super) const CHECK_QUEUE: Sql = both(
    "SELECT w.owner, {now} - w.since FROM lockset_waits w JOIN lockset_sessions s ON s.id = w.session
        WHERE w.tenant = $1 AND w.name = $2 AND s.expires_at > {now} ORDER BY w.ticket",
);
