//! The untimed pass: every record comes out once, each key in order, one holder at a time.
//!
//! The log is global so that the checked code is the timed code. Switched off, it costs every
//! contender the same load and branch.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ahash::AHashMap;

use crate::input::shapes::{Keys, distinct};

static RECORDING: AtomicBool = AtomicBool::new(false);
static LOG: Mutex<Vec<(Event, u64)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub enum Event {
    Enter,
    Leave,
    Output,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Faults {
    pub reordered: bool,
    pub overlapped: bool,
}

/// Notes what happened to the records at these positions of the input.
#[inline]
pub fn note(event: Event, positions: impl IntoIterator<Item = u64>) {
    if RECORDING.load(Relaxed) {
        positions.into_iter().for_each(|position| append(event, position));
    }
}

/// Notes a section that holds these records together and does no work.
#[inline]
pub fn note_empty_section(positions: impl IntoIterator<Item = u64> + Clone) {
    note(Event::Enter, positions.clone());
    note(Event::Leave, positions);
}

#[cold]
fn append(event: Event, position: u64) {
    LOG.lock().unwrap().push((event, position));
}

#[derive(Default)]
struct KeyHistory {
    holders: u32,
    last_entered: u64,
    last_output: u64,
}

/// Runs a contender once. A lost or repeated record is an error, as its time would mean nothing.
pub fn check(keys: &[Keys], run: impl Fn() -> Duration) -> Result<Faults, String> {
    RECORDING.store(true, Relaxed);
    run();
    RECORDING.store(false, Relaxed);
    let log = std::mem::take(&mut *LOG.lock().unwrap());

    let mut faults = Faults::default();
    let mut histories = AHashMap::<u64, KeyHistory>::new();
    let mut counts = vec![[0_u32; 3]; keys.len()];
    for (event, position) in log {
        counts[position as usize][event as usize] += 1;
        for key in distinct(keys[position as usize]) {
            let history = histories.entry(key).or_default();
            match event {
                Event::Enter => {
                    faults.overlapped |= history.holders > 0;
                    faults.reordered |= position < history.last_entered;
                    history.holders += 1;
                    history.last_entered = position;
                }
                Event::Leave => history.holders -= 1,
                Event::Output => {
                    faults.reordered |= position < history.last_output;
                    history.last_output = position;
                }
            }
        }
    }
    match counts.iter().position(|count| *count != [1; 3]) {
        Some(position) => Err(format!(
            "record {position} entered, left and came out {:?} times",
            counts[position]
        )),
        None => Ok(faults),
    }
}
