//! Checks that a connection has the store that others with its address have, and can write to it.
//!
//! Which schema an unqualified table is in can depend on the role, and which database a URL reaches
//! can depend on the environment. Neither may silently make a second store.

use super::{Db, connect, pipeline};
use crate::store::error::StoreError;
use crate::store::sql;
use crate::store::statement::{Failure, Sql, last, on_postgres, step};

/// Any role can see these, whatever its rights on their schemas.
const READ_STORES: Sql = on_postgres(
    "SELECT nspname::text, pg_table_is_visible(c.oid)::int::bigint FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relname = 'lockset_meta' AND relkind = 'r' ORDER BY nspname",
);
const READ_SEARCH_PATH: Sql = on_postgres(
    "SELECT setting, source, current_user::text, current_schema()::text FROM pg_settings WHERE name = 'search_path'",
);
/// Makes two roles that each find no store take turns.
const DATABASE_LATCH: Sql =
    on_postgres("SELECT 1::bigint FROM pg_advisory_xact_lock(1819239277, 0)");
/// Has a row if a publication keeps the table from being updated. It says if this role may alter it.
const READ_UNPUBLISHABLE: Sql = on_postgres(
    "SELECT pg_has_role(relowner, 'USAGE')::int::bigint FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE c.oid = to_regclass('lockset_meta') AND relreplident = 'd'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
        AND EXISTS (SELECT FROM pg_publication_tables JOIN pg_publication USING (pubname)
            WHERE pubupdate AND schemaname = nspname AND tablename = relname)",
);
const ROLES_OWN_SCHEMA: &str = "$user";
const NAME_A_SCHEMA: &str = "options=-csearch_path%3DSCHEMA in the URL";

fn refusal(cause: impl Into<String>) -> Result<(), Failure> {
    Err(StoreError::SetUp(cause.into()).into())
}

/// If the store is about to be created, call this in the transaction that does so.
pub(in crate::store) async fn check_search_path(db: &mut Db) -> Result<(), Failure> {
    let [settings] = last(db.run(vec![step!(READ_SEARCH_PATH)]).await?);
    let Some(setting) = settings.first() else { return Ok(()) };
    let (path, user) = (schemas(setting.text(0)), setting.text(2));
    let is_named = db.address.url_has_search_path
        && path.first().is_some_and(|first| first == setting.text(3));
    let latch = if is_named { sql::NONE } else { DATABASE_LATCH };
    let [_, stores] = last(db.run(vec![step!(latch), step!(READ_STORES)]).await?);

    let on_path = path.iter().find_map(|entry| {
        let schema = if entry == ROLES_OWN_SCHEMA { user } else { entry };
        Some((entry, stores.iter().find(|store| store.text(0) == schema)?))
    });
    match (on_path, stores.first()) {
        (Some((_, store)), _) if store.int(1) == 0 => refusal(format!(
            "it is in the schema {:?}, which this role may not use: grant it USAGE",
            store.text(0)
        )),
        (Some((entry, _)), _) => {
            let is_by_role =
                entry == ROLES_OWN_SCHEMA || ["user", "database user"].contains(&setting.text(1));
            if !is_by_role || stores.len() == 1 {
                return Ok(());
            }
            refusal(format!(
                "the database has several stores, and each role could get another: choose one with {NAME_A_SCHEMA}"
            ))
        }
        (None, Some(_)) if db.connected.has_lost_search_path => refusal(
            "the pooler drops the URL's options, so other clients may be using the database's other \
            store: remove the search_path, or create this store over a direct connection",
        ),
        (None, Some(other)) if !is_named => refusal(format!(
            "the database has a store in the schema {:?}, which is not on this connection's search_path: \
            name that schema, or one for a second store, with {NAME_A_SCHEMA}",
            other.text(0)
        )),
        (None, _) => Ok(()),
    }
}

/// The entries of a `search_path`, which are in lower case unless they are quoted.
fn schemas(search_path: &str) -> Vec<String> {
    let mut is_quoted = false;
    let entries = search_path.split(|character| {
        is_quoted ^= character == '"';
        character == ',' && !is_quoted
    });
    let name = |entry: &str| match entry.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(quoted) => quoted.replace("\"\"", "\""),
        None => entry.to_ascii_lowercase(),
    };
    entries.map(str::trim).map(name).collect()
}

/// Call this before creating a store. Processes that have the URL without this one's environment may
/// be using another. A database on the same server is looked at, but no other server is contacted.
pub(in crate::store) async fn check_environment(db: &Db) -> Result<(), Failure> {
    // This may be the process that lacks the others' PGHOST, as under cron.
    if let Some(server) = db.address.servers.iter().find(|server| server.is_default) {
        return refusal(format!(
            "no host is named, and the default server has no store: set PGHOST if the store is \
            elsewhere or, to create one here, add host={} to the URL's query",
            server.host
        ));
    }
    if db.address.is_redirected {
        return refusal(
            "the environment leads to a server with no store, and the URL alone leads to another: \
            to create a store here, put the port, the host and any hostaddr in the URL",
        );
    }
    let Some(default) = &db.address.default_database else { return Ok(()) };
    let mut config = db.address.config.clone();
    // Most often there is no such database.
    let Ok(other) = connect::connect(&db.address, config.dbname(default)).await else {
        return Ok(());
    };
    let [stores] = last(pipeline::run(&other.client, None, &[step!(READ_STORES)]).await?);
    if stores.is_empty() {
        return Ok(());
    }
    refusal(
        "the environment chooses a database with no store, and the URL alone reaches one that has a \
        store: name the database in the URL",
    )
}

/// Lets `lockset_meta` be updated if it has no replica identity and a publication needs one.
pub(in crate::store) async fn allow_publication(db: &mut Db) -> Result<(), Failure> {
    let [table] = last(db.run(vec![step!(READ_UNPUBLISHABLE)]).await?);
    match table.first() {
        None => Ok(()),
        Some(table) if table.int(0) == 1 => db.run(vec![step!(sql::IDENTIFY_META)]).await.map(drop),
        Some(_) => refusal(format!(
            "a publication keeps it from being written: open it once as the owner of its tables, or run {}",
            sql::IDENTIFY_META.postgres
        )),
    }
}
