//! Which locks conflict, and how long they wait.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::Duration;

use lockset::store::StoreError;
use lockset::store::types::{LockType, LockTypes, TypeEdit, TypeError};

use crate::support::*;
use crate::{at, declared};

on_stores!(both:
    a_type_conflicts_within_its_level_and_not_between,
    a_qualifier_narrows_the_lock,
    different_requests_never_share_a_name,
    an_edited_wait_limit_applies_to_the_next_lock_of_another_process,
    a_position_needs_one_value_for_each_level_that_counts,
    a_deleted_type_keeps_its_holds_and_grants_no_more,
    a_scope_does_not_change_under_a_hold,
    a_request_from_before_a_change_of_scope_is_refused,
    a_name_from_before_a_change_of_level_is_refused,
    locks_exclude_each_other_while_their_scope_keeps_changing;
    sqlite:
    a_transaction_is_refused_a_request_from_before_a_change_of_scope;
    postgres:
    a_scope_does_not_change_under_an_open_transaction
);

const BUSY: TypeError = TypeError::Store(StoreError::Busy);

async fn is_busy(types: &LockTypes, id: &str, at: &[(&str, &str)], part: Option<&str>) -> bool {
    match types.lock(id, at, part).await {
        Err(BUSY) => true,
        taken => !taken.unwrap().unlock().await.unwrap(),
    }
}

async fn a_type_conflicts_within_its_level_and_not_between(db: &Database) {
    let (ours, theirs) = (declared(&db.open().await).await, db.open().await.types());
    let others = [at("a", "n", "1"), at("a", "n", "2"), at("a", "s", "1"), at("b", "n", "1")];
    for (level, conflicts) in [("yard", 1), ("site", 2), ("company", 3), ("tenant", 4)] {
        ours.add(LockType::new(level, level).wait_limit(Duration::ZERO)).await.unwrap();
        let _held = ours.lock(level, &others[0], None).await.unwrap();
        for (index, other) in others.iter().enumerate() {
            assert_eq!(is_busy(&theirs, level, other, None).await, index < conflicts, "{level}");
        }
    }
}

async fn a_qualifier_narrows_the_lock(db: &Database) {
    let (types, here) = (declared(&db.open().await).await, at("a", "n", "1"));
    let _held = types.lock("slot", &here, Some("9")).await.unwrap();
    for (qualifier, busy) in [(Some("9"), true), (Some("10"), false), (None, false)] {
        assert_eq!(is_busy(&types, "slot", &here, qualifier).await, busy);
    }
}

async fn different_requests_never_share_a_name(db: &Database) {
    let types = declared(&db.open().await).await;
    types.add(LockType::new("t", "tenant")).await.unwrap();
    let texts = ["a", "A", "a/a", "a%2Fa", "%-", "%+", "/", "\0"];
    let qualifiers = texts.map(Some).into_iter().chain([None, Some("")]);
    let mut seen = HashMap::new();
    for (level, companies, sites) in [("tenant", 1, 1), ("company", 8, 1), ("site", 8, 8)] {
        types.edit("t", TypeEdit { level: Some(level.into()), ..<_>::default() }).await.unwrap();
        for (company, site) in (0..companies * sites).map(|n| (texts[n % 8], texts[n / 8])) {
            for qualifier in qualifiers.clone() {
                let name = types.name("t", &at(company, site, "1"), qualifier).await.unwrap();
                assert_eq!(seen.insert(name, (level, company, site, qualifier)), None);
            }
        }
    }
    // Processes of different releases must agree on these.
    let here = at("a/b", "n", "1");
    assert_eq!(types.name("slot", &here, Some("9%")).await.unwrap(), "slot/a%2Fb/n/%+/9%25");
    assert_eq!(types.name("slot", &here, None).await.unwrap(), "slot/a%2Fb/n/%-");
}

