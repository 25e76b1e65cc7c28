//! Runs a contender's process, measures it from outside, and kills it.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

/// The unit of the times in `/proc`, on every Linux.
const TICK: Duration = Duration::from_millis(10);

pub struct Run {
    pub finished: u64,
    pub time: Duration,
    pub cpu: Duration,
    pub peak_mib: u64,
    pub faults: u64,
    pub repeats: u64,
    pub delay_p99: Duration,
    /// How many records of each key have finished, for the process that resumes.
    pub counts: String,
}

impl Run {
    pub fn rate(&self) -> f64 {
        self.finished as f64 / self.time.as_secs_f64()
    }

    pub fn cpu_micros_a_record(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.finished as f64
    }
}

pub struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Process {
    /// Returns when it has warmed up.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut process =
            Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child };
        process.wait_for("warm");
        process
    }

    pub fn measure(mut self) -> Run {
        self.wait_for("start");
        let before = self.cpu();
        let report = self.wait_for("end ");
        let (cpu, status) = (self.cpu() - before, self.read("status"));
        drop(self);
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let words: Vec<_> = report.split(' ').collect();
        let number = |at: usize| words[at].parse().unwrap();
        Run {
            finished: number(0),
            time: Duration::from_micros(number(1)),
            cpu,
            peak_mib: peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024,
            faults: number(2),
            repeats: number(3),
            delay_p99: Duration::from_micros(number(4)),
            counts: words[5].to_owned(),
        }
    }

    /// The rest of the next line that starts with `word`.
    fn wait_for(&mut self, word: &str) -> String {
        let line = self.lines.find_map(|line| Some(line.unwrap().strip_prefix(word)?.to_owned()));
        line.unwrap_or_else(|| panic!("a contender ended before it printed `{word}`"))
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap()
    }

    fn cpu(&self) -> Duration {
        let stat = self.read("stat");
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        TICK * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
