//! Makes the changes in the file, within its limit, and gives free space back.

use super::Worker;
use crate::metrics::Bytes;
use crate::spill::BacklogError;
use crate::spill::error::Fault;
use crate::spill::file::{PAGE_SIZE, space_left};
use crate::spill::pages::Space;

impl Worker {
    /// Moving pages costs as much as writing them, so it waits until few are left to move.
    pub(super) fn has_space_to_give_back(&self) -> bool {
        self.space.free > 3 * self.space.used
    }

    /// Returns a failure to report. Reaching the stated limit is not one.
    pub(super) fn flush(
        &mut self,
        max_bytes: Option<u64>,
        gives_space_back: bool,
    ) -> Option<BacklogError> {
        let written = self.write(max_bytes);
        self.write_failure = written.err().map(|fault| fault.at(&self.path));
        self.space = self.pages.space().unwrap_or(self.space);
        if gives_space_back && self.has_space_to_give_back() {
            let vacuumed = self.pages.vacuum().and_then(|()| self.pages.space());
            self.space = vacuumed.unwrap_or(Space { free: 0, ..self.space });
        }
        let Space { used, free } = self.space;
        let on_disk = space_left(&self.path).map(|left| left.saturating_add(used + free));
        let limit = on_disk.into_iter().chain(max_bytes).min();
        let size = |bytes: u64| bytes.try_into().unwrap_or(usize::MAX);
        // The schema's own pages are not the records'.
        let used = used.saturating_sub(4 * PAGE_SIZE);
        self.health.disk = Bytes { used: size(used), limit: limit.map_or(0, size) };
        let is_at_limit = max_bytes.is_some() && limit == max_bytes;
        self.write_failure
            .clone()
            .filter(|it| !(is_at_limit && matches!(it, BacklogError::DiskFull(_))))
    }

    fn write(&mut self, max_bytes: Option<u64>) -> Result<(), Fault> {
        if self.max_bytes != max_bytes {
            self.pages.set_limit(max_bytes.unwrap_or(u64::MAX))?;
            self.max_bytes = max_bytes;
        }
        match self.pages.commit(self.unwritten.changes()) {
            // The journal of one large transaction may be what does not fit, however long it waits.
            Err(Fault::Full) if self.start.is_lasting => {
                self.pages.delete_finished(&self.unwritten.changes())?;
                self.pages.commit(self.unwritten.changes())?;
            }
            other => other?,
        }
        self.unwritten.clear();
        Ok(())
    }
}
