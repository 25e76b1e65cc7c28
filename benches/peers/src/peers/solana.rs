//! Solana's unified scheduler. Creating a task and looking up its keys are timed; building and
//! freeing the transaction that a task must wrap are not.

use std::cell::RefCell;
use std::collections::HashSet;
use std::collections::hash_map::Entry;
use std::time::Duration;

use ahash::AHashMap;
use solana_message::{Message, MessageHeader, SimpleAddressLoader};
use solana_pubkey::Pubkey;
use solana_runtime_transaction::runtime_transaction::RuntimeTransaction;
use solana_transaction::Transaction;
use solana_transaction::sanitized::{MessageHash, SanitizedTransaction};
use solana_unified_scheduler_logic::{Capability, SchedulingStateMachine, Task, UsageQueue};

use super::scheduler::{self, Scheduler, WINDOW};
use crate::input::record::Record;
use crate::input::section::PendingOnce;
use crate::input::shapes::{Keys, Shape, distinct};

type Wrapped = RuntimeTransaction<SanitizedTransaction>;

thread_local! {
    // SAFETY: this is the thread's only machine, and its tasks and queues never leave the thread.
    static MACHINE: RefCell<SchedulingStateMachine> = RefCell::new(unsafe {
        SchedulingStateMachine::exclusively_initialize_current_thread_for_scheduling(None)
    });
}

pub fn process<const PAD: usize>(shape: &Shape) -> Duration {
    let mut transactions: Vec<_> = shape.keys().iter().map(|&keys| Some(wrap(keys))).collect();
    MACHINE.with_borrow_mut(|machine| {
        scheduler::process::<PendingOnce, PAD, _>(shape, || Unified {
            machine,
            keys: shape.keys(),
            transactions: &mut transactions,
            queues: AHashMap::with_capacity(4 * WINDOW),
            spare_queues: Vec::new(),
            unfinished: 0,
        })
    })
}

fn address(key: u64) -> Pubkey {
    // Not zero-padded, which would make key 0 the system program.
    let mut bytes = [1; 32];
    bytes[..8].copy_from_slice(&key.to_le_bytes());
    Pubkey::new_from_array(bytes)
}

/// The smallest valid transaction that writes to these keys.
fn wrap(keys: Keys) -> Wrapped {
    let message = Message {
        header: MessageHeader { num_required_signatures: 1, ..MessageHeader::default() },
        account_keys: distinct(keys).map(address).collect(),
        ..Message::default()
    };
    Wrapped::try_create(
        Transaction::new_unsigned(message).into(),
        MessageHash::Precomputed(Default::default()),
        Some(false),
        SimpleAddressLoader::Disabled,
        &HashSet::new(),
        true,
    )
    .expect("a valid transaction")
}

struct Unified<'a> {
    machine: &'a mut SchedulingStateMachine,
    keys: &'a [Keys],
    transactions: &'a mut [Option<Wrapped>],
    /// Each key's queue, and how many tasks use it.
    queues: AHashMap<Pubkey, (UsageQueue, u32)>,
    /// A new queue allocates room for 128 waiters, so evicted ones are used again.
    spare_queues: Vec<UsageQueue>,
    unfinished: usize,
}

impl Unified<'_> {
    fn with_record<const PAD: usize>(&self, task: Task) -> (Record<PAD>, Task) {
        let position = task.task_id() as usize;
        (Record::new(self.keys[position], position as u64), task)
    }
}

impl<const PAD: usize> Scheduler<PAD> for Unified<'_> {
    type Hold = Task;

    fn has_room(&self) -> bool {
        self.unfinished < WINDOW
    }

    fn admit(&mut self, record: Record<PAD>) -> Option<(Record<PAD>, Task)> {
        self.unfinished += 1;
        let transaction =
            self.transactions[record.position as usize].take().expect("admitted once");
        let mut look_up = |address| {
            let (queue, users) = self.queues.entry(address).or_insert_with(|| {
                let spare = self.spare_queues.pop();
                (spare.unwrap_or_else(|| UsageQueue::new(&Capability::FifoQueueing)), 0)
            });
            *users += 1;
            queue.clone()
        };
        let task =
            SchedulingStateMachine::create_task(transaction, record.position.into(), &mut look_up);
        self.machine.schedule_or_buffer_task(task, false).map(|task| (record, task))
    }

    fn next_granted(&mut self) -> Option<(Record<PAD>, Task)> {
        self.machine.schedule_next_unblocked_task().map(|task| self.with_record(task))
    }

    fn release(&mut self, record: &Record<PAD>, task: Task) {
        self.unfinished -= 1;
        self.machine.deschedule_task(&task);
        self.transactions[record.position as usize] = Some(task.into_transaction());
        for key in distinct(record.keys) {
            if let Entry::Occupied(mut entry) = self.queues.entry(address(key)) {
                entry.get_mut().1 -= 1;
                if entry.get().1 == 0 {
                    self.spare_queues.push(entry.remove().0);
                }
            }
        }
    }
}
