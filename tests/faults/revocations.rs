//! A partition that is revoked takes nothing of the others with it.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker};

use futures::StreamExt;
use lockset::backon::ConstantBuilder;
use lockset::internals::{Partition, lock_input};
use lockset::stream::Input;

use crate::support::*;

type Message = (char, Partition);

struct Messages {
    unread: std::vec::IntoIter<Message>,
    has_revocations: Arc<AtomicBool>,
}

impl Input for Messages {
    type Record = Message;
    type Error = ();

    fn poll_record(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Message, ()>>> {
        Poll::Ready(self.unread.next().map(Ok))
    }

    fn connect(&self, _: &Waker) -> bool {
        true
    }

    fn partition_of(message: &Message) -> Option<(&Partition, u64)> {
        Some((&message.1, 0))
    }

    fn take_revocations(&self) -> bool {
        self.has_revocations.swap(false, Ordering::SeqCst)
    }
}

#[tokio::test(start_paused = true)]
async fn force_on_a_revoked_record_does_not_hit_the_next_to_back_off() {
    let (set, revoked, has_revocations) = (set(), Partition::default(), Arc::default());
    let unread = vec![('A', revoked.clone()), ('B', Partition::default())].into_iter();
    let input = Messages { unread, has_revocations: Arc::clone(&has_revocations) };
    let mut outputs = lock_input(input, &set, |message| vec![message.0])
        .try_process(2, async |(key, _), attempt| {
            if key == 'B' {
                tokio::time::sleep(secs(1)).await;
            }
            if attempt.number() == 1 { Err(()) } else { Ok(key) }
        })
        .retry(ConstantBuilder::new().with_delay(secs(10)), |_| true)
        .map(Result::ok);
    assert_pending(&mut outputs);
    set.force_release(&'A', None);
    revoked.revoke();
    has_revocations.store(true, Ordering::SeqCst);
    tokio::time::sleep(secs(2)).await;
    assert_eq!(next(&mut outputs).await, Some('B'));
}
