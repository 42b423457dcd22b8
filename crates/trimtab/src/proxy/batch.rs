//! Takes the requests that are ready at the same time through each stage together.
//!
//! A small request runs much code once, so it costs mostly cache misses. Reading all, then fitting
//! all, then writing all finds each stage's code warm, and wakes the other side once.

use std::future::poll_fn;
use std::task::Poll;

/// Goes to the back of the queue of tasks that are ready, so a lone request does not wait.
/// tokio's `yield_now` would also ask the kernel for more events, which costs what this saves.
pub(super) async fn join() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
