//! The file: who may open it, and its format.

use lockset::spill::{Backlog, BacklogError};
use rusqlite::Connection;
use tempfile::tempdir;

use crate::lasting::{drain_while_stuck, next_start};
use crate::support::*;

/// Written by the first release that had backlogs: three events in memory, and a run of three.
const VERSION_1: &str = include_str!("version_1.sql");

#[tokio::test]
async fn version_1_opens_whole() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    Connection::open(&path).unwrap().execute_batch(VERSION_1).unwrap();
    let seen = next_start(&path, 0..0).await;
    let seen: Vec<_> = seen.iter().map(|it| (it.id, it.key, &*it.body)).collect();
    assert_eq!(seen, (0..6).map(|id| (id, 7, "é")).collect::<Vec<_>>());
}

#[tokio::test]
async fn version_1_is_what_is_written() {
    let directory = tempdir().unwrap();
    let (path, set) = (directory.path().join("backlog"), set());
    let _guard = set.try_lock(7).unwrap();
    let input = futures::stream::iter((0..6).map(|id| Event { id, key: 7, body: "é".into() }));
    let backlog = Backlog::open(&path).unwrap();
    // Without its thread's timing, a run is always one page.
    let mut outputs = lock(input, &set, &backlog).max_waiting(108).process(8, std::future::ready);
    poll_until(&mut outputs, || set.metrics().waiting == 6).await;
    drop((outputs, backlog));

    let dump = |connection: Connection| {
        let rows = "SELECT sql FROM sqlite_schema
            UNION ALL SELECT format('%d %d', application_id, user_version) FROM pragma_application_id, pragma_user_version
            UNION ALL SELECT format('%d, %d, %d, %s', first, run, last, quote(entries)) FROM pages";
        let mut rows = connection.prepare(rows).unwrap();
        let rows = rows.query_map([], |row| row.get::<_, String>(0)).unwrap();
        rows.map(|row| Vec::from_iter(row.unwrap().split_whitespace()).join(" "))
            .collect::<Vec<_>>()
    };
    let pinned = Connection::open_in_memory().unwrap();
    pinned.execute_batch(VERSION_1).unwrap();
    assert_eq!(dump(Connection::open(&path).unwrap()), dump(pinned));
}

#[test]
fn any_other_file_is_refused_and_left_as_it_was() {
    let directory = tempdir().unwrap();
    let [text, database, newer] =
        ["text", "database", "newer"].map(|name| directory.path().join(name));
    std::fs::write(&text, "id,key\n".repeat(100)).unwrap();
    Connection::open(&database).unwrap().execute_batch("CREATE TABLE pages (id)").unwrap();
    Connection::open(&newer)
        .unwrap()
        .execute_batch(&format!("{VERSION_1} PRAGMA user_version = 2"))
        .unwrap();
    let not_one: fn(_) -> _ = BacklogError::NotABacklog;
    for (path, error) in [(text, not_one), (database, not_one), (newer, BacklogError::Newer)] {
        let before = std::fs::read(&path).unwrap();
        assert_eq!(Backlog::open(&path).unwrap_err(), error(path.clone()));
        assert!(std::fs::read(&path).unwrap() == before);
    }
}

#[test]
fn a_missing_directory_is_named() {
    let directory = tempdir().unwrap();
    let missing = directory.path().join("missing");
    for error in [Backlog::open(missing.join("backlog")), Backlog::temporary_in(&missing)] {
        assert!(error.unwrap_err().to_string().contains(missing.to_str().unwrap()));
    }
}

#[test]
fn a_second_backlog_on_the_file_is_refused_until_the_first_has_gone() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    for _ in 0..2 {
        let _first = Backlog::open(&path).unwrap();
        assert_eq!(Backlog::open(&path).unwrap_err(), BacklogError::InUse(path.clone()));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn its_files_are_for_their_owner_alone() {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempdir().unwrap();
    let (set, backlog) = (set(), Backlog::open(directory.path().join("backlog")).unwrap());
    let mut outputs = lock(events(0..900), &set, &backlog).process(8, hang_if_dead);
    take(&mut outputs, 600).await;
    backlog.flush().await.unwrap();
    let files = directory.path().read_dir().unwrap();
    let modes = files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
    assert_eq!(modes.collect::<Vec<_>>(), [0o600, 0o600]);
}

#[tokio::test]
async fn a_damaged_page_is_reported_and_nothing_passes_it() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    drain_while_stuck(&path, 0..900).await;
    let damage = "UPDATE pages SET entries = x'c1' WHERE first = 1";
    assert_eq!(Connection::open(&path).unwrap().execute(damage, []).unwrap(), 1);
    let mut outputs = lock(events(900..903), &set(), &Backlog::open(&path).unwrap());
    let error = soon(futures::StreamExt::next(&mut outputs)).await.unwrap().unwrap_err();
    assert!(error.to_string().ends_with("the file is damaged"), "{error}");
    assert_quiet(&mut outputs).await;
}

#[cfg(unix)]
#[test]
fn an_empty_file_is_made_private_before_it_becomes_a_backlog() {
    use std::os::unix::fs::PermissionsExt;

    let directory = tempdir().unwrap();
    let path = directory.path().join("backlog");
    std::fs::write(&path, "").unwrap();
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    let _backlog = Backlog::open(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}
