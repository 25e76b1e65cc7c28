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
    let holder = rig.hold();
    for step in 1..=3 {
        rig.step_to(60 * step);
        // A boot id of its own makes it another host.
        let exec = format!("env {} $LOCKSET exec job --wait 0 -- true", rig.variables.join(" "));
        let boot = "mount --bind boot_id /proc/sys/kernel/random/boot_id";
        rig.shell.write("boot_id", &format!("host {step}"));
        rig.shell.sh(&format!("unshare --mount sh -c '{boot} && {exec}'")).with(75);
    }
    rig.shell.write("go", "");
    holder.end().with(0);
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
