//! Reports: their measurements, their verdicts and the ways to get them.

mod delivery;
mod measurements;
mod scoring;
mod support;
mod verdicts;
mod workload;
