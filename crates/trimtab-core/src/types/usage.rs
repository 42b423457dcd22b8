//! What a reply reports.

use crate::base::hash;
use crate::bill::{Counted, Retention};

/// What an upstream says that a request cost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub(crate) prompt: Option<u32>,
    pub(crate) cached: Option<u32>,
    pub(crate) cache_written: Option<u32>,
    pub(crate) is_written_for_an_hour: bool,
    /// The cache is reported in Anthropic's terms, where it is no part of the prompt's count.
    pub(crate) has_separate_cache: bool,
    /// The count is the sum of what was cached and what the server says was not.
    pub(crate) is_summed: bool,
    pub(crate) completion: Option<u32>,
    pub(crate) reasoning: Option<u32>,
    /// Stands for the model that the reply names; 0 if it names none.
    pub(crate) served: u64,
    /// The server ran a tool of its own or edited the history, so the count is not the request's.
    pub(crate) searched: bool,
    /// Counts from here on hold what the server's own tools fetch, or what it has summarised.
    pub(crate) runs_tools: bool,
    /// It comes before the reply, where some servers only guess.
    pub(crate) is_provisional: bool,
    /// The server is of a kind that cuts long prompts silently.
    pub(crate) may_truncate: bool,
    /// The server reports its counts unasked.
    pub(crate) has_timings: bool,
    /// The event holds usage and no part of the answer.
    pub(crate) stands_alone: bool,
    /// No event can follow this one.
    pub(crate) is_final: bool,
}

impl Usage {
    /// The size of the prompt, cached tokens included.
    pub fn prompt_tokens(&self) -> Option<u32> {
        self.prompt
    }

    /// How much of the prompt the upstream had cached.
    pub fn cached_tokens(&self) -> Option<u32> {
        self.cached
    }

    /// The size of the reply.
    pub fn output_tokens(&self) -> Option<u32> {
        self.completion
    }

    /// What it says of the cache, for the bill.
    #[doc(hidden)]
    pub fn counted(&self) -> Counted {
        let retention =
            if self.is_written_for_an_hour { Retention::Hour } else { Retention::Minutes };
        Counted { cached: self.cached, written: self.cache_written.map(|it| (it, retention)) }
    }

    /// Tokens that were read from the upstream's cache or written to it.
    pub(crate) fn cache_traffic(&self) -> u32 {
        self.cached.unwrap_or(0).saturating_add(self.cache_written.unwrap_or(0))
    }

    pub(crate) fn served_by(&mut self, model: &[u8]) {
        self.served = if model.is_empty() { 0 } else { hash::name(model) };
    }
}
