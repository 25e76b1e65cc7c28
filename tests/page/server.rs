//! A server of a test's own, and just enough HTTP to talk to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use lockset::store::Store;

use crate::processes::{LOCKSET, Running, until};
use crate::support::HOUR;

pub const SECRET: &str = "correct: horse battery";

pub struct Server {
    pub process: Running,
    pub address: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

pub fn serve(store: &str, listen: &str) -> Command {
    let mut command = Command::new(LOCKSET);
    command.args(["serve", "--store", store, "--listen", listen]);
    command.env_remove("LOCKSET_SECRET").env_remove("LOCKSET_TENANT");
    command
}

impl Server {
    pub fn on(store: &str) -> Self {
        Self::start(&mut serve(store, "127.0.0.1:0"))
    }

    pub fn start(command: &mut Command) -> Self {
        let process = Running::start(command);
        until("the server", || process.output("err").ends_with("/\n"));
        let address = between(&process.output("err"), "serving http://", "/").into();
        Self { process, address }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    /// Sends a form as the page's own would be.
    pub fn post(&self, path: &str, form: &str) -> Reply {
        let origin = format!("Origin: http://{}", self.address);
        self.send("POST", path, &[&origin, "Content-Type: application/x-www-form-urlencoded"], form)
    }

    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        http(&self.address, method, path, headers, body).unwrap()
    }
}

pub fn http(
    address: &str,
    method: &str,
    path: &str,
    headers: &[&str],
    body: &str,
) -> std::io::Result<Reply> {
    let mut request = format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n", body.len());
    if !headers.iter().any(|header| header.starts_with("Host:")) {
        request += &format!("Host: {address}\r\n");
    }
    request.extend(headers.iter().map(|header| format!("{header}\r\n")));
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(HOUR / 60))?;
    stream.write_all(format!("{request}\r\n{body}").as_bytes())?;

    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = between(&head.to_lowercase(), "content-length:", "\r").trim().parse().unwrap();
    let mut body = String::new();
    reader.take(length).read_to_string(&mut body)?;
    Ok(Reply { status: between(&head, " ", " ").parse().unwrap(), head, body })
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16, text: &str) -> Self {
        let has_text = self.head.contains(text) || self.body.contains(text);
        assert!(self.status == status && has_text, "expected {status} {text:?}: {self:?}");
        self
    }

    /// The first address on the page that begins with `start`.
    #[track_caller]
    pub fn link(&self, start: &str) -> String {
        let body = self.body.replace("&amp;", "&").replace("&#38;", "&");
        format!("{start}{}", between(&body, &format!("\"{start}"), "\""))
    }

    /// The names in the table.
    pub fn names(&self) -> Vec<&str> {
        self.body.split("<a class=\"name\"").skip(1).map(|rest| between(rest, ">", "<")).collect()
    }
}

#[track_caller]
pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let found = text.split_once(start).and_then(|(_, rest)| rest.split_once(end));
    found.unwrap_or_else(|| panic!("there is no {start:?} in {text}")).0
}

pub async fn hold(store: &Store, name: &str, owner: &str) -> u64 {
    store.lock(name).owner(owner).for_fixed_time(HOUR).await.unwrap()
}

pub async fn token(store: &Store, name: &str) -> Option<u64> {
    store.check(name).await.unwrap().hold.map(|hold| hold.token)
}
