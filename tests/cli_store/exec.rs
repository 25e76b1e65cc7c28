use rustix::process::Signal;

use crate::support::{STUBBORN, SURVIVORS, Shell, UNTIL_GO, until};

on_both_stores!(
    commands_take_turns_with_rising_tokens,
    waiters_go_in_order_of_arrival,
    a_wait_limit_names_the_holder_and_runs_nothing,
    a_killed_lockset_leaves_nothing_beside_the_next_holder,
    a_paused_lockset_leaves_nothing_running_beside_the_next_holder,
    a_forced_unlock_kills_the_whole_group_first,
);

fn commands_take_turns_with_rising_tokens(shell: &Shell) {
    let script = "echo $LOCKSET_TOKEN >>log; sleep 0.05; echo $LOCKSET_TOKEN >>log";
    let all: Vec<_> = (0..6).map(|_| shell.start_script("exec job", script)).collect();
    all.into_iter().for_each(|running| drop(running.end().with(0)));
    shell.assert_took_turns("log", 6);
}

fn waiters_go_in_order_of_arrival(shell: &Shell) {
    let token = shell.run("lock job --lease 1h").token();
    let mut waiters = Vec::new();
    for place in 1..=3 {
        waiters.push(shell.start_script("exec job", &format!("echo {place} >>log")));
        shell.await_queue("job", place);
    }
    shell.run(&format!("unlock job --token {token}")).with(0);
    waiters.into_iter().for_each(|running| drop(running.end().with(0)));
    assert_eq!(shell.read("log"), "1\n2\n3\n");
}

fn a_wait_limit_names_the_holder_and_runs_nothing(shell: &Shell) {
    shell.run("lock job --lease 1h --owner ann").with(0);
    for limit in ["0", "100ms"] {
        shell.run(&format!("exec job --wait {limit} -- touch ran")).with(75).saying("\"ann\"");
    }
    assert!(!shell.has("ran"));
    assert_eq!(shell.state("job")["queue"], serde_json::json!([]));
}

fn a_killed_lockset_leaves_nothing_beside_the_next_holder(shell: &Shell) {
    let holder = shell.start_script("exec job --lease 2s", STUBBORN);
    shell.await_file("pids");
    assert_eq!(shell.survivors().lines().count(), 2);
    holder.signal(Signal::KILL);
    assert_eq!(shell.start_script("exec job", SURVIVORS).end().with(0).out, "");
}

fn a_paused_lockset_leaves_nothing_running_beside_the_next_holder(shell: &Shell) {
    let holder = shell.start_script("exec job --lease 2s", STUBBORN);
    shell.await_file("pids");
    shell.pause(&holder);
    let states = shell.start_script("exec job", SURVIVORS).end().with(0).out;
    // Left alone, both would be asleep. One that is being killed just now shows as running.
    assert!(states.lines().all(|state| state.starts_with(['T', 'R'])), "{states}");
    until("the stopped group to be killed", || shell.survivors().is_empty());
    holder.signal(Signal::CONT);
    holder.end().with(76).saying("was lost");
}

fn a_forced_unlock_kills_the_whole_group_first(shell: &Shell) {
    let holder = shell.start_script("exec job --kill-after 1h", STUBBORN);
    shell.await_file("pids");
    let next = shell.start_script("exec job", SURVIVORS);
    shell.await_queue("job", 1);
    shell.run("unlock job --force").with(0);
    assert_eq!(next.end().with(0).out, "");
    holder.end().with(76).saying("was lost");
}

#[test]
fn the_status_and_the_standard_streams_pass_through() {
    let shell = Shell::on_sqlite();
    shell.run("exec job -- true").with(0);
    let ended = shell.sh("echo in | $LOCKSET exec job -- sh -c 'cat; echo err >&2; exit 42'");
    assert_eq!((ended.code, &*ended.out, &*ended.err), (Some(42), "in\n", "err\n"));
    shell.start_script("exec job --wait 0", "kill -KILL $$").end().with(137);
    shell.run("check job").with(1);
}

#[test]
fn a_program_that_cannot_run_is_reported_without_waiting() {
    let shell = Shell::on_sqlite();
    shell.write("plain", "");
    shell.sh("echo '#!/no/such/shell' >broken; chmod +x broken").with(0);
    shell.run("exec job -- ./broken").with(127).saying("cannot run ./broken");
    shell.run("lock job --lease 1h --wait 0").with(0);
    shell.run("exec job -- no-such-program").with(127).saying("cannot run no-such-program");
    shell.run("exec job -- ./plain").with(126);
    shell.run("exec job -- ./").with(126);
}

