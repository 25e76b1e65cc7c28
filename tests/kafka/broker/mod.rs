//! What only Apache Kafka can show. These need `.ci/kafka`, and so Java.

mod access;
mod kills;
mod logs;
mod members;
mod outages;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::support::Cluster;

/// The directory of a cluster that `.ci/kafka` has started.
pub struct Brokers {
    directory: PathBuf,
    /// Set if this test started the cluster, and so must stop it.
    own: Option<tempfile::TempDir>,
}

impl Brokers {
    pub fn shared() -> Self {
        let directory = std::env::var_os("LOCKSET_KAFKA_DIR");
        let directory =
            directory.expect("set LOCKSET_KAFKA_DIR to the DIR of `.ci/kafka start DIR`");
        Self { directory: directory.into(), own: None }
    }

    /// For a test that stops them.
    pub async fn start(count: u8) -> Self {
        let own = tempfile::tempdir().unwrap();
        let brokers = Self { directory: own.path().to_owned(), own: Some(own) };
        brokers.run("start", &[&count.to_string()]).await;
        brokers
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::at(&self.read("address"), None)
    }

    pub fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.directory.join(file)).unwrap().trim().to_owned()
    }

    fn script(&self, action: &str) -> Command {
        let mut command = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(".ci/kafka"));
        command.arg(action).arg(&self.directory).stdin(Stdio::null());
        command
    }

    /// Runs the script, and returns what it prints.
    pub async fn run(&self, action: &str, arguments: &[&str]) -> String {
        let mut command = tokio::process::Command::from(self.script(action));
        let output = command.args(arguments).output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Brokers {
    fn drop(&mut self) {
        if self.own.is_some() {
            _ = self.script("stop").status();
        }
    }
}
