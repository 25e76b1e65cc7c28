//! Backlogs on disk, with their real thread and file. `tests/simulation` chooses the disk's timing.

#[cfg(feature = "arrow")]
mod arrow;
mod file;
mod lasting;
mod limits;
mod options;
#[cfg(unix)]
mod processes;
mod records;
mod snapshots;
mod support;
mod temporary;
