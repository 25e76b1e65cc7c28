//! Times as people type them, such as `1h30m`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

const MAX_YEARS: u64 = 1000;
const MAX: Duration = Duration::from_secs(MAX_YEARS * 31_557_600);

pub fn parse_duration(text: &str) -> Result<Duration> {
    // To `humantime` it means months.
    ensure!(!text.contains('M'), "a capital M is ambiguous: write 5m for minutes, or 5months");
    // The terms are added up here first, since `humantime` panics on a sum that overflows.
    let terms = terms(text).filter_map(|term| humantime::parse_duration(term).ok());
    let sum = terms.fold(Duration::ZERO, Duration::saturating_add);
    ensure!(sum <= MAX, "it must be at most {MAX_YEARS} years");
    Ok(humantime::parse_duration(text)?)
}

pub fn parse_positive_duration(text: &str) -> Result<Duration> {
    Some(parse_duration(text)?).filter(|time| !time.is_zero()).context("it must be more than 0")
}

/// Each number with its unit.
fn terms(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let unit = text.find(char::is_alphabetic)?;
        let rest = text[unit..].trim_start_matches(char::is_alphabetic);
        std::mem::replace(&mut text, rest).strip_suffix(rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_the_sum_of_its_terms_up_to_the_limit() {
        for (text, seconds) in
            [("0", 0), ("1h30m", 5400), (" 1.5 min 2s ", 92), ("1month", 2_630_016)]
        {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_secs(seconds), "{text}");
        }
        assert_eq!(parse_duration("999y 1y").unwrap(), MAX);
        for text in ["", "5", "1h5M", "1000y1µs", "18446744073709551615s999999999ns1ns 1x"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
