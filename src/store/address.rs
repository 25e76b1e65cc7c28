//! Tells a SQLite path from a PostgreSQL URL.

use super::error::StoreError;

#[derive(Clone)]
pub(super) enum Address {
    #[cfg(feature = "sqlite")]
    Sqlite(std::path::PathBuf),
    #[cfg(feature = "postgres")]
    Postgres(std::sync::Arc<super::postgres::Address>),
}

impl Address {
    /// No error repeats the address, which may hold a password however it is misspelt.
    pub fn parse(address: &str) -> Result<Self, StoreError> {
        let wrong = |cause: &str| Err(StoreError::Address(cause.into()));
        if address.starts_with("postgres://") || address.starts_with("postgresql://") {
            #[cfg(feature = "postgres")]
            return Ok(Self::Postgres(super::postgres::Address::parse(address)?.into()));
            #[cfg(not(feature = "postgres"))]
            return wrong("a PostgreSQL URL needs the `postgres` feature");
        }
        if resembles_server(address) {
            return wrong(
                "a URL must begin with postgres:// or postgresql://, and a SQLite store is a plain path",
            );
        }
        if address.is_empty() || address == ":memory:" {
            return wrong(
                "a SQLite store needs the path of a file, which other processes can share",
            );
        }
        #[cfg(feature = "sqlite")]
        return std::path::absolute(address)
            .map(Self::Sqlite)
            .or_else(|error| wrong(&error.to_string()));
        #[cfg(not(feature = "sqlite"))]
        return wrong("a path needs the `sqlite` feature");
    }
}

/// A misspelt URL must not become a file, which would exclude nobody and be named after a password.
fn resembles_server(address: &str) -> bool {
    let address = address.to_ascii_lowercase().replace(char::is_whitespace, "");
    let has_drive = matches!(address.as_bytes(), [_, b':', b'/' | b'\\', ..]);
    let has_user_info = address
        .rsplit_once('@')
        .is_some_and(|(before, _)| before.matches(':').count() > usize::from(has_drive));
    let schemes = ["postgres:", "postgresql:", "postgres//", "postgresql//"];
    has_user_info
        || schemes.iter().any(|scheme| address.starts_with(scheme))
        || ["://", "password=", "host=", "dbname="].iter().any(|sign| address.contains(sign))
}
