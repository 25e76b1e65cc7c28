//! Times a consumer beside Parallel Consumer and Pekko on Apache Kafka, and prints a Markdown table.
//!
//! An argument picks the rows whose names have it. `LOCKSET_SCALE`, such as 0.1, shortens every run.

mod audit;
mod contender;
mod floor;
mod process;
mod rig;
mod timer;
mod workload;

use std::process::Command;

use process::{Process, Run};
use rig::Rig;
use workload::{Ending, KEYS, Keys, PARTITIONS, Topic, Workload};

const CONTENDERS: [&str; 3] = ["lockset", "Parallel Consumer", "Pekko"];
const CONCURRENCY: u64 = 256;
const WARM_UP_MS: f64 = 5000.0;
/// It ends about halfway between two commits.
const WINDOW_MS: f64 = 5500.0;
const LONGEST_MS: u64 = 120_000;
/// A process that resumes has seen all its repeats once it has seen none for this long.
const QUIET_MS: u64 = 2000;

struct Row<'a> {
    rig: &'a Rig,
    workload: &'a Workload,
    topic: Topic<'a>,
    records: u64,
    scale: f64,
}

impl Row<'_> {
    /// The group is named after `topic` and the contender.
    fn command(&self, contender: &str, topic: &str) -> Command {
        let Workload { keys, sleeps, ending, .. } = *self.workload;
        let window = (WINDOW_MS * self.scale) as u64;
        let mut command = self.rig.command(contender);
        let numbers = [
            ("KEYS", KEYS.into()),
            ("PARTITIONS", PARTITIONS.into()),
            ("CONCURRENCY", CONCURRENCY),
            ("RECORDS", self.records),
            ("SLEEPS", sleeps.into()),
            ("STUCK", (keys == Keys::OneStuck).into()),
            ("WARM_UP_MS", (WARM_UP_MS * self.scale) as u64),
            ("WINDOW_MS", if ending == Ending::Complete { LONGEST_MS } else { window }),
        ];
        command.envs(numbers.map(|(name, value)| (format!("BENCH_{name}"), value.to_string())));
        command.env("BENCH_WARM_UP_TOPIC", &self.topic.name).env("BENCH_TOPIC", topic);
        command.env("BENCH_GROUP", format!("{topic}-{contender}")).env("BENCH_FINISHED", "");
        command
    }

    /// The run, and the one that resumes after it.
    fn run(&self, contender: &str) -> (Run, Option<Run>) {
        if self.workload.ending == Ending::Live {
            let name = format!("{}-{}", self.topic.name, contender.replace(' ', "-"));
            let live = Topic::create(&self.rig.brokers, name, self.workload);
            let process = Process::start(&mut self.command(contender, &live.name));
            let measuring = std::thread::spawn(|| process.measure());
            live.send_live(|| measuring.is_finished());
            return (measuring.join().unwrap(), None);
        }
        let mut command = self.command(contender, &self.topic.name);
        let run = Process::start(&mut command).measure();
        let resumed = (self.workload.ending == Ending::Resumed).then(|| {
            command.env("BENCH_WARM_UP_MS", "0").env("BENCH_WINDOW_MS", QUIET_MS.to_string());
            Process::start(command.env("BENCH_FINISHED", &run.counts)).measure()
        });
        (run, resumed)
    }

    /// Its lines of the table, and lockset's ratios to the best peer in each column.
    fn measure(&self) -> (String, String) {
        let Workload { name, ending, .. } = *self.workload;
        let mut lines = String::new();
        let mut measure = |contender| {
            eprintln!("{name}: {contender}");
            let (run, resumed) = self.run(contender);
            let faults = [run.faults + run.repeats, resumed.as_ref().map_or(0, |it| it.faults)];
            assert!(faults == [0, 0] || contender != "lockset", "lockset broke a key's order");
            let order = match faults {
                [0, 0] => "kept".into(),
                [before, after] => format!("{before} faults, and {after} after the kill"),
            };
            let repeats = resumed.map(|Run { repeats, .. }| {
                format!("{repeats} ({:.1} s of work)", repeats as f64 / run.rate())
            });
            let delay = (ending == Ending::Live).then(|| format!("{:.1?}", run.delay_p99));
            let (repeats, delay) = (repeats.unwrap_or_default(), delay.unwrap_or_default());
            let (rate, cpu, memory) = (run.rate(), run.cpu_micros_a_record(), run.peak_mib);
            lines += &format!(
                "| {name} | {contender} | {rate:.0} | {cpu:.2} | {memory} | {repeats} | {delay} | {order} |\n"
            );
            run
        };
        let runs = CONTENDERS.map(&mut measure);
        if !self.workload.sleeps {
            measure(floor::NAME);
        }
        let ratio = |of: fn(&Run) -> f64, best: fn(f64, f64) -> f64| {
            format!("{:.2}", of(&runs[0]) / best(of(&runs[1]), of(&runs[2])))
        };
        let (rate, cpu) = (ratio(Run::rate, f64::max), ratio(Run::cpu_micros_a_record, f64::min));
        let memory = ratio(|run| run.peak_mib as f64, f64::min);
        (lines, format!("| {name} | {rate} | {cpu} | {memory} |\n"))
    }
}

fn main() {
    if std::env::args().any(|argument| argument == "--contender") {
        return contender::main();
    }
    if std::env::args().any(|argument| argument == "--floor") {
        return floor::main();
    }
    let filter = std::env::args().skip(1).find(|it| !it.starts_with('-')).unwrap_or_default();
    let scale = std::env::var("LOCKSET_SCALE").map_or(Some(1.0), |scale| scale.parse().ok());
    let scale = scale.filter(|scale| *scale >= 0.01).expect("LOCKSET_SCALE must be 0.01 or more");
    let workloads: Vec<_> =
        workload::all().into_iter().filter(|it| it.name.contains(&filter)).collect();
    assert!(!workloads.is_empty(), "no row has `{filter}` in its name");

    let rig = &Rig::start();
    let rows = workloads.iter().enumerate().map(|(number, workload)| {
        let topic = Topic::create(&rig.brokers, format!("row-{number}"), workload);
        let records = (workload.records as f64 * scale) as u64;
        topic.fill(records);
        Row { rig, workload, topic, records, scale }.measure()
    });
    let (lines, ratios): (String, String) = rows.unzip();
    println!(
        "| sections | consumer | records a second | CPU a record, µs | memory, MiB | repeats after a kill | delay, 99th percentile | order |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|---|\n{lines}");
    println!("| lockset ÷ the best peer | records a second | CPU a record | memory |");
    println!("|---|--:|--:|--:|\n{ratios}");
}
