//! A database whose clock is stepped, by libfaketime.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::servers::{Postgres, server_directory};
use crate::support::{Running, Shell, UNTIL_GO};

struct Rig {
    shell: Shell,
    server: Option<Postgres>,
    clock: tempfile::TempDir,
    /// For `lockset` itself, which is SQLite's clock.
    variables: Vec<String>,
}

impl Rig {
    fn new(has_server: bool) -> Self {
        let (mut shell, clock) = (Shell::on_sqlite(), server_directory());
        let library = shell.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").with(0).out;
        let file = clock.path().join("offset").display().to_string();
        shell.sh(&format!("echo +0 >{file}; chmod -R a+rX {}", clock.path().display())).with(0);
        let mut variables = vec![
            format!("LD_PRELOAD={}", library.trim()),
            format!("FAKETIME_TIMESTAMP_FILE={file}"),
            "FAKETIME_NO_CACHE=1".into(),
            "FAKETIME_DONT_FAKE_MONOTONIC=1".into(),
        ];
        let server = has_server.then(|| Postgres::start_with(&variables.join("\n")));
        if let Some(server) = &server {
            shell.store.clone_from(&server.url);
            variables.clear();
        }
        Self { shell, server, clock, variables }
    }

    fn start(&self, words: &str, script: &[&str]) -> Running {
        let mut command = self.shell.command("env");
        command.args(&self.variables).arg(crate::support::LOCKSET);
        Running::start(command.args(words.split(' ')).args(script))
    }

    fn run(&self, words: &str) -> crate::support::Ended {
        self.start(words, &[]).end()
    }

    /// A boot id of its own makes it another host.
    fn start_on_host(&self, host: &str, words: &str) -> Running {
        self.shell.write("boot_id", host);
        let boot = "mount --bind boot_id /proc/sys/kernel/random/boot_id";
        let script = format!("{boot} && env {} $LOCKSET {words}", self.variables.join(" "));
        Running::start(self.shell.command("unshare").args(["--mount", "sh", "-c", &script]))
    }

    fn hold(&self) -> Running {
        let holder = self.start("exec job -- sh -c", &[UNTIL_GO]);
        self.shell.await_file("started");
        holder
    }

    /// Puts the clock this many seconds from the true time.
    fn step_to(&self, seconds: i64) {
        let directory = self.clock.path().display();
        let script = format!("cd {directory}; echo {seconds:+} >new; chmod a+r new; mv new offset");
        self.shell.sh(&script).with(0);
        let seen: i64 = match &self.server {
            Some(server) => server.sql("SELECT extract(epoch FROM now())::bigint"),
            None => self.shell.sh(&format!("env {} date +%s", self.variables.join(" "))).out,
        }
        .trim()
        .parse()
        .unwrap();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64;
        assert!((seen - now - seconds).abs() < 10, "the clock has not stepped");
    }

    fn seconds_left(&self, name: &str) -> i64 {
        let state = self.run(&format!("check --json {name}")).with(0).out;
        let state: serde_json::Value = serde_json::from_str(&state).unwrap();
        state["hold"]["left_ms"].as_i64().unwrap() / 1000
    }

    fn sql(&self, statement: &str) {
        match &self.server {
            Some(server) => drop(server.sql(statement)),
            None => {
                self.shell.block_writers().execute_batch(&format!("{statement}; COMMIT")).unwrap()
            }
        }
    }
}

macro_rules! with_both_clocks {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            #[ignore = "needs libfaketime"]
            fn sqlite() {
                super::$test(&super::Rig::new(false));
            }
            #[test]
            #[ignore = "needs libfaketime, and starts PostgreSQL"]
            fn postgres() {
                super::$test(&super::Rig::new(true));
            }
        }
    )*};
}

with_both_clocks!(
    a_holder_keeps_its_lock_and_a_waiter_its_place,
    a_holder_that_is_out_of_touch_keeps_the_rest_of_its_lease,
    a_host_that_is_new_to_the_store_lets_a_holder_speak_first,
    a_fixed_hold_lasts_its_time_and_no_longer,
    a_step_that_is_taken_back_leaves_no_hold_for_years,
    a_step_back_does_not_cut_short_what_an_earlier_release_wrote_after_it,
    a_host_that_was_paused_adds_no_more_than_the_time_since_the_last_write
);

fn a_holder_keeps_its_lock_and_a_waiter_its_place(rig: &Rig) {
    let holder = rig.hold();
    let waiter = rig.start("exec job -- test -e go", &[]);
    rig.shell.await_queue("job", 1);
    for seconds in [60, -3600, 400_000] {
        rig.step_to(seconds);
        rig.run("exec job --wait 0 -- true").with(75);
        sleep(Duration::from_millis(500));
    }
    rig.shell.write("go", "");
    assert!(!holder.end().with(0).err.contains("lost"));
    waiter.end().with(0);
}

