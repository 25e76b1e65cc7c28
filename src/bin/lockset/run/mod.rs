//! `lockset run`: a job for each record, in parallel, with each key's in order.

mod budget;
mod columns;
#[cfg(feature = "sql")]
mod expression;
mod input;
mod job;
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
pub use self::options::Options;
use self::printer::Printer;
use self::schedule::Schedule;
use self::stop::{Cause, Stage, Stop};
use self::unfinished::Unfinished;
use crate::TROUBLE;
use crate::store::secrets::say;

pub async fn run(options: Options) -> Result<ExitCode> {
    options.check()?;
    allow_open_files(options.jobs());
    let shared = match options.sharing.open().await {
        Ok(shared) => shared,
        Err(error) => return crate::store::status::of_error(error).map(ExitCode::from),
    };
    let stop = Stop::new();
    let bar = if options.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let printer = Printer::start(bar.clone(), stop.clone())?;
    let announcer = printer.clone();
    stop.on_signals(move || {
        announcer.say("letting the running jobs finish; interrupt again to end them")
    })?;
    let mut unfinished = Unfinished::new(&options)?;
    let mut input = Input::start(&options, &stop, &printer);

    let schedule = Schedule::new(&options, &printer, &stop, shared.as_ref());
    let summary = schedule.run(&mut input, &mut unfinished, &bar).await;
    let ending = input.finish();
    let is_input_whole = ending.is_whole;
    let saved = unfinished.finish(is_input_whole);
    let did_workers_end_well = tokio::select! {
        ended_well = schedule.workers.dismiss() => ended_well,
        () = stop.reached(Stage::Ending) => false,
    };
    tokio::select! { () = printer.flush() => {}, () = stop.reached(Stage::Leaving) => {} }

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
        Ok(Some(path))
            if summary.unfinished() > 0
                && !(is_closed && options.failed.as_ref() == Some(&path)) =>
        {
            let aim =
                if is_input_whole { "finish" } else { "finish only the records that were read" };
            say(format_args!("to {aim}, run the same command on {}", path.display()));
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

/// Each job takes a few descriptors, and the usual soft limit of 1,024 would fail a high `-j`.
fn allow_open_files(jobs: usize) {
    let needed = (jobs as u64).saturating_mul(6).saturating_add(128);
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < needed) {
        let current = Some(maximum.map_or(needed, |maximum| maximum.min(needed)));
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
