//! A tenant's hierarchy and types as plain data, and the rules for changing them.

use std::collections::BTreeMap;

use super::lock_type::check_word;
use super::{LockType, TypeEdit, TypeError};
use crate::store::{KeyWriter, StoreError, StoreKey};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Catalogue {
    /// Rises with each change. It is 0 until there has been one.
    pub revision: i64,
    pub levels: Vec<String>,
    pub types: BTreeMap<String, LockType>,
}

impl Catalogue {
    pub fn get(&mut self, id: &str) -> Result<&mut LockType, TypeError> {
        self.types.get_mut(id).ok_or_else(|| TypeError::Unknown(id.into()))
    }

    pub fn live(&mut self, id: &str) -> Result<&mut LockType, TypeError> {
        Some(self.get(id)?).filter(|it| !it.is_deleted).ok_or_else(|| TypeError::Deleted(id.into()))
    }

    pub fn deleted(&mut self, id: &str) -> Result<&mut LockType, TypeError> {
        let deleted = Some(self.get(id)?).filter(|it| it.is_deleted);
        deleted.ok_or_else(|| TypeError::NotDeleted(id.into()))
    }

    /// The levels from the top down to the type's own.
    pub fn scope(&self, lock_type: &LockType) -> Result<&[String], TypeError> {
        let LockType { id, level, .. } = lock_type;
        match self.levels.iter().position(|known| known == level) {
            Some(depth) => Ok(&self.levels[..=depth]),
            None if level == LockType::TENANT => Ok(&[]),
            None => Err(TypeError::UnknownLevel { id: id.clone(), level: level.clone() }),
        }
    }

    /// The qualifier's marker ends the position, since no text is written as one.
    pub fn name(
        &self,
        lock_type: &LockType,
        position: &[(&str, &str)],
        qualifier: Option<&str>,
    ) -> Result<String, TypeError> {
        let value = |level: &String| {
            let mut given = position.iter().filter(|(name, _)| name == level);
            match (given.next(), given.next()) {
                (Some(&(_, value)), None) if !value.is_empty() => Ok(value),
                _ => Err(TypeError::Position(level.clone())),
            }
        };
        let values = self.scope(lock_type)?.iter().map(value).collect::<Result<Vec<_>, _>>()?;
        Ok(KeyWriter::name(&lock_type.id, |name| {
            values.iter().for_each(|value| value.write(name));
            qualifier.write(name);
        }))
    }

    pub fn check(&self) -> Result<(), TypeError> {
        for (depth, level) in self.levels.iter().enumerate() {
            check_word("a level's name", level)?;
            if level == LockType::TENANT || self.levels[..depth].contains(level) {
                let cause = format!("the hierarchy already has a level {level:?}");
                return Err(StoreError::Invalid(cause).into());
            }
        }
        for lock_type in self.types.values() {
            lock_type.check()?;
            self.scope(lock_type)?;
        }
        Ok(())
    }

    /// The ids whose locks have other names than they had `before`, or could be given others.
    pub fn rescoped<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = &'a String> {
        let is_rescoped = |old: &&LockType| {
            self.types.get(&old.id).is_none_or(|new| before.scope(old) != self.scope(new))
        };
        before.types.values().filter(is_rescoped).map(|lock_type| &lock_type.id)
    }

    pub fn set_levels(&mut self, levels: &[&str]) {
        self.levels = levels.iter().map(|&level| level.into()).collect();
    }

    pub fn declare(&mut self, levels: &[&str], built_in: &[LockType]) -> Result<(), TypeError> {
        // An older release, or another service, may know only the top of the hierarchy.
        if !self.levels.iter().take(levels.len()).eq(levels) {
            self.set_levels(levels);
        }
        for (index, declared) in built_in.iter().enumerate() {
            declared.check()?;
            if built_in[..index].iter().any(|earlier| earlier.id == declared.id) {
                return Err(TypeError::Exists(declared.id.clone()));
            }
            let stored = self.types.entry(declared.id.clone()).or_insert_with(|| declared.clone());
            stored.level.clone_from(&declared.level);
            (stored.is_built_in, stored.is_deleted) = (true, false);
        }
        Ok(())
    }

    pub fn add(&mut self, new: &LockType) -> Result<(), TypeError> {
        match self.types.get(&new.id) {
            Some(old) if old.is_deleted => Err(TypeError::Deleted(new.id.clone())),
            Some(_) => Err(TypeError::Exists(new.id.clone())),
            None => {
                let new = LockType { is_built_in: false, is_deleted: false, ..new.clone() };
                self.types.insert(new.id.clone(), new);
                Ok(())
            }
        }
    }

    pub fn edit(&mut self, id: &str, edit: TypeEdit) -> Result<(), TypeError> {
        let stored = self.live(id)?;
        if let Some(level) = edit.level.filter(|level| *level != stored.level) {
            if stored.is_built_in {
                return Err(TypeError::BuiltIn(id.into()));
            }
            stored.level = level;
        }
        if let Some(description) = edit.description {
            stored.description = description;
        }
        stored.wait_limit = edit.wait_limit.unwrap_or(stored.wait_limit);
        Ok(())
    }

    pub fn delete(&mut self, id: &str) -> Result<(), TypeError> {
        let stored = self.live(id)?;
        if stored.is_built_in {
            return Err(TypeError::BuiltIn(id.into()));
        }
        stored.is_deleted = true;
        Ok(())
    }
}
