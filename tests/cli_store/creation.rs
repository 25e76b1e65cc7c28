//! When a store is created, and when a second one is refused.

use crate::servers::Postgres;
use crate::support::{Shell, until};

fn only_some_commands_create_the_store(shell: &Shell, is_there: impl Fn() -> bool) {
    for words in [
        "list",
        "check job",
        "touch job --token 1 --lease 1h",
        "unlock job --token 1",
        "unlock job --force",
        "types list",
        "types levels",
        "types name t",
        "types edit t --wait 1s",
        "types delete t",
        "types copy --from other",
    ] {
        shell.run(words).with(2).saying("there is no store");
        assert!(!is_there(), "{words}");
    }
    shell.run("exec job -- true").with(0).saying("created a new store");
    assert!(is_there());
    assert_eq!(shell.run("exec job -- true").with(0).err, "");
    shell.run("list").with(0);
}

#[test]
fn a_misspelt_path_is_not_taken_for_an_empty_store() {
    let shell = Shell::on_sqlite();
    only_some_commands_create_the_store(&shell, || shell.has("locks.db"));
    for words in ["lock job --lease 1h", "types add t", "types levels site"] {
        Shell::on_sqlite().run(words).with(0).saying("created a new store");
    }
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_database_without_the_tables_is_not_taken_for_an_empty_store() {
    let server = Postgres::start();
    let is_there = || server.sql("SELECT to_regclass('lockset_meta')") == "lockset_meta";
    only_some_commands_create_the_store(&Shell::on(&server.url), is_there);
}

fn lock(url: &str) -> crate::support::Ended {
    Shell::on(url).run("lock job --lease 1h --wait 0 --tenant default")
}

fn in_schema(url: &str, search_path: &str) -> String {
    format!("{url}&options=-csearch_path%3D{search_path}")
}

#[test]
#[ignore = "starts PostgreSQL"]
fn roles_with_schemas_of_their_own_do_not_get_a_store_each() {
    let server = Postgres::start();
    for role in ["ann", "bob"] {
        server.add_role(role);
        server.sql(&format!("CREATE SCHEMA AUTHORIZATION {role}"));
    }
    let (ann, bob) = (server.url_as("ann"), server.url_as("bob"));
    lock(&ann).with(0);
    lock(&bob).with(2).saying("\"ann\"").saying("search_path");
    lock(&in_schema(&bob, "$user")).with(2);
    server.sql("ALTER ROLE bob SET search_path = bob");
    lock(&bob).with(2);

    server.sql("GRANT USAGE ON SCHEMA ann TO bob; GRANT ALL ON ALL TABLES IN SCHEMA ann TO bob");
    lock(&in_schema(&bob, "ann")).with(75);
    lock(&in_schema(&bob, "bob")).with(0);
    // Now that there are two, the role alone does not choose between them.
    lock(&ann).with(2).saying("search_path");
    lock(&bob).with(2).saying("search_path");
    lock(&in_schema(&ann, "ann")).with(75);
}

#[test]
#[ignore = "starts PostgreSQL"]
fn of_roles_that_start_together_one_creates_the_store() {
    let (server, roles) = (Postgres::start(), ["a", "b", "c", "d"]);
    for role in roles {
        server.add_role(role);
        server.sql(&format!("CREATE SCHEMA AUTHORIZATION {role}"));
    }
    // Each is slow enough for the others to look before it has committed.
    server.sql(
        "CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.2); END';
        CREATE EVENT TRIGGER dawdle ON ddl_command_end EXECUTE FUNCTION dawdle()",
    );
    let is_creating =
        || !server.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'").is_empty();
    // The others cannot see a store in the first's own schema, and can see one in `public`.
    for (first, schema) in [(server.url_as("a"), "a"), (server.url.clone(), "public")] {
        std::thread::scope(|threads| {
            threads.spawn(|| lock(&first));
            until("the first", is_creating);
            for url in roles.map(|role| server.url_as(role)) {
                threads.spawn(move || lock(&url));
            }
        });
        let stores =
            "SELECT relnamespace::regnamespace FROM pg_class WHERE relname = 'lockset_meta'";
        assert_eq!(server.sql(stores), schema);
        server.sql(&format!("DROP SCHEMA {schema} CASCADE; CREATE SCHEMA {schema}"));
    }
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_role_that_may_not_use_the_first_schema_does_not_go_on_to_the_next() {
    let server = Postgres::start();
    server.add_role("bob");
    server.sql(r#"CREATE SCHEMA "Locks"; GRANT ALL ON SCHEMA public TO bob"#);
    let path = "%22Locks%22,public";
    lock(&in_schema(&server.url, path)).with(0);
    let bob = server.url_as("bob");
    lock(&in_schema(&bob, path)).with(2).saying("USAGE");
    lock(&in_schema(&bob, "PUBLIC")).with(0);
    lock(&in_schema(&bob, path)).with(2).saying("USAGE");
    lock(&bob).with(75);
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_store_works_under_a_publication_of_all_tables() {
    let server = Postgres::start();
    server.add_role("bob");
    server.sql("CREATE SCHEMA old; CREATE SCHEMA new; GRANT USAGE ON SCHEMA old TO bob");
    let (old, new) = (in_schema(&server.url, "old"), in_schema(&server.url, "new"));
    crate::servers::psql(&old, include_str!("../store/version_1.sql"));
    server.sql("GRANT ALL ON ALL TABLES IN SCHEMA old TO bob");
    let bob = in_schema(&server.url_as("bob"), "old");
    server.sql("CREATE PUBLICATION inserts FOR ALL TABLES WITH (publish = 'insert')");
    Shell::on(&bob).run("exec other -- true").with(0);
    server.sql("CREATE PUBLICATION everything FOR ALL TABLES");

    lock(&new).with(0);
    lock(&bob).with(2).saying("REPLICA IDENTITY FULL");
    assert!(lock(&old).token() > 900);
    lock(&bob).with(75);
    Shell::on(&bob).run("unlock accounts/7 --token 700 --tenant default").with(0);
}
