//! A search of the names that are held or waited for, a page at a time.

use super::admin::{LockState, check_search};
use super::statement::{Row, Sql, last, step};
use super::{Store, StoreError};

/// One page of what [`Store::search`] has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockPage {
    /// The names in order, each with its holder and its queue.
    pub locks: Vec<(String, LockState)>,
    /// How many names are on all the pages, or `None` if that is over [`MAX_COUNT`](Self::MAX_COUNT).
    pub total: Option<usize>,
    /// How many are on earlier pages, or `None` if that is over [`MAX_COUNT`](Self::MAX_COUNT).
    pub before: Option<usize>,
    /// The `after` of the previous page, if there is one.
    pub previous: Option<String>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

impl LockPage {
    /// Where counting stops, so that a page costs the same however many locks there are.
    pub const MAX_COUNT: usize = 1000;
}

/// `$3` is the text as a glob and `$4` as a regular expression. Each database needs to see both
/// used, so the other one serves to skip the matching of an empty text.
macro_rules! matches_text {
    (sqlite, $table:literal) => {
        concat!("($4 = '' OR ", $table, ".name GLOB $3 OR ", $table, ".owner GLOB $3)")
    };
    (postgres, $table:literal) => {
        concat!("($3 = '**' OR ", $table, ".name ~ $4 OR ", $table, ".owner ~ $4)")
    };
}

macro_rules! matching_holds {
    ($dialect:ident) => {
        concat!(
            "SELECT h.name FROM lockset_holds h LEFT JOIN lockset_sessions hs ON hs.id = h.session
            WHERE h.tenant = $1 AND COALESCE(h.expires_at, hs.expires_at) > {now} AND ",
            matches_text!($dialect, "h")
        )
    };
}

/// The `$6` names nearest to `$2` on one side of it. `$5` is 1 for only those with a queue.
/// Each half has its own limit, so that it walks its index and stops.
macro_rules! nearest {
    ($side:literal, $order:literal) => {
        Sql { sqlite: nearest!(sqlite, $side, $order), postgres: nearest!(postgres, $side, $order) }
    };
    ($dialect:ident, $side:literal, $order:literal) => {
        concat!(
            "SELECT name FROM (", matching_holds!($dialect), " AND CAST($5 AS BIGINT) = 0
                AND h.name ", $side, " $2 ORDER BY h.name ", $order, " LIMIT $6) AS held
            UNION SELECT name FROM (
                SELECT DISTINCT w.name FROM lockset_waits w JOIN lockset_sessions s ON s.id = w.session
                WHERE w.tenant = $1 AND s.expires_at > {now}
                AND (", matches_text!($dialect, "w"), " OR EXISTS (", matching_holds!($dialect), " AND h.name = w.name))
                AND w.name ", $side, " $2 ORDER BY w.name ", $order, " LIMIT $6) AS awaited
            ORDER BY name ", $order, " LIMIT $6"
        )
    };
}

const EARLIER: Sql = nearest!("<=", "DESC");
const LATER: Sql = nearest!(">", "ASC");

impl Store {
    /// Up to `limit` of the names that are held or waited for, from the first above `after`.
    ///
    /// A name is found if `text` is part of it, of its holder's label or of a waiter's, in capitals
    /// or not. With `only_queued` it must also have a waiter. A text that few names match is
    /// compared with all of the tenant's locks.
    ///
    /// # Errors
    ///
    /// If a text is not valid or the database is unavailable.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn search(
        &self,
        text: &str,
        only_queued: bool,
        after: &str,
        limit: u32,
    ) -> Result<LockPage, StoreError> {
        check_search(text, after)?;
        let (glob, regex, after) = (glob(text), regex(text), after.to_owned());
        let most = i64::from(limit).max(LockPage::MAX_COUNT as i64) + 1;
        let read = self.read(move |tenant| {
            let side =
                |sql| step!(sql, tenant, &*after, &*glob, &*regex, i64::from(only_queued), most);
            vec![side(EARLIER), side(LATER)]
        });
        let [earlier, later] = last(read.await?);
        let (limit, name) = (limit as usize, |row: &Row| row.text(0).to_owned());
        let counted = |count| (count <= LockPage::MAX_COUNT).then_some(count);

        let names: Vec<_> = later.iter().take(limit).map(name).collect();
        let next = names.last().filter(|_| later.len() > limit).cloned();
        let states = self.check_all(names.clone()).await?;
        Ok(LockPage {
            locks: names.into_iter().zip(states).collect(),
            total: counted(earlier.len() + later.len()),
            before: counted(earlier.len()),
            previous: earlier.first().map(|_| earlier.get(limit).map(name).unwrap_or_default()),
            next,
        })
    }
}

/// A character in each of its cases. Both databases can fold only ASCII by themselves.
fn cases(c: char) -> Vec<String> {
    let mut cases = vec![c.to_string(), c.to_lowercase().to_string(), c.to_uppercase().to_string()];
    cases.retain(|case| case.chars().count() == 1);
    cases.sort_unstable();
    cases.dedup();
    cases
}

fn glob(text: &str) -> String {
    let part = |c| match cases(c) {
        cases if cases.len() > 1 || "*?[".contains(c) => format!("[{}]", cases.concat()),
        _ => c.to_string(),
    };
    format!("*{}*", text.chars().map(part).collect::<String>())
}

fn regex(text: &str) -> String {
    let part = |c: char| match c.is_ascii_punctuation() {
        true => format!("\\{c}"),
        false => format!("(?:{})", cases(c).join("|")),
    };
    text.chars().map(part).collect()
}
