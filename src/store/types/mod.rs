//! Lock types: a stored catalogue that names locks and limits the wait for them.
//!
//! Start from [`Store::types`]. `docs/lock-types.md` has the rules.

mod catalogue;
mod copy;
mod error;
mod lock_type;
mod sql;
mod stored;

use std::time::Duration;

pub use copy::CopyReport;
pub use error::TypeError;
pub use lock_type::{LockType, TypeEdit};

use super::error::check_text;
use super::scope::Scope;
use super::{Store, StoreError, StoreGuard, StoreLock};
use catalogue::Catalogue;

/// A tenant's lock types. Nothing is cached, so an edit applies to the next lock in every process.
///
/// ```
/// use std::time::Duration;
/// use lockset::store::{Store, types::LockType};
///
/// # #[cfg(not(feature = "sqlite"))] fn main() {}
/// # #[cfg(feature = "sqlite")] #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("locks.db").display().to_string();
/// let types = Store::open(&path).await?.types();
/// let slot = LockType::new("slot", "site").wait_limit(Duration::from_secs(5));
/// types.declare(&["company", "site"], &[slot]).await?;
///
/// let north = types.lock("slot", &[("company", "acme"), ("site", "north")], Some("09:00")).await?;
/// let south = types.lock("slot", &[("company", "acme"), ("site", "south")], Some("09:00")).await?;
/// # Ok(()) }
/// ```
///
/// # Errors and cancel safety
///
/// Each method fails if the store does, or for a reason in [`TypeError`]. A change that fails or is
/// dropped has been made wholly or not at all.
#[derive(Clone, Debug)]
pub struct LockTypes {
    store: Store,
    /// The only revision that it may change.
    revision: Option<u64>,
}

impl Store {
    /// This tenant's lock types.
    pub fn types(&self) -> LockTypes {
        LockTypes { store: self.clone(), revision: None }
    }
}

impl LockTypes {
    /// Takes a lock of this type, waiting no longer than the type's limit.
    ///
    /// `position` gives the caller's value for each level, of which those down to the type's own
    /// count. Locks with different qualifiers, or one with and one without, do not conflict.
    pub async fn lock(
        &self,
        id: &str,
        position: &[(&str, &str)],
        qualifier: Option<&str>,
    ) -> Result<StoreGuard, TypeError> {
        loop {
            match self.request(id, position, qualifier).await?.await {
                Err(StoreError::ScopeChanged) => {}
                granted => return Ok(granted?),
            }
        }
    }

    /// The request that [`lock`](Self::lock) makes, to give it an owner, a fixed time or a transaction.
    /// It fails with [`StoreError::ScopeChanged`] if the type's scope changes before it is granted.
    pub async fn request(
        &self,
        id: &str,
        position: &[(&str, &str)],
        qualifier: Option<&str>,
    ) -> Result<StoreLock, TypeError> {
        let (name, limit, scope) = self.resolve(id, position, qualifier).await?;
        let mut request = self.store.lock(name).max_wait(limit.unwrap_or(Duration::MAX));
        request.scopes = vec![scope];
        Ok(request)
    }

    /// The name that [`lock`](Self::lock) takes, as in [`Store::check`] and [`Store::unlock`].
    pub async fn name(
        &self,
        id: &str,
        position: &[(&str, &str)],
        qualifier: Option<&str>,
    ) -> Result<String, TypeError> {
        Ok(self.resolve(id, position, qualifier).await?.0)
    }

    async fn resolve(
        &self,
        id: &str,
        position: &[(&str, &str)],
        qualifier: Option<&str>,
    ) -> Result<(String, Option<Duration>, Scope), TypeError> {
        let mut catalogue = stored::read_one(&self.store, id).await?;
        let lock_type = catalogue.live(id)?.clone();
        let name = catalogue.name(&lock_type, position, qualifier)?;
        check_text("name", &name)?;
        Ok((name, lock_type.wait_limit, Scope::of_type(id, catalogue.scope(&lock_type)?)))
    }

    /// Names the hierarchy, from the top down, and the built-in types. Call it at every start.
    ///
    /// A type that is already stored takes the declared level, and keeps its description and wait
    /// limit. Other types stay, and so do stored levels that continue the declared ones.
    pub async fn declare(&self, levels: &[&str], built_in: &[LockType]) -> Result<(), TypeError> {
        stored::change(self, |catalogue| catalogue.declare(levels, built_in)).await
    }

