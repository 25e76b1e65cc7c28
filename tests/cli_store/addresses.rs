//! An address reaches the server, database and role that `psql` reaches with it.

use std::net::TcpListener;

use crate::servers::{Postgres, psql};
use crate::support::{Ended, Running, Shell};

/// Runs `psql`, and then `lockset`, with this URL and these variables.
pub fn beside_psql(
    shell: &Shell,
    variables: &str,
    url: &str,
    query: &str,
    words: &str,
) -> [Ended; 2] {
    let run = |program, arguments: &[&str]| {
        let mut command = shell.command("env");
        command.args(variables.split_whitespace()).arg(program).args(arguments);
        Running::start(command.env("LOCKSET_STORE", url)).end()
    };
    let words: Vec<_> = words.split(' ').collect();
    [run("psql", &["-XqAtw", url, "-c", query]), run(crate::support::LOCKSET, &words)]
}

/// Each store holds `here`, with an owner that says which store it is.
fn label_stores(server: &Postgres, name: &str) {
    server.add_role("ann");
    server.sql("ALTER ROLE ann SUPERUSER");
    server.configure(&format!("unix_socket_directories = '{}'", server.file("").display()));
    server.restart();
    for database in ["lockset", "ann", "\"a b\""] {
        server.sql(&format!("CREATE DATABASE {database}"));
    }
    server.sql("CREATE SCHEMA locks");
    let places =
        ["postgres?", "lockset?", "ann?", "a%20b?", "postgres?options=-csearch_path%3Dlocks&"];
    for place in places {
        let url = server.url.replace("postgres?", place);
        let words = format!("lock here --lease 1h --tenant t --owner {name}/{place}");
        Shell::on(&url).run(&words).with(0);
        assert_eq!(psql(&url, OWNER), format!("{name}/{place}"));
    }
}

const OWNER: &str = "SELECT owner FROM lockset_holds WHERE name = 'here'";

/// Variables, and then a URL without its scheme. `{1}` and `{2}` are the ports of two servers.
/// A URL with no port names a socket directory of the test's, so a default port reaches nobody else.
const REACHED: &[(&str, &str)] = &[
    ("", "{ann}@{host}:{1}"),
    ("PGDATABASE=postgres", "{ann}@{host}:{1}"),
    ("PGDATABASE=postgres", "{ann}@{host}:{1}/"),
    ("PGDATABASE=postgres", "{ann}@{host}:{1}/lockset"),
    ("PGDATABASE=postgres", "{ann}@{host}:{1}?dbname="),
    ("", "{ann}@{host}:{1}/lockset?dbname=postgres"),
    ("", "{ann}@{host}:{1}/a%20b"),
    ("PGUSER=lockset PGPASSWORD={password}", "{host}:{1}"),
    ("", "{ann}@{host}:{1}?user=lockset"),
    ("PGPORT={2}", "{ann}@{encoded sockets}/postgres"),
    ("PGPORT={2}", "{ann}@{host}:{1}/postgres"),
    ("PGHOST={sockets} PGPORT={2} PGUSER=ann PGPASSWORD={password}", ""),
    ("PGHOSTADDR={host}", "{ann}@:{2}/postgres"),
    ("", "{ann}@{host}:{1}/postgres?port={2}"),
    ("", "{ann}@{encoded sockets}/postgres?port={2}"),
    ("", "{ann}@{host}:{1}/postgres?host={host}&port={2}"),
    ("", "{ann}@{host}:{1}/postgres?port={1}&port={2}"),
    ("", "{ann}@{host}:{1}/postgres?host={sockets}&port={2}"),
    ("PGSSLMODE=verify-full", "{ann}@{encoded sockets}:{2}/postgres"),
    ("", "{ann}@{host}:{2},{host}:{1}/postgres"),
    ("", "{ann}@{host}:{1}/postgres?host={host},{host}&port={2},{1}"),
    ("", "{ann}@{host}:{silent},{host}:{2}/postgres?connect_timeout=2"),
    ("", "{ann}@{host}:{standby},{host}:{2}/postgres?target_session_attrs=primary"),
    ("PGTARGETSESSIONATTRS=read-write", "{ann}@{host}:{standby},{host}:{2}/postgres"),
    ("PGOPTIONS=--search-path=locks", "{ann}@{host}:{1}/postgres"),
    ("PGOPTIONS=-csearch_path=locks", "{ann}@{host}:{1}/postgres?options=-cjit%3Doff"),
    ("", "{ann}@{host}:{1}/postgres?sslmode=allow&gssencmode=disable&client_encoding=LATIN1"),
    ("", "{ann}@{host}:{1}/postgres?keepalives_count=3&keepalives_idle=9&tcp_user_timeout=9000"),
    ("", "{ann}@{host}:{1}/postgres?ssl=true&channel_binding=require&fallback_application_name=a"),
    ("", "ann@{host}:{1}/postgres"),
    ("", "ann@{host}:{2}/postgres?passfile=passwords"),
    ("PGPASSFILE=passwords", "ann@{host}:{2}/postgres"),
    ("PGPORT={1}", "?service=locks"),
    ("PGSERVICE=locks PGDATABASE=postgres", "{host}:{1}"),
];

