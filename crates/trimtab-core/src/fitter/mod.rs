//! Runs the stages in order.

mod attempt;
mod choose;
mod context;
mod cut;
mod deliver;
mod exchange;
mod explain;
mod learn;
mod outgrow;
mod pupil;
mod recall;
mod receipt;
mod recover;
mod sample;
mod share;
mod sketch;
mod snapshot;
mod starve;

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;

pub use deliver::Delivery;
pub use exchange::{Exchange, Outgoing, Prepared};
pub use explain::{Breakdown, Excerpt, MessageCost};
pub use learn::Lesson;
pub use receipt::Receipt;
pub use recover::Recovery;
pub use sample::Sample;
pub use share::{Footprint, Record, RecordKey};
pub use sketch::{Sketch, SketchedMessage};
pub use snapshot::Snapshot;

use self::attempt::{Attempt, Beliefs};
use self::context::Context;
use crate::base::hash::Hasher;
use crate::base::unreadable::Unreadable;
use crate::memory::Memory;
use crate::model::budget::Window;
use crate::model::policy::Policy;
use crate::model::request::{Caller, Format, Request};
use crate::read::Reader;

/// Fits requests to their models' windows, and learns from the replies.
///
/// Share one between all threads. Its memory is bounded, and holds hashes and counts only.
pub struct Fitter {
    reader: Reader,
    memory: Memory,
}

/// Where a request is going.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Target<'a> {
    /// Anything that tells this server from others, such as its URL.
    pub upstream: &'a str,
    /// The model's name.
    pub model: &'a str,
    /// The model's window, if it is configured, published or listed.
    pub window: Option<Window>,
    /// The server cuts long prompts silently, as Ollama does.
    pub may_truncate: bool,
    /// The server's streams report counts unasked, as llama.cpp's do.
    pub reports_usage: bool,
    /// The model takes a prompt and an output allowance that together pass its window, as Claude
    /// does. A refusal corrects this.
    pub takes_any_allowance: bool,
    /// The server refuses every overflow, so a request that only the fallback window rules out is
    /// tried whole.
    pub distrusts_fallback: bool,
}

impl<'a> Target<'a> {
    /// A model of which no more than its window may be known.
    pub fn new(upstream: &'a str, model: &'a str, window: Option<Window>) -> Self {
        Self {
            upstream,
            model,
            window,
            may_truncate: false,
            reports_usage: false,
            takes_any_allowance: false,
            distrusts_fallback: false,
        }
    }
}

impl Fitter {
    /// `key` seeds every hash. Make it random and keep it secret from callers.
    pub fn new(key: u128) -> Self {
        Self { reader: Reader::new(Hasher::new(key)), memory: Memory::new() }
    }

    /// The caller who presents `credential`, which is not kept.
    pub fn caller(&self, credential: &[u8]) -> Caller {
        Caller(self.reader.hasher.bytes(credential))
    }

    /// Reads a body. What the same caller sent lately is recognised and not read again.
    pub fn read(&self, format: Format, caller: Caller, body: Bytes) -> Result<Request, Unreadable> {
        self.reader.read(format, caller, body)
    }

    /// Works out what to send. Nothing is remembered until the exchange is told how that went.
    pub fn fit<'a>(
        &'a self,
        request: &'a Request,
        target: Target<'a>,
        policy: &'a Policy,
        now: SystemTime,
    ) -> Exchange<'a> {
        let context = Context::new(self, request, target, policy, seconds(now));
        Exchange { attempt: Attempt::new(&context, Beliefs::remembered(&context), None), context }
    }

    /// Like [`Self::fit`], with the work of [`Exchange::to_prepared`] on the same arguments.
    /// A large request can so be fitted on another thread, at first and after each refusal.
    pub fn resume<'a>(
        &'a self,
        request: &'a Request,
        target: Target<'a>,
        policy: &'a Policy,
        now: SystemTime,
        prepared: Prepared,
    ) -> Exchange<'a> {
        Exchange {
            context: Context::new(self, request, target, policy, seconds(now)),
            attempt: prepared.0,
        }
    }

    fn model_key(&self, target: &Target) -> u64 {
        let hasher = &self.reader.hasher;
        hasher.extend(hasher.bytes(target.upstream.as_bytes()), target.model.as_bytes())
    }
}

impl std::fmt::Debug for Fitter {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Fitter").finish_non_exhaustive()
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
