//! Notices when librdkafka moves a partition past records, which it tells only its log.
//!
//! In the records themselves that looks like a gap from compaction or a transaction. A line of the
//! log comes before the records that follow the jump.

/// The `debug` context that has the line for a seek. It has none for each record or fetch.
pub(super) const DEBUG_CONTEXT: &str = "topic";

#[derive(Debug, PartialEq)]
pub(super) enum Jump {
    /// The broker does not have this offset, so reading goes on from the beginning of the log.
    ResetAt(i64),
    /// After a truncation it seeks to the log's new end, and drops what it had fetched before that.
    SeekTo(i64),
}

/// The topic, the partition and the jump that a line tells of.
pub(super) fn parse<'a>(facility: &str, line: &'a str) -> Option<(&'a str, i32, Jump)> {
    let (separator, jump): (_, fn(i64) -> Jump) = match facility {
        "OFFSET" => ("]: offset reset (at offset ", Jump::ResetAt),
        "CONSUMER" if line.contains("Seek ") => ("] to offset ", Jump::SeekTo),
        _ => return None,
    };
    let (before, after) = line.split_once(separator)?;
    let (topic, partition) = before.rsplit_once(" [")?;
    let offset = after.split(' ').next()?.parse().ok()?;
    Some((topic.rsplit(' ').next()?, partition.parse().ok()?, jump(offset)))
}