async fn an_edited_wait_limit_applies_to_the_next_lock_of_another_process(db: &Database) {
    let (store, operator) = db.open_two().await;
    let (types, here) = (declared(&store).await, at("a", "n", "1"));
    let limit = async |limit| {
        let edit = TypeEdit { wait_limit: Some(limit), ..<_>::default() };
        operator.types().edit("slot", edit).await.unwrap();
    };
    let held = types.lock("slot", &here, None).await.unwrap();
    assert!(is_busy(&types, "slot", &here, None).await);

    let name = types.name("slot", &here, None).await.unwrap();
    let mut waiters = Vec::new();
    for long in [Some(HOUR), None] {
        limit(long).await;
        waiters.push(spawn(types.request("slot", &here, None).await.unwrap()));
        until_queued(&store, &name, waiters.len()).await;
    }
    limit(Some(MOMENT)).await;
    assert!(is_busy(&types, "slot", &here, None).await);
    drop(held);
    for waiter in waiters {
        assert_eq!(waiter.await.unwrap().unwrap().unlock().await, Ok(true));
    }
}

async fn a_position_needs_one_value_for_each_level_that_counts(db: &Database) {
    let types = declared(&db.open().await).await;
    let company = ("company", "a");
    for wrong in
        [&[company][..], &[company, ("site", "")], &[company, ("site", "n"), ("site", "s")]]
    {
        assert_eq!(types.name("slot", wrong, None).await, Err(TypeError::Position("site".into())));
    }
    let reversed = types.name("slot", &[("site", "n"), company], None).await.unwrap();
    assert_eq!(types.name("slot", &at("a", "n", ""), None).await, Ok(reversed));
    let long = types.name("slot", &at("a", "n", "1"), Some(&"x".repeat(1024))).await;
    assert!(matches!(long, Err(TypeError::Store(StoreError::Invalid(_)))));
    for id in ["other", "", "\0"] {
        assert_eq!(types.name(id, &[], None).await, Err(TypeError::Unknown(id.into())));
    }
}

async fn a_deleted_type_keeps_its_holds_and_grants_no_more(db: &Database) {
    let types = db.open().await.types();
    types.add(LockType::new("t", "tenant").wait_limit(Duration::ZERO)).await.unwrap();
    let _held = types.lock("t", &[], None).await.unwrap();
    types.delete("t").await.unwrap();
    assert_eq!(types.lock("t", &[], Some("x")).await.unwrap_err(), TypeError::Deleted("t".into()));
    assert_eq!(types.purge("t").await, Err(TypeError::InUse("t".into())));
    types.recover("t").await.unwrap();
    assert!(is_busy(&types, "t", &[], None).await);
}

async fn a_scope_does_not_change_under_a_hold(db: &Database) {
    let store = db.open().await;
    let types = declared(&store).await;
    types.add(LockType::new("t", "site")).await.unwrap();
    let _neighbours = store.lock_all(["t", "t.x/a", "t0/a"]).await.unwrap();
    let held = types.lock("t", &at("a", "n", "1"), None).await.unwrap();

    let in_use = Err(TypeError::InUse("t".into()));
    let to_yard = TypeEdit { level: Some("yard".into()), ..<_>::default() };
    assert_eq!(types.edit("t", to_yard.clone()).await, in_use);
    assert_eq!(types.set_levels(&["company", "region", "site"]).await, in_use);
    assert_eq!(types.declare(&[], &[LockType::new("t", "yard")]).await, in_use);
    types.set_levels(&["company", "site", "yard", "row"]).await.unwrap();
    held.unlock().await.unwrap();
    types.edit("t", to_yard).await.unwrap();
}

fn to_level(level: &str) -> TypeEdit {
    TypeEdit { level: Some(level.into()), ..<_>::default() }
}

