//! One suite for both stores. PostgreSQL's half needs `LOCKSET_TEST_POSTGRES`: see `.ci/postgres`.

#![cfg(any(feature = "sqlite", feature = "postgres"))]

#[macro_use]
mod support;

mod addresses;
mod fixed;
mod imports;
mod keys;
mod locks;
mod lost_holds;
mod mixtures;
mod outages;
#[cfg(feature = "postgres")]
mod proxy;
mod rolling_upgrade;
mod scheduling;
mod schema;
mod set_guards;
mod streams;
mod transactions;
