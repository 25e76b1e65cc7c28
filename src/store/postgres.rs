//! PostgreSQL: one connection, on which each list of statements goes as one pipeline.

use std::sync::Arc;
use std::time::Duration;

use ahash::AHashMap;
use futures::StreamExt;
use futures::future::join_all;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Notify;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, GenericClient, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::StoreError;
use super::db::{CONTENTION_LIMIT, Failure, Results, Row, Step, Value, expand};

const WORDS: &[(&str, &str)] = &[
    // `now()` stands still in a transaction. The subquery reads the clock once for the statement.
    ("{now}", "(SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint)"),
    ("{text}", "TEXT COLLATE \"C\""),
    (
        "{churn}",
        "WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000,
            autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false)",
    ),
    ("{find}", "strpos"),
];

#[derive(Clone)]
pub(super) struct Address {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        // Two of libpq's settings that the client crate does not take. TLS is always verified here.
        let mut roots_file = None;
        let settings = query.split('&').filter_map(|setting| match setting.split_once('=') {
            Some(("sslrootcert", path)) => {
                roots_file = Some(percent_decode_str(path).decode_utf8_lossy().into_owned());
                None
            }
            Some(("sslmode", "verify-ca" | "verify-full")) => Some("sslmode=require"),
            _ => Some(setting),
        });
        let url = format!("{base}?{}", settings.collect::<Vec<_>>().join("&"));

        // With a stray `@`, `/` or `?`, part of a password is read as a host or a database, which
        // later errors would name.
        let (authority, path) = base
            .split_once("://")
            .map_or(("", ""), |(_, rest)| rest.split_once('/').unwrap_or((rest, "")));
        let is_ambiguous =
            authority.matches('@').count() > 1 || path.contains('@') || query.contains('@');
        let mut config: Config = url.parse().ok().filter(|_| !is_ambiguous).ok_or_else(|| {
            let form = "postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require";
            StoreError::Address(format!(
                "expected {form}, with any @, / or ? inside a part percent-encoded"
            ))
        })?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("lockset");
        }
        let tls = tls(roots_file, config.get_ssl_mode() != SslMode::Disable)?;
        Ok(Self { config, tls })
    }
}

fn tls(roots_file: Option<String>, is_used: bool) -> Result<MakeRustlsConnect, StoreError> {
    let wrong = |cause: &dyn std::fmt::Display| {
        StoreError::Address(format!("sslrootcert cannot be read: {cause}"))
    };
    let certificates = match roots_file.filter(|path| path != "system") {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| wrong(&error))?,
        None if is_used => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    #[allow(deprecated)]
    // For want of post-quantum algorithms. The other provider takes minutes to build.
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::ring::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .map_err(|error| StoreError::Address(error.to_string()))?;
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}

pub(super) struct Db {
    client: Client,
    prepared: AHashMap<&'static str, Statement>,
    changed: Arc<Notify>,
    connection: tokio::task::JoinHandle<()>,
}

impl Db {
    pub async fn connect(address: &Address, idle_limit: Duration) -> Result<Self, Failure> {
        let (client, mut connection) =
            address.config.connect(address.tls.clone()).await.map_err(refusal)?;
        // In another encoding, one name that does not convert would fail every round that carries it.
        if connection
            .parameter("server_encoding")
            .is_some_and(|name| !["UTF8", "SQL_ASCII"].contains(&name))
        {
            return Err(StoreError::Address("the database's encoding must be UTF8".into()).into());
        }
        let changed = Arc::new(Notify::new());
        let notify = changed.clone();
        let connection = tokio::spawn(async move {
            let mut messages = futures::stream::poll_fn(|cx| connection.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                if matches!(message, AsyncMessage::Notification(_)) {
                    notify.notify_one();
                }
            }
            notify.notify_one();
        });
        let db = Self { client, prepared: AHashMap::new(), changed, connection };
        // The tables swing between empty and large faster than their statistics follow, so the
        // planner is held to their indexes. A grant must survive a crash, whatever the server's default.
        let settings = format!(
            "SET lock_timeout = {}; SET idle_in_transaction_session_timeout = {}; SET jit = off;
            SET tcp_user_timeout = {};
            SET enable_seqscan = off; SET enable_bitmapscan = off; SET plan_cache_mode = force_generic_plan;
            SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
            LISTEN lockset",
            CONTENTION_LIMIT.as_millis(),
            idle_limit.as_millis(),
            // A client that is paused while its rows are being sent is not idle, and has the latch.
            super::connection::PATIENCE.as_millis(),
        );
        db.client.batch_execute(&settings).await?;
        Ok(db)
    }

