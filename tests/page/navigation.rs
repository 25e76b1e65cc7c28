//! Double clicks, Back, scrolling and refreshes, in Chromium.

use lockset::store::Store;
use lockset::store::types::{LockType, TypeEdit};
use rustix::process::Signal;
use serde_json::json;

use crate::catalogue::with_types;
use crate::chromium::Chromium;
use crate::server::*;
use crate::support::*;

async fn start() -> (Database, Store, Server, Chromium) {
    let db = Database::sqlite().await;
    let (store, server) = (db.open().await, Server::on(&db.address()));
    (db, store, server, Chromium::start())
}

fn scroll_to(browser: &Chromium, selector: &str) {
    let element = format!("document.querySelector({selector:?})");
    browser.value(&format!("{element}.scrollIntoView({{block: 'center'}})")).unwrap();
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_double_click_deletes_one_type_and_moves_nothing() {
    let (_db, store, server, browser) = start().await;
    let ids: Vec<_> = (10..50).map(|n| format!("type-{n}")).collect();
    let types = with_types(&store, &ids.iter().map(String::as_str).collect::<Vec<_>>()).await;
    for (row, deleted) in [(2, &["type-11"][..]), (30, &["type-11", "type-39"])] {
        browser.open(&format!("http://{}/types", server.address));
        let [row, button] = ["", " button"].map(|rest| format!("tbody tr:nth-child({row}){rest}"));
        scroll_to(&browser, &row);
        let (place, point) = (browser.middle(&row), browser.middle(&button));
        browser.click_at(&point, 1);
        browser.await_true(
            "document.readyState == 'complete' && !!document.querySelector('[role=status]')",
        );
        assert_eq!(browser.middle(&row), place);
        // The second click arrives on the new page, where Purge or Recover may be.
        browser.click_at(&point, 2);
        browser.click_at(&browser.middle(&button), 2);
        tokio::time::sleep(MOMENT).await;
        browser.await_text("Deleted the type");
        let list = types.list().await.unwrap();
        assert!(list.iter().filter(|it| it.is_deleted).map(|it| &it.id).eq(deleted));
    }
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_slow_link_and_back_bring_no_false_or_stale_notice() {
    let (_db, store, server, browser) = start().await;
    let has_notice =
        || browser.value("!!document.querySelector('[role=status]')") == Ok(json!(true));
    hold(&store, "job", "ann").await;
    browser.delay(80);
    for (path, link, id, notice, behind) in [
        ("/", "a.danger", None, "Released “job”", "This hold has ended"),
        ("/types", "a.solid", Some("crane"), "Added the type “crane”", "Add a lock type"),
    ] {
        browser.open(&format!("http://{}{path}", server.address));
        browser.click(link);
        browser.await_text("Cancel");
        id.inspect(|id| browser.type_in("[name=id]", id));
        // From a script, since the driver would wait for the first click's page.
        let click = "document.querySelector('button.solid').click()";
        browser.value(&format!("[0, 60].forEach(ms => setTimeout(() => {click}, ms))")).unwrap();
        browser.await_text(notice);

        browser.click("header nav a:not([aria-current])");
        browser.await_true(&format!("location.pathname != '{path}'"));
        browser.back();
        browser.await_true(&format!(
            "location.pathname == '{path}' && !document.querySelector('[role=status]')"
        ));
        browser.reload();
        assert!(!has_notice());
        browser.back();
        browser.await_text(behind);
        assert!(!has_notice() && !browser.text().contains("Nothing was"));
    }

    browser.open(&format!("http://{}/", server.address));
    for word in ["first", "second"] {
        browser.clear("[name=q]");
        browser.type_in("[name=q]", &format!("{word}\n"));
        browser.await_text(&format!("matches “{word}”"));
    }
    browser.back();
    browser.await_text("matches “first”");
    browser.await_true("document.querySelector('[name=q]').value == 'first'");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_refused_form_outlasts_a_reload_and_does_not_block_back() {
    let (db, store, server, browser) = start().await;
    browser.open(&format!("http://{}/types/new", server.address));
    db.execute("ALTER TABLE lockset_types RENAME TO away").await;
    browser.type_in("[name=id]", "crane\n");
    browser.await_text("Not saved");
    browser.reload();
    assert_eq!(browser.value("document.querySelector('[name=id]')?.value"), Ok(json!("crane")));
    browser.look("not-saved");

    db.execute("ALTER TABLE away RENAME TO lockset_types").await;
    browser.click("a.button");
    browser.await_text("There are no lock types");
    browser.back();
    browser.await_text("Add a lock type");
    assert_eq!(store.types().list().await, Ok(Vec::new()));
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_form_that_back_fetches_again_undoes_no_other_edit() {
    let db = Database::sqlite().await;
    let (types, server) =
        (with_types(&db.open().await, &["crane"]).await, Server::on(&db.address()));
    let browser = Chromium::with_flags(&["--disable-back-forward-cache"]);
    let type_and_leave = |path: &str, field: &str, text: &str| {
        browser.open(&format!("http://{}{path}", server.address));
        browser.type_in(field, text);
        browser.click("header nav a");
        browser.await_text("No locks are held");
    };

    type_and_leave("/types/edit?id=crane", "[name=description]", "Lifts");
    let edit = TypeEdit { level: Some("company".into()), ..TypeEdit::default() };
    types.edit("crane", edit).await.unwrap();
    browser.back();
    browser.await_true("document.querySelector('[name=description]').value == 'Lifts'");
    browser.click("button.solid");
    browser.await_text("Saved the type");
    let crane = LockType::new("crane", "company").description("Lifts");
    assert_eq!(types.get("crane").await, Ok(crane));

    type_and_leave("/types/levels", "[name=levels]", " yard");
    types.set_levels(&["company", "dock"]).await.unwrap();
    browser.back();
    browser.await_true("document.querySelector('[name=levels]').value == 'company site yard'");
    browser.click("button.solid");
    browser.await_text("someone has changed the hierarchy");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_list_that_is_not_current_says_so_in_sight() {
    let (db, store, server, browser) = start().await;
    let names: Vec<_> = (0..50).map(|n| format!("job/{n:02}")).collect();
    store.lock_all(&names).for_fixed_time(HOUR).await.unwrap();
    browser.open(&format!("http://{}/", server.address));
    scroll_to(&browser, "tbody tr:nth-child(30)");
    let await_warning = |text: &str| {
        browser.await_text(text);
        let in_sight =
            "(r => r.top >= 0 && r.bottom <= innerHeight)(stale.getBoundingClientRect())";
        assert_eq!(browser.value(in_sight), Ok(json!(true)));
    };

    browser.value("getSelection().selectAllChildren(document.querySelector('tbody tr'))").unwrap();
    await_warning("while text is selected");
    browser.value("getSelection().removeAllRanges()").unwrap();
    browser.await_true("stale.hidden");

    // The warning must not wait for a request to give up.
    browser.value("AbortSignal.timeout = () => undefined").unwrap();
    server.process.signal(Signal::STOP);
    await_warning("may be out of date");
    browser.look("stale");
    server.process.signal(Signal::CONT);
    browser.await_true("stale.hidden");

    db.execute("ALTER TABLE lockset_waits RENAME TO away").await;
    await_warning("The database cannot be reached");
    assert!(browser.text().contains("job/49"));

    browser.open(&format!("http://{}/types", server.address));
    drop(server);
    await_warning("may be out of date");
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver"]
async fn a_refresh_keeps_the_focus_and_long_text_breaks_no_id() {
    let (_db, store, server, browser) = start().await;
    let (id, long) = ("appointment-slot-for-a-lorry", "many words ".repeat(90));
    store.types().add(LockType::new(id, "tenant").description(&long)).await.unwrap();
    hold(&store, id, &long).await;
    for place in 1..=5 {
        spawn(store.lock(id));
        until_queued(&store, id, place).await;
    }
    for (path, name) in [("/types", "long-description"), ("/", "long-owner")] {
        browser.open(&format!("http://{}{path}", server.address));
        browser.look(name);
        let height = browser.value("document.querySelector('td .name').offsetHeight").unwrap();
        assert!(height.as_u64().unwrap() < 30, "the id is {height} pixels high at {path}");
    }

    // This link leads where the name's does.
    browser.value("document.querySelector('td[data-label=Queue] a').focus()").unwrap();
    hold(&store, "a-new-first-row", "ann").await;
    browser.await_text("a-new-first-row");
    assert_eq!(browser.value("document.activeElement.innerText"), Ok(json!("and 2 more")));
}
