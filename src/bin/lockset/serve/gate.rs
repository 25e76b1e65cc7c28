//! Who may use the page: the Host header, the request's origin and the secret.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

pub const SECRET_VARIABLE: &str = "LOCKSET_SECRET";
/// Nothing limits the rate of guesses.
const MIN_SECRET_BYTES: usize = 16;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, a browser would hide the origin of the page's own forms.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

// No `Debug`: it holds the secret.
pub struct Gate {
    listen: IpAddr,
    hosts: Vec<String>,
    secret: Option<String>,
}

#[derive(Debug, PartialEq)]
enum Refusal {
    ForeignHost,
    CrossSite,
    NoSecret,
}

impl Gate {
    pub fn new(listen: IpAddr, hosts: &[String], secret: Option<String>) -> Result<Self> {
        let listen = listen.to_canonical();
        // A name of its own means that a proxy brings others to it.
        ensure!(
            secret.is_some() || listen.is_loopback() && hosts.is_empty(),
            "serving beyond loopback needs a secret: set {SECRET_VARIABLE} or give --secret-file"
        );
        ensure!(
            secret.as_ref().is_none_or(|secret| secret.len() >= MIN_SECRET_BYTES),
            "the secret must have at least {MIN_SECRET_BYTES} bytes"
        );
        ensure!(
            hosts.iter().all(|host| host.parse().is_ok_and(|it: Authority| it.host() == host)),
            "--host takes a name alone, with no scheme or port"
        );
        Ok(Self { listen, hosts: hosts.into(), secret })
    }

    fn check(&self, method: &Method, headers: &HeaderMap) -> Result<(), Refusal> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text("host").filter(|host| self.is_own(host)).ok_or(Refusal::ForeignHost)?;

        let is_own_origin = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, origin)| origin.eq_ignore_ascii_case(host))
        };
        let is_same_site = match (text("sec-fetch-site"), text("origin")) {
            (Some(site), _) if !["same-origin", "none"].contains(&site) => false,
            (_, Some(origin)) => is_own_origin(origin),
            (site, None) => method.is_safe() || site == Some("same-origin"),
        };
        if !is_same_site {
            return Err(Refusal::CrossSite);
        }

        let Some(secret) = &self.secret else { return Ok(()) };
        let given = text("authorization").and_then(password).unwrap_or_default();
        bool::from(given.ct_eq(secret.as_bytes())).then_some(()).ok_or(Refusal::NoSecret)
    }

    /// Any port will do, as a tunnel changes it. Only a name can be pointed here by another site.
    fn is_own(&self, header: &str) -> bool {
        let Some(authority) = header.parse::<Authority>().ok().filter(|_| !header.contains('@'))
        else {
            return false;
        };
        let host = authority.host();
        let is_own_address = |address: IpAddr| {
            let address = address.to_canonical();
            address.is_loopback() || address == self.listen || self.listen.is_unspecified()
        };
        let mut names = self.hosts.iter().map(String::as_str).chain(["localhost"]);
        names.any(|name| name.eq_ignore_ascii_case(host))
            || host.trim_matches(['[', ']']).parse().is_ok_and(is_own_address)
    }
}

/// The password of Basic authentication, whatever the user.
fn password(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, encoded) = authorization.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded).ok()?;
    let colon = pair.iter().position(|&byte| byte == b':')?;
    scheme.eq_ignore_ascii_case("basic").then(|| pair[colon + 1..].into())
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let forbidden = |text: &'static str| (StatusCode::FORBIDDEN, text).into_response();
        match self {
            Self::ForeignHost => forbidden("This host name is not allowed: see --host.\n"),
            Self::CrossSite => forbidden(
                "Requests from other sites are refused. Enter the page's address yourself.\n",
            ),
            Self::NoSecret => (
                StatusCode::UNAUTHORIZED,
                [(header::WWW_AUTHENTICATE, r#"Basic realm="lockset", charset="UTF-8""#)],
                "Give the secret as the password, with any user name.\n",
            )
                .into_response(),
        }
    }
}

pub async fn guard(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let mut response = match gate.check(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gate(listen: &str, secret: Option<&str>) -> Result<Gate> {
        Gate::new(listen.parse().unwrap(), &[], secret.map(String::from))
    }

    #[test]
    fn only_loopback_does_without_a_secret() {
        for listen in ["127.0.0.1", "127.8.8.8", "::1", "::ffff:127.0.0.1"] {
            assert!(gate(listen, None).is_ok(), "{listen}");
        }
        for listen in ["0.0.0.0", "::", "192.0.2.1", "::ffff:192.0.2.1", "2001:db8::1"] {
            assert!(gate(listen, None).is_err(), "{listen}");
            assert!(gate(listen, Some("")).is_err(), "{listen}");
            assert!(gate(listen, Some("0123456789abcdef")).is_ok(), "{listen}");
        }
    }

    #[test]
    fn beyond_loopback_its_own_address_still_needs_the_secret() {
        for (listen, host, refusal) in [
            ("192.0.2.1", "192.0.2.1:80", Refusal::NoSecret),
            ("192.0.2.1", "localhost", Refusal::NoSecret),
            ("192.0.2.1", "192.0.2.2:80", Refusal::ForeignHost),
            ("::", "[2001:db8::1]:80", Refusal::NoSecret),
            ("0.0.0.0", "other.example", Refusal::ForeignHost),
        ] {
            let headers = HeaderMap::from_iter([(header::HOST, HeaderValue::from_static(host))]);
            let gate = gate(listen, Some("0123456789abcdef")).unwrap();
            assert_eq!(gate.check(&Method::GET, &headers), Err(refusal), "{host} on {listen}");
        }
    }
}