    pub async fn run(&mut self, steps: Vec<Step>) -> Result<Results, Failure> {
        run(&self.client, &mut self.prepared, &steps).await
    }

    pub async fn changed(&mut self) {
        self.changed.notified().await;
    }
}

impl Drop for Db {
    /// Closes the socket even if a statement hangs, which ends its transaction.
    fn drop(&mut self) {
        self.connection.abort();
    }
}

pub(super) async fn run(
    client: &impl GenericClient,
    prepared: &mut AHashMap<&'static str, Statement>,
    steps: &[Step],
) -> Result<Results, Failure> {
    let is_run = |step: &Step| !step.sql.postgres.is_empty() && !step.is_idle();
    for template in steps.iter().filter(|step| is_run(step)).map(|step| step.sql.postgres) {
        if !prepared.contains_key(template) {
            prepared.insert(
                template,
                client.prepare(&expand(template, WORDS, |n| format!("= ANY(${n})"))).await?,
            );
        }
    }
    // Each query is sent when it is first polled, and these are polled in order.
    let prepared = &*prepared;
    let results = join_all(steps.iter().map(|step| async move {
        if !is_run(step) {
            return Ok(Vec::new());
        }
        let params: Vec<_> = step.params.iter().map(param).collect();
        client
            .query(&prepared[step.sql.postgres], &params)
            .await?
            .iter()
            .map(row)
            .collect::<Result<_, _>>()
    }));
    Ok(results.await.into_iter().collect::<Result<_, tokio_postgres::Error>>()?)
}

fn param(value: &Value) -> &(dyn ToSql + Sync) {
    match value {
        Value::Null => &None::<i64>,
        Value::Int(value) => value,
        Value::Text(text) => text,
        Value::Ints(values) => values,
        Value::Texts(texts) => texts,
    }
}

fn row(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let cells = row.columns().iter().enumerate().map(|(index, column)| {
        let cell = match *column.type_() {
            Type::TEXT => row.try_get::<_, Option<String>>(index)?.map(Value::Text),
            _ => row.try_get::<_, Option<i64>>(index)?.map(Value::Int),
        };
        Ok(cell.unwrap_or(Value::Null))
    });
    cells.collect::<Result<_, _>>().map(Row)
}

/// A server that refuses a connection quotes parts of the URL, where a typo may have put the password.
fn refusal(error: tokio_postgres::Error) -> Failure {
    let cause = match error.code() {
        None => return error.into(),
        Some(&SqlState::INVALID_PASSWORD) => "the user or the password is wrong".into(),
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "the server does not know the user, or its pg_hba.conf refuses the connection".into()
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => "the database does not exist".into(),
        Some(&SqlState::CANNOT_CONNECT_NOW) => "the server is starting or stopping".into(),
        Some(&SqlState::TOO_MANY_CONNECTIONS) => "the server has too many connections".into(),
        Some(other) => format!("the server refused the connection with SQLSTATE {}", other.code()),
    };
    StoreError::Unavailable(cause).into()
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        use std::error::Error;
        if matches!(
            error.code(),
            Some(&SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED)
        ) {
            return Self::Contended;
        }
        // A server's detail line can quote a lock's name.
        let cause = match (error.as_db_error(), error.source()) {
            (Some(server), _) => server.message().to_owned(),
            (None, Some(cause)) if cause.to_string().contains("certificate") => {
                format!(
                    "{error}: {cause}; name its authority with sslrootcert=FILE, or set sslmode=disable"
                )
            }
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        StoreError::Unavailable(cause).into()
    }
}
