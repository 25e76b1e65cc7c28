//! Keeps a password out of messages, even when its URL was typed in the wrong place.

use std::env::args_os;
use std::ffi::OsString;
use std::fmt::Display;

use clap::error::ErrorKind;

const HIDDEN: &str = "<hidden>";

/// Parses the arguments, or exits. `clap` quotes what it cannot use, so the error that is shown
/// comes from a second parse, without anything that could be part of a URL or a password.
pub fn parse_arguments<P: clap::Parser>() -> P {
    P::try_parse().unwrap_or_else(|_| {
        let error = P::try_parse_from(args_os().map(censor)).err();
        let vague = || P::command().error(ErrorKind::InvalidValue, "an argument is not valid");
        error.unwrap_or_else(vague).exit()
    })
}

fn censor(argument: OsString) -> OsString {
    let is_suspect = |text: &str| text.contains('@') || text.contains("://") || has_password(text);
    let text = argument.to_string_lossy();
    match text.split_once('=') {
        _ if !is_suspect(&text) => crate::terminal::printable(&text).into(),
        Some((option, _)) if option.starts_with("--") && !option.contains([':', '@', ' ']) => {
            format!("{}={HIDDEN}", crate::terminal::printable(option)).into()
        }
        _ => HIDDEN.into(),
    }
}

fn has_password(text: &str) -> bool {
    text.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
        || text.to_ascii_lowercase().replace(' ', "").contains("password=")
}

/// The message without any argument that holds a password, whether plain or in quotes.
pub fn hide(message: impl Display) -> String {
    let arguments = args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned());
    let values = arguments.map(|argument| match argument.split_once('=') {
        Some((option, value)) if option.starts_with("--") => value.to_owned(),
        _ => argument,
    });
    values.filter(|value| has_password(value)).fold(message.to_string(), |message, value| {
        message.replace(&format!("{value:?}"), HIDDEN).replace(&value, HIDDEN)
    })
}

pub fn say(message: impl Display) {
    crate::terminal::say(hide(message));
}
