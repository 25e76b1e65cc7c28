//! The results as Markdown.

use super::{Comparison, Role, Summary, Timing, format_ratio, summarise};

const DETAILS_HEAD: &str = "\
Median nanoseconds a record; in a `p99` row, the 99th percentile of its wait from arrival to start.
The ratio is the fastest peer's time over lockset's.

| row | shape | lockset | peers | for reference | ratio | target |
|---|---|--:|---|---|--:|--:|
";

const SUMMARY_HEAD: &str = "
| row | shapes judged | worst shape | worst ratio | single key | target | met |
|---|---|---|--:|--:|--:|---|
";

pub fn render(results: &[Comparison]) -> String {
    let mut text = DETAILS_HEAD.to_owned();
    text.extend(results.iter().map(details_line));
    let summaries = summarise(results);
    if !summaries.is_empty() {
        text.push_str(SUMMARY_HEAD);
        text.extend(summaries.iter().map(summary_line));
    }
    text
}

fn details_line(result: &Comparison) -> String {
    let timings = |role| result.timings(role).map(timing).collect::<Vec<_>>().join(", ");
    line(&[
        &result.row.name,
        &result.shape,
        &timings(Role::Lockset),
        &timings(Role::Peer),
        &timings(Role::Reference),
        &result.ratio().map(format_ratio).unwrap_or_default(),
        &result.row.target.map(|target| format!("{target}×")).unwrap_or_default(),
    ])
}

fn summary_line(summary: &Summary) -> String {
    line(&[
        summary.row,
        &summary.shapes.join(", "),
        summary.worst_shape,
        &format_ratio(summary.worst),
        &summary.single_key.map(format_ratio).unwrap_or_default(),
        &format!("{}×", summary.target),
        if summary.met() { "yes" } else { "**no**" },
    ])
}

fn timing(timing: &Timing) -> String {
    let decimals = usize::from(timing.ns_per_record < 100.0);
    let ns = format!("{:.decimals$}", timing.ns_per_record);
    let faults = match (timing.faults.overlapped, timing.faults.reordered) {
        (false, false) => "",
        (false, true) => " (out of order)",
        (true, false) => " (no exclusion)",
        (true, true) => " (no exclusion, out of order)",
    };
    if timing.role == Role::Lockset { ns } else { format!("{} {ns}{faults}", timing.name) }
}

fn line(cells: &[&str]) -> String {
    format!("| {} |\n", cells.join(" | "))
}
