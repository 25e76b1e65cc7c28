//! The servers that a URL names, and how to connect to them.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::parameters::{Parameters, in_home, parse, wrong};
use super::tls::Tls;
use crate::store::error::StoreError;

const DEFAULT_PORT: u16 = 5432;
/// Where libpq looks for a socket, as distributions build it and as it is built from source.
const PACKAGED_SOCKET_DIRECTORY: &str = "/var/run/postgresql";
const UPSTREAM_SOCKET_DIRECTORY: &str = "/tmp";
pub(super) const DEFAULT_SOCKET_DIRECTORIES: [&str; 3] =
    [PACKAGED_SOCKET_DIRECTORY, "/run/postgresql", UPSTREAM_SOCKET_DIRECTORY];

pub(in crate::store) struct Address {
    /// Without a server or options, and without a password unless one was given.
    pub(super) config: Config,
    pub(super) servers: Vec<Server>,
    pub(super) is_shuffled: bool,
    pub(super) wanted: Wanted,
    pub(super) connect_timeout: Option<Duration>,
    pub(super) passfile: Option<PathBuf>,
    pub(super) tls: Tls,
    pub(super) options_text: Option<String>,
    /// The settings in `options`, unless it has something else too.
    pub(super) options: Option<Vec<(String, String)>>,
    /// Whether the URL itself, and not the environment, sets the `search_path`.
    pub(super) url_has_search_path: bool,
    /// Whether the URL alone may reach a server, and the environment leads to another.
    pub(super) is_redirected: bool,
    /// The database that the URL reaches without the environment, if that is another.
    pub(super) default_database: Option<String>,
}

#[derive(PartialEq, Eq)]
pub(super) struct Server {
    /// A name, an IP address, or the directory of a socket.
    pub host: String,
    /// Where to connect instead of looking up the host.
    pub ip: Option<IpAddr>,
    pub port: u16,
    /// Whether no host was given.
    pub is_default: bool,
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.ip.is_none() && self.host.starts_with('/')
    }

    /// A server that was not named is there only if its socket is.
    fn may_exist(&self) -> bool {
        !self.is_default || Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port)).exists()
    }
}

/// Anyone can make a socket in `/tmp`, so it is not tried where libpq would not try it.
fn default_host() -> &'static str {
    if !cfg!(unix) {
        "localhost"
    } else if Path::new(PACKAGED_SOCKET_DIRECTORY).is_dir() {
        PACKAGED_SOCKET_DIRECTORY
    } else {
        UPSTREAM_SOCKET_DIRECTORY
    }
}

/// `target_session_attrs`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Any,
    Primary,
    ReadWrite,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let of_url = Parameters::of_url(url)?;
        let all = of_url.clone().completed()?;
        all.choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
        let wanted =
            [("any", Wanted::Any), ("primary", Wanted::Primary), ("read-write", Wanted::ReadWrite)];
        let orders = [("disable", false), ("random", true)];
        let (config, url_servers, servers) = (config(&all)?, servers(&of_url), servers(&all)?);
        let url_options = settings(of_url.get("options")).unwrap_or_default();
        Ok(Self {
            is_shuffled: all.choice("load_balance_hosts", &orders)?.unwrap_or(false),
            wanted: all.choice("target_session_attrs", &wanted)?.unwrap_or(Wanted::Any),
            connect_timeout: time(&all, "connect_timeout", Duration::from_secs)?,
            passfile: all.get("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass")),
            tls: Tls::new(&all, !servers.iter().all(Server::is_socket))?,
            options_text: all.get("options").map(String::from),
            options: settings(all.get("options")),
            url_has_search_path: url_options.iter().any(|(name, _)| name == "search_path"),
            is_redirected: url_servers
                .is_ok_and(|of_url| of_url != servers && of_url.iter().any(Server::may_exist)),
            default_database: database(&of_url).ok().filter(|it| config.get_dbname() != Some(it)),
            config,
            servers,
        })
    }
}

fn user(parameters: &Parameters) -> Result<String, StoreError> {
    let user = parameters.get("user").map(String::from).or_else(|| whoami::username().ok());
    user.ok_or_else(|| wrong("this process's user has no name: give one in the URL"))
}

fn database(parameters: &Parameters) -> Result<String, StoreError> {
    parameters.get("dbname").map_or_else(|| user(parameters), |name| Ok(name.into()))
}

/// Zero and less stand for the default.
fn time(
    parameters: &Parameters,
    name: &str,
    unit: fn(u64) -> Duration,
) -> Result<Option<Duration>, StoreError> {
    let count = parameters.number::<i32>(name)?.filter(|count| *count > 0);
    Ok(count.map(|count| unit(count.unsigned_abs().into())))
}