#[test]
fn signals_reach_the_command_which_keeps_the_lock_until_it_ends() {
    let shell = Shell::on_sqlite();
    let script = format!("trap 'touch usr1' USR1; trap 'touch term' TERM; {UNTIL_GO}; exit 7");
    let holder = shell.start_script("exec job", &script);
    shell.await_file("started");
    for (signal, file) in [(Signal::USR1, "usr1"), (Signal::TERM, "term")] {
        holder.signal(signal);
        shell.await_file(file);
    }
    shell.run("check job").with(0);
    shell.write("go", "");
    holder.end().with(7);
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_that_was_ignored_stays_ignored() {
    let script = "nohup $LOCKSET exec job -- sh -c 'kill -HUP $PPID $$; echo alive'";
    assert_eq!(Shell::on_sqlite().sh(script).with(0).out, "alive\n");
}

#[test]
fn a_signal_while_waiting_gives_up_the_place() {
    let shell = Shell::on_sqlite();
    shell.run("lock job --lease 1h").with(0);
    for words in [&["exec", "job", "--", "true"][..], &["lock", "job", "--lease", "1h"]] {
        let waiter = shell.start(words);
        shell.await_queue("job", 1);
        waiter.signal(Signal::TERM);
        waiter.end().with(143);
        assert_eq!(shell.state("job")["queue"], serde_json::json!([]));
    }
}

#[test]
fn a_timeout_ends_the_whole_group_and_frees_the_lock() {
    let shell = Shell::on_sqlite();
    shell.start_script("exec job --timeout 2s --kill-after 50ms", STUBBORN).end().with(124);
    assert_eq!(shell.survivors(), "");
    shell.run("check job").with(1);
}

#[test]
fn what_the_command_leaves_behind_is_ended() {
    let shell = Shell::on_sqlite();
    let script = "trap '' TERM; sleep 60 & echo $! >pids";
    shell.start_script("exec job --kill-after 50ms", script).end().with(0);
    assert_eq!(shell.survivors(), "");
}

#[test]
fn a_kill_in_the_commands_first_instant_still_ends_it() {
    let shell = Shell::on_sqlite();
    let ended = shell.start_script("exec job", "echo $$ >pids; kill -KILL $PPID; sleep 60").end();
    assert_eq!(ended.code, None);
    until("the command to die", || shell.survivors().is_empty());
}

#[test]
fn a_short_pause_stops_the_command_and_lets_it_go_on() {
    let shell = Shell::on_sqlite();
    let holder = shell.start_script("exec job --lease 1h", &format!("echo $$ >pids; {UNTIL_GO}"));
    shell.await_file("started");
    holder.signal(Signal::STOP);
    let states = "ps -A -o pgid=,stat= | grep \"^ *$(cat pids) *T\"";
    until("the command to stop", || shell.sh(states).code == Some(0));
    shell.write("go", "");
    holder.signal(Signal::CONT);
    holder.end().with(0);
}

#[test]
fn the_lock_is_renewed_past_its_lease() {
    let script = "sleep 3; $LOCKSET check job --token $LOCKSET_TOKEN";
    Shell::on_sqlite().start_script("exec job --lease 2s", script).end().with(0);
}

#[test]
fn a_store_that_stays_unavailable_kills_the_command() {
    let shell = Shell::on_sqlite();
    let holder = shell.start_script("exec job --lease 2s", STUBBORN);
    shell.await_file("pids");
    let _writer = shell.block_writers();
    holder.end().with(76);
    assert_eq!(shell.survivors(), "");
}

#[test]
fn the_command_does_not_run_on_without_its_guardian() {
    let shell = Shell::on_sqlite();
    let holder = shell.start_script("exec job", STUBBORN);
    shell.await_file("pids");
    shell.sh(&format!("kill -KILL $(pgrep -P {} -f internal-watch)", holder.child.id())).with(0);
    holder.end().with(2).saying("guardian");
    assert_eq!(shell.survivors(), "");
}

/// Starts a service, and writes its id to `pids`.
const SERVICE: &str = "nohup sleep 60 >/dev/null 2>&1 & echo $! >pids";

#[test]
fn what_a_command_leaves_running_is_ended_with_a_message() {
    let shell = Shell::on_sqlite();
    shell.start_script("exec job", SERVICE).end().with(0).saying("--leave-running");
    assert_eq!(shell.survivors(), "");
    assert_eq!(shell.start_script("exec job", "sleep 0 & wait").end().with(0).err, "");
}

#[test]
fn a_service_can_be_left_running_without_the_lock() {
    let shell = Shell::on_sqlite();
    shell.start_script("exec job --leave-running --lease 1s", SERVICE).end().with(0);
    shell.run("exec job --wait 0 -- sleep 0.5").with(0);
    let states = shell.survivors();
    shell.sh("kill $(cat pids)");
    assert!(states.starts_with('S'), "{states}");

    shell
        .start_script("exec job --leave-running --timeout 1s --kill-after 0", STUBBORN)
        .end()
        .with(124);
    assert_eq!(shell.survivors(), "");
}

#[test]
fn a_process_has_time_to_leave_the_group() {
    let shell = Shell::on_sqlite();
    let late = "(sleep 0.05; exec setsid sleep 60) >/dev/null 2>&1 & echo $! >pids";
    shell.start_script("exec job", late).end().with(0);
    let states = shell.survivors();
    shell.sh("kill $(cat pids)");
    assert_eq!(states.lines().count(), 1);
}
