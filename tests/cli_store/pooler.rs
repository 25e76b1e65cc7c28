//! A store behind PgBouncer.

use std::fs;
use std::process::Command;
use std::time::Duration;

use lockset::store::Store;
use lockset::store::tokio_postgres::{self, NoTls};

use crate::servers::{Postgres, psql};
use crate::support::{Running, Shell, until};

struct Pooler {
    _process: Running,
    url: String,
}

impl Pooler {
    fn start(server: &Postgres, settings: &str) -> Self {
        let (users, file) = (server.file("users"), server.file("pgbouncer.ini"));
        fs::write(&users, format!("\"lockset\" \"{}\"\n", server.password)).unwrap();
        // A port that is taken ends the process. These are below those that clients are given.
        for port in std::iter::repeat_with(|| fastrand::u16(30000..32000)).take(5) {
            let text = format!(
                "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\n\
                listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                auth_type = scram-sha-256\nauth_file = {}\n{settings}\n",
                server.port,
                users.display()
            );
            fs::write(&file, text).unwrap();
            let mut command = Command::new("/usr/sbin/pgbouncer");
            if rustix::process::geteuid().is_root() {
                command.args(["--user", "nobody"]);
            }
            let mut process = Running::start(command.arg(&file));
            let is_up = |process: &Running| process.output("err").contains("process up");
            until("PgBouncer", || is_up(&process) || process.child.try_wait().unwrap().is_some());
            if is_up(&process) {
                let url = format!(
                    "postgres://lockset:{}@127.0.0.1:{port}/postgres?sslmode=disable",
                    server.password
                );
                return Self { _process: process, url };
            }
        }
        panic!("PgBouncer does not start");
    }
}

const IN_SCHEMA: &str = "&options=-c%20search_path%3Dlocks";

fn assert_commands_take_turns(url: &str) {
    let shell = Shell::on(url);
    let script = "echo $LOCKSET_TOKEN >>log; sleep 0.05; echo $LOCKSET_TOKEN >>log";
    let all: Vec<_> = (0..6).map(|_| shell.start_script("exec job", script)).collect();
    all.into_iter().for_each(|running| drop(running.end().with(0)));
    shell.assert_took_turns("log", 6);
}

#[tokio::test]
#[ignore = "starts PostgreSQL and PgBouncer"]
async fn nothing_is_left_on_a_pooled_connection() {
    let server = Postgres::start();
    server.sql("CREATE SCHEMA locks");
    let pooler = Pooler::start(&server, "pool_mode = transaction\ndefault_pool_size = 1");
    let state = "SELECT pg_backend_pid()::text
        UNION ALL SELECT name || '=' || setting FROM pg_settings
        UNION ALL SELECT statement FROM pg_prepared_statements
        UNION ALL SELECT pg_listening_channels()
        UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory'";
    let before = psql(&pooler.url, state);
    for suffix in ["", IN_SCHEMA] {
        let store = Store::open(&(pooler.url.clone() + suffix)).await.unwrap();
        let guard = store.lock("job").await.unwrap();
        assert!(store.check("job").await.unwrap().hold.is_some());
        let after = psql(&pooler.url, state);
        let leaked: Vec<_> = after.lines().filter(|line| !before.contains(line)).collect();
        assert_eq!(leaked, [""; 0]);
        assert_eq!(guard.unlock().await, Ok(true));
    }
}

#[tokio::test]
#[ignore = "starts PostgreSQL and PgBouncer"]
async fn clients_take_turns_through_a_pool_of_transactions() {
    let server = Postgres::start();
    let settings = "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1";
    let pooler = Pooler::start(&server, settings);
    assert_commands_take_turns(&pooler.url);

    let store = Store::open(&pooler.url).await.unwrap();
    let (mut client, connection) = tokio_postgres::connect(&pooler.url, NoTls).await.unwrap();
    tokio::spawn(connection);
    let transaction = client.transaction().await.unwrap();
    store.lock("job").for_fixed_time_in(&transaction, Duration::from_secs(60)).await.unwrap();
    assert!(store.try_lock("job").await.unwrap().is_none());
    transaction.rollback().await.unwrap();
    assert!(store.try_lock("job").await.unwrap().is_some());
}

#[test]
#[ignore = "starts PostgreSQL and PgBouncer"]
fn the_named_schema_is_used_whether_a_pooler_refuses_options_or_drops_them() {
    let server = Postgres::start();
    server.sql("CREATE SCHEMA locks");
    let lock = |url: &str| {
        Shell::on(&format!("{url}{IN_SCHEMA}")).run("lock x --lease 1h -w 0 --tenant t")
    };
    lock(&server.url).with(0);
    for mode in ["session", "transaction"] {
        for ignored in ["", "ignore_startup_parameters = options"] {
            let pooler = Pooler::start(&server, &format!("pool_mode = {mode}\n{ignored}"));
            lock(&pooler.url).with(75);
            assert_commands_take_turns(&format!("{}{IN_SCHEMA}", pooler.url));
        }
    }
    assert_eq!(server.sql("SELECT to_regclass('public.lockset_meta')"), "");
}

#[test]
#[ignore = "starts PostgreSQL and PgBouncer"]
fn no_second_store_is_made_where_other_clients_of_the_address_may_use_the_first() {
    let server = Postgres::start();
    server.sql("CREATE SCHEMA locks");
    Shell::on(&server.url).run("lock job --lease 1h").with(0);
    let pooler = Pooler::start(&server, "ignore_startup_parameters = options");
    let shell = Shell::on(&format!("{}{IN_SCHEMA}", pooler.url));
    shell.run("lock job --lease 1h").with(2).saying("pooler");
}

#[tokio::test]
#[ignore = "starts PostgreSQL and PgBouncer"]
async fn the_tables_are_vacuumed_with_or_without_a_pooler_and_only_without_does_it_listen() {
    let server = Postgres::start();
    server.sql(r#"CREATE SCHEMA "My locks""#);
    let pooler = Pooler::start(&server, "pool_mode = transaction");
    let vacuums = "SELECT vacuum_count FROM pg_stat_user_tables WHERE relname = 'lockset_holds'";
    for (url, count, channels) in [(&server.url, "1", "lockset"), (&pooler.url, "2", "")] {
        let url = format!("{url}&options=-csearch_path%3D%22My%5C%20locks%22");
        let store = Store::open(&url).await.unwrap();
        // A trigger runs on the store's own connection.
        server.sql(
            r#"DROP TABLE IF EXISTS seen; CREATE TABLE seen (channel text);
            CREATE OR REPLACE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS
                'BEGIN INSERT INTO public.seen SELECT pg_listening_channels(); RETURN NULL; END';
            CREATE OR REPLACE TRIGGER see AFTER INSERT ON "My locks".lockset_holds EXECUTE FUNCTION see()"#,
        );
        for _ in 0..5 {
            let guard = store.lock_all((0..10_000).map(|n| n.to_string())).await.unwrap();
            assert_eq!(guard.unlock().await, Ok(true));
        }
        until("the vacuum", || server.sql(vacuums) == count);
        assert_eq!(server.sql("SELECT DISTINCT channel FROM seen"), channels);
    }
}

#[test]
#[ignore = "starts PostgreSQL and PgBouncer"]
fn a_pool_of_statements_is_refused() {
    let server = Postgres::start();
    let pooler = Pooler::start(&server, "pool_mode = statement");
    Shell::on(&pooler.url).run("exec job -- true").with(69).saying("statement pooling");
}
