//! Who is let in.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::processes::Running;
use crate::server::*;
use crate::support::*;

#[tokio::test]
async fn a_foreign_host_is_refused() {
    let db = Database::sqlite().await;
    let server = Server::on(&db.address());
    let status = |host| server.send("GET", "/", &[&format!("Host: {host}")], "").status;
    for own in ["localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9"] {
        assert_eq!(status(own), 200, "{own}");
    }
    for foreign in ["a.example", "localhost.a.example", "127.0.0.1.a.example", "a@localhost", ""] {
        assert_eq!(status(foreign), 403, "{foreign}");
    }
}

#[tokio::test]
async fn another_site_releases_nothing_and_reads_nothing() {
    let db = Database::sqlite().await;
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let held = hold(&store, "a", "ann").await;
    let path = format!("/release?name=a&token={held}");
    let own = format!("Origin: http://{}", server.address);
    for headers in [
        &["Origin: http://a.example"][..],
        &["Origin: http://127.0.0.1:9"],
        &["Origin: null"],
        &["Sec-Fetch-Site: cross-site"],
        &["Sec-Fetch-Site: same-site", &own],
    ] {
        server.send("POST", &path, headers, "").is(403, "other sites");
        server.send("GET", "/", headers, "").is(403, "other sites");
    }
    server.send("POST", &path, &[], "").is(403, "other sites");
    assert_eq!(token(&store, "a").await, Some(held));
    server.post(&path, "").is(303, "notice=");
    assert_eq!(token(&store, "a").await, None);
}

#[tokio::test]
async fn no_answer_may_be_framed() {
    let db = Database::sqlite().await;
    let server = Server::on(&db.address());
    for (path, status) in [("/", 200), ("/types", 200), ("/nothing", 404), ("/release", 400)] {
        server.get(path).is(status, "frame-ancestors 'none'").is(status, "x-frame-options: DENY");
    }
}

#[tokio::test]
async fn it_does_not_start_beyond_loopback_without_a_good_secret() {
    let address = Database::sqlite().await.address();
    let refusal = |command: &mut _, cause| Running::start(command).end().with(2).saying(cause);
    refusal(&mut serve(&address, "0.0.0.0:0"), "needs a secret");
    refusal(serve(&address, "0.0.0.0:0").env("LOCKSET_SECRET", ""), "at least 16");
    refusal(serve(&address, "127.0.0.1:0").args(["--host", "a.example"]), "needs a secret");
    refusal(serve(&address, "127.0.0.1:0").args(["--secret-file", &address]), "cannot read");
}

#[tokio::test]
async fn a_secret_from_the_environment_or_a_file_guards_every_address() {
    let db = Database::sqlite().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{SECRET}\n")).unwrap();
    let [mut by_variable, mut by_file] = [(); 2].map(|()| serve(&db.address(), "127.0.0.1:0"));
    by_variable.env("LOCKSET_SECRET", SECRET);
    by_file.arg("--secret-file").arg(file.path());
    for mut command in [by_variable, by_file] {
        let server = Server::start(command.args(["--host", "locks.example"]));
        let with = |password: &str| {
            let pair = BASE64_STANDARD.encode(format!("ann:{password}"));
            let headers = ["Host: locks.example", &format!("Authorization: Basic {pair}")];
            server.send("GET", "/", &headers, "").status
        };
        assert_eq!(with(SECRET), 200);
        for wrong in ["", &SECRET[..20], &format!("{SECRET}x"), &SECRET.to_uppercase()] {
            assert_eq!(with(wrong), 401, "{wrong}");
        }
        for path in ["/", "/types", "/page.js", "/nothing"] {
            server.get(path).is(401, "www-authenticate: Basic");
        }
        server.post("/release?name=a&token=1", "").is(401, "secret");
        assert!(!server.process.output("err").contains(SECRET));
    }
}
