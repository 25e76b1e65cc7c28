//! The servers that a URL names, and how to connect to them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::parameters::{Parameters, in_home, parse, wrong};
use super::tls::Tls;
use crate::store::error::StoreError;

const DEFAULT_PORT: u16 = 5432;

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
    /// Whether the URL names servers, and the environment changes their ports or addresses.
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
}

impl Server {
    pub fn is_socket(&self) -> bool {
        self.ip.is_none() && self.host.starts_with('/')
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
            is_redirected: url_servers.is_ok_and(|url_servers| url_servers != servers),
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
        // Where libpq looks for a socket by default is chosen when it is built.
        let host = host.or(ip).ok_or_else(|| {
            wrong("it has no host: give one, or a socket's directory as in ?host=/run/postgresql")
        })?;
        Ok(Server {
            host: host.into(),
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
