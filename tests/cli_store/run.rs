use std::ops::Range;

use lockset::store::rusqlite::Connection;
use rustix::process::Signal;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::support::{STUBBORN, SURVIVORS, Shell, UNTIL_GO, until};

on_both_stores!(
    runs_exclude_each_other_with_rising_tokens,
    a_lost_lock_kills_the_job_and_holds_back_its_key,
    a_killed_run_leaves_no_job_beside_the_next_holder,
    a_paused_run_leaves_no_job_running_beside_the_next_holder,
);

/// Jobs and workers, each under a name of its own.
fn in_both_modes(shell: &Shell, test: impl Fn(&Shell, &str)) {
    for mode in ["-j2", "--worker"] {
        let shell = Shell::on(&shell.store);
        shell.write("in.csv", "k\na\na\n");
        test(&shell, &format!("run in.csv -k k --failed failed.jsonl {mode}"));
    }
}

fn runs_exclude_each_other_with_rising_tokens(shell: &Shell) {
    shell.write("in.csv", &format!("k\n{}", "a\nb\n".repeat(5)));
    let job = "echo $LOCKSET_TOKEN >>$0; sleep 0.01; echo $LOCKSET_TOKEN >>$0";
    let words = ["run", "in.csv", "-k", "k", "-j", "4", "--", "sh", "-c", job, "{k}"];
    let runs: Vec<_> = (0..3).map(|_| shell.start(&words)).collect();
    runs.into_iter().for_each(|run| drop(run.end().with(0)));
    shell.assert_took_turns("a", 15);
    shell.assert_took_turns("b", 15);
    assert_eq!(shell.run("list --json").out, "");
}

fn a_lost_lock_kills_the_job_and_holds_back_its_key(shell: &Shell) {
    in_both_modes(shell, |shell, words| {
        let run = shell.start_script(&format!("{words} --retries 3 --kill-after 1h"), STUBBORN);
        shell.await_file("pids");
        let next = shell.start_script("exec run/a", SURVIVORS);
        shell.await_queue("run/a", 1);
        shell.run("unlock run/a --force").with(0);
        assert_eq!(next.end().with(0).out, "");
        run.end().with(1).saying("lock was lost").saying("1 failed, 1 held back");
        assert_eq!(shell.read("failed.jsonl").lines().count(), 2);
    });
}

fn a_killed_run_leaves_no_job_beside_the_next_holder(shell: &Shell) {
    in_both_modes(shell, |shell, words| {
        let run = shell.start_script(&format!("{words} --lease 2s"), STUBBORN);
        shell.await_file("pids");
        run.signal(Signal::KILL);
        assert_eq!(shell.start_script("exec run/a", SURVIVORS).end().with(0).out, "");
    });
}

fn a_paused_run_leaves_no_job_running_beside_the_next_holder(shell: &Shell) {
    shell.write("in.csv", "k\na\n");
    let run = shell.start_script("run in.csv -k k --failed failed.jsonl --lease 2s", STUBBORN);
    shell.await_file("pids");
    shell.pause(&run);
    let states = shell.start_script("exec run/a", SURVIVORS).end().with(0).out;
    // Left alone, both would be asleep. One that is being killed just now shows as running.
    assert!(states.lines().all(|state| state.starts_with(['T', 'R'])), "{states}");
    run.signal(Signal::CONT);
    run.end().with(1).saying("lock was lost");
    until("the job to die", || shell.survivors().is_empty());
}

#[test]
fn a_worker_gets_each_token_in_its_line_and_may_idle_past_the_lease() {
    let shell = Shell::on_sqlite();
    let input = r#"echo '{"k":"}"} '; sleep 3; echo '{"k":"}"}'"#;
    let out =
        shell.sh(&format!("({input}) | $LOCKSET run -k k --lease 2s --worker -- cat")).with(0).out;
    let lines: Vec<Value> = out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let tokens: Vec<_> = lines.iter().map(|line| line["lockset_token"].as_u64().unwrap()).collect();
    assert!(tokens.len() == 2 && tokens[0] < tokens[1] && lines[1]["k"] == "}", "{out}");
}

#[test]
fn a_record_keeps_its_lock_while_it_waits_past_the_lease_for_its_sticky_worker() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", "k\na\nb\n");
    let words = "run in.csv -k k -j 1 --worker --sticky --lease 2s";
    shell.start_script(words, "sleep 3; exec cat").end().with(0).saying("2 of 2 succeeded");
}

