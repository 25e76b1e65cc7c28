//! Declaring, editing, deleting and copying types.

use futures::future::join_all;
use lockset::store::types::{LockType, LockTypes, TypeEdit, TypeError};
use lockset::store::{Store, StoreError};

use crate::support::*;
use crate::{LEVELS, declared};

on_stores!(both:
    edits_of_a_built_in_type_survive_a_restart,
    a_built_in_type_is_neither_deleted_nor_moved_until_retired,
    an_ordinary_type_is_deleted_recovered_and_purged,
    declaring_claims_a_deleted_id_and_keeps_the_rest,
    what_cannot_be_stored_changes_nothing,
    copying_adds_what_is_missing_as_ordinary_types,
    a_change_at_an_old_revision_is_refused,
    changes_made_at_once_are_all_kept,
    version_1_opens_with_its_types;
    postgres: the_revision_waits_for_a_change_that_is_being_committed
);

async fn ids(types: &LockTypes) -> Vec<String> {
    types.list().await.unwrap().into_iter().map(|it| it.id).collect()
}

async fn edits_of_a_built_in_type_survive_a_restart(db: &Database) {
    let edit =
        TypeEdit { description: Some("Ünï".into()), wait_limit: Some(None), ..<_>::default() };
    declared(&db.open().await).await.edit("slot", edit).await.unwrap();
    let slot = declared(&db.open().await).await.get("slot").await.unwrap();
    assert_eq!((&*slot.description, slot.wait_limit, slot.is_built_in), ("Ünï", None, true));
}

async fn a_built_in_type_is_neither_deleted_nor_moved_until_retired(db: &Database) {
    let types = declared(&db.open().await).await;
    let to = |level: &str| TypeEdit { level: Some(level.into()), ..<_>::default() };
    assert_eq!(types.delete("slot").await, Err(TypeError::BuiltIn("slot".into())));
    assert_eq!(types.purge("slot").await, Err(TypeError::NotDeleted("slot".into())));
    assert_eq!(types.edit("slot", to("yard")).await, Err(TypeError::BuiltIn("slot".into())));
    types.edit("slot", to("site")).await.unwrap();
    types.retire("slot").await.unwrap();
    types.delete("slot").await.unwrap();
}

async fn an_ordinary_type_is_deleted_recovered_and_purged(db: &Database) {
    let types = declared(&db.open().await).await;
    let crane = LockType::new("crane", "yard").description("A crane").wait_limit(HOUR);
    let deleted = Err(TypeError::Deleted("crane".into()));
    types.add(crane.clone()).await.unwrap();
    assert_eq!(types.add(crane.clone()).await, Err(TypeError::Exists("crane".into())));
    assert_eq!(types.recover("crane").await, Err(TypeError::NotDeleted("crane".into())));

    types.delete("crane").await.unwrap();
    assert!(types.get("crane").await.unwrap().is_deleted);
    assert_eq!(types.add(crane.clone()).await, deleted);
    assert_eq!(types.edit("crane", TypeEdit::default()).await, deleted);
    types.recover("crane").await.unwrap();
    assert_eq!(types.get("crane").await, Ok(crane.clone()));

    types.delete("crane").await.unwrap();
    types.purge("crane").await.unwrap();
    assert_eq!(types.recover("crane").await, Err(TypeError::Unknown("crane".into())));
    types.add(crane).await.unwrap();
}

async fn declaring_claims_a_deleted_id_and_keeps_the_rest(db: &Database) {
    let types = declared(&db.open().await).await;
    types.add(LockType::new("crane", "yard")).await.unwrap();
    types.delete("crane").await.unwrap();
    types.declare(&["company"], &[LockType::new("crane", "company")]).await.unwrap();
    let crane = types.get("crane").await.unwrap();
    assert_eq!((&*crane.level, crane.is_built_in, crane.is_deleted), ("company", true, false));
    assert!(types.get("slot").await.unwrap().is_built_in);
    assert_eq!(types.levels().await.unwrap(), LEVELS);
}

