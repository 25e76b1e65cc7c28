//! Messages for the person who ran the command.

use std::fmt::Display;
use std::io::{self, Write};

/// Writes one line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(line(message).as_bytes());
}

/// A message as [`say`] writes it.
pub fn line(message: impl Display) -> String {
    format!("lockset: {}\n", printable(&message.to_string()))
}

/// Escapes whatever a terminal would act on, so that text from a file stays text.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}
