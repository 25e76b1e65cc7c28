//! `lockset serve`, as a process on loopback. PostgreSQL's half needs `LOCKSET_TEST_POSTGRES`.

#![cfg(feature = "cli")]

#[macro_use]
#[allow(dead_code)]
#[path = "../store/support.rs"]
mod support;
#[allow(dead_code)]
#[path = "../cli_store/support.rs"]
mod processes;
#[allow(dead_code)]
#[path = "../store/proxy.rs"]
mod proxy;

mod access;
mod browser;
mod catalogue;
mod chromium;
mod forms;
mod locks;
mod navigation;
mod scale;
mod server;
