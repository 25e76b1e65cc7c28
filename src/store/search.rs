//! A search of the names that are held or waited for, a page at a time.

use super::admin::{LockState, check_search};
use super::statement::{Sql, last, step};
use super::{Store, StoreError};

/// One page of what [`Store::search`] has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockPage {
    /// The names in order, each with its holder and its queue.
    pub locks: Vec<(String, LockState)>,
    /// How many names are on all the pages.
    pub total: u64,
    /// How many are on earlier pages.
    pub before: u64,
    /// The `after` of the previous page, if there is one.
    pub previous: Option<String>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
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

/// Selects from the names that are found. `$5` is 1 for only those with a queue.
/// No name is in both halves of the union, which saves sorting every hold.
macro_rules! from_found {
    ($columns:literal, $rest:literal) => {
        Sql {
            sqlite: from_found!(sqlite, $columns, $rest),
            postgres: from_found!(postgres, $columns, $rest),
        }
    };
    ($dialect:ident, $columns:literal, $rest:literal) => {
        concat!(
            "SELECT ", $columns, " FROM (", matching_holds!($dialect), " AND CAST($5 AS BIGINT) = 0
            UNION ALL SELECT DISTINCT w.name FROM lockset_waits w JOIN lockset_sessions s ON s.id = w.session
                WHERE w.tenant = $1 AND s.expires_at > {now}
                AND CASE WHEN EXISTS (", matching_holds!($dialect), " AND h.name = w.name)
                    THEN CAST($5 AS BIGINT) = 1 ELSE ", matches_text!($dialect, "w"), " END
            ) AS found ", $rest
        )
    };
}

const COUNT: Sql = from_found!("COUNT(*), COUNT(*) FILTER (WHERE name <= $2)", "");
const PREVIOUS: Sql = from_found!("name", "WHERE name <= $2 ORDER BY name DESC LIMIT 1 OFFSET $6");
const PAGE: Sql = from_found!("name", "WHERE name > $2 ORDER BY name LIMIT $6");

impl Store {
    /// Up to `limit` of the names that are held or waited for, from the first above `after`.
    ///
    /// A name is found if `text` is part of it, of its holder's label or of a waiter's, in capitals
    /// or not. With `only_queued` it must also have a waiter. To count them, this reads all of the
    /// tenant's locks, which [`list`](Self::list) does not.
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
        let (only_queued, limit) = (i64::from(only_queued), i64::from(limit));
        let read = self.read(move |tenant| {
            vec![
                step!(COUNT, tenant, &*after, &*glob, &*regex, only_queued),
                step!(PREVIOUS, tenant, &*after, &*glob, &*regex, only_queued, limit),
                step!(PAGE, tenant, &*after, &*glob, &*regex, only_queued, limit + 1),
            ]
        });
        let [counts, previous, page] = last(read.await?);
        let [total, before] = [0, 1].map(|at| counts.first().map_or(0, |row| row.int(at) as u64));
        let previous = previous.first().map_or("", |row| row.text(0));

        let names = page.iter().take(limit as usize).map(|row| row.text(0).to_owned());
        let names: Vec<_> = names.collect();
        let next = names.last().filter(|_| page.len() > names.len()).cloned();
        let states = self.check_all(names.clone()).await?;
        let locks = names.into_iter().zip(states).collect();
        Ok(LockPage { locks, total, before, previous: (before > 0).then(|| previous.into()), next })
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
