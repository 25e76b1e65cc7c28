//! Connects to the first of an address's servers that will do.

use std::error::Error as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config};

use super::address::{Address, Server, Wanted};
use super::{passfile, pipeline, pooler};
use crate::store::error::StoreError;
use crate::store::statement::{Failure, Sql, last, on_postgres, step};

/// A server that has not answered by then is still waited for, beside the next.
const NEXT_SERVER_AFTER: Duration = Duration::from_secs(2);

const DESCRIBE: Sql = on_postgres(
    "SELECT pg_backend_pid()::bigint, pg_is_in_recovery()::int::bigint, current_setting('transaction_read_only'),
        current_setting('server_encoding'), current_setting('search_path')",
);

/// Dropping it closes the socket even if a statement hangs, which ends its transaction.
pub(super) struct Connected {
    pub client: Client,
    pub is_pooled: bool,
    /// Whether a pooler took the address's `search_path` and did not pass it on.
    pub has_lost_search_path: bool,
    heard: Arc<Heard>,
    reader: tokio::task::JoinHandle<()>,
}

/// What the server has sent unasked.
#[derive(Default)]
struct Heard {
    notification: Notify,
    has_missed_standby: AtomicBool,
}

impl Connected {
    /// Completes after a notification, or when the connection ends.
    pub async fn notified(&self) {
        self.heard.notification.notified().await;
    }

    /// Whether a commit has succeeded only because its wait for a synchronous standby was cancelled.
    pub fn has_missed_standby(&self) -> bool {
        self.heard.has_missed_standby.load(Ordering::Relaxed)
    }
}

impl Drop for Connected {
    fn drop(&mut self) {
        self.reader.abort();
    }
}

/// Why a server was not used.
enum Miss {
    /// The next is tried.
    Passed(Failure),
    /// It answered, and no other is tried, as in libpq.
    Refused(Failure),
}

fn passed(cause: impl Into<String>) -> Miss {
    Miss::Passed(StoreError::Unavailable(cause.into()).into())
}

/// `config` is the address's, or the like for another database.
pub(super) async fn connect(address: &Address, config: &Config) -> Result<Connected, Failure> {
    let mut servers: Vec<_> = address.servers.iter().enumerate().collect();
    if address.is_shuffled {
        let random = ahash::RandomState::new();
        servers.sort_by_key(|(place, _)| random.hash_one(place));
    }
    let attempts = servers.into_iter().map(async |(_, server)| {
        let ips = look_up(server).await?.into_iter();
        first_success(ips.map(async |ip| {
            let limit = address.connect_timeout.unwrap_or(Duration::MAX);
            let attempt = timeout(limit, connect_to(address, config, server, ip)).await;
            attempt.unwrap_or_else(|_| Err(passed("it did not answer within connect_timeout")))
        }))
        .await
    });
    first_success(attempts)
        .await
        .map_err(|(Miss::Passed(failure) | Miss::Refused(failure))| failure)
}

/// A socket has one `None`.
async fn look_up(server: &Server) -> Result<Vec<Option<IpAddr>>, Miss> {
    if server.ip.is_some() || server.is_socket() {
        return Ok(vec![server.ip]);
    }
    let found = tokio::net::lookup_host((&*server.host, server.port)).await;
    Ok(found.map_err(|error| passed(error.to_string()))?.map(|it| Some(it.ip())).collect())
}

async fn first_success(
    mut attempts: impl Iterator<Item = impl Future<Output = Result<Connected, Miss>>>,
) -> Result<Connected, Miss> {
    let (mut running, mut latest) = (FuturesUnordered::new(), passed("its host has no address"));
    loop {
        running.extend(attempts.next());
        match timeout(NEXT_SERVER_AFTER, running.next()).await {
            Ok(Some(Err(miss @ Miss::Passed(_)))) => latest = miss,
            Ok(Some(answer)) => return answer,
            Ok(None) => return Err(latest),
            Err(_) => {}
        }
    }
}

