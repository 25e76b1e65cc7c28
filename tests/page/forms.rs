//! What every form has in common.

use lockset::store::Store;
use lockset::store::types::LockType;

use crate::catalogue::{form_at, with_types};
use crate::proxy::Fault;
use crate::server::*;
use crate::support::*;

on_stores!(both:
    a_form_that_is_sent_twice_acts_once_and_its_notice_is_shown_once,
    an_incomplete_request_gets_a_page;
    sqlite: a_form_outlasts_a_database_that_has_gone, a_form_outlasts_a_database_that_only_reads;
    postgres: a_form_outlasts_an_outage, a_lost_answer_is_not_called_unsaved
);

/// Every kind of form, with how it fails and how it succeeds. None gets in another's way.
async fn every_form(db: &Database, server: &Server) -> [(Form, &'static str, &'static str); 8] {
    let store = db.open().await;
    let types = with_types(&store, &["a", "b", "c", "d"]).await;
    for id in ["c", "d"] {
        types.delete(id).await.unwrap();
    }
    let other = Store::options().tenant("other").open(&db.address()).await.unwrap();
    other.types().add(LockType::new("f", "tenant")).await.unwrap();
    hold(&store, "job", "ann").await;
    let (list, form) = (server.get("/types"), |path| form_at(server, path));
    let release = server.get(&server.get("/").link("/release?")).form("/release?");
    [
        (release, "Not released", "Released “job”"),
        (
            form("/types/new").with("id", "e").with("level", "site"),
            "Not saved",
            "Added the type “e”",
        ),
        (form("/types/edit?id=b").with("wait", "7s"), "Not saved", "Saved the type “b”"),
        (list.form("/types/delete"), "Not deleted", "Deleted the type “a”"),
        (list.form("/types/recover"), "Not recovered", "Recovered the type “c”"),
        (form("/types/purge?id=d"), "Not purged", "Purged the type “d”"),
        (form("/types/copy").with("from", "other"), "Not copied", "“other”: f."),
        (form("/types/levels").with("levels", "company site yard"), "Not saved", "site › yard"),
    ]
}

async fn a_form_that_is_sent_twice_acts_once_and_its_notice_is_shown_once(db: &Database) {
    let server = Server::on(&db.address());
    for (form, _, notice) in every_form(db, &server).await {
        let at_once = std::thread::scope(|scope| {
            [(); 2].map(|()| scope.spawn(|| server.submit(&form))).map(|it| it.join().unwrap())
        });
        for reply in at_once.into_iter().chain([server.submit(&form)]) {
            server.get(reply.location()).says(notice);
            server.get(reply.location()).is(200, "").lacks("role=\"status\"");
        }
    }
}

async fn outlast<T>(db: &Database, begin_outage: impl FnOnce() -> T, end_outage: impl FnOnce(T)) {
    let server = Server::exposed(db);
    let forms = every_form(db, &server).await;
    let outage = begin_outage();
    let refused = forms.map(|(form, heading, notice)| {
        (server.submit(&form).is(503, heading).lacks("keeps trying").form("/"), notice)
    });
    end_outage(outage);
    for (form, notice) in refused {
        server.complete(&form).says(notice);
    }
    let types = db.open().await.types();
    assert_eq!(types.get("b").await.unwrap().wait_limit, Some(7 * SECOND));
    assert_eq!(types.get("e").await.unwrap().level, "site");
}

async fn a_form_outlasts_a_database_that_has_gone(db: &Database) {
    let file = std::path::PathBuf::from(db.address());
    let (here, away) = (file.parent().unwrap(), file.parent().unwrap().with_extension("away"));
    let rename = |from, to| std::fs::rename(from, to).unwrap();
    outlast(db, || rename(here, &*away), |()| rename(&away, here)).await;
}

async fn a_form_outlasts_a_database_that_only_reads(db: &Database) {
    let execute = |sql: &str| {
        for table in ["lockset_holds", "lockset_catalogues"] {
            db.connection().execute_batch(&sql.replace("TABLE", table)).unwrap();
        }
    };
    let refuse =
        "CREATE TRIGGER no_TABLE BEFORE UPDATE ON TABLE BEGIN SELECT RAISE(ABORT, 'full'); END";
    outlast(db, || execute(refuse), |()| execute("DROP TRIGGER no_TABLE")).await;
}

async fn a_form_outlasts_an_outage(db: &Database) {
    outlast(db, || db.outage(), drop).await;
}

async fn a_lost_answer_is_not_called_unsaved(db: &Database) {
    let (types, server) = (with_types(&db.open().await, &[]).await, Server::exposed(db));
    let form = form_at(&server, "/types/new").with("id", "crane");
    let _fault = db.proxy().fail(Fault::LoseCommitAfter("UPDATE 1"));
    let page = server.submit(&form).is(503, "Perhaps not saved");
    assert!(types.get("crane").await.is_ok());

    // A later failure settles nothing, whether the page is reloaded or its button is pressed.
    let outage = db.outage();
    server.submit(&form).is(503, "Perhaps not saved");
    let page = server.submit(&page.form("/types/new")).is(503, "Perhaps not saved");
    drop(outage);
    server.complete(&page.form("/types/new")).says("“crane” already has these values");
}

async fn an_incomplete_request_gets_a_page(db: &Database) {
    let server = Server::on(&db.address());
    for (reply, status, cause) in [
        (server.get("/lock"), 400, "the name of a lock"),
        (server.get("/release?name=a&token=x"), 400, "a name and a token"),
        (server.get("/types/edit"), 400, "the id of a lock type"),
        (server.get("/types/purge"), 400, "the id of a lock type"),
        (server.get("/?queued=perhaps"), 400, "true or false"),
        (server.post("/types/new", "id=a"), 400, "lacks some of its fields"),
        (server.post("/types/new", &"a".repeat(70_000)), 413, "too long"),
        (server.post("/", ""), 405, "takes no form"),
    ] {
        reply.is(status, cause).is(status, "<nav>").lacks("deserialize");
    }
}