    /// A number that rises with each change to this tenant's types or hierarchy.
    ///
    /// On PostgreSQL it waits for a change that is being committed. So if it is the same after a
    /// change has lost its connection, that change was not made.
    pub async fn revision(&self) -> Result<u64, TypeError> {
        Ok(stored::revision(&self.store).await?)
    }

    /// A handle whose changes fail with [`TypeError::Changed`] unless the catalogue is still at
    /// this [revision](Self::revision). Use it for a change that depends on what you have read.
    #[must_use]
    pub fn at_revision(&self, revision: u64) -> Self {
        Self { store: self.store.clone(), revision: Some(revision) }
    }

    /// Makes a built-in type an ordinary one, which can be deleted.
    pub async fn retire(&self, id: &str) -> Result<(), TypeError> {
        stored::change(self, |catalogue| catalogue.get(id).map(|it| it.is_built_in = false)).await
    }

    /// The hierarchy from the top down, without [`LockType::TENANT`].
    pub async fn levels(&self) -> Result<Vec<String>, TypeError> {
        Ok(stored::read_all(&self.store, self.store.tenant()).await?.levels)
    }

    /// Replaces the hierarchy. It must keep every level that a type has.
    pub async fn set_levels(&self, levels: &[&str]) -> Result<(), TypeError> {
        let set = |catalogue: &mut Catalogue| {
            catalogue.set_levels(levels);
            Ok(())
        };
        stored::change(self, set).await
    }

    /// Every type, deleted or not, in the order of their ids.
    pub async fn list(&self) -> Result<Vec<LockType>, TypeError> {
        Ok(stored::read_all(&self.store, self.store.tenant()).await?.types.into_values().collect())
    }

    /// One type, deleted or not.
    pub async fn get(&self, id: &str) -> Result<LockType, TypeError> {
        stored::read_one(&self.store, id).await?.get(id).cloned()
    }

    /// Adds an ordinary type.
    pub async fn add(&self, lock_type: LockType) -> Result<(), TypeError> {
        stored::change(self, |catalogue| catalogue.add(&lock_type)).await
    }

    /// Changes a type. A request that is already waiting keeps the limit that it began with.
    pub async fn edit(&self, id: &str, edit: TypeEdit) -> Result<(), TypeError> {
        stored::change(self, |catalogue| catalogue.edit(id, edit.clone())).await
    }

    /// Refuses further locks of an ordinary type. Those that are held stay held.
    pub async fn delete(&self, id: &str) -> Result<(), TypeError> {
        stored::change(self, |catalogue| catalogue.delete(id)).await
    }

    /// Brings a deleted type back as it was.
    pub async fn recover(&self, id: &str) -> Result<(), TypeError> {
        stored::change(self, |catalogue| catalogue.deleted(id).map(|it| it.is_deleted = false))
            .await
    }

    /// Removes a deleted type for good, and frees its id. None of its locks may be in use.
    pub async fn purge(&self, id: &str) -> Result<(), TypeError> {
        let purge = |catalogue: &mut Catalogue| {
            catalogue.deleted(id)?;
            catalogue.types.remove(id);
            Ok(())
        };
        stored::change(self, purge).await
    }

    /// Copies these types from another tenant as ordinary types, or all that are not deleted if
    /// `ids` is empty. It passes over ids that this tenant has, and returns those that it copied.
    ///
    /// If the other's hierarchy continues this tenant's, or this has none, that is copied too.
    pub async fn copy_from(&self, tenant: &str, ids: &[&str]) -> Result<Vec<String>, TypeError> {
        Ok(self.copy_with_report(tenant, ids).await?.copied)
    }

    /// As [`copy_from`](Self::copy_from), and also says what it passed over and what became of the scopes.
    pub async fn copy_with_report(
        &self,
        tenant: &str,
        ids: &[&str],
    ) -> Result<CopyReport, TypeError> {
        check_text("tenant", tenant)?;
        let mut source = stored::read_all(&self.store, tenant).await?;
        let types: Vec<_> = match ids {
            [] => source.types.values().cloned().collect(),
            ids => ids.iter().map(|id| source.live(id).cloned()).collect::<Result<_, _>>()?,
        };
        if types.iter().all(|it| it.is_deleted) {
            return Err(TypeError::NothingToCopy(tenant.into()));
        }
        stored::change(self, |catalogue| Ok(catalogue.copy(&source, &types))).await
    }
}

/// The manual's example is compiled as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/lock-types.md")]
struct Manual;
