//! Splits a URL as libpq does.
//!
//! The client crate's own parser adds a `host=` or a `port=` of the query to those before it, and
//! fills in defaults, where libpq replaces them and looks in the environment.

use percent_encoding::percent_decode_str;

/// A URL's parameters, of which a later one replaces an earlier.
pub(super) struct Url {
    /// Those before the query. One that is empty is left out.
    pub base: Vec<(&'static str, String)>,
    pub query: Vec<(String, String)>,
}

fn decode(text: &str) -> Option<String> {
    percent_decode_str(text).decode_utf8().ok().map(Into::into)
}

pub(super) fn split(url: &str) -> Option<Url> {
    let (_, rest) = url.split_once("://")?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, servers) = authority.split_once('@').unwrap_or(("", authority));
    // With a stray `@`, `/` or `?`, part of a password would be sent out as a host or a database.
    if [servers, database, query].iter().any(|part| part.contains('@')) {
        return None;
    }
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) =
        servers.split(',').map(host_and_port).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let base = [
        ("user", user),
        ("password", password),
        ("host", &hosts),
        ("port", &ports),
        ("dbname", database),
    ];
    let base = base.into_iter().filter(|(_, value)| !value.is_empty());
    let query = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_once('=')?;
        Some((decode(name)?, decode(value)?))
    });
    Some(Url {
        base: base.map(|(name, value)| Some((name, decode(value)?))).collect::<Option<_>>()?,
        query: query.collect::<Option<_>>()?,
    })
}

fn host_and_port(server: &str) -> Option<(&str, &str)> {
    match server.strip_prefix('[') {
        Some(ipv6) => ipv6.split_once("]:").or_else(|| Some((ipv6.strip_suffix(']')?, ""))),
        None => Some(server.split_once(':').unwrap_or((server, ""))),
    }
}
