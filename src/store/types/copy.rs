//! Copying types from one tenant's catalogue to another's.

use super::catalogue::Catalogue;
use super::{LockType, TypeError};

/// What [`LockTypes::copy_with_report`](super::LockTypes::copy_with_report) did. Types are given by id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CopyReport {
    /// The types that were copied.
    pub copied: Vec<String>,
    /// Those of them that have other levels above them here than in the source.
    pub rescoped: Vec<String>,
    /// Passed over, since this tenant has a type with the id.
    pub existing: Vec<String>,
    /// Passed over, since this tenant has a deleted type with the id.
    pub deleted_here: Vec<String>,
    /// Passed over, since they are deleted in the source.
    pub deleted_there: Vec<String>,
    /// Whether this tenant took the source's hierarchy, which continues the one that it had.
    pub has_new_levels: bool,
    /// This tenant's hierarchy after the copy.
    pub levels: Vec<String>,
    /// The source's hierarchy.
    pub source_levels: Vec<String>,
}

impl Catalogue {
    /// Adds those of the source's `types` that are not deleted and whose ids are free.
    pub fn copy(&mut self, source: &Self, types: &[LockType]) -> CopyReport {
        let has_new_levels =
            source.levels != self.levels && source.levels.starts_with(&self.levels);
        if has_new_levels {
            self.levels.clone_from(&source.levels);
        }
        let (levels, source_levels) = (self.levels.clone(), source.levels.clone());
        let mut report = CopyReport { has_new_levels, levels, source_levels, ..<_>::default() };
        for new in types {
            let list = match (!new.is_deleted).then(|| self.add(new)) {
                None => &mut report.deleted_there,
                Some(Err(TypeError::Deleted(_))) => &mut report.deleted_here,
                Some(Err(_)) => &mut report.existing,
                Some(Ok(())) => {
                    if self.scope(new) != source.scope(new) {
                        report.rescoped.push(new.id.clone());
                    }
                    &mut report.copied
                }
            };
            list.push(new.id.clone());
        }
        report
    }
}
