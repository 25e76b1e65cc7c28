//! The page of lock types.

use lockset::store::Store;
use lockset::store::types::{LockType, LockTypes};

use crate::server::*;
use crate::support::*;

on_stores!(both:
    forms_change_the_catalogue,
    a_refused_form_comes_back_as_it_was_filled_in,
    edits_of_different_fields_in_two_tabs_are_both_kept,
    a_second_edit_of_one_field_is_warned,
    the_hierarchy_is_set_up_and_changed,
    a_copy_says_what_it_did,
    a_type_in_use_links_to_the_locks_in_the_way
);

/// A tenant with the levels `company` and `site`, and these ordinary types in a site.
pub async fn with_types(store: &Store, ids: &[&str]) -> LockTypes {
    store.types().set_levels(&["company", "site"]).await.unwrap();
    for &id in ids {
        store.types().add(LockType::new(id, "site")).await.unwrap();
    }
    store.types()
}

pub fn form_at(server: &Server, path: &str) -> Form {
    server.get(path).is(200, "").form(path)
}

async fn forms_change_the_catalogue(db: &Database) {
    let (types, server) = (with_types(&db.open().await, &[]).await, Server::on(&db.address()));
    server.get("/types").is(200, "There are no lock types");
    let list = server.complete(&form_at(&server, "/types/new").with("id", "crane "));
    let edit = form_at(&server, &list.says("Added the type “crane”").link("/types/edit?"));
    let edit = edit.with("description", "<i>").with("wait", "1h").with("level", "site");
    let list = server.complete(&edit).says("Saved the type “crane”").lacks("<i>");
    let crane = LockType::new("crane", "site").description("<i>").wait_limit(HOUR);
    assert_eq!(types.get("crane").await, Ok(crane));
    assert_eq!(list.names(), ["crane"]);
    server.get(&list.link("/types/edit?")).is(200, "selected>site").lacks("<i>");

    for (action, is_deleted) in [("delete", true), ("recover", false), ("delete", true)] {
        let [first, second] =
            [(); 2].map(|()| server.get("/types").form(&format!("/types/{action}")));
        server.complete(&first).says("the type “crane”");
        server.complete(&second).says("already");
        assert_eq!(types.get("crane").await.unwrap().is_deleted, is_deleted);
    }
    let purge = server.get("/types").link("/types/purge?");
    let form = server.get(&purge).is(200, "cannot be recovered").form(&purge);
    server.complete(&form).says("Purged the type “crane”");
    server.get(&purge).is(404, "no lock type").lacks("Nothing was changed");
}

async fn a_refused_form_comes_back_as_it_was_filled_in(db: &Database) {
    let (types, server) = (db.open().await.types(), Server::on(&db.address()));
    types.declare(&["site"], &[LockType::new("slot", "site")]).await.unwrap();
    let before = types.list().await;
    let edit = "/types/edit?id=slot";
    for (path, field, value, status, cause) in [
        (edit, "wait", "soon", 400, "a wait limit is a time"),
        (edit, "wait", "5M", 400, "5m for minutes"),
        (edit, "wait", "18446744073709551615s 999999999ns 1ns", 400, "1000 years"),
        (edit, "level", "tenant", 409, "is built in"),
        ("/types/new", "id", "slot", 409, "already exists"),
        ("/types/new", "id", "a b", 400, "ASCII letters"),
    ] {
        let form = form_at(&server, path).with("description", "typed").with(field, value);
        let form = server.submit(&form).is(status, cause).is(status, "Not saved").form(path);
        assert_eq!([form.field("description"), form.field(field)], ["typed", value]);
    }
    server.post("/types/delete?id=slot", "").is(409, "is built in").is(409, "Not deleted");
    assert_eq!(types.list().await, before);
}

async fn edits_of_different_fields_in_two_tabs_are_both_kept(db: &Database) {
    let (types, server) =
        (with_types(&db.open().await, &["crane"]).await, Server::on(&db.address()));
    let edits = [("level", "company"), ("wait", "1h"), ("description", "Lifts")];
    for tab in edits.map(|(name, value)| form_at(&server, "/types/edit?id=crane").with(name, value))
    {
        server.complete(&tab);
    }
    let crane = LockType::new("crane", "company").description("Lifts").wait_limit(HOUR);
    assert_eq!(types.get("crane").await, Ok(crane));
}

