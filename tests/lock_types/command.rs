//! `lockset types`.

use std::process::Command;

use crate::declared;
use crate::support::*;

on_stores!(both: the_shell_manages_the_catalogue, a_refusal_says_why_and_fails);

/// The exit status, and all that it printed.
fn types(store: &str, words: &str) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lockset"));
    command.arg("types").args(words.split(' ')).env("LOCKSET_STORE", store);
    let output = command.env_remove("LOCKSET_TENANT").output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), printed)
}

async fn the_shell_manages_the_catalogue(db: &Database) {
    drop(db.open().await);
    let heading = "ID     LEVEL  WAIT   STATE     DESCRIPTION";
    let listed = |state| format!("{heading}\ncrane  yard   1m30s  {state:8}  a\\u{{202e}}b\n");
    for (words, printed) in [
        ("levels site yard", ""),
        ("levels", "site\nyard\n"),
        ("add crane --level site --wait 90s", ""),
        ("edit crane --level yard --description a\u{202e}b", ""),
        ("list", &listed("ordinary")),
        ("name crane --at yard=A --at site=n=1 --qualifier 7", "crane/n=1/A/%+/7\n"),
        ("copy --tenant other --from default", "crane\n"),
        ("delete crane", ""),
        ("list --tenant other", &listed("ordinary")),
        ("recover crane", ""),
        ("edit crane --wait none", ""),
        (
            "list --json",
            "{\"description\":\"a\\u202eb\",\"id\":\"crane\",\"level\":\"yard\",\"state\":\"ordinary\",\"wait_ms\":null}\n",
        ),
        ("delete crane", ""),
        ("purge crane", ""),
        ("list --json", ""),
    ] {
        assert_eq!(types(&db.address(), words), (0, printed.into()), "{words}");
    }
}

async fn a_refusal_says_why_and_fails(db: &Database) {
    declared(&db.open().await).await;
    for (words, status, cause) in [
        ("delete slot", 2, "is built in"),
        ("edit slot", 2, "--wait"),
        ("edit slot --wait soon", 2, "such as 30s"),
        ("add crane --level berth", 2, "hierarchy lacks"),
        ("name slot --at company=a", 2, "\"site\""),
        ("purge \x1b[2J", 2, "no lock type \"\\u{1b}[2J\""),
        ("list --store Cargo.toml/locks.db", 69, "unavailable"),
    ] {
        let (code, printed) = types(&db.address(), words);
        assert!(code == status && printed.contains(cause), "{words}: {code} {printed}");
    }
    assert_eq!(types(&db.address(), "retire slot").0, 0);
    assert_eq!(types(&db.address(), "delete slot").0, 0);
}
