//! A broker, and the peers' classes, in a temporary directory.

use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");

pub struct Rig {
    directory: TempDir,
    pub brokers: String,
    classpath: String,
}

fn output_of(command: &mut Command) -> String {
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{command:?} failed: {text}");
    text.trim().to_owned()
}

impl Rig {
    pub fn start() -> Self {
        let (brokers, classpath) = Default::default();
        let mut rig = Self { directory: tempfile::tempdir().unwrap(), brokers, classpath };
        rig.brokers = output_of(rig.kafka("start").env("LOCKSET_KAFKA_JVM", "-Xmx1g"));

        let (sources, classes) = (Path::new(CRATE).join("jvm"), rig.directory.path().join("peers"));
        let list = rig.directory.path().join("peers.classpath");
        let mut maven = Command::new("mvn");
        maven.args([
            "-B",
            "-q",
            "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath",
        ]);
        output_of(maven.arg(format!("-Dmdep.outputFile={}", list.display())).current_dir(&sources));
        rig.classpath = format!("{}:{}", classes.display(), std::fs::read_to_string(list).unwrap());
        let mut javac = Command::new("javac");
        javac.args(["-cp", &rig.classpath, "-d"]).arg(classes).args(["Audit.java", "Peer.java"]);
        output_of(javac.current_dir(sources));
        rig
    }

    fn kafka(&self, action: &str) -> Command {
        let mut command = Command::new(Path::new(CRATE).join("../../.ci/kafka"));
        command.arg(action).arg(self.directory.path().join("kafka"));
        command
    }

    pub fn command(&self, contender: &str) -> Command {
        let mut command;
        if ["lockset", crate::floor::NAME].contains(&contender) {
            command = Command::new(std::env::current_exe().unwrap());
            command.arg(if contender == "lockset" { "--contender" } else { "--floor" });
        } else {
            command = Command::new("java");
            command.args(["-Xmx512m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]);
            command.args(["-cp", &self.classpath, "Peer", contender]);
        }
        command.env("BENCH_BROKERS", &self.brokers);
        command
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        _ = self.kafka("stop").status();
    }
}