#[test]
fn a_key_held_elsewhere_delays_only_its_own_records_and_not_a_stop() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", "bank,n\nx/y,1\nz,2\n");
    shell.run("lock accounts/x%2Fy/1 --lease 1h").with(0);
    let words = "run in.csv -k bank,n -j1 --set accounts --failed failed.jsonl -- touch {n}";
    let run = shell.start(&words.split(' ').collect::<Vec<_>>());
    shell.await_file("2");
    run.signal(Signal::TERM);
    run.end().with(143).saying("1 of 2 succeeded, 1 not run");
    assert!(!shell.has("1"));
}

#[test]
fn what_a_job_leaves_behind_is_ended() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", "k\na\n");
    let job = "trap '' TERM; sleep 60 >/dev/null 2>&1 & echo $! >pids";
    let run = shell.start_script("run in.csv -k k --kill-after 50ms", job);
    run.end().with(0).saying("line 2 succeeded; what it left running was ended");
    assert_eq!(shell.survivors(), "");
}

#[test]
fn the_summary_names_a_wait_for_the_lock_of_another_process() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", "k\na\n");
    for retries in [0, 1] {
        let token = shell.run("lock run/a --lease 1h").token();
        let run = shell.start_script(&format!("run in.csv -k k -j 2 --retries {retries}"), "true");
        shell.await_queue("run/a", 1);
        std::thread::sleep(std::time::Duration::from_millis(500));
        shell.run(&format!("unlock run/a --token {token}")).with(0);
        run.end().with(0).saying("of the time by the store");
    }
}

#[test]
fn what_cannot_work_is_reported() {
    let shell = Shell::on_sqlite();
    shell.write("in.csv", &format!("k\n{}\nshort\n", "x".repeat(2000)));
    let run = "run in.csv -k k --failed failed.jsonl";
    shell.run(&format!("{run} -- true")).with(1).saying("1,024 bytes").saying("1 of 2 succeeded");
    shell.run(&format!("{run} -- no-such-program")).with(2).saying("cannot run");
    shell.run(&format!("{run} --store no/such/locks.db -- true")).with(69);
    shell
        .sh(&format!("unset LOCKSET_STORE; $LOCKSET {run} --lease 5s -- true"))
        .with(2)
        .saying("--store");
    let without_store = "unset LOCKSET_STORE; $LOCKSET run in.csv -k k -- true";
    shell.sh(without_store).with(0);
}

/// `cut` begins an outage, and returns what ends it.
fn an_outage_is_reported_and_ridden_out<M: FnOnce()>(shell: &Shell, cut: impl FnOnce() -> M) {
    shell.write("in.csv", "k\na\na\na\n");
    let job = format!("{UNTIL_GO}; echo $LOCKSET_TOKEN >>log; echo $LOCKSET_TOKEN >>log");
    let run = shell.start_script("run in.csv -k k", &job);
    shell.await_file("started");
    let mend = cut();
    shell.write("go", "");
    until("the report", || run.output("err").contains("the store is unavailable"));
    assert_eq!(shell.read("log").lines().count(), 2);
    mend();
    run.end().with(0).saying("3 of 3 succeeded");
    shell.assert_took_turns("log", 3);
}

#[test]
fn a_failing_sqlite_store_is_reported_and_ridden_out() {
    let shell = Shell::on_sqlite();
    let rename = |from: &str, to: &str| {
        let connection = Connection::open(shell.directory.path().join(&shell.store)).unwrap();
        let sql = format!("ALTER TABLE {from} RENAME TO {to}");
        until("the rename", || connection.execute_batch(&sql).is_ok());
    };
    an_outage_is_reported_and_ridden_out(&shell, || {
        rename("lockset_holds", "away");
        || rename("away", "lockset_holds")
    });
}

#[test]
#[ignore = "needs the server in LOCKSET_TEST_POSTGRES"]
fn an_unreachable_server_is_reported_and_ridden_out() {
    let mut shell = Shell::on_postgres();
    let start = shell.store.find('@').unwrap() + 1;
    let host: Range<_> = start..start + shell.store[start..].find('/').unwrap();
    let server = shell.store[host.clone()].to_owned();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    shell.store.replace_range(host, &listener.local_addr().unwrap().to_string());

    // Dropping the runtime cuts its connections.
    let relay = |server: Option<String>| {
        let (runtime, listener) = (Runtime::new().unwrap(), listener.try_clone().unwrap());
        runtime.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((mut client, _)) = listener.accept().await {
                let Some(server) = &server else { continue };
                let mut server = TcpStream::connect(server).await.unwrap();
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        runtime
    };
    let mut current = Some(relay(Some(server.clone())));
    let current = &mut current;
    an_outage_is_reported_and_ridden_out(&shell, move || {
        current.take();
        *current = Some(relay(None));
        move || *current = Some(relay(Some(server)))
    });
}
