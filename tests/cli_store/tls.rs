//! A connection is at least as secure as that of `psql`.

use crate::addresses::beside_psql;
use crate::servers::Postgres;
use crate::support::Shell;

const NEW_CERTIFICATE: &str =
    "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// Whether `psql` connects, and whether `lockset` does.
fn connects(server: &Postgres, shell: &Shell, variables: &str, query: &str) -> [bool; 2] {
    let url = format!("{}?{query}", server.url.split('?').next().unwrap());
    let ended = beside_psql(shell, variables, &url, "SELECT 1", "exec job -- true");
    ended.map(|ended| ended.code == Some(0))
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_variable_that_asks_for_tls_is_obeyed() {
    let (server, shell) = (Postgres::start(), Shell::on(""));
    let roots = format!("PGSSLROOTCERT={}", server.file("ca.crt").display());
    server.configure("ssl = off");
    server.restart();
    for variables in
        ["PGSSLMODE=verify-full", "PGSSLMODE=require", "PGREQUIRESSL=1", "PGCHANNELBINDING=require"]
    {
        let variables = format!("{variables} {roots}");
        assert_eq!(connects(&server, &shell, &variables, ""), [false; 2], "{variables}");
    }
    assert_eq!(connects(&server, &shell, "PGSSLMODE=require", "sslmode=prefer"), [true; 2]);
    // A `psql` that knows this value refuses to go without TLS.
    for mode in ["", "prefer", "allow"] {
        let [_, lockset] =
            connects(&server, &shell, "", &format!("sslrootcert=system&sslmode={mode}"));
        assert!(!lockset, "{mode}");
    }

    server.configure("ssl = on\nssl_max_protocol_version = 'TLSv1.2'");
    server.restart();
    let verified = format!("PGSSLMODE=verify-full {roots}");
    assert_eq!(connects(&server, &shell, &verified, ""), [true; 2]);
    let newest = format!("{verified} PGSSLMINPROTOCOLVERSION=TLSv1.3");
    assert_eq!(connects(&server, &shell, &newest, ""), [false; 2]);
}

#[test]
#[ignore = "needs libfaketime, and starts PostgreSQL"]
fn a_self_signed_certificate_is_trusted_if_it_is_the_one_given() {
    let (server, shell) = (Postgres::start(), Shell::on(""));
    let directory = server.file("").display().to_string();
    let serve = |clock: &str, names: &str| {
        let make = format!("{clock} {NEW_CERTIFICATE} -days 9 {names} -keyout key -out own.crt");
        let install =
            format!("cat key >{directory}/server.key; cat own.crt >{directory}/server.crt");
        shell.sh(&format!("{make} && {install}")).with(0);
        server.restart();
    };
    let under =
        |mode| connects(&server, &shell, "", &format!("sslmode={mode}&sslrootcert=own.crt"));
    for (names, is_named) in [
        ("-subj /CN=127.0.0.1", true),
        ("-subj /CN=db -addext subjectAltName=IP:127.0.0.1", true),
        ("-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.2", false),
        ("-subj /CN=db", false),
    ] {
        serve("", names);
        assert_eq!(under("verify-full"), [is_named; 2], "{names}");
        assert_eq!(under("verify-ca"), [true; 2], "{names}");
    }
    shell.sh(&format!("{NEW_CERTIFICATE} -subj /CN=db -keyout key -out own.crt")).with(0);
    assert_eq!(under("verify-ca"), [false; 2]);
    serve("faketime -f -30d", "-subj /CN=127.0.0.1");
    assert_eq!(under("verify-ca"), [false; 2]);
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_certificate_that_is_refused_comes_with_its_own_cure() {
    let server = Postgres::start();
    let list = |url: &str| Shell::on(url).run("list").with(69);
    list(server.url.split('?').next().unwrap()).saying("sslrootcert=FILE");
    list(&format!("{}&host=other&hostaddr=127.0.0.1", server.url)).saying("a name that it has");

    // As in PostgreSQL's manual. Without extensions, OpenSSL before 3.2 makes version 1.
    let directory = server.file("").display().to_string();
    let issue = format!(
        "cd {directory} && {NEW_CERTIFICATE} -subj /CN=root -keyout ca.key -out ca.crt &&
        openssl req -new -key server.key -subj /CN=127.0.0.1 |
        openssl x509 -req -CA ca.crt -CAkey ca.key -out server.crt && openssl x509 -text -in server.crt"
    );
    if Shell::on("").sh(&issue).with(0).out.contains("Version: 1") {
        server.restart();
        list(&server.url).saying("subjectAltName");
    }
}

#[test]
#[ignore = "starts PostgreSQL"]
fn a_server_may_insist_on_tls_and_on_a_certificate_of_the_client() {
    let (server, shell) = (Postgres::start(), Shell::on(""));
    let roots = format!("PGSSLROOTCERT={}", server.file("ca.crt").display());
    let admit = |method: &str| {
        let line = format!("hostssl all all 127.0.0.1/32 {method}\n");
        std::fs::write(server.file("data/pg_hba.conf"), line).unwrap();
        server.restart();
    };
    admit("scram-sha-256");
    assert_eq!(connects(&server, &shell, &roots, "sslmode=allow"), [true; 2]);

    let authority = server.file("clients.crt").display().to_string();
    let issue = format!(
        "{NEW_CERTIFICATE} -subj /CN=clients -keyout ca.key -out {authority} &&
        {NEW_CERTIFICATE} -subj /CN=lockset -keyout key -out crt -CA {authority} -CAkey ca.key"
    );
    shell.sh(&issue).with(0);
    server.configure(&format!("ssl_ca_file = '{authority}'"));
    admit("cert");
    assert_eq!(connects(&server, &shell, &roots, ""), [false; 2]);
    assert_eq!(connects(&server, &shell, &roots, "sslcert=crt&sslkey=key"), [true; 2]);
}
