//! The SQL of a backlog. Records are kept many to a row, which is called a *page*.

use std::collections::VecDeque;

use ahash::AHashSet;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::entry::{Entry, RunNumber};
use super::error::Fault;

/// A page ends with the entry that takes it past this size. Reading one entry costs its whole page.
const PAGE_BYTES: usize = 60 << 10;
/// How much space is given back at a time, so that reads do not wait long for that.
const VACUUM_BYTES: u64 = 32 << 20;
/// The journal can be as large as what a transaction deletes. A temporary file's is in memory, and
/// a lasting one's is on a disk that may be full.
const PAGES_DELETED_AT_ONCE: usize = 64;

pub(super) struct Pages(pub Connection);

/// One transaction's changes.
pub(super) struct Changes<'a> {
    /// The `first` of each page to delete.
    pub deleted: &'a [u64],
    /// Each run whose pages lose entries, with the lowest number that stays.
    pub consumed: Vec<(RunNumber, u64)>,
    /// Whether the file outlasts the process. Only then is a page written again to lose some.
    pub is_lasting: bool,
    /// The entries of each are in one run, and in order.
    pub added: Vec<&'a [Entry]>,
}

/// The bytes of the file that are in use, and those that are free.
#[derive(Clone, Copy, Default)]
pub(super) struct Space {
    pub used: u64,
    pub free: u64,
}

