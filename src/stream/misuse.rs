//! Methods that exist only so that the compiler names the cure for a call in the wrong place.

use super::{Buffer, Input, Keep, Keys, Lock, Many, Process, Records, Section};
use crate::set::Key;

#[diagnostic::on_unimplemented(
    message = "this is an option of `process`, so it goes after `process` or `try_process`",
    label = "move this after `process` or `try_process`"
)]
pub trait AfterProcess {}

#[diagnostic::on_unimplemented(
    message = "this is an option of the Lock, so it goes before `process` or `try_process`",
    label = "move this before `process` or `try_process`"
)]
pub trait BeforeProcess {}

#[diagnostic::on_unimplemented(
    message = "a Lock in chunks or batches is not a stream: follow it with `process` or `try_process`",
    label = "put `process` or `try_process` before this"
)]
pub trait AfterSections {}

macro_rules! misplaced {
    ($bound:ident: $($method:ident$(<$output:ident>)?($($argument:ident),*)),*) => {$(
        #[doc(hidden)]
        pub fn $method<$($output,)? $($argument),*>(self, $(_: $argument),*) -> Self
        where
            Self: $bound,
        {
            self
        }
    )*};
}

impl<B: Buffer, M> Lock<B, M> {
    misplaced!(AfterProcess:
        retry(X, Y), checkpoint(X, Y), in_input_order(X), on_failure(X),
        retry_ended_leases(), split_on_failure(), max_running_per_group(X), spawned(), spawned_blocking()
    );
}

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Process<B, S, M> {
    misplaced!(BeforeProcess:
        named(X), lag(X), owner(X), max_waiting(X), max_held(X), refuse_when_full(), max_waiting_per_key(X),
        max_wait(X), lease(X), drain_on(X, Y), shared_if(X), in_chunks(X), in_batches(X), on_store(X), spill_to(X),
        with_error_port(), fair_by(X), rate_per_key(X), rate_per_key_by(X), max_buffered_bytes(X, Y)
    );
}

// The compiler does not print the message of `Pairable` for a method of `StreamExt`.
impl<I: Input, K: Key, F: Keys<I::Record, K>, M> Lock<Records<I, K, F, Many>, M> {
    misplaced!(AfterSections:
        next(), try_next(), map(X), map_ok(X), then(X), for_each(X), try_for_each(X),
        for_each_concurrent(X, Y), count(), collect<C>(), try_collect<C>(), unlock()
    );
}
