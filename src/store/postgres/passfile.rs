//! libpq's password file, with lines of `HOST:PORT:DATABASE:USER:PASSWORD`.

use std::path::Path;

use tokio_postgres::Config;

use super::address::{DEFAULT_SOCKET_DIRECTORIES, Server};

/// The password of the first line that matches. A file that others can read is passed over.
pub(super) fn password(path: &Path, server: &Server, config: &Config) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&path.metadata().ok()?) & 0o077 != 0 {
        return None;
    }
    // The file calls these `localhost`.
    let is_local = DEFAULT_SOCKET_DIRECTORIES.contains(&&*server.host);
    let hosts = [&*server.host, if is_local { "localhost" } else { &server.host }];
    let port = server.port.to_string();
    let wanted: [&[&str]; 4] = [&hosts, &[&port], &[config.get_dbname()?], &[config.get_user()?]];
    let text = std::fs::read(path).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|mut line| {
        for values in wanted {
            line = line.strip_prefix("*:").or_else(|| {
                let (value, rest) = field(line);
                rest.filter(|_| values.contains(&&*value))
            })?;
        }
        Some(field(line).0)
    })
}

/// The first field without its backslashes, and what follows its colon.
fn field(line: &str) -> (String, Option<&str>) {
    let (mut value, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (value, Some(characters.as_str())),
            '\\' => value.push(characters.next().unwrap_or('\\')),
            _ => value.push(character),
        }
    }
    (value, None)
}
