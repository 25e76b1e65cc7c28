//! What was measured, and each row's standing against its target.

pub mod chart;
pub mod table;

use crate::harness::audit::Faults;
use crate::input::shapes::Kind;

#[derive(Clone)]
pub struct Row {
    pub name: String,
    /// The least acceptable ratio of the fastest peer's time to lockset's.
    pub target: Option<f64>,
    /// Whether timers, and not the processor, set the pace.
    pub sleeps: bool,
    /// False when threads race for keys, so that there is no order to keep.
    pub has_arrival_order: bool,
    /// Whether a run gives one record's wait, and not the time for them all.
    pub is_latency: bool,
}

impl Row {
    pub fn new(name: impl Into<String>, target: impl Into<Option<f64>>) -> Self {
        Self {
            name: name.into(),
            target: target.into(),
            sleeps: false,
            has_arrival_order: true,
            is_latency: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Lockset,
    Peer,
    /// Shown, but not part of the ratio.
    Reference,
}

pub struct Timing {
    pub name: &'static str,
    pub role: Role,
    pub ns_per_record: f64,
    pub faults: Faults,
}

/// One row on one shape.
pub struct Comparison {
    pub row: Row,
    pub shape: String,
    pub kind: Kind,
    pub timings: Vec<Timing>,
}

impl Comparison {
    fn timings(&self, role: Role) -> impl Iterator<Item = &Timing> {
        self.timings.iter().filter(move |timing| timing.role == role)
    }

    /// How many times as fast as the fastest peer lockset was, if both ran.
    fn ratio(&self) -> Option<f64> {
        let fastest = |role| self.timings(role).map(|timing| timing.ns_per_record).reduce(f64::min);
        Some(fastest(Role::Peer)? / fastest(Role::Lockset)?)
    }
}

pub struct Summary<'a> {
    row: &'a str,
    target: f64,
    /// The judged shapes that ran, which a filter or missing data can make fewer than all.
    shapes: Vec<&'a str>,
    worst_shape: &'a str,
    worst: f64,
    single_key: Option<f64>,
}

impl Summary<'_> {
    fn met(&self) -> bool {
        self.worst >= self.target
    }
}

/// One summary for each row that has a target and a ratio on a judged shape.
pub fn summarise(results: &[Comparison]) -> Vec<Summary<'_>> {
    results.chunk_by(|a, b| a.row.name == b.row.name).filter_map(summarise_row).collect()
}

fn summarise_row(results: &[Comparison]) -> Option<Summary<'_>> {
    let ratios = |kind| {
        let of_kind = results.iter().filter(move |result| result.kind == kind);
        of_kind.filter_map(|result| Some((result.shape.as_str(), result.ratio()?)))
    };
    let (worst_shape, worst) = ratios(Kind::Judged).min_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(Summary {
        row: &results[0].row.name,
        target: results[0].row.target?,
        shapes: ratios(Kind::Judged).map(|(shape, _)| shape).collect(),
        worst_shape,
        worst,
        single_key: ratios(Kind::SingleKey).next().map(|(_, ratio)| ratio),
    })
}

/// Rounds down, so that a missed target never reads as met.
fn format_ratio(ratio: f64) -> String {
    format!("{:.2}×", (ratio * 100.0).floor() / 100.0)
}
