//! Sections that hang, fail or stop, under the pair, `process` and guards, on a paused clock.

mod busy;
mod checkpoints;
mod chunks;
mod drain;
mod force;
mod guards;
mod leases;
mod ordered;
mod panics;
mod refusals;
mod retries;
mod sharing;
mod support;
mod without_tokio;
