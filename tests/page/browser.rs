//! An operator's work, end to end in Chromium.

use lockset::store::Store;
use lockset::store::types::LockType;
use serde_json::json;

use crate::chromium::Chromium;
use crate::server::*;
use crate::support::*;

const SLOT: &str = "appointment-slot/acme/rotterdam/%+/09:00";

async fn fill(store: &Store) {
    for (name, owner) in [
        (SLOT, "gate-1:4312"),
        ("appointment-slot/acme/antwerp/%+/09:00", "gate-7:881"),
        ("nightly-report", "cron@ops-2"),
        ("payment/acme/%+/INV-1041", "billing:2207"),
        ("yard-position/acme/rotterdam/A/%+/12-04-2", "planner:77"),
    ] {
        hold(store, name, owner).await;
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_finds_a_stuck_lock_and_releases_it() {
    let db = Database::sqlite().await;
    let (store, server, browser) = (db.open().await, Server::on(&db.address()), Chromium::start());
    browser.open(&format!("http://{}/", server.address));
    browser.await_text("No locks are held");
    browser.look("empty");

    fill(&store).await;
    let next = spawn(store.lock(SLOT).owner("gate-2:5120"));
    until_queued(&store, SLOT, 1).await;
    spawn(store.lock(SLOT).owner("portal:310"));
    until_queued(&store, SLOT, 2).await;
    browser.await_text("portal:310");
    browser.look("locks");

    // A refresh leaves a half-typed search as it is.
    browser.type_in("[name=q]", "gate");
    let markup = format!("<img src=x>\n{}", "long".repeat(50));
    hold(&store, &markup, "<b>bold</b>").await;
    browser.await_text("<b>bold</b>");
    assert_eq!(browser.value("document.querySelectorAll('main img, main b').length"), Ok(json!(0)));
    assert_eq!(browser.value("document.activeElement.value"), Ok(json!("gate")));
    browser.look("markup");
    browser.click("a.danger");
    browser.click("button.danger");
    browser.await_text("Released “<img");
    assert_eq!(token(&store, &markup).await, None);

    // The lock changes hands while the confirmation is open, for longer than a refresh takes.
    browser.type_in("[name=q]", "slot/acme/rotterdam\n");
    crate::processes::until("the search", || {
        browser.value("document.querySelectorAll('tbody tr').length") == Ok(json!(1))
    });
    browser.click("a.danger");
    browser.await_text("Release this hold?");
    browser.look("release");
    store.force_release(SLOT, None).await.unwrap();
    let next = next.await.unwrap().unwrap();
    tokio::time::sleep(3 * SECOND).await;
    browser.await_text("gate-1:4312");
    browser.click("button.danger");
    browser.await_text("had already ended");
    assert_eq!(token(&store, SLOT).await, Some(next.token()));

    drop(server);
    browser.await_text("may be out of date");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn an_operator_with_the_secret_waits_out_an_outage_and_edits_types() {
    let parent = tempfile::tempdir().unwrap();
    let path = format!("{}/later/locks.db", parent.path().display());
    let secret = "0123456789abcdef";
    let server = Server::start(serve(&path, "127.0.0.1:0").env("LOCKSET_SECRET", secret));
    let browser = Chromium::start();
    browser.open(&format!("http://ann:{secret}@{}/types", server.address));
    browser.await_text("The database cannot be reached");
    browser.look("outage");
    std::fs::create_dir(parent.path().join("later")).unwrap();
    browser.await_text("There are no lock types");

    browser.click("a[href='/types/levels']");
    browser.type_in("[name=levels]", "company, site");
    browser.look("hierarchy");
    browser.click("button.solid");
    browser.await_text("The hierarchy is now tenant › company › site");

    let types = Store::open(&path).await.unwrap().types();
    let payment = LockType::new("payment", "company").description("Pays one invoice");
    types.declare(&["company", "site", "yard"], &[payment]).await.unwrap();
    browser.click("a[href='/types/new']");
    browser.type_in("[name=id]", "crane");
    browser.type_in("[name=description]", "Moves one quay crane");
    browser.type_in("[name=level]", "site");
    browser.look("add");
    browser.click("button.solid");
    browser.await_text("Added the type “crane”");
    assert_eq!(types.get("crane").await.unwrap().level, "site");
    browser.click("button.danger");
    browser.await_text("Deleted the type “crane”");

    browser.click("a[href='/types/edit?id=payment']");
    browser.clear("[name=wait]");
    browser.type_in("[name=wait]", "1h\n");
    browser.await_text("Saved the type “payment”");
    browser.look("types");
    assert_eq!(types.get("payment").await.unwrap().wait_limit, Some(HOUR));
}
