//! Checks that a lock type still has the scope from which a name was made.
//!
//! A type's names from before and after a change of its scope do not exclude each other. So no
//! change is made while the type has a hold, and each hold checks that none was made before it.

use super::error::StoreError;
use super::statement::{Results, Row, Sql, Step, both, step};

const READ: Sql = both(
    "SELECT c.levels, t.level FROM lockset_catalogues c JOIN lockset_types t ON t.tenant = c.tenant
        WHERE c.tenant = $1 AND t.id = $2",
);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scope {
    pub type_id: String,
    levels: Levels,
}

/// What is known of the levels from the top down to the type's own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Levels {
    Named(Vec<String>),
    /// A bare name shows only how many there were. It may also not be a type's name at all.
    Counted(usize),
}

impl Scope {
    pub fn of_type(id: &str, levels: &[String]) -> Self {
        Self { type_id: id.into(), levels: Levels::Named(levels.into()) }
    }

    /// The scopes of those names that have the form of a type's.
    pub fn of_names(names: &[String]) -> Vec<Self> {
        let of_name = |name: &String| {
            let unqualified = name.strip_suffix("/%-");
            let position = unqualified.or_else(|| name.rsplit_once('/')?.0.strip_suffix("/%+"))?;
            let mut parts = position.split('/');
            Some(Self { type_id: parts.next()?.into(), levels: Levels::Counted(parts.count()) })
        };
        let mut scopes: Vec<_> = names.iter().filter_map(of_name).collect();
        scopes.sort_unstable();
        scopes.dedup();
        scopes
    }

    pub fn reads(scopes: &[Self], tenant: &str) -> Vec<Step> {
        scopes.iter().map(|scope| step!(READ, tenant, &*scope.type_id)).collect()
    }

    /// `stored` are the results of [`reads`](Self::reads).
    pub fn check(scopes: &[Self], stored: &Results) -> Result<(), StoreError> {
        let are_current = scopes.iter().zip(stored).all(|(scope, rows)| scope.is_current(rows));
        are_current.then_some(()).ok_or(StoreError::ScopeChanged)
    }

    fn is_current(&self, rows: &[Row]) -> bool {
        let Some(row) = rows.first() else { return matches!(self.levels, Levels::Counted(_)) };
        let hierarchy = row.text(0).split('/');
        // The one level that is not in the hierarchy is the tenant, above it.
        let depth = hierarchy.clone().position(|level| level == row.text(1)).map_or(0, |at| at + 1);
        match &self.levels {
            Levels::Named(levels) => hierarchy.take(depth).eq(levels),
            Levels::Counted(count) => *count == depth,
        }
    }
}

/// What an open transaction marks beside a lock of this type. No lock's name has a NUL.
pub(super) fn mark_name(type_id: &str) -> String {
    format!("\0{type_id}")
}
