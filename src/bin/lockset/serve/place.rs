//! Where the operator is in the list of locks. Links carry it, so that they can lead back there.

use std::fmt;

use percent_encoding::{NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde::Deserialize;

use super::extract::Parameters;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Place {
    pub q: String,
    pub queued: bool,
    pub after: String,
}

impl Parameters for Place {
    const NEEDS: &str = "each of its parts once, and true or false for “queued”";
}

impl Place {
    /// The address of another page of the same search.
    pub fn page_after(&self, after: &str) -> String {
        format!("/?{}", Self { q: self.q.clone(), queued: self.queued, after: after.into() })
    }
}

/// As the query of an address.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "q={}{}", encode(&self.q), if self.queued { "&queued=true" } else { "" })?;
        if self.after.is_empty() { Ok(()) } else { write!(f, "&after={}", encode(&self.after)) }
    }
}

pub fn encode(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}
