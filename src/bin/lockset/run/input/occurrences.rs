//! Rows of one kind, of which the user is told once.

use super::sink::Sink;
use crate::run::record::Place;

#[derive(Default)]
pub struct Occurrences {
    first: Option<Place>,
    count: u64,
}

impl Occurrences {
    pub fn add(&mut self, place: Place) {
        self.first.get_or_insert(place);
        self.count += 1;
    }

    pub fn note(&self, what: &str, sink: &Sink) {
        match (self.first, self.count) {
            (Some(first), 1) => sink.note(format_args!("{what}: {first}")),
            (Some(first), count) => sink.note(format_args!("{what}: {count} rows, from {first}")),
            (None, _) => {}
        }
    }
}
