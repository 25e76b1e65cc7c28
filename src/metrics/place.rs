//! Where a holder's record is, in a user's terms.

use crate::table::State;

/// Where the record that holds a key is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Place {
    /// Granted, and still inside its Lock, which has no free worker or has not been asked for it.
    Granted,
    /// Inside an operator that nobody is polling. Only reports tell this apart.
    Unpolled,
    /// Granted in this process, and waiting for the store.
    AtStore,
    /// Granted, and waiting for its key's [rate](crate::Lock::rate_per_key).
    Paced,
    /// Somewhere between its Lock and its Unlock.
    Downstream,
    /// Detached, and awaiting an Unlock by token or by key.
    Detached,
    /// In a section that is running.
    Running,
    /// Sleeping until its next attempt.
    BackingOff,
    /// Handed back in an error that has been neither settled nor dropped.
    HandedBack,
    /// Held by a guard.
    Guard,
}

impl Place {
    pub(super) fn of(state: State, is_guard: bool) -> Self {
        match state {
            State::Granted => Self::Granted,
            State::Deferred => Self::AtStore,
            State::Delayed => Self::Paced,
            State::Held if is_guard => Self::Guard,
            State::Held => Self::Downstream,
            State::Detached => Self::Detached,
            State::Running | State::Cancelling(_) => Self::Running,
            State::Paused => Self::BackingOff,
            State::Parked => Self::HandedBack,
        }
    }
}
