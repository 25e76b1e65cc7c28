//! The commands that work on a store, run as processes.

#![cfg(feature = "cli")]

/// Makes each function of a [`support::Shell`] a test on SQLite and one on PostgreSQL.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::$test(&crate::support::Shell::on_sqlite());
            })*
        }
        mod postgres {
            $(#[test]
            #[ignore = "needs the server in LOCKSET_TEST_POSTGRES"]
            fn $test() {
                super::$test(&crate::support::Shell::on_postgres());
            })*
        }
    };
}

mod addresses;
mod clock;
mod creation;
mod exec;
mod failover;
mod files;
mod fixed;
mod pooler;
mod run;
mod secrets;
mod servers;
mod support;
mod terminal;
mod times;
mod tls;
