//! Runs long work where it cannot hold up other people's streams.

use std::sync::Arc;

use tokio::sync::Semaphore;

pub(crate) struct Offload {
    /// They bound the scratch memory that no ledger sees.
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
}
