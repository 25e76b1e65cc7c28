//! What a Lock can do to a record, as a type, so that its items say what can go wrong.

use super::Error;
use super::error::SNAPSHOT_MISMATCH;

/// A Lock that cannot fail. Its items are bare.
#[derive(Debug)]
pub enum Plain {}

/// A Lock on a stream of `Result`. Its items are `Result`s with the input's own error.
#[derive(Debug)]
pub enum PassingErrors {}

/// A Lock that can refuse a record. Its items are `Result`s with an [`Error`].
#[derive(Debug)]
pub enum Refusing {}

/// A Lock that can also cancel a section, so `process` keeps a clone of each record to hand back.
#[derive(Debug)]
pub enum Cancelling {}

/// What can go wrong in a [`Lock`](crate::Lock): one of [`Plain`], [`PassingErrors`], [`Refusing`]
/// and [`Cancelling`].
pub trait Mode {
    /// This mode, once it can also refuse.
    type Refusing: Mode<Refusing = Self::Refusing>;
    /// The item for an output `U`, where what goes wrong is an [`Error<T, I, S>`].
    type Item<U, T, I, S>;

    #[doc(hidden)]
    const HANDS_BACK: bool;

    #[doc(hidden)]
    fn item<U, T, I, S>(outcome: Result<U, Error<T, I, S>>) -> Self::Item<U, T, I, S>;

    /// Holds back any keys that the item has.
    #[doc(hidden)]
    fn hold_back<U, T, I, S>(_: &mut Self::Item<U, T, I, S>) {}
}

/// A [`Mode`] in which `process` can run on work `T`. In [`Cancelling`], `T` has to be `Clone`.
#[diagnostic::on_unimplemented(
    message = "`{T}` must be `Clone`, since a section that is cancelled hands its record back",
    note = "derive `Clone` for the record or put it in an `Arc`"
)]
pub trait Keep<T>: Mode {
    #[doc(hidden)]
    const CANCELS: bool;
    /// What is kept of a record while its section runs.
    #[doc(hidden)]
    type Kept;

    #[doc(hidden)]
    fn keep(record: &T) -> Self::Kept;

    #[doc(hidden)]
    fn original(kept: Self::Kept) -> T;
}

/// Ending the stream instead would look like success.
#[cold]
fn lack_port<T, I, S>(error: &Error<T, I, S>) -> ! {
    match error {
        Error::SnapshotMismatch => panic!("{SNAPSHOT_MISMATCH}"),
        _ => unreachable!("only an option that turns on the error port can hand a record back"),
    }
}

impl Mode for Plain {
    const HANDS_BACK: bool = false;
    type Refusing = Refusing;
    type Item<U, T, I, S> = U;

    #[inline]
    fn item<U, T, I, S>(outcome: Result<U, Error<T, I, S>>) -> U {
        outcome.unwrap_or_else(|error| lack_port(&error))
    }
}

impl Mode for PassingErrors {
    const HANDS_BACK: bool = false;
    type Refusing = Refusing;
    type Item<U, T, I, S> = Result<U, I>;

    #[inline]
    fn item<U, T, I, S>(outcome: Result<U, Error<T, I, S>>) -> Result<U, I> {
        outcome.map_err(|error| match error {
            Error::Input(error) => error,
            other => lack_port(&other),
        })
    }
}

macro_rules! hands_back {
    ($($mode:ty),*) => {$(
        impl Mode for $mode {
            const HANDS_BACK: bool = true;
            type Refusing = Self;
            type Item<U, T, I, S> = Result<U, Error<T, I, S>>;

            #[inline]
            fn item<U, T, I, S>(outcome: Result<U, Error<T, I, S>>) -> Self::Item<U, T, I, S> {
                outcome
            }

            fn hold_back<U, T, I, S>(item: &mut Self::Item<U, T, I, S>) {
                item.as_mut().err().into_iter().for_each(Error::hold_back);
            }
        }
    )*};
}
hands_back!(Refusing, Cancelling);

macro_rules! keeps_nothing {
    ($($mode:ty),*) => {$(
        impl<T> Keep<T> for $mode {
            const CANCELS: bool = false;
            type Kept = ();

            #[inline]
            fn keep(_: &T) {}

            fn original((): ()) -> T {
                unreachable!("only a Lock that keeps its records cancels or retries a section")
            }
        }
    )*};
}
keeps_nothing!(Plain, PassingErrors, Refusing);

#[diagnostic::do_not_recommend]
impl<T: Clone> Keep<T> for Cancelling {
    const CANCELS: bool = true;
    type Kept = T;

    #[inline]
    fn keep(record: &T) -> T {
        record.clone()
    }

    fn original(kept: T) -> T {
        kept
    }
}
