use crate::support::Shell;

const PASSWORD: &str = "hunter2";

#[track_caller]
fn assert_hidden(shell: &Shell, words: &[&str]) -> Option<i32> {
    let ended = shell.start(words).end();
    let shown = format!("{}{}", ended.out, ended.err);
    assert!(!shown.is_empty() && !shown.contains(PASSWORD), "{words:?} gave {ended:?}");
    ended.code
}

#[test]
fn help_and_usage_errors_do_not_show_the_variable() {
    let shell = Shell::on("postgres://ann:hunter2@%2Fnowhere/db");
    for command in ["exec", "lock", "unlock", "touch", "check", "list", "run"] {
        assert_eq!(assert_hidden(&shell, &[command, "--help"]), Some(0));
        assert_eq!(assert_hidden(&shell, &[command, "--no-such-option"]), Some(2));
    }
    assert!(shell.run("list --help").out.contains("LOCKSET_STORE"));
}

#[test]
fn an_address_in_the_wrong_place_is_not_repeated() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", "k\na\n");
    for address in
        ["postgres://ann:hunter2@%2Fnowhere/db", "ann:hunter2@db", "user=ann password=hunter2"]
    {
        let joined = |option| format!("{option}{address}");
        for words in [
            &[address][..],
            &["help", address],
            &["check", "job", address],
            &["check", address, "job", "--token", address],
            &["list", &joined("--stor=")],
            &["list", &joined("--store")],
            &["list", &joined("--json=")],
            &["list", "--store", address, "--store", address],
            &["lock", "job", "--lease", address],
            &["unlock", address, "--force"],
            &["exec", "job", "--", address],
            &["run", "in.csv", "--key", "k", "--", address],
            &["run", address, "--key", "k", "--", "true"],
        ] {
            assert_ne!(assert_hidden(&shell, words), Some(0));
        }
    }
}

#[test]
fn a_malformed_address_is_not_repeated() {
    for address in [
        "postgress://ann:hunter2@/db",
        "postgres:/ann:hunter2@/db",
        "postgres://ann:a@hunter2@/db",
        "postgres://ann:hunter2@/db?nonsense=1",
        "user=ann password=hunter2",
    ] {
        assert_eq!(assert_hidden(&Shell::on(address), &["list"]), Some(2));
    }
}

#[test]
#[ignore = "needs the server in LOCKSET_TEST_POSTGRES"]
fn a_password_that_the_server_refuses_is_not_repeated() {
    let wrong = Shell::on_postgres().store.replacen('@', "hunter2@", 1);
    assert_ne!(assert_hidden(&Shell::on(&wrong), &["list"]), Some(0));
}
