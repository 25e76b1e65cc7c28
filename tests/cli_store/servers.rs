//! A PostgreSQL server of a test's own, on loopback.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Running, Shell, until};

/// Dropping it stops the server.
pub struct Postgres {
    directory: TempDir,
    /// With the superuser's password, and verified TLS.
    pub url: String,
    pub port: String,
    pub password: String,
}

/// The server's user must be able to reach it.
pub fn server_directory() -> TempDir {
    tempfile::tempdir_in("/tmp").unwrap()
}

fn script(action: &str, directory: &TempDir, more: &[&str]) -> Running {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/postgres"));
    Running::start(command.arg(action).arg(directory.path()).args(more))
}

/// What `psql` prints for a statement, without headings.
#[track_caller]
pub fn psql(url: &str, statement: &str) -> String {
    let shell = Shell::on(url);
    let mut command = shell.command("psql");
    Running::start(command.args(["-XqAtw", url, "-c", statement])).end().with(0).out.trim().into()
}

impl Postgres {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// `environment` has a `NAME=VALUE` on each line.
    pub fn start_with(environment: &str) -> Self {
        let directory = server_directory();
        fs::write(directory.path().join("environment"), environment).unwrap();
        let url = script("start", &directory, &[]).end().with(0).out.trim().to_owned();
        let parts: Vec<_> = url.split([':', '@', '/']).collect();
        Self { password: parts[4].into(), port: parts[6].into(), directory, url }
    }

    pub fn standby(&self) -> Self {
        let directory = server_directory();
        let port = script("follow", &directory, &[&self.url]).end().with(0).out.trim().to_owned();
        let url = self.url.replace(&format!(":{}/", self.port), &format!(":{port}/"));
        Self { directory, url, port, password: self.password.clone() }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        psql(&self.url, statement)
    }

    pub fn set(&self, name: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {name} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        until(name, || self.sql(&format!("SHOW {name}")) == value);
    }

    /// Adds a line to the configuration, for the next start.
    pub fn configure(&self, line: &str) {
        let path = self.file("data/postgresql.conf");
        fs::write(&path, fs::read_to_string(&path).unwrap() + line + "\n").unwrap();
    }

    /// The address of a role that has the superuser's password.
    pub fn url_as(&self, role: &str) -> String {
        self.url.replace("//lockset:", &format!("//{role}:"))
    }

    pub fn add_role(&self, role: &str) {
        self.sql(&format!("CREATE ROLE {role} LOGIN PASSWORD '{}'", self.password));
    }

    /// Starts it on the same port, whether or not it is running.
    pub fn restart(&self) {
        script("restart", &self.directory, &[]).end().with(0);
    }

    pub fn stop(&self) {
        script("stop", &self.directory, &[]).end();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
