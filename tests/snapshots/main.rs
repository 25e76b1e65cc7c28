//! Resuming from a snapshot skips what had finished, and nothing else.

mod cases;
mod format;
mod properties;
mod support;
