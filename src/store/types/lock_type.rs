//! One entry of the catalogue, and a change to one.

use std::time::Duration;

use crate::store::StoreError;
use crate::store::error::check_text;

const MAX_WORD_BYTES: usize = 64;

/// A kind of lock: what it is for, how long to wait for one, and where it is unique.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LockType {
    /// Up to 64 ASCII letters, digits, `-`, `_` and `.`. The names of its locks begin with it.
    pub id: String,
    /// One line of up to 1,024 bytes, for operators.
    pub description: String,
    /// How long a request waits before it fails as busy. `None` is no limit.
    pub wait_limit: Option<Duration>,
    /// Two callers conflict if their positions are the same down to this level.
    pub level: String,
    /// Whether the application [declares](super::LockTypes::declare) it.
    pub is_built_in: bool,
    /// A deleted type cannot be locked or edited until it is recovered.
    pub is_deleted: bool,
}

impl LockType {
    /// The level above every hierarchy. A type at this level ignores the caller's position.
    pub const TENANT: &str = "tenant";

    /// A type that is unique at `level`, with no description and no wait limit.
    pub fn new(id: impl Into<String>, level: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            description: String::new(),
            wait_limit: None,
            level: level.into(),
            is_built_in: false,
            is_deleted: false,
        }
    }

    /// Sets the description.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: description.into(), ..self }
    }

    /// Sets the wait limit, which is stored in whole milliseconds. With zero, a request does not wait.
    #[must_use]
    pub fn wait_limit(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { wait_limit: limit.into(), ..self }
    }

    pub(super) fn check(&self) -> Result<(), StoreError> {
        check_word("a lock type's id", &self.id)?;
        if self.description.contains(char::is_control) {
            return Err(StoreError::Invalid("a description must be one line of text".into()));
        }
        match self.description.as_str() {
            "" => Ok(()),
            description => check_text("description", description),
        }
    }
}

/// What [`LockTypes::edit`](super::LockTypes::edit) changes. A field that is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TypeEdit {
    /// The new description.
    pub description: Option<String>,
    /// The new wait limit: `Some(None)` removes it.
    pub wait_limit: Option<Option<Duration>>,
    /// The new level.
    pub level: Option<String>,
}

/// Ids and levels need no escaping in a lock's name.
pub(super) fn check_word(what: &str, word: &str) -> Result<(), StoreError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=MAX_WORD_BYTES).contains(&word.len()) && word.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(StoreError::Invalid(format!(
        "{what} must be 1 to {MAX_WORD_BYTES} ASCII letters, digits, '-', '_' or '.'"
    )))
}
