//! Who runs next, and what follows a failure, in every interface and on a paused clock.

#[macro_use]
mod rig;

mod buffers;
mod consumers;
mod drain;
mod fakes;
mod groups;
mod handlers;
mod held_back;
mod pace;
mod retries;
#[cfg(feature = "arrow")]
mod rows;
mod stages;
mod support;
mod turns;
