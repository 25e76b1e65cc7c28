//! Unfinished records that wait for earlier ones to end, so that they are saved in input order.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rusqlite::Connection;

use crate::run::record::Record;

const BYTES_IN_MEMORY: usize = 4 << 20;

#[derive(Default)]
pub struct Pending {
    memory: BTreeMap<u64, Arc<Record>>,
    bytes: usize,
    /// A stuck record can have millions behind it. SQLite sorts them in a file with no name.
    disk: Option<Connection>,
    lowest_on_disk: Option<u64>,
}

impl Pending {
    pub fn add(&mut self, record: Arc<Record>) -> Result<()> {
        self.bytes += record.size();
        self.memory.insert(record.number, record);
        if self.bytes > BYTES_IN_MEMORY { self.spill() } else { Ok(()) }
    }

    /// Takes the lowest record, unless that is beyond this number.
    pub fn pop_through(&mut self, number: u64) -> Result<Option<Arc<Record>>> {
        let lowest = self.memory.keys().next().map_or(number, |lowest| number.min(*lowest));
        if self.lowest_on_disk.is_some_and(|on_disk| on_disk <= lowest) {
            self.load()?;
        }
        let first = self.memory.first_entry().filter(|first| *first.key() <= number);
        Ok(first.map(|first| first.remove()).inspect(|record| self.bytes -= record.size()))
    }

    fn spill(&mut self) -> Result<()> {
        let disk = match &mut self.disk {
            Some(disk) => disk,
            None => {
                let disk = Connection::open("")?;
                disk.execute("CREATE TABLE records (number INTEGER PRIMARY KEY, json TEXT)", [])?;
                self.disk.insert(disk)
            }
        };
        let change = disk.transaction()?;
        let mut insert = change.prepare("INSERT INTO records VALUES (?, ?)")?;
        for (number, record) in &self.memory {
            insert.execute((*number as i64, serde_json::to_string(record)?))?;
        }
        drop(insert);
        change.commit()?;
        self.lowest_on_disk = self.memory.keys().copied().chain(self.lowest_on_disk).min();
        (self.memory, self.bytes) = Default::default();
        Ok(())
    }

    /// Brings back the lowest records, and few enough that they seldom go to disk again.
    fn load(&mut self) -> Result<()> {
        let Some(disk) = &self.disk else { return Ok(()) };
        let mut select = disk.prepare("SELECT json FROM records ORDER BY number")?;
        let (mut rows, mut loaded, mut next) = (select.query([])?, 0, None);
        while let Some(row) = rows.next()? {
            let record: Record = serde_json::from_str(row.get_ref(0)?.as_str()?)?;
            if loaded > BYTES_IN_MEMORY / 8 {
                next = Some(record.number);
                break;
            }
            loaded += record.size();
            self.memory.insert(record.number, record.into());
        }
        drop(rows);
        (self.bytes, self.lowest_on_disk) = (self.bytes + loaded, next);
        disk.execute(
            "DELETE FROM records WHERE number < ?",
            [next.map_or(i64::MAX, |n| n as i64)],
        )?;
        Ok(())
    }
}
