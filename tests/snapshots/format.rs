//! The text of a snapshot is a stored format.

use lockset::{Snapshot, SnapshotError};

use crate::support::{first_run, healed, log, resume};

/// Of 3,000 records on 10 keys, of which 2 and 5 are stuck.
const VERSION_1: &str = "lockset1 u 2 bb8 1.1782 3.d8a1.7355d73b fc64b262";

#[test]
fn version_1_is_written_and_resumed() {
    let log = log(3_000, |id| id as u32 % 10, &[2, 5]);
    assert_eq!(first_run(&log).snapshot.to_string(), VERSION_1);
    let second = resume(&healed(&log), &VERSION_1.parse().unwrap());
    assert_eq!(second.finished, (0..3_000).filter(|id| [2, 5].contains(&(id % 10))).collect());
}

#[test]
fn it_is_read_as_an_editor_saves_it() {
    let saved = format!("\u{feff}{VERSION_1}\r\n");
    assert_eq!(saved.parse::<Snapshot>().unwrap().to_string(), VERSION_1);
}

#[test]
fn a_text_that_is_cut_or_changed_anywhere_is_refused() {
    for at in 0..VERSION_1.len() {
        assert!(VERSION_1[..at].parse::<Snapshot>().is_err(), "cut at {at}");
        let mut changed = VERSION_1.to_owned();
        changed.replace_range(at..=at, if &VERSION_1[at..=at] == "1" { "2" } else { "1" });
        assert!(changed.parse::<Snapshot>().is_err(), "changed at {at}");
    }
}

#[test]
fn the_error_says_what_is_wrong() {
    let error = |text: &str| text.parse::<Snapshot>().unwrap_err();
    assert_eq!(error(""), SnapshotError::NotASnapshot);
    assert_eq!(error("{\"offset\": 7}"), SnapshotError::NotASnapshot);
    assert_eq!(error("lockset2 anything"), SnapshotError::Newer);
    assert_eq!(error(&VERSION_1[..30]), SnapshotError::Damaged);
}

#[cfg(feature = "test-extras")]
#[test]
fn it_serialises_as_its_text() {
    let json = format!("{VERSION_1:?}");
    let snapshot: Snapshot = serde_json::from_str(&json).unwrap();
    assert_eq!(serde_json::to_string(&snapshot).unwrap(), json);
}