async fn what_cannot_be_stored_changes_nothing(db: &Database) {
    let types = declared(&db.open().await).await;
    let before = types.list().await.unwrap();
    let is_invalid = |done| matches!(done, Err(TypeError::Store(StoreError::Invalid(_))));
    for id in ["", "a/b", "a b", "é", &"x".repeat(65)] {
        assert!(is_invalid(types.add(LockType::new(id, "site")).await), "{id}");
    }
    for text in ["a\nb", "\0", &"x".repeat(1025)] {
        assert!(is_invalid(types.add(LockType::new("t", "site").description(text)).await));
    }
    for level in ["site", "tenant", "a/b", ""] {
        assert!(is_invalid(types.set_levels(&["site", level]).await), "{level}");
    }
    let lacks =
        |id: &str, level: &str| TypeError::UnknownLevel { id: id.into(), level: level.into() };
    assert_eq!(types.set_levels(&["company"]).await, Err(lacks("slot", "site")));
    let [good, bad] = [LockType::new("good", "site"), LockType::new("bad", "berth")];
    assert_eq!(types.declare(&LEVELS, &[good.clone(), bad]).await, Err(lacks("bad", "berth")));
    let twice = types.declare(&LEVELS, &[good.clone(), good]).await;
    assert_eq!(twice, Err(TypeError::Exists("good".into())));
    assert_eq!(types.list().await, Ok(before));
    assert_eq!(types.levels().await.unwrap(), LEVELS);
}

async fn copying_adds_what_is_missing_as_ordinary_types(db: &Database) {
    let source = declared(&db.open().await).await;
    for id in ["gone", "mine", "crane"] {
        source.add(LockType::new(id, "yard")).await.unwrap();
    }
    source.delete("gone").await.unwrap();
    let tenant = async |name| Store::options().tenant(name).open(&db.address()).await.unwrap();

    let types = tenant("second").await.types();
    types.add(LockType::new("mine", "tenant")).await.unwrap();
    assert_eq!(types.copy_from("default", &["crane"]).await.unwrap(), ["crane"]);
    assert_eq!(types.copy_from("default", &[]).await.unwrap(), ["slot"]);
    assert_eq!(types.copy_from("default", &["gone"]).await, Err(TypeError::Deleted("gone".into())));
    assert_eq!(types.copy_from("typo", &[]).await, Err(TypeError::NothingToCopy("typo".into())));
    assert_eq!(types.get("mine").await.unwrap().level, "tenant");
    assert_eq!(types.get("slot").await.unwrap().description, "A slot");
    types.delete("slot").await.unwrap();
    assert!(!source.get("slot").await.unwrap().is_deleted);

    let unlike = tenant("third").await.types();
    unlike.set_levels(&["site"]).await.unwrap();
    assert!(matches!(unlike.copy_from("default", &[]).await, Err(TypeError::UnknownLevel { .. })));
    assert!(ids(&unlike).await.is_empty());
}

async fn a_change_at_an_old_revision_is_refused(db: &Database) {
    let types = declared(&db.open().await).await;
    let read = types.at_revision(types.revision().await.unwrap());
    read.add(LockType::new("first", "site")).await.unwrap();
    assert_eq!(read.add(LockType::new("second", "site")).await, Err(TypeError::Changed));
    assert_eq!(ids(&read).await, ["first", "slot"]);
}

#[cfg(feature = "postgres")]
async fn the_revision_waits_for_a_change_that_is_being_committed(db: &Database) {
    let (types, writer) = (declared(&db.open().await).await, db.client().await);
    let change = "BEGIN; SELECT pg_advisory_xact_lock(1819239275, id::int) FROM lockset_meta;
        UPDATE lockset_catalogues SET revision = 7";
    writer.batch_execute(change).await.unwrap();
    let commit = async {
        tokio::time::sleep(MOMENT).await;
        writer.batch_execute("COMMIT").await.unwrap();
    };
    assert_eq!(tokio::join!(types.revision(), commit).0, Ok(7));
}

async fn changes_made_at_once_are_all_kept(db: &Database) {
    let stores = join_all((0..6).map(|_| db.open())).await;
    let work = stores.iter().enumerate().map(async |(index, store)| {
        let types = declared(store).await;
        types.add(LockType::new(index.to_string(), "site")).await.unwrap();
        types.add(LockType::new("once", "site")).await.is_ok()
    });
    assert_eq!(join_all(work).await.into_iter().filter(|&won| won).count(), 1);
    assert_eq!(ids(&stores[0].types()).await, ["0", "1", "2", "3", "4", "5", "once", "slot"]);
}

async fn version_1_opens_with_its_types(db: &Database) {
    db.execute(include_str!("../store/version_1.sql")).await;
    let types = db.open().await.types();
    let mut slot = LockType::new("slot", "site").description("A slot").wait_limit(5 * SECOND);
    slot.is_built_in = true;
    assert_eq!(types.list().await.unwrap(), [slot]);
    assert_eq!(types.levels().await.unwrap(), ["company", "site"]);
}
