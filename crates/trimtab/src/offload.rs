//! Runs long work where it cannot hold up other people's streams.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use tokio::sync::Semaphore;

/// Work on a body of up to this many bytes is done on the thread that has the request.
const MAX_INLINE: usize = 2 << 20;

pub(crate) struct Offload {
    /// Turns bound the scratch memory that large bodies take, which no limit on buffers counts.
    turns: Arc<Semaphore>,
}

impl Offload {
    pub(crate) fn new(at_once: usize) -> Self {
        Self { turns: Arc::new(Semaphore::new(at_once)) }
    }

    /// Waits for a turn, and gives `work` a thread of its own. `None` if it panics.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let turn = Arc::clone(&self.turns).acquire_owned().await.ok()?;
        Some(tokio::task::spawn_blocking(move || (work(), turn)).await.ok()?.0)
    }

    /// Does `work` on a body of `size` bytes, once: here if that is small, and else by [`Self::run`].
    pub(crate) async fn run_for<T: Send + 'static>(
        &self,
        size: usize,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if size <= MAX_INLINE {
            catch_unwind(AssertUnwindSafe(work)).ok()
        } else {
            self.run(work).await
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn only_work_on_a_large_body_waits_for_a_turn() {
        let busy = Offload::new(0);
        assert_eq!(busy.run_for(MAX_INLINE, || 1).now_or_never(), Some(Some(1)));
        assert_eq!(busy.run_for(MAX_INLINE + 1, || 1).now_or_never(), None);
    }

    #[tokio::test]
    async fn a_panic_on_either_thread_is_an_answer_and_frees_the_turn() {
        let offload = Offload::new(1);
        for size in [0, MAX_INLINE + 1, MAX_INLINE + 1] {
            assert_eq!(
                offload.run_for(size, || -> u8 { panic!("a fault in fitting") }).await,
                None
            );
        }
    }
}