/// SQLite's integers are signed. No number comes near the limit, but for "all".
fn sql(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Pages {
    fn number(&self, sql: &str) -> Result<u64, Fault> {
        let number: Option<i64> = self.0.prepare_cached(sql)?.query_row([], |row| row.get(0))?;
        Ok(number.unwrap_or(0).unsigned_abs())
    }

    /// The highest number of any run, and of any entry. They are 0 if there is none.
    pub fn highest(&self) -> Result<(RunNumber, u64), Fault> {
        let run = self.number("SELECT max(run) FROM pages")?;
        Ok((run, self.number("SELECT max(last) FROM pages INDEXED BY pages_by_run")?))
    }

    fn page(&self, sql: &str, params: impl Params) -> Result<Option<VecDeque<Entry>>, Fault> {
        let mut select = self.0.prepare_cached(sql)?;
        let found = select.query_row(params, |row| {
            let entries = rmp_serde::from_slice::<VecDeque<Entry>>(row.get_ref(1)?.as_blob()?);
            Ok((row.get::<_, i64>(0)?, entries))
        });
        let Some((run, entries)) = found.optional()? else { return Ok(None) };
        let mut entries = entries.ok().filter(|it| !it.is_empty()).ok_or_else(damaged)?;
        entries.iter_mut().for_each(|entry| entry.run = run.unsigned_abs());
        Ok(Some(entries))
    }

    /// The entries of a run from number `from` to the end of their page.
    pub fn of_run(&self, run: RunNumber, from: u64) -> Result<Option<VecDeque<Entry>>, Fault> {
        let select =
            "SELECT run, entries FROM pages WHERE run = ? AND last >= ? ORDER BY last LIMIT 1";
        let Some(mut entries) = self.page(select, [sql(run), sql(from)])? else { return Ok(None) };
        entries.retain(|entry| entry.number >= from);
        if entries.is_empty() { Err(damaged()) } else { Ok(Some(entries)) }
    }

    /// The page that begins next after number `after`, among the runs below `runs`.
    pub fn next(&self, after: u64, runs: RunNumber) -> Result<Option<VecDeque<Entry>>, Fault> {
        let select =
            "SELECT run, entries FROM pages WHERE first > ? AND +run < ? ORDER BY first LIMIT 1";
        self.page(select, [sql(after), sql(runs)])
    }

    /// Makes all the changes, or none. A temporary file may have lost consumed pages even so.
    pub fn commit(&self, mut changes: Changes<'_>) -> Result<(), Fault> {
        if !changes.is_lasting {
            self.delete_in_steps(self.read_whole(&std::mem::take(&mut changes.consumed))?)?;
        }
        let transaction = self.0.unchecked_transaction()?;
        self.delete(changes.deleted)?;
        let mut consume = self.0.prepare_cached("DELETE FROM pages WHERE run = ? AND last < ?")?;
        let mut blob = Vec::new();
        for &(run, from) in &changes.consumed {
            consume.execute([sql(run), sql(from)])?;
            if let Some(mut page) = self.of_run(run, 0)?.filter(|page| page[0].number < from) {
                self.delete(&[page[0].number])?;
                page.retain(|entry| entry.number >= from);
                self.insert(page.make_contiguous(), &mut blob)?;
            }
        }
        let mut pages: Vec<_> = changes.added.drain(..).flat_map(split).collect();
        pages.sort_unstable_by_key(|page| page[0].number);
        pages.into_iter().try_for_each(|page| self.insert(page, &mut blob))?;
        Ok(transaction.commit()?)
    }

    /// Makes room for changes that do not fit, by deleting the pages that they would and of which
    /// they add no entry again. The oldest go first, so that a kill leaves no key with a gap.
    pub fn delete_finished(&self, changes: &Changes<'_>) -> Result<(), Fault> {
        let unfinished: AHashSet<_> =
            changes.added.iter().copied().flatten().map(|it| it.number).collect();
        let mut finished = Vec::new();
        for &first in self.read_whole(&changes.consumed)?.iter().chain(changes.deleted) {
            let page = self.page("SELECT run, entries FROM pages WHERE first = ?", [sql(first)])?;
            if page.is_some_and(|page| !page.iter().any(|it| unfinished.contains(&it.number))) {
                finished.push(first);
            }
        }
        self.delete_in_steps(finished)
    }

    /// The `first` of each page whose entries have all been read.
    fn read_whole(&self, consumed: &[(RunNumber, u64)]) -> Result<Vec<u64>, Fault> {
        let mut select =
            self.0.prepare_cached("SELECT first FROM pages WHERE run = ? AND last < ?")?;
        let mut firsts = Vec::new();
        for &(run, from) in consumed {
            for first in select.query_map([sql(run), sql(from)], |row| row.get::<_, i64>(0))? {
                firsts.push(first?.unsigned_abs());
            }
        }
        Ok(firsts)
    }

    /// Deletes pages in order, as many at once as there is room for in the journal.
    fn delete_in_steps(&self, mut firsts: Vec<u64>) -> Result<(), Fault> {
        firsts.sort_unstable();
        let (mut left, mut count) = (&firsts[..], PAGES_DELETED_AT_ONCE);
        while !left.is_empty() {
            let (step, rest) = left.split_at(count.min(left.len()));
            let transaction = self.0.unchecked_transaction()?;
            match self.delete(step).and_then(|()| Ok(transaction.commit()?)) {
                Ok(()) => left = rest,
                Err(Fault::Full) if count > 1 => count /= 2,
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    fn delete(&self, firsts: &[u64]) -> Result<(), Fault> {
        let mut delete = self.0.prepare_cached("DELETE FROM pages WHERE first = ?")?;
        Ok(firsts.iter().try_for_each(|&first| delete.execute([sql(first)]).map(drop))?)
    }

    fn insert(&self, page: &[Entry], blob: &mut Vec<u8>) -> Result<(), Fault> {
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Err(damaged()) };
        blob.clear();
        rmp_serde::encode::write(blob, page).map_err(|error| Fault::Other(error.to_string()))?;
        let mut insert = self.0.prepare_cached("INSERT INTO pages VALUES (?, ?, ?, ?)")?;
        insert.execute(params![sql(first.number), sql(first.run), sql(last.number), &*blob])?;
        Ok(())
    }

    pub fn space(&self) -> Result<Space, Fault> {
        let (pages, free) =
            (self.number("PRAGMA page_count")?, self.number("PRAGMA freelist_count")?);
        let size = self.number("PRAGMA page_size")?;
        Ok(Space { used: (pages - free) * size, free: free * size })
    }

    /// Has a write that would take the file past this size fail, as on a full disk.
    pub fn set_limit(&self, bytes: u64) -> Result<(), Fault> {
        let pages = (bytes / self.number("PRAGMA page_size")?).clamp(1, u64::from(u32::MAX - 1));
        Ok(self.0.pragma_update_and_check(None, "max_page_count", sql(pages), |_| Ok(()))?)
    }

    /// Gives some of the free space back.
    pub fn vacuum(&self) -> Result<(), Fault> {
        let pages = VACUUM_BYTES / self.number("PRAGMA page_size")?;
        Ok(self.0.pragma(None, "incremental_vacuum", sql(pages), |_| Ok(()))?)
    }
}

fn split(mut entries: &[Entry]) -> impl Iterator<Item = &[Entry]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let has_room = |entry: &&Entry| {
            bytes += entry.bytes.len() + 16;
            bytes - entry.bytes.len() < PAGE_BYTES
        };
        let count = entries.iter().take_while(has_room).count();
        entries.split_off(..count).filter(|page| !page.is_empty())
    })
}

pub(super) fn damaged() -> Fault {
    Fault::Other("the file is damaged".into())
}
