//! Where a request is going.

use crate::types::budget::Window;

/// A model on a server.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Target<'a> {
    /// Anything that tells this server from others, such as its URL.
    pub upstream: &'a str,
    /// The model's name.
    pub model: &'a str,
    /// What is known of the two before any request.
    pub profile: Profile,
}

/// What is known of a model and its server before any request.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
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
    /// The server shows the model every tool, even one that the request marks as deferred.
    pub shows_all_tools: bool,
    /// The endpoint answers every request with a summary of its history.
    pub summarises: bool,
}

impl<'a> Target<'a> {
    /// A model of which no more than its window may be known.
    pub fn new(upstream: &'a str, model: &'a str, window: Option<Window>) -> Self {
        Self { upstream, model, profile: Profile { window, ..Profile::default() } }
    }
}
