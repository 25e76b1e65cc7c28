//! What the contenders are given: keys, the records and batches that carry them, and the work.

pub mod batches;
mod files;
pub mod guards;
mod real;
pub mod record;
pub mod section;
pub mod shapes;