fn a_holder_that_is_out_of_touch_keeps_the_rest_of_its_lease(rig: &Rig) {
    let holder = rig.hold();
    // Nobody else can tell a process that was killed from one that is cut off.
    holder.signal(Signal::KILL);
    rig.step_to(60);
    rig.run("exec job --wait 2s -- true").with(75);
}

fn a_host_that_is_new_to_the_store_lets_a_holder_speak_first(rig: &Rig) {
    let holder = rig.start("exec job --lease 5m -- sh -c", &[UNTIL_GO]);
    rig.shell.await_file("started");
    rig.run("lock fixed --lease 50s").with(0);
    // The first step is shorter than the holder's lease, and the second is longer.
    for (seconds, name) in [(60, "fixed"), (600, "job")] {
        rig.shell.pause(&holder);
        rig.step_to(seconds);
        let newcomer = rig.start_on_host(name, &format!("exec {name} --wait 0 -- true"));
        sleep(Duration::from_millis(300));
        holder.signal(Signal::CONT);
        newcomer.end().with(75);
    }
    rig.shell.write("go", "");
    holder.end().with(0);
}

const YEAR: i64 = 365 * 24 * 3600;

fn a_step_that_is_taken_back_leaves_no_hold_for_years(rig: &Rig) {
    rig.run("lock fixed --lease 1h").with(0);
    rig.hold().signal(Signal::KILL);
    for seconds in [YEAR, 0, -YEAR, 0] {
        rig.step_to(seconds);
        rig.run("exec other -- true").with(0);
        assert!((3500..3700).contains(&rig.seconds_left("fixed")), "at {seconds}");
        assert!((1..400).contains(&rig.seconds_left("job")), "at {seconds}");
    }
}

fn a_step_back_does_not_cut_short_what_an_earlier_release_wrote_after_it(rig: &Rig) {
    rig.run("lock touched --lease 1h").with(0);
    rig.step_to(-YEAR);
    // That release knows nothing of offsets, so the step is still to be noticed.
    let now = (std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - YEAR) * 1000;
    let [in_a_minute, in_an_hour] = [now + 60_000, now + 3_600_000];
    let tenant = rig.shell.directory.path().display();
    rig.sql(&format!(
        "UPDATE lockset_holds SET expires_at = {in_an_hour};
        INSERT INTO lockset_sessions VALUES (900, {in_a_minute}, 0);
        INSERT INTO lockset_holds VALUES ('{tenant}', 'job', 901, 900, 1, {now}, 0, NULL, 'old', NULL),
            ('{tenant}', 'fixed', 902, 900, 2, {now}, 0, {in_an_hour}, 'old', NULL)"
    ));
    for name in ["touched", "job", "fixed"] {
        rig.run(&format!("exec {name} --wait 0 -- true")).with(75);
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn a_holder_counts_the_time_for_which_its_host_was_suspended() {
    let mut rig = Rig::new(false);
    rig.variables.retain(|variable| !variable.contains("MONOTONIC"));
    rig.variables.push("FAKETIME_DONT_FAKE_MONOTONIC=0".into());
    let holder = rig.start("exec job --lease 4s -- sh -c", &[UNTIL_GO]);
    rig.shell.await_file("started");
    let _outage = rig.shell.block_writers();
    sleep(Duration::from_secs(1));
    // As in a suspension, the monotonic clock falls behind the uptime, which libfaketime cannot reach.
    rig.step_to(-100);
    holder.end().with(76);
}

fn a_fixed_hold_lasts_its_time_and_no_longer(rig: &Rig) {
    let token = rig.run("lock long --lease 50s").token();
    for (step, words, status) in [
        (1, "exec long --wait 0 -- true".into(), 75),
        (2, "check long".into(), 0),
        (3, format!("touch long --token {token} --lease 50s"), 0),
        (4, format!("unlock long --token {token}"), 0),
    ] {
        rig.step_to(60 * step);
        rig.run(&words).with(status);
    }
    let began = Instant::now();
    rig.run("lock short --lease 2s").with(0);
    rig.step_to(3600);
    rig.run("exec short --wait 20s -- true").with(0);
    assert!(began.elapsed() >= Duration::from_secs(2));
}

fn a_host_that_was_paused_adds_no_more_than_the_time_since_the_last_write(rig: &Rig) {
    rig.run("lock job --lease 1s").with(0);
    // To a virtual machine that has stood still for a day, the database's clock has stepped.
    rig.sql("UPDATE lockset_sessions SET revoked = revoked - 86400000 WHERE id < 0");
    rig.run("exec job --wait 20s -- true").with(0);
}
