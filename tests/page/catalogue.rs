//! The page of lock types.

use lockset::store::Store;
use lockset::store::types::LockType;

use crate::server::*;
use crate::support::*;

on_stores!(both: forms_change_the_catalogue, a_refused_form_comes_back_as_it_was_filled_in);

async fn forms_change_the_catalogue(db: &Database) {
    let (types, server) = (db.open().await.types(), Server::on(&db.address()));
    server.get("/types").is(200, "There are no lock types");
    let other = Store::options().tenant("other").open(&db.address()).await.unwrap();
    other.types().declare(&["site"], &[LockType::new("slot", "site")]).await.unwrap();
    server.post("/types/copy", "from=other").is(303, "done=copied");
    server.post("/types/copy", "from=other").is(303, "done=complete");
    server.post("/types/copy", "from=typo").is(409, "has no lock types");

    server.post("/types/new", "id=crane&description=&wait=none&level=tenant").is(303, "saved");
    server.post("/types/edit", "id=crane&description=%3Ci%3E&wait=1h&level=site").is(303, "saved");
    let crane = LockType::new("crane", "site").description("<i>").wait_limit(HOUR);
    assert_eq!(types.get("crane").await, Ok(crane));
    let list = server.get("/types");
    assert_eq!(list.names(), ["crane", "slot"]);
    let form = server.get(&list.link("/types/edit?")).is(200, "selected>site");
    assert!(!list.body.contains("<i>") && !form.body.contains("<i>"));

    for (action, is_deleted) in [("delete", true), ("recover", false), ("delete", true)] {
        server.post(&format!("/types/{action}"), "id=crane").is(303, "done=");
        assert_eq!(types.get("crane").await.unwrap().is_deleted, is_deleted);
    }
    let purge = server.get("/types").link("/types/purge?");
    server.get(&purge).is(200, "cannot be recovered");
    server.post(&purge, "id=crane").is(303, "done=purged");
    server.get(&purge).is(404, "no lock type");
}

async fn a_refused_form_comes_back_as_it_was_filled_in(db: &Database) {
    let (types, server) = (db.open().await.types(), Server::on(&db.address()));
    types.declare(&["site"], &[LockType::new("slot", "site")]).await.unwrap();
    let before = types.list().await;
    for (path, form, status, cause) in [
        ("/types/edit", "id=slot&wait=soon", 400, "a wait limit is a time"),
        ("/types/edit", "id=slot&wait=1s&level=tenant", 409, "is built in"),
        ("/types/new", "id=slot&wait=1s&level=site", 409, "already exists"),
        ("/types/new", "id=a+b&wait=1s&level=site", 400, "ASCII letters"),
    ] {
        let reply = server.post(path, &format!("{form}&description=typed"));
        reply.is(status, cause).is(status, "value=\"typed\"");
    }
    server.post("/types/delete", "id=slot").is(409, "is built in");
    assert_eq!(types.list().await, before);
}
