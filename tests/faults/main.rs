//! Sections that hang, fail or stop, under the pair, `process` and guards, on a paused clock.

#[macro_use]
mod interfaces;

mod batches;
mod busy;
mod checkpoints;
mod chunks;
mod drain;
mod force;
mod guards;
mod leases;
mod lost_grants;
mod ordered;
mod panics;
mod refusals;
mod restarts;
mod retries;
mod revocations;
mod runtimes;
mod sharing;
mod stages;
mod support;
mod without_tokio;
mod yielding;
