//! A server of a test's own, and just enough HTTP to talk to it.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use lockset::store::Store;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::processes::{LOCKSET, Running, until};
use crate::support::{Database, HOUR};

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

/// What a browser would send.
#[derive(Clone)]
pub struct Form {
    action: String,
    fields: BTreeMap<String, String>,
}

impl Form {
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    pub fn send_to(&self, address: &str) -> Reply {
        let encode = |text| utf8_percent_encode(text, NON_ALPHANUMERIC);
        let pairs = self.fields.iter().map(|(name, value)| format!("{name}={}", encode(value)));
        post(address, &self.action, &pairs.collect::<Vec<_>>().join("&"))
    }

    pub fn field(&self, name: &str) -> &str {
        &self.fields[name]
    }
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

    /// One that [`Database::outage`] cuts off.
    pub fn exposed(db: &Database) -> Self {
        let url = db.address();
        let Some((base, query)) = url.split_once('?') else { return Self::on(&url) };
        // The proxy reads the traffic, so it goes without TLS.
        let schema = query.rsplit('&').next().unwrap();
        Self::on(&db.proxy().divert(&format!("{base}?sslmode=disable&{schema}")))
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
        post(&self.address, path, form)
    }

    pub fn submit(&self, form: &Form) -> Reply {
        form.send_to(&self.address)
    }

    /// Sends a form that is accepted, and gives the page that it leads to.
    #[track_caller]
    pub fn complete(&self, form: &Form) -> Reply {
        self.get(self.submit(form).location()).is(200, "")
    }

    pub fn send(&self, method: &str, path: &str, headers: &[&str], body: &str) -> Reply {
        http(&self.address, method, path, headers, body).unwrap()
    }
}

fn post(address: &str, path: &str, form: &str) -> Reply {
    let origin = format!("Origin: http://{address}");
    let headers = [&origin, "Content-Type: application/x-www-form-urlencoded"];
    http(address, "POST", path, &headers, form).unwrap()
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
        let body = self.unescaped();
        format!("{start}{}", between(&body, &format!("\"{start}"), "\""))
    }

    /// The address of the first link with this attribute.
    #[track_caller]
    pub fn link_with(&self, attribute: &str) -> String {
        between(&self.unescaped(), &format!("{attribute} href=\""), "\"").into()
    }

    fn unescaped(&self) -> String {
        self.body.replace("&amp;", "&").replace("&#38;", "&")
    }

    /// The page's fields, to be sent to the first action that begins with `start`.
    #[track_caller]
    pub fn form(&self, start: &str) -> Form {
        let body = self.unescaped();
        let inputs = body.split("<input").skip(1).map(|rest| between(rest, " ", ">"));
        let mut fields: BTreeMap<_, _> = inputs
            .filter(|input| input.contains("value=\""))
            .map(|input| ["name=\"", "value=\""].map(|key| between(input, key, "\"").into()).into())
            .collect();
        if body.contains("<select") {
            fields.insert("level".into(), between(&body, "selected>", "<").into());
        }
        let rest = between(&body, &format!("action=\"{start}"), "\"");
        Form { action: format!("{start}{rest}"), fields }
    }

    #[track_caller]
    pub fn location(&self) -> &str {
        assert_eq!(self.status, 303, "{self:?}");
        between(&self.head, "location: ", "\r")
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let notice = between(&self.body, "role=\"status\"", "</div>");
        assert!(notice.contains(text), "expected {text:?} in {notice}");
        self
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.body.contains(text), "did not expect {text:?}: {self:?}");
        self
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
