//! Methods that exist only so that the compiler names the cure for an option in the wrong place.

use super::{Buffer, Keep, Lock, Process, Section};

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

macro_rules! misplaced {
    ($bound:ident: $($method:ident($($argument:ident),*)),*) => {$(
        #[doc(hidden)]
        pub fn $method<$($argument),*>(self, $(_: $argument),*) -> Self
        where
            Self: $bound,
        {
            self
        }
    )*};
}

impl<B: Buffer, M> Lock<B, M> {
    misplaced!(AfterProcess: retry(X, Y), checkpoint(X, Y), in_input_order(X));
}

impl<B: Buffer, S: Section<B::Work>, M: Keep<B::Work>> Process<B, S, M> {
    misplaced!(BeforeProcess:
        named(X), owner(X), max_waiting(X), max_held(X), refuse_when_full(), max_waiting_per_key(X),
        max_wait(X), lease(X), drain_on(X, Y), shared_if(X), in_chunks(X), on_store(X)
    );
}