async fn a_second_edit_of_one_field_is_warned(db: &Database) {
    let (types, server) =
        (with_types(&db.open().await, &["crane"]).await, Server::on(&db.address()));
    let [first, second, same] = [(); 3].map(|()| form_at(&server, "/types/edit?id=crane"));
    server.complete(&first.with("wait", "1h").with("level", "company"));
    server.complete(&same.with("wait", "60m")).says("stays as it is");
    let warning = server.submit(&second.with("wait", "1s")).is(409, "wait limit to “1h”");
    assert_eq!(types.get("crane").await.unwrap().wait_limit, Some(HOUR));
    server.complete(&warning.form("/types/edit"));
    assert_eq!(types.get("crane").await, Ok(LockType::new("crane", "company").wait_limit(SECOND)));
}

async fn the_hierarchy_is_set_up_and_changed(db: &Database) {
    let (types, server) = (db.open().await.types(), Server::on(&db.address()));
    server.get("/types/new").is(200, "/types/levels");
    let path = server.get("/types").link("/types/levels");
    let levels = |text| form_at(&server, &path).with("levels", text);
    let other_tab = levels("region site");
    server.complete(&levels("tenant › company, site")).says("now tenant › company › site.");
    for (id, level) in [("crane", "site"), ("payment", "tenant")] {
        types.add(LockType::new(id, level)).await.unwrap();
    }
    for (text, status, cause) in [("company", 409, "needs a level"), ("a:b site", 400, "ASCII")] {
        assert_eq!(
            server.submit(&levels(text)).is(status, cause).form(&path).field("levels"),
            text
        );
    }
    let warning = server.submit(&other_tab).is(409, "to tenant › company › site");
    assert_eq!(types.levels().await.unwrap(), ["company", "site"]);
    server.complete(&warning.form(&path)).says("changed the scope of crane.");
    assert_eq!(types.levels().await.unwrap(), ["region", "site"]);
}

async fn a_copy_says_what_it_did(db: &Database) {
    let tenant = async |name| Store::options().tenant(name).open(&db.address()).await.unwrap();
    let source = with_types(&tenant("other").await, &["both", "gone", "new", "old"]).await;
    source.delete("gone").await.unwrap();
    let (types, server) =
        (with_types(&db.open().await, &["both", "old"]).await, Server::on(&db.address()));
    types.delete("old").await.unwrap();
    let copy = |from| form_at(&server, "/types/copy").with("from", from);

    let page = server.complete(&copy("other")).says("Copied from “other”: new.");
    let page = page.says("already has: both.").says("deleted here: old.");
    page.says("deleted there: gone.").lacks("hierarchy is now").lacks("another scope");

    source.set_levels(&["company", "site", "yard"]).await.unwrap();
    let page = server.complete(&copy("other")).says("No type was copied");
    page.says("hierarchy is now tenant › company › site › yard.");

    types.set_levels(&["site"]).await.unwrap();
    source.recover("gone").await.unwrap();
    let page = server.complete(&copy("other")).says("another scope here: gone.");
    page.says("here is tenant › site, and there tenant › company › site › yard.");

    let refused = server.submit(&copy("typo")).is(409, "has no lock types");
    assert_eq!(refused.form("/types/copy").field("from"), "typo");
}

async fn a_type_in_use_links_to_the_locks_in_the_way(db: &Database) {
    let (store, server) = (db.open().await, Server::on(&db.address()));
    let types = with_types(&store, &["crane"]).await;
    let name = types.name("crane", &[("company", "a"), ("site", "b")], None).await.unwrap();
    hold(&store, &name, "quay-7").await;
    for neighbour in ["big-crane/a", "crane0/a"] {
        hold(&store, neighbour, "elsewhere").await;
    }
    let refuse = |form: Form| {
        let page = server.submit(&form).is(409, "in use").is(409, "quay-7").lacks("elsewhere");
        assert_eq!(server.get(&page.link("/lock?")).names(), [&name]);
    };
    refuse(form_at(&server, "/types/edit?id=crane").with("level", "company"));
    refuse(form_at(&server, "/types/levels").with("levels", "site"));
    types.delete("crane").await.unwrap();
    refuse(form_at(&server, "/types/purge?id=crane"));
}
