//! A way to the test server, on loopback, that fails on demand.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Connections are closed.
    Down,
    /// Connections stay open, and nothing gets through.
    Silent,
    /// Once, a connection is closed in place of the answer to a commit that follows this reply.
    LoseCommitAfter(&'static str),
}

pub struct Proxy {
    server: String,
    own: String,
    fault: Arc<Mutex<Option<Fault>>>,
}

/// Ends the fault when it is dropped.
pub struct Failing(Arc<Mutex<Option<Fault>>>);

impl Failing {
    pub fn is_spent(&self) -> bool {
        self.0.lock().unwrap().is_none()
    }
}

impl Drop for Failing {
    fn drop(&mut self) {
        *self.0.lock().unwrap() = None;
    }
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let server = url.split(['@', '/']).nth(3).expect("USER@HOST:PORT").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap().to_string();
        let proxy = Self { server: server.clone(), own, fault: Arc::default() };
        let fault = proxy.fault.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(&server).unwrap();
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let fault = fault.clone();
                    thread::spawn(move || relay(from, to, &fault));
                }
            }
        });
        proxy
    }

    pub fn divert(&self, url: &str) -> String {
        url.replace(&self.server, &self.own)
    }

    pub fn fail(&self, fault: Fault) -> Failing {
        *self.fault.lock().unwrap() = Some(fault);
        Failing(self.fault.clone())
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, fault: &Mutex<Option<Fault>>) {
    let _ = to.set_nodelay(true);
    let (mut buffer, mut is_armed) = (vec![0; 1 << 16], false);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..length]);
        let mut fault = fault.lock().unwrap();
        match *fault {
            Some(Fault::Down) => break,
            Some(Fault::Silent) => continue,
            Some(Fault::LoseCommitAfter(reply)) => {
                is_armed |= text.contains(&format!("{reply}\0"));
                // The server's CommandComplete message.
                if is_armed && text.contains("C\0\0\0\x0bCOMMIT\0") {
                    *fault = None;
                    break;
                }
            }
            None => is_armed = false,
        }
        drop(fault);
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