async fn connect_to(
    address: &Address,
    config: &Config,
    server: &Server,
    ip: Option<IpAddr>,
) -> Result<Connected, Miss> {
    let mut config = config.clone();
    config.host(&server.host).port(server.port);
    if let Some(ip) = ip {
        config.hostaddr(ip);
    }
    // It is read each time, since a password may have been changed.
    if let (None, Some(path)) = (config.get_password(), &address.passfile)
        && let Some(password) = passfile::password(path, server, &config)
    {
        config.password(password);
    }
    let mut modes = if server.is_socket() { &[SslMode::Disable] } else { address.tls.modes };
    let mut options = address.options_text.as_ref();
    let (client, mut connection) = loop {
        let mut config = config.clone();
        config.ssl_mode(modes[0]);
        if let Some(options) = options {
            config.options(options);
        }
        let error = match config.connect(address.tls.connector.clone()).await {
            Ok(connected) => break connected,
            Err(error) => error,
        };
        match error.as_db_error().map(|error| error.message()) {
            // That is PgBouncer. The settings are then made in each transaction.
            Some(message)
                if message.starts_with("unsupported startup parameter")
                    && address.options.is_some()
                    && options.take().is_some() => {}
            Some(_) if modes.len() > 1 && error.code() != Some(&SqlState::INVALID_PASSWORD) => {
                modes = &modes[1..];
            }
            _ => return Err(miss(error)),
        }
    };

    let heard = Arc::<Heard>::default();
    let told = heard.clone();
    let reader = tokio::spawn(async move {
        let mut messages = futures::stream::poll_fn(|cx| connection.poll_message(cx));
        while let Some(Ok(message)) = messages.next().await {
            match message {
                AsyncMessage::Notification(_) => told.notification.notify_one(),
                // Its code is that of any warning, and its text may be translated.
                AsyncMessage::Notice(notice) if notice.file() == Some("syncrep.c") => {
                    told.has_missed_standby.store(true, Ordering::Relaxed);
                }
                _ => {}
            }
        }
        told.notification.notify_one();
    });
    let connected =
        Connected { client, is_pooled: true, has_lost_search_path: false, heard, reader };
    examine(address, connected, options.is_some()).await
}

async fn examine(
    address: &Address,
    mut connected: Connected,
    has_sent_options: bool,
) -> Result<Connected, Miss> {
    let described = pipeline::run(&connected.client, None, &[step!(DESCRIBE)]).await;
    let [rows] = last(described.map_err(Miss::Passed)?);
    let server = rows.first().ok_or_else(|| passed("the server does not describe itself"))?;
    let (is_standby, is_read_only) = (server.int(1) == 1, server.text(2) == "on");
    if is_standby && address.wanted == Wanted::Any {
        let cause =
            "the server is a standby: name its primary, or add target_session_attrs=primary";
        return Err(Miss::Refused(StoreError::Unavailable(cause.into()).into()));
    }
    if is_standby || (is_read_only && address.wanted == Wanted::ReadWrite) {
        return Err(passed("the server is read-only, which target_session_attrs rules out"));
    }
    // In another encoding, one name that does not convert would fail every round that carries it.
    if !["UTF8", "SQL_ASCII"].contains(&server.text(3)) {
        let error = StoreError::Address("the database's encoding must be UTF8".into());
        return Err(Miss::Refused(error.into()));
    }
    connected.is_pooled = pooler::is_pooled(&connected.client, server.int(0)).await;
    let given = address.options.iter().flatten().rfind(|(name, _)| name == "search_path");
    connected.has_lost_search_path =
        has_sent_options && given.is_some_and(|(_, path)| path != server.text(4));
    Ok(connected)
}

/// A server that refuses a connection quotes parts of the URL, where a typo may have put the password.
fn miss(error: tokio_postgres::Error) -> Miss {
    let source = error.source();
    let cause = match error.code() {
        Some(&SqlState::CANNOT_CONNECT_NOW) => return passed("the server is starting or stopping"),
        Some(&SqlState::INVALID_PASSWORD) => "the user or the password is wrong".into(),
        Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) => {
            "the server does not know the user, or its pg_hba.conf refuses the connection".into()
        }
        Some(&SqlState::INVALID_CATALOG_NAME) => "the database does not exist".into(),
        Some(&SqlState::TOO_MANY_CONNECTIONS) => "the server has too many connections".into(),
        Some(other) => format!("the server refused the connection with SQLSTATE {}", other.code()),
        None if source.is_some_and(|cause| cause.to_string() == "password missing") => {
            "the server asks for a password: give it in the URL, in PGPASSWORD, or in a ~/.pgpass of mode 0600".into()
        }
        None => {
            let io = source.and_then(|cause| cause.downcast_ref::<std::io::Error>());
            // TLS reports what it refuses as invalid data.
            let is_network = error.is_closed() || io.is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
            return if is_network { Miss::Passed(error.into()) } else { Miss::Refused(error.into()) };
        }
    };
    Miss::Refused(StoreError::Unavailable(cause).into())
}