fn config(all: &Parameters) -> Result<Config, StoreError> {
    let mut config = Config::new();
    let name = all.get("application_name").or(all.get("fallback_application_name"));
    config.user(user(all)?).dbname(database(all)?).application_name(name.unwrap_or("lockset"));
    if let Some(password) = all.get("password") {
        config.password(password);
    }
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    config.channel_binding(
        all.choice("channel_binding", &bindings)?.unwrap_or(ChannelBinding::Prefer),
    );
    config.ssl_negotiation(all.choice("sslnegotiation", &negotiations)?.unwrap_or_default());
    config.keepalives(all.number::<i32>("keepalives")? != Some(0));
    if let Some(time) = time(all, "keepalives_idle", Duration::from_secs)? {
        config.keepalives_idle(time);
    }
    if let Some(time) = time(all, "keepalives_interval", Duration::from_secs)? {
        config.keepalives_interval(time);
    }
    if let Some(count) = all.number("keepalives_count")?.filter(|count| *count > 0) {
        config.keepalives_retries(count);
    }
    if let Some(time) = time(all, "tcp_user_timeout", Duration::from_millis)? {
        config.tcp_user_timeout(time);
    }
    Ok(config)
}

fn servers(all: &Parameters) -> Result<Vec<Server>, StoreError> {
    let [hosts, ips, ports] = ["host", "hostaddr", "port"].map(|name| all.list(name));
    let count = hosts.len().max(ips.len()).max(1);
    if [&hosts, &ips].iter().any(|list| ![0, count].contains(&list.len())) {
        return Err(wrong("there must be as many hostaddr values as hosts"));
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err(wrong("there must be one port, or as many ports as hosts"));
    }
    let server = |at: usize| {
        let [host, ip, port] = [hosts.get(at), ips.get(at), ports.get(at).or(ports.first())]
            .map(|item| item.copied().filter(|item| !item.is_empty()));
        Ok(Server {
            host: host.or(ip).unwrap_or_else(|| default_host()).into(),
            is_default: host.or(ip).is_none(),
            ip: ip.map(|ip| parse("hostaddr", ip, "an IP address")).transpose()?,
            port: port.map_or(Ok(DEFAULT_PORT), |port| parse("port", port, "a port number"))?,
        })
    };
    (0..count).map(server).collect()
}

/// Reads `-c NAME=VALUE` and `--NAME=VALUE` as the server does. Gives `None` for any other switch.
fn settings(options: Option<&str>) -> Option<Vec<(String, String)>> {
    let (mut words, mut characters) = (vec![String::new()], options.unwrap_or_default().chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => words.last_mut()?.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(String::new()),
            _ => words.last_mut()?.push(character),
        }
    }
    let (mut words, mut settings) = (words.iter().filter(|word| !word.is_empty()), Vec::new());
    while let Some(word) = words.next() {
        let setting = match word.strip_prefix("--").or(word.strip_prefix("-c"))? {
            "" => words.next()?,
            attached => attached,
        };
        let (name, value) = setting.split_once('=')?;
        settings.push((name.replace('-', "_").to_ascii_lowercase(), value.into()));
    }
    Some(settings)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// Nothing connects to these, since they may be this machine's own server.
    #[test]
    fn a_server_with_no_host_is_at_the_default_socket() {
        let is_packaged = std::path::Path::new("/var/run/postgresql").is_dir();
        let default = if is_packaged { "/var/run/postgresql" } else { "/tmp" };
        for (url, expected) in [
            ("postgres://", &[(default, 5432)][..]),
            ("postgres://ann@:7/db", &[(default, 7)]),
            ("postgres://far:7/db?host=", &[(default, 7)]),
            ("postgres://far:7,:8/db", &[("far", 7), (default, 8)]),
            ("postgres://:7/db?hostaddr=127.0.0.1", &[("127.0.0.1", 7)]),
        ] {
            let servers = servers(&Parameters::of_url(url).unwrap()).unwrap();
            let found: Vec<_> = servers.iter().map(|it| (&*it.host, it.port)).collect();
            assert_eq!(found, expected, "{url}");
            assert!(servers.iter().all(|it| it.is_default == (it.host == default)), "{url}");
        }
    }

    #[test]
    fn a_default_server_counts_as_another_only_if_it_has_a_socket() {
        let directory = tempfile::tempdir().unwrap();
        let host = directory.path().display().to_string();
        let server = Server { host, ip: None, port: 7, is_default: true };
        assert!(!server.may_exist());
        std::fs::write(directory.path().join(".s.PGSQL.7"), "").unwrap();
        assert!(server.may_exist());
    }
}
