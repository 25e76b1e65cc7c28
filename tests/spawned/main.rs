//! Sections on tasks and threads. The tests whose names begin with `on_threads` use real ones.

mod live;
mod races;
mod stopping;
mod support;