async fn a_request_from_before_a_change_of_scope_is_refused(db: &Database) {
    let (store, here) = (db.open().await, at("a", "n", "1"));
    let types = declared(&store).await;
    types.add(LockType::new("t", "site")).await.unwrap();
    let request = async || types.request("t", &here, None).await.unwrap();

    let stale = request().await;
    types.edit("t", to_level("company")).await.unwrap();
    assert_eq!(stale.for_fixed_time(HOUR).await, Err(StoreError::ScopeChanged));
    let stale = request().await;
    types.set_levels(&["yard", "company", "site"]).await.unwrap();
    assert_eq!(stale.await.unwrap_err(), StoreError::ScopeChanged);
    // The type keeps its depth, and has another level above it.
    let stale = request().await;
    types.set_levels(&["site", "company"]).await.unwrap();
    assert_eq!(stale.await.unwrap_err(), StoreError::ScopeChanged);

    let current = request().await;
    types.set_levels(&["site", "company", "row"]).await.unwrap();
    assert_eq!(current.await.unwrap().unlock().await, Ok(true));
    assert!(held_names(&store).await.is_empty());
}

async fn a_name_from_before_a_change_of_level_is_refused(db: &Database) {
    let store = db.open().await;
    let types = declared(&store).await;
    types.add(LockType::new("t", "site")).await.unwrap();
    let name = async |qualifier| types.name("t", &at("a", "n", "1"), qualifier).await.unwrap();
    let stale = [name(None).await, name(Some("9")).await];
    types.edit("t", to_level("company")).await.unwrap();
    for name in stale {
        assert_eq!(store.lock(name).await.unwrap_err(), StoreError::ScopeChanged);
    }
    for name in [&name(None).await, &name(Some("9")).await, "t/a/n", "no-type/a/%-"] {
        assert!(is_free(&store, name).await);
    }
}

async fn locks_exclude_each_other_while_their_scope_keeps_changing(db: &Database) {
    let operator = declared(&db.open().await).await;
    operator.add(LockType::new("t", "site")).await.unwrap();
    let is_held = Cell::new(false);
    let take_turns = async |types: LockTypes| {
        loop {
            let guard = types.lock("t", &at("a", "n", "1"), None).await.unwrap();
            assert!(!is_held.replace(true), "there are two holders");
            tokio::time::sleep(Duration::from_millis(5)).await;
            is_held.set(false);
            guard.unlock().await.unwrap();
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
        }
    };
    let change = async {
        for level in ["yard", "site"].into_iter().cycle().take(100) {
            until(async || operator.edit("t", to_level(level)).await.is_ok()).await;
        }
    };
    let (a, b) = db.open_two().await;
    tokio::select! {
        () = change => {}
        () = take_turns(a.types()) => {}
        () = take_turns(b.types()) => {}
    }
}

#[cfg(feature = "sqlite")]
async fn a_transaction_is_refused_a_request_from_before_a_change_of_scope(db: &Database) {
    let store = db.open().await;
    let types = declared(&store).await;
    types.add(LockType::new("t", "site")).await.unwrap();
    let stale = types.request("t", &at("a", "n", "1"), None).await.unwrap();
    types.edit("t", to_level("company")).await.unwrap();
    let mut connection = db.connection();
    let transaction = connection.transaction().unwrap();
    assert_eq!(stale.for_fixed_time_in(&transaction, HOUR).await, Err(StoreError::ScopeChanged));
}

#[cfg(feature = "postgres")]
async fn a_scope_does_not_change_under_an_open_transaction(db: &Database) {
    let (types, mut client) = (declared(&db.open().await).await, db.client().await);
    types.add(LockType::new("t", "site")).await.unwrap();
    let transaction = client.transaction().await.unwrap();
    let request = types.request("t", &at("a", "n", "1"), None).await.unwrap();
    request.until_end_of(&transaction).await.unwrap();
    assert_eq!(types.edit("t", to_level("company")).await, Err(TypeError::InUse("t".into())));
    transaction.commit().await.unwrap();
    types.edit("t", to_level("company")).await.unwrap();
}
