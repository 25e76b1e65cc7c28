//! Paths, URLs, passwords and TLS.

use lockset::store::{Store, StoreError};

async fn refusal(address: &str, password: &str) -> StoreError {
    let error = Store::open(address).await.expect_err(address);
    assert!(!format!("{error} {error:?}").contains(password), "{address} gave {error}");
    error
}

#[tokio::test]
async fn a_misspelt_url_is_neither_repeated_nor_taken_for_a_path() {
    // None gets as far as a connection.
    let addresses = [
        "",
        ":memory:",
        "postgres:/ann:s3cret@127.0.0.1/db",
        "postgres//ann:s3cret@127.0.0.1/db",
        "postgress://ann:s3cret@127.0.0.1/db",
        " postgres://ann:s3cret@127.0.0.1/db",
        "Postgres:ann:s3cret",
        "ann:s3cret@127.0.0.1",
        "a:s3cret@127.0.0.1",
        "ann@work:s3cret@127.0.0.1",
        "host=127.0.0.1 user=ann",
        "user=ann PASSWORD = s3cret",
        "postgres://ann:s3cret",
        "postgres://ann:x@s3cret@127.0.0.1/db",
        "postgres://ann:1/s3cret@127.0.0.1/db",
        "postgres://ann:1?s3cret@127.0.0.1/db",
        "postgres://127.0.0.1/db?pasword=s3cret",
        "postgres://127.0.0.1/db?sslmode=s3cret",
        "postgres://127.0.0.1/db?sslrootcert=missing;password=s3cret",
    ];
    for address in addresses {
        assert!(matches!(refusal(address, "s3cret").await, StoreError::Address(_)), "{address}");
    }
    let directory = tempfile::tempdir().unwrap();
    refusal(&format!("{}/missing/s3cret", directory.path().display()), "s3cret").await;
}

#[cfg(feature = "postgres")]
mod postgres {
    use super::*;
    use crate::support::{Database, server_url};

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn the_server_does_not_repeat_a_misplaced_password() {
        let url = server_url();
        let password = url.split([':', '@']).nth(2).unwrap();
        let misspelt = [
            (url.replace(password, &format!("{password}x")), "password is wrong"),
            (url.replace(&format!(":{password}"), &format!(";{password}:x")), "password is wrong"),
            (url.replace('?', &format!("&password={password}?")), "database does not exist"),
            (format!("{url}&options={password}"), "SQLSTATE"),
        ];
        for (address, cause) in misspelt {
            let error = refusal(&address, password).await;
            assert!(error.to_string().contains(cause), "{error}");
        }
        let db = Database::postgres().await;
        let store = db.open().await;
        let shown = format!("{store:?} {:?} {:?}", store.lock("x"), store.lock("x").await);
        assert!(!shown.contains(password));
        db.remove().await;
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL"]
    async fn tls_is_used_and_the_authority_and_host_are_verified() {
        let (url, db) = (server_url(), Database::postgres().await);
        let store =
            Store::open(&format!("{}&application_name=tls_test", db.address())).await.unwrap();
        let encrypted = "SELECT COUNT(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
            WHERE ssl AND application_name = 'tls_test'";
        assert_eq!(db.number(encrypted).await, 1);
        drop(store);
        db.remove().await;

        let base = url.split('?').next().unwrap();
        let other_name = format!("{}&hostaddr=127.0.0.1", url.replace("127.0.0.1", "localhost"));
        for address in [base.to_owned(), format!("{base}?sslmode=require"), other_name] {
            let error = Store::open(&address).await.unwrap_err();
            assert!(error.to_string().contains("certificate"), "{error}");
        }
    }
}
