//! Reads a catalogue, and writes a change to it unless someone else's came first.

use super::catalogue::Catalogue;
use super::lock_type::check_word;
use super::{LockType, TypeError, sql};
use crate::store::db::{Row, Step, Value, last, step};
use crate::store::error::millis;
use crate::store::{Store, StoreError};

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

/// Applies `change` to the latest revision, wholly or not at all.
pub(super) async fn change<T>(
    store: &Store,
    change: impl Fn(&mut Catalogue) -> Result<T, TypeError>,
) -> Result<T, TypeError> {
    loop {
        let before = read_all(store, store.tenant()).await?;
        let mut after = before.clone();
        let outcome = change(&mut after)?;
        if after == before {
            return Ok(outcome);
        }
        after.check()?;
        for id in after.rescoped(&before).cloned().collect::<Vec<_>>() {
            let error = TypeError::InUse(id.clone());
            let in_use = store.read(move |tenant| vec![step!(sql::IN_USE, tenant, &*id)]);
            if in_use.await?.iter().any(|rows| !rows.is_empty()) {
                return Err(error);
            }
        }
        let [advanced] = last(store.write(move |tenant| steps(tenant, &before, &after)).await?);
        if !advanced.is_empty() {
            return Ok(outcome);
        }
    }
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
