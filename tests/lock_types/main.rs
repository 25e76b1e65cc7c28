//! Lock types on both stores. PostgreSQL's half needs `LOCKSET_TEST_POSTGRES`: see `.ci/postgres`.

#![cfg(any(feature = "sqlite", feature = "postgres"))]

#[macro_use]
#[allow(dead_code)]
#[path = "../store/support.rs"]
mod support;
#[cfg(feature = "postgres")]
#[allow(dead_code)]
#[path = "../store/proxy.rs"]
mod proxy;

mod catalogue;
#[cfg(feature = "cli")]
mod command;
mod locking;

use std::time::Duration;

use lockset::store::Store;
use lockset::store::types::{LockType, LockTypes};

const LEVELS: [&str; 3] = ["company", "site", "yard"];

fn at<'a>(company: &'a str, site: &'a str, yard: &'a str) -> [(&'a str, &'a str); 3] {
    [("company", company), ("site", site), ("yard", yard)]
}

/// Declares `slot`, which is unique in a site and does not wait.
async fn declared(store: &Store) -> LockTypes {
    let slot = LockType::new("slot", "site").description("A slot").wait_limit(Duration::ZERO);
    store.types().declare(&LEVELS, &[slot]).await.unwrap();
    store.types()
}
