//! `lockset run`: a job for each record, in parallel, with each key's in order.

mod budget;
mod columns;
#[cfg(feature = "sql")]
mod expression;
mod input;
mod job;
mod journal;
mod options;
mod output;
mod plan;
mod printer;
mod record;
mod retries;
mod schedule;
mod shared;
mod sticky;
mod stop;
mod summary;
mod template;
mod unfinished;
mod worker;

use std::process::ExitCode;

use anyhow::Result;
use indicatif::ProgressBar;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use self::input::Input;
use self::journal::Journal;
pub use self::options::Options;
use self::printer::Printer;
use self::schedule::Schedule;
use self::shared::Shared;
use self::stop::{Cause, Stage, Stop};
use self::unfinished::{Saved, Unfinished};
use crate::TROUBLE;
use crate::store::guardian::Guardian;
use crate::store::secrets::say;

pub async fn run(options: Options) -> Result<ExitCode> {
    options.check()?;
    allow_open_files(options.jobs());
    let stop = Stop::new();
    let journal = options.journal.as_ref().map(|path| Journal::open(path, &options.keys, &stop));
    let (journal, journal_writer) = journal.transpose()?.unzip();
    let journal = journal.as_ref();
    let mut unfinished = Unfinished::new(&options, journal)?;
    let (shared, guardian) = match share(&options, journal).await {
        Ok(both) => both,
        Err(error) => {
            let _ = unfinished.finish(false);
            return crate::store::status::of_error(error).map(ExitCode::from);
        }
    };
    let bar = if options.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let printer = Printer::start(bar, stop.clone(), journal_writer)?;
    let announcer = printer.clone();
    stop.on_signals(move || {
        announcer.say("letting the running jobs finish; interrupt again to end them")
    })?;
    let mut input = Input::start(&options, &stop, &printer, journal.map(Journal::expected));

    let schedule = Schedule::new(&options, &printer, &stop, shared.as_ref(), journal, &guardian);
    let summary = schedule.run(&mut input, &mut unfinished).await;
    let ending = input.finish();
    let is_input_whole = ending.is_whole && schedule.has_counted_all();
    let saved = unfinished.finish(is_input_whole);
    let did_workers_end_well = tokio::select! {
        ended_well = schedule.workers.dismiss() => ended_well,
        () = stop.reached(Stage::Ending) => false,
    };
    tokio::select! { () = printer.flush() => {}, () = stop.reached(Stage::Leaving) => {} }
    journal.inspect(|journal| journal.sync(&stop));

    let is_trouble = ending.fault.is_some() || saved.is_err();
    let status = match stop.cause() {
        _ if is_trouble => TROUBLE,
        Some(Cause::Trouble(_)) => TROUBLE,
        Some(Cause::Signal(signal)) => 128 + *signal as u8,
        Some(Cause::OutputClosed) => 128 + Signal::PIPE.as_raw() as u8,
        None => u8::from(summary.unfinished() > 0 || !did_workers_end_well),
    };
    let is_closed = matches!(stop.cause(), Some(Cause::OutputClosed));
    let is_silent = is_closed || options.quiet && status == 0;
    if let Some(fault) = &ending.fault {
        say(format_args!("{fault:#}"));
    }
    if !is_silent {
        summary.lines(is_input_whole).iter().for_each(say);
    }
    match saved {
        Ok(saved) if summary.unfinished() > 0 => {
            let is_named = saved.as_ref().map(|saved| &saved.path) == options.failed.as_ref();
            if !(is_closed && is_named) {
                advice(saved.as_ref(), is_input_whole, journal.is_some()).iter().for_each(say);
            }
        }
        Ok(_) => {}
        Err(error) => say(format_args!("{error:#}")),
    }
    ending.rest.iter().for_each(say);
    if let Some(Cause::Trouble(trouble)) = stop.cause() {
        say(trouble);
    }
    Ok(status.into())
}

/// Opens the store, if there is one, and starts the guardian.
async fn share(options: &Options, journal: Option<&Journal>) -> Result<(Option<Shared>, Guardian)> {
    let shared = options.sharing.open().await?;
    let lease = shared.as_ref().map(|shared| shared.lease);
    Ok((shared, Guardian::start_with(lease, journal.map(Journal::file))?))
}

/// How to run the records that are left.
fn advice(saved: Option<&Saved>, is_input_whole: bool, has_journal: bool) -> Option<String> {
    const AGAIN: &str = "to finish, run the same command again";
    let Some(saved) = saved else { return has_journal.then(|| AGAIN.into()) };
    let (path, some) = (saved.path.display(), "to finish only the records that were read");
    Some(match (has_journal, saved.is_marked) {
        (true, _) => format!("{AGAIN} with the same input; what did not succeed is also in {path}"),
        (false, true) => {
            format!("{some}, delete the first line and run the same command on {path}")
        }
        (false, false) if is_input_whole => format!("to finish, run the same command on {path}"),
        (false, false) => format!("{some}, run the same command on {path}"),
    })
}

/// Each job takes a few descriptors, and the usual soft limit of 1,024 would fail a high `-j`.
fn allow_open_files(jobs: usize) {
    let needed = (jobs as u64).saturating_mul(6).saturating_add(128);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < needed) {
        let current = Some(maximum.map_or(needed, |maximum| maximum.min(needed)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
