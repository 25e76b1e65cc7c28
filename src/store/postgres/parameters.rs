//! libpq's connection parameters. Each comes from the URL, or else from a service file, or else from
//! its variable. No error repeats a value or an unknown name, which may be a misplaced password.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use super::url;
use crate::store::error::StoreError;

/// Each parameter, and its variable if it has one.
const KNOWN: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssencmode", "PGGSSENCMODE"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("service", "PGSERVICE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];
/// These change neither the server that is reached nor how securely.
const IGNORED: &[&str] =
    &["client_encoding", "gssdelegation", "gsslib", "krbsrvname", "sslcompression", "sslsni"];
/// To ignore one of these would be to connect less securely, or to something else.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("replication", ""),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslpassword", ""),
];

pub(super) fn wrong(cause: impl Into<String>) -> StoreError {
    StoreError::Address(cause.into())
}

/// The parameter's name, with its variable's, since either may be where its value came from.
fn described(name: &str) -> String {
    match KNOWN.iter().chain(UNSUPPORTED).find(|(known, _)| *known == name) {
        Some((_, variable)) if !variable.is_empty() => format!("{name} (or {variable})"),
        _ => name.into(),
    }
}

/// A file of libpq's in the user's home directory.
pub(super) fn in_home(path: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(path))
}

// No `Debug`: it may hold a password.
#[derive(Clone, Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub fn of_url(url: &str) -> Result<Self, StoreError> {
        let url = url::split(url).ok_or_else(|| {
            let form = "postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=require";
            wrong(format!("expected {form}, with any @, / or ? inside a part percent-encoded"))
        })?;
        let mut parameters = Self(url.base.into_iter().collect());
        for (place, (name, value)) in (1..).zip(&url.query) {
            if !parameters.set(name, value) {
                return Err(wrong(format!(
                    "parameter {place} of the URL's query is not one of libpq's: check its spelling"
                )));
            }
        }
        Ok(parameters)
    }

    /// Returns whether the name is a parameter's.
    fn set(&mut self, name: &str, value: &str) -> bool {
        let (name, value) = match (name, value) {
            ("ssl", "true") | ("requiressl", "1") => ("sslmode", "require"),
            ("requiressl", "0") => ("sslmode", "prefer"),
            ("keepalives_retries", _) => ("keepalives_count", value),
            other => other,
        };
        let known = KNOWN.iter().chain(UNSUPPORTED).find(|(known, _)| *known == name);
        self.0.extend(known.map(|(name, _)| (*name, value.into())));
        known.is_some() || IGNORED.contains(&name)
    }

    /// Fills in what is not given, from the service file and the environment.
    pub fn completed(self) -> Result<Self, StoreError> {
        let mut all = Self::default();
        if env::var("PGREQUIRESSL").is_ok_and(|value| value.starts_with('1')) {
            all.set("requiressl", "1");
        }
        for (name, variable) in KNOWN.iter().chain(UNSUPPORTED).filter(|(_, it)| !it.is_empty()) {
            if let Some(value) = env::var_os(variable) {
                let value =
                    value.to_str().ok_or_else(|| wrong(format!("{variable} is not UTF-8")))?;
                all.set(name, value);
            }
        }
        if let Some(service) = self.get("service").or(all.get("service")) {
            let mut service = Self::of_service(service)?;
            all.0.append(&mut service.0);
        }
        all.0.extend(self.0);
        match UNSUPPORTED.iter().find(|(name, _)| all.get(name).is_some()) {
            Some((name, _)) => {
                Err(wrong(format!("{} is not supported: remove it", described(name))))
            }
            None => Ok(all),
        }
    }

    fn of_service(service: &str) -> Result<Self, StoreError> {
        let own =
            env::var_os("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
        let system =
            env::var_os("PGSYSCONFDIR").map(|it| PathBuf::from(it).join("pg_service.conf"));
        let heading = format!("[{service}]");
        for text in own.into_iter().chain(system).filter_map(|it| std::fs::read_to_string(it).ok())
        {
            let mut lines = text.lines().map(str::trim);
            if !lines.any(|line| line.starts_with(&heading)) {
                continue;
            }
            let lines: Vec<_> = lines.take_while(|line| !line.starts_with('[')).collect();
            let mut parameters = Self::default();
            // Here it is the first value of a parameter that counts.
            for line in lines.iter().rev().filter(|line| !line.is_empty() && !line.starts_with('#'))
            {
                if !line.split_once('=').is_some_and(|(name, value)| parameters.set(name, value)) {
                    return Err(wrong("a line of the service is not PARAMETER=VALUE"));
                }
            }
            return Ok(parameters);
        }
        Err(wrong(format!(
            "the {} is not defined: name its file with PGSERVICEFILE",
            described("service")
        )))
    }

    /// An empty value stands for the default.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).map(|list| list.split(',').collect()).unwrap_or_default()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.get(name).map(|value| parse(name, value, "a whole number")).transpose()
    }

    /// The meaning of a value that is one of a few words.
    pub fn choice<T: Copy>(
        &self,
        name: &str,
        words: &[(&str, T)],
    ) -> Result<Option<T>, StoreError> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
        found.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
            let words: Vec<_> = words.iter().map(|(word, _)| *word).collect();
            wrong(format!("{} must be one of {}", described(name), words.join(", ")))
        })
    }
}

pub(super) fn parse<T: FromStr>(name: &str, value: &str, expected: &str) -> Result<T, StoreError> {
    value.trim().parse().map_err(|_| wrong(format!("{} must be {expected}", described(name))))
}
