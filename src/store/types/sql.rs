//! The catalogue's statements.

use crate::store::statement::{Sql, both};

/// One statement, so that the levels and the types are of one revision.
macro_rules! read {
    ($condition:literal) => {
        both(concat!(
            "SELECT c.revision, c.levels, t.id, t.description, t.wait_ms, t.level, t.built_in, t.deleted
            FROM lockset_catalogues c LEFT JOIN lockset_types t ON t.tenant = c.tenant",
            $condition,
            " WHERE c.tenant = $1"
        ))
    };
}
pub(super) const READ_ALL: Sql = read!("");
pub(super) const READ_ONE: Sql = read!(" AND t.id = $2");

/// Has a row if a name of type `$2` is held or waited for. `0` is the character after `/`.
pub(super) const IN_USE: Sql = both(
    "SELECT h.token FROM lockset_holds h LEFT JOIN lockset_sessions s ON s.id = h.session
        WHERE h.tenant = $1 AND h.name > $2 || '/' AND h.name < $2 || '0'
        AND COALESCE(h.expires_at, s.expires_at) > {now}
    UNION ALL SELECT w.ticket FROM lockset_waits w JOIN lockset_sessions s ON s.id = w.session
        WHERE w.tenant = $1 AND w.name > $2 || '/' AND w.name < $2 || '0' AND s.expires_at > {now}
    LIMIT 1",
);

// Each of these does nothing unless the catalogue is still at revision `$2`.
pub(super) const DELETE_TYPE: Sql = both(
    "DELETE FROM lockset_types WHERE tenant = $1 AND id = $3
        AND EXISTS (SELECT 1 FROM lockset_catalogues WHERE tenant = $1 AND revision = $2)",
);
pub(super) const INSERT_TYPE: Sql = both(
    "INSERT INTO lockset_types SELECT tenant, $3, $4, $5, $6, $7, $8
        FROM lockset_catalogues WHERE tenant = $1 AND revision = $2",
);
pub(super) const ADVANCE: Sql = both(
    "UPDATE lockset_catalogues SET revision = revision + 1, levels = $3
        WHERE tenant = $1 AND revision = $2 RETURNING revision",
);
pub(super) const START: Sql =
    both("INSERT INTO lockset_catalogues VALUES ($1, 0, '') ON CONFLICT (tenant) DO NOTHING");
