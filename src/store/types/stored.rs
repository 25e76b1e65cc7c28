//! Reads a catalogue, and writes a change to it unless someone else's came first.

use std::sync::Arc;

use parking_lot::Mutex;

use super::catalogue::Catalogue;
use super::lock_type::check_word;
use super::{LockType, LockTypes, TypeError, sql};
use crate::store::error::millis;
use crate::store::scope::mark_name;
use crate::store::statement::{Results, Row, Step, Value, last, step};
use crate::store::{Store, StoreError, schema};

pub(super) async fn read_all(store: &Store, tenant: &str) -> Result<Catalogue, StoreError> {
    let tenant = tenant.to_owned();
    let [rows] = last(store.read(move |_| vec![step!(sql::READ_ALL, &*tenant)]).await?);
    Ok(catalogue(&rows))
}

/// The catalogue with no type but this one.
pub(super) async fn read_one(store: &Store, id: &str) -> Result<Catalogue, StoreError> {
    if check_word("an id", id).is_err() {
        return Ok(Catalogue::default());
    }
    let id = id.to_owned();
    let [rows] = last(store.read(move |tenant| vec![step!(sql::READ_ONE, tenant, &*id)]).await?);
    Ok(catalogue(&rows))
}

pub(super) async fn revision(store: &Store) -> Result<u64, StoreError> {
    let store_id = store.0.id;
    let read = move |tenant: &str| {
        vec![step!(crate::store::sql::LATCH, store_id), step!(sql::READ_ONE, tenant, "")]
    };
    let [rows] = last(store.read(read).await?);
    Ok(catalogue(&rows).revision as u64)
}

/// Applies `change` to the latest revision, wholly or not at all.
pub(super) async fn change<T>(
    types: &LockTypes,
    change: impl Fn(&mut Catalogue) -> Result<T, TypeError>,
) -> Result<T, TypeError> {
    let LockTypes { store, revision } = types;
    loop {
        let before = read_all(store, store.tenant()).await?;
        if revision.is_some_and(|revision| revision != before.revision as u64) {
            return Err(TypeError::Changed);
        }
        let mut after = before.clone();
        let outcome = change(&mut after)?;
        if after == before {
            return Ok(outcome);
        }
        after.check()?;
        let rescoped: Vec<_> = after.rescoped(&before).cloned().collect();
        let (store_id, ids) = (store.0.id, rescoped.clone());
        let in_use = Arc::new(Mutex::new(None));
        let found = in_use.clone();
        // One transaction looks and writes, so that no grant comes in between.
        let written = store.read_then_write(
            move |tenant| uses(tenant, &ids),
            move |tenant, uses| {
                let mut found = found.lock();
                *found = first_in_use(store_id, tenant, &rescoped, &uses);
                if found.is_some() { Vec::new() } else { steps(tenant, &before, &after) }
            },
        );
        let [advanced] = last(written.await?);
        if let Some(id) = in_use.lock().take() {
            return Err(TypeError::InUse(id));
        }
        if !advanced.is_empty() {
            return Ok(outcome);
        }
    }
}

/// Marks come before holds: a transaction's row is visible by the time its mark is gone.
fn uses(tenant: &str, ids: &[String]) -> Vec<Step> {
    let holds = ids.iter().map(|id| step!(sql::IN_USE, tenant, &**id));
    [step!(crate::store::sql::READ_MARKS)].into_iter().chain(holds).collect()
}

fn first_in_use(store_id: i64, tenant: &str, ids: &[String], uses: &Results) -> Option<String> {
    let (marks, holds) = uses.split_first()?;
    let is_marked = |id| {
        let mark = schema::mark(store_id, tenant, &mark_name(id));
        marks.iter().any(|row| row.int(0) == mark)
    };
    let mut types = ids.iter().zip(holds);
    types.find(|(id, holds)| !holds.is_empty() || is_marked(id)).map(|(id, _)| id.clone())
}

fn catalogue(rows: &[Row]) -> Catalogue {
    let Some(first) = rows.first() else { return Catalogue::default() };
    let types = rows.iter().filter(|row| !row.text(2).is_empty()).map(|row| LockType {
        id: row.text(2).into(),
        description: row.text(3).into(),
        wait_limit: row.maybe_int(4).map(|_| row.millis(4)),
        level: row.text(5).into(),
        is_built_in: row.int(6) != 0,
        is_deleted: row.int(7) != 0,
    });
    Catalogue {
        revision: first.int(0),
        levels: first.text(1).split_terminator('/').map(String::from).collect(),
        types: types.map(|lock_type| (lock_type.id.clone(), lock_type)).collect(),
    }
}

/// The last step has a row if the change was made.
fn steps(tenant: &str, before: &Catalogue, after: &Catalogue) -> Vec<Step> {
    let revision = before.revision;
    let deletes =
        differing(before, after).map(|old| step!(sql::DELETE_TYPE, tenant, revision, &*old.id));
    let inserts = differing(after, before).map(|new| {
        step!(
            sql::INSERT_TYPE,
            tenant,
            revision,
            &*new.id,
            &*new.description,
            new.wait_limit.map_or(Value::Null, |limit| millis(limit).into()),
            &*new.level,
            i64::from(new.is_built_in),
            i64::from(new.is_deleted),
        )
    });
    let advance = step!(sql::ADVANCE, tenant, revision, &*after.levels.join("/"));
    [step!(sql::START, tenant)].into_iter().chain(deletes).chain(inserts).chain([advance]).collect()
}

fn differing<'a>(of: &'a Catalogue, from: &'a Catalogue) -> impl Iterator<Item = &'a LockType> {
    of.types.values().filter(|lock_type| from.types.get(&lock_type.id) != Some(lock_type))
}
