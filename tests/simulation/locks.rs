//! Builds the Lock that a plan describes.

use std::rc::Rc;

use futures::channel::oneshot;
use futures::{StreamExt, stream};
use lockset::backon::ConstantBuilder;
use lockset::internals::lock_input;
use lockset::stream::{Buffer, Cancelling, Fallible, Mode};
use lockset::{Attempt, Checkpoint, Error, Lock, LockSet, LockStreamExt, Locked, Process};

use crate::actors::{Actor, Item, Items, Returned};
use crate::partitions::{Consumer, Message};
use crate::plan::{Feed, Operator};
use crate::request::{Id, Record, Work};
use crate::section::{Ending, Section};
use crate::source::Account;

type Start<W> = Box<dyn FnMut(W, Attempt) -> Section>;
type TryProcess<B> = Process<B, Fallible<Start<<B as Buffer>::Work>>, Cancelling>;

/// Sets the options that need no error port.
fn with_limits<B: Buffer, M: Mode>(lock: Lock<B, M>, account: &Account) -> Lock<B, M> {
    let lock = lock.named(account.number.to_string()).max_waiting(account.plan.max_waiting);
    match account.plan.max_held {
        Some(limit) => lock.max_held(limit),
        None => lock,
    }
}

/// Sets all the options that any Lock can have, and returns the signal that drains it.
pub fn with_options<B: Buffer, M: Mode>(
    lock: Lock<B, M>,
    account: &Account,
) -> (Lock<B, Cancelling>, oneshot::Sender<()>) {
    let (terms, (drain, signal)) = (account.plan.terms, oneshot::channel());
    let mut lock = with_limits(lock, account)
        .drain_on(signal, account.plan.grace)
        .lease(terms.lease)
        .max_wait(terms.max_wait)
        .max_waiting_per_key(terms.max_waiting_per_key);
    if terms.refuses_when_full {
        lock = lock.refuse_when_full();
    }
    if terms.is_on_store {
        lock = lock.with_second_grant(account.model.borrow().store.clone());
    }
    (lock, drain)
}

fn start<W: Work>(account: &Rc<Account>) -> Start<W> {
    let account = account.clone();
    Box::new(move |work, attempt| Section::start(&account, work.ids(), attempt))
}

pub fn try_process<B: Buffer<Work: Work>>(
    lock: Lock<B, Cancelling>,
    account: &Rc<Account>,
) -> TryProcess<B> {
    let plan = &account.plan;
    let policy = ConstantBuilder::new().with_delay(plan.retry_delay).with_max_times(3);
    let process = lock
        .try_process(plan.concurrency, start(account))
        .retry(policy, |ending| *ending == Ending::PassingFault);
    match plan.window {
        Some(window) => process.in_input_order(window),
        None => process,
    }
}

pub fn finish<B: Buffer<Work: Work, InputError = Id> + 'static>(process: TryProcess<B>) -> Items {
    process.map(|item| item.map_or_else(failed, Item::Output)).boxed_local()
}

pub fn failed<W: Work, S>(error: Error<W, Id, S>) -> Item {
    if let Error::Input(arrivals) = error {
        return Item::InputError(arrivals);
    }
    let (reason, record) = (error.reason(), error.into_record().unwrap());
    let (ids, holds_keys) = (record.ids(), record.holds_keys());
    let settle = Box::new(|| drop(record.settle()));
    Item::HandedBack(Returned { ids, reason, holds_keys, settle })
}

fn granted(locked: Locked<Record, u8>) -> Item {
    let (record, guard) = locked.into_parts();
    Item::guard(record.id, guard)
}

impl Actor {
    pub fn lock(set: &LockSet<u8>, account: Rc<Account>) -> Self {
        let (plan, reader) = (account.plan, account.clone());
        if plan.feed == Feed::Partitions {
            return Self::lock_partitions(set, account);
        }
        let lock = stream::poll_fn(move |cx| reader.read_one(cx))
            .lock_all_ok_by(set, Record::keys)
            .shared_if(|record, key| record.only_reads(*key));
        let (is_pair, checkpoint) = (plan.operator == Operator::Pair, Checkpoint::new());
        let position = |record: &Record| record.position;

        let (stream, drain) = if plan.is_plain && is_pair {
            let lock = with_limits(lock, &account);
            (lock.map(|item| item.map_or_else(Item::InputError, granted)).boxed_local(), None)
        } else if plan.is_plain {
            let mut process = with_limits(lock, &account)
                .process_with(plan.concurrency, start(&account))
                .checkpoint(&checkpoint, position);
            if let Some(window) = plan.window {
                process = process.in_input_order(window);
            }
            let output = |ids: Result<_, _>| Item::Output(ids.unwrap());
            (
                process.map(move |item| item.map_or_else(Item::InputError, output)).boxed_local(),
                None,
            )
        } else {
            let (lock, drain) = with_options(lock, &account);
            let stream = match plan.chunk {
                _ if is_pair => lock.map(|item| item.map_or_else(failed, granted)).boxed_local(),
                Some(limit) => {
                    let lock = if plan.is_in_batches {
                        lock.in_batches(limit)
                    } else {
                        lock.in_chunks(limit)
                    };
                    let process = try_process(lock, &account);
                    finish(process.checkpoint(&checkpoint, position))
                }
                None => finish(try_process(lock, &account).checkpoint(&checkpoint, position)),
            };
            (stream, Some(drain))
        };
        Self::new(stream, account, drain, (!is_pair).then_some(checkpoint))
    }

    fn lock_partitions(set: &LockSet<u8>, account: Rc<Account>) -> Self {
        let keys = |message: &Message| message.record.keys();
        let lock = lock_input(Consumer(account.clone()), set, keys)
            .shared_if(|message, key| message.record.only_reads(*key));
        let (lock, drain) = with_options(lock, &account);
        let stream = match account.plan.chunk {
            Some(limit) if account.plan.is_in_batches => {
                finish(try_process(lock.in_batches(limit), &account))
            }
            Some(limit) => finish(try_process(lock.in_chunks(limit), &account)),
            None => finish(try_process(lock, &account)),
        };
        Self::new(stream, account, Some(drain), None)
    }
}