/// Neither program connects with these. The last part is what `lockset` says.
const REFUSED: &[(&str, &str, &str)] = &[
    ("", "ann@{host}:{2}/postgres", ".pgpass"),
    ("PGPASSFILE=readable", "ann@{host}:{2}/postgres", "0600"),
    ("", "ann:wrong@{host}:{1},{host}:{2}/postgres", "password is wrong"),
    ("PGSERVICE=other", "{ann}@{host}:{1}/postgres", "service"),
    ("PGGSSENCMODE=require", "{ann}@{host}:{1}/postgres", "gssencmode"),
    ("PGSSLMODE=verify", "{ann}@{host}:{1}/postgres", "sslmode"),
    ("", "{ann}@{host}:{1}/postgres?port={1},{2}", "ports"),
    ("", "{ann}@{host}:{1}/postgres?sslmode=require&colour=red", "parameter 2"),
    ("", "{ann}@{host}:{standby}/postgres?target_session_attrs=primary", "target_session_attrs"),
];

#[test]
#[ignore = "starts PostgreSQL"]
fn each_address_reaches_what_psql_reaches() {
    let (one, two) = (Postgres::start(), Postgres::start());
    label_stores(&one, "one");
    label_stores(&two, "two");
    two.sql(&format!("ALTER ROLE ann PASSWORD '{}'", one.password));
    let (standby, silent) = (one.standby(), TcpListener::bind("127.0.0.1:0").unwrap());
    let sockets = two.file("").display().to_string();
    let fill = |text: &str| {
        text.replace("{ann}", "ann:{password}")
            .replace("{password}", &one.password)
            .replace("{host}", "127.0.0.1")
            .replace("{1}", &one.port)
            .replace("{2}", &two.port)
            .replace("{standby}", &standby.port)
            .replace("{silent}", &silent.local_addr().unwrap().port().to_string())
            .replace("{sockets}", &sockets)
            .replace("{encoded sockets}", &sockets.replace('/', "%2F"))
    };
    let shell = Shell::on("");
    shell.write(".pgpass", &fill("# Ann\n*:*:other:ann:a\\:b\n{host}:{1}:*:ann:{password}\n"));
    shell.write("passwords", &fill("*:*:*:bob:wrong\r\n*:*:postgre\\s:ann:{password}\r\n"));
    let service =
        "[a]\nport=1\n\n[locks]\nhost={sockets}\n port={2}\n# Ann\nuser=ann\ndbname=lockset\n";
    shell.write(".pg_service.conf", &fill(&format!("{service}password={{password}}\n[b]\nport=1")));
    let roots = [&one, &two].map(|server| server.file("ca.crt").display().to_string()).join(" ");
    let files = "cp passwords readable; chmod 600 .pgpass passwords; chmod 644 readable";
    shell.sh(&format!("{files}; mkdir .postgresql; cat {roots} >.postgresql/root.crt")).with(0);

    let run = |variables, url| {
        let url = format!("postgresql://{}", fill(url));
        beside_psql(&shell, &fill(variables), &url, OWNER, "check here --tenant t")
    };
    let mut wrong = Vec::new();
    for (variables, url) in REACHED {
        let [psql, lockset] = run(variables, url);
        if !lockset.out.contains(&format!("{:?}", psql.with(0).out.trim())) {
            wrong.push(format!("{variables} {url}: {lockset:?}"));
        }
    }
    for (variables, url, cause) in REFUSED {
        let [psql, lockset] = run(variables, url);
        psql.with(2);
        if !lockset.err.contains(cause) || lockset.err.contains(&one.password) {
            wrong.push(format!("{variables} {url}: {lockset:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_first_host_that_hangs_does_not_keep_the_second_from_being_tried() {
    let (server, silent) = (Postgres::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = server.url.replace('@', &format!("@{},", silent.local_addr().unwrap()));
    Shell::on(&url).run("exec job -- true").with(0);
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_standby_is_refused_with_the_way_to_its_primary() {
    let primary = Postgres::start();
    let standby = primary.standby();
    Shell::on(&standby.url).run("list").with(69).saying("target_session_attrs=primary");
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_variable_makes_no_second_store_beside_the_one_that_the_url_alone_reaches() {
    let server = Postgres::start();
    server.sql("CREATE DATABASE lockset");
    server.sql("CREATE DATABASE other");
    let shell = Shell::on(&server.url.replace("/postgres?", "?"));
    let lock = |variable| shell.sh(&format!("{variable} $LOCKSET lock job --lease 1h --wait 0"));
    lock("PGDATABASE=other").with(0);
    lock("").with(0);
    lock("PGDATABASE=postgres").with(2).saying("name the database in the URL");
    crate::servers::psql(&shell.store, "CREATE SCHEMA locks");
    lock("PGOPTIONS=-csearch_path=locks").with(2).saying("search_path");

    let sockets = server.file("").display().to_string();
    server.configure(&format!("unix_socket_directories = '{sockets}'"));
    server.restart();
    let shell =
        Shell::on(&format!("postgres://lockset:{}@/postgres?host={sockets}", server.password));
    let exec = format!("PGPORT={} $LOCKSET exec job -- true", server.port);
    shell.sh(&exec).with(2).saying("put the port");
    Shell::on(&server.url).run("exec job -- true").with(0);
    shell.sh(&exec).with(0);
}
