//! A request body that has been read, in terms that every format shares.

use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;

use super::transcript::{Item, Landmark, Nature, Place, Transcript};
use crate::base::hash::join;
use crate::base::json::Span;
use crate::base::text::{Counts, Feature};

/// The API that a request is written for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `POST /chat/completions`.
    #[default]
    Chat,
    /// `POST /responses`.
    Responses,
    /// Anthropic's `POST /v1/messages`.
    Messages,
    /// Ollama's own `POST /api/chat`.
    Ollama,
}

/// Stands for a credential. What is learned about conversations and windows stays with its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Caller(pub(crate) u64);

/// A request body that has been read.
#[derive(Clone, Default, PartialEq)]
pub struct Request {
    pub(crate) body: Bytes,
    pub(crate) format: Format,
    pub(crate) caller: Caller,
    pub(crate) transcript: Arc<Transcript>,
    /// Where the transcript's places are counted from.
    pub(crate) list_start: usize,
    /// Where the body's closing brace stands.
    pub(crate) end: usize,
    /// Tools, output schemas and the request's own overhead.
    pub(crate) frame: Fixed,
    pub(crate) tools: Option<ToolList>,
    pub(crate) tool_choice: Option<Span>,
    /// A system prompt that is given outside the list.
    pub(crate) instructions: Fixed,
    pub(crate) allowances: Vec<(u32, Span)>,
    /// Figures that must stay under the allowance, such as a budget for thinking.
    pub(crate) bound: Vec<(u32, Span)>,
    pub(crate) stream_options: Option<Span>,
    /// The flag that lets the server truncate the prompt.
    pub(crate) truncate: Option<Span>,
    /// The server will add search results to the prompt.
    pub(crate) searches: bool,
    /// The turn in progress is invalid without the reasoning that it opened with.
    pub(crate) needs_first_thought: bool,
    /// It asks for a summary that will stand for its history.
    pub(crate) asks_summary: bool,
    pub(crate) forbids_calls: bool,
    /// It repeats a request to another model, and must be cut just as that one was.
    pub(crate) is_retry: bool,
    /// Its client sends only the newest messages of the conversation, so the first is no opening.
    pub(crate) is_sliding: bool,
    pub(crate) window: Option<NonZeroU32>,
    pub(crate) model: Option<String>,
    pub(crate) is_stream: bool,
}

impl Request {
    /// The model that the body names.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref()
    }

    /// The API that it is written for.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Who sent it.
    #[doc(hidden)]
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// Whether the reply is asked for as a stream of events.
    pub fn is_stream(&self) -> bool {
        self.is_stream
    }

    /// The window that it asks the server to run with, as Ollama's `num_ctx` does.
    #[doc(hidden)]
    pub fn window(&self) -> Option<u32> {
        self.window.map(NonZeroU32::get)
    }

    /// How many messages it has.
    #[doc(hidden)]
    pub fn messages(&self) -> usize {
        self.transcript.messages().len()
    }

    /// Stands for its history, whatever clients vary in that.
    #[doc(hidden)]
    pub fn identity(&self) -> u64 {
        self.transcript.identity(self.transcript.settled())
    }

    /// The identities that an earlier request of its conversation may have had, the latest first.
    #[doc(hidden)]
    pub fn earlier_identities(&self) -> impl Iterator<Item = u64> {
        self.transcript.earlier_settled_ends().map(|length| self.transcript.identity(length))
    }

    /// About the memory that reading has taken, besides the body.
    #[doc(hidden)]
    pub fn heap_size(&self) -> usize {
        self.transcript.heap_size()
    }

    /// Stands for the caller, the model and the window that the request asks for, if any.
    pub(crate) fn scope(&self, model_key: u64) -> u64 {
        self.window().map(u64::from).into_iter().fold(join(model_key, self.caller.0), join)
    }

    /// Counts the deferred tools that the history has loaded, or `all` for a server that defers none.
    pub(crate) fn load_deferred_tools(&mut self, all: bool) {
        let loaded = self.transcript.landmarks().iter().filter_map(|landmark| match landmark {
            Landmark::ToolReference(_, name) => Some(*name),
            _ => None,
        });
        let loaded: foldhash::HashSet<u32> = loaded.collect();
        let deferred = std::mem::take(&mut self.frame.deferred);
        let shown = deferred.iter().filter(|(name, _)| all || loaded.contains(name));
        shown.for_each(|(_, counts)| self.frame.counts += counts);
    }

    /// The items before the history that are no prose. Tools can be defined in those too.
    pub(crate) fn leading_settings(&self) -> impl Iterator<Item = &Item> {
        self.transcript
            .range(0..self.transcript.lead())
            .filter(|item| item.nature == Nature::Setting)
    }

    /// Identifies all tools that can be folded.
    pub(crate) fn tools_hash(&self) -> u64 {
        let settings =
            self.leading_settings().map(|item| self.transcript.message_of(item).bytes_hash);
        settings.fold(self.tools.map_or(0, |it| it.hash), join)
    }

    /// Whether the model may call a tool.
    #[doc(hidden)]
    pub fn offers_tools(&self) -> bool {
        self.frame.counts[Feature::Toolsets] > 0 && !self.forbids_calls
    }

    /// The most output that the request allows.
    pub(crate) fn allowance(&self) -> Option<u32> {
        self.allowances.iter().map(|&(tokens, _)| tokens).max()
    }

    pub(crate) fn span(&self, place: &Place) -> Span {
        self.list_start + place.start as usize..self.list_start + place.end as usize
    }

    /// Identifies the system prompt, wherever it is given.
    #[doc(hidden)]
    pub fn system_hash(&self) -> u64 {
        join(self.instructions.hash, self.transcript.lead_content())
    }

    pub(crate) fn system_counts(&self) -> Counts {
        let mut counts = self.instructions.counts.clone();
        self.transcript.range(0..self.transcript.lead()).for_each(|item| counts += &item.counts);
        counts
    }
}

impl std::fmt::Debug for Request {
    // Written out so that no prompt text reaches a log.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Request")
            .field("format", &self.format)
            .field("model", &self.model)
            .field("messages", &self.transcript.messages().len())
            .finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ToolList {
    /// Where it stands in the body.
    pub(crate) start: usize,
    pub(crate) hash: u64,
}

/// A part of a prompt that stands outside the history.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Fixed {
    pub(crate) counts: Counts,
    /// 0 where there is nothing.
    pub(crate) hash: u64,
    /// Tools that the model is not shown until they are loaded, by the hashes of their names.
    pub(crate) deferred: Arc<[(u32, Counts)]>,
}

impl Fixed {
    pub(crate) fn add(&mut self, other: &Self) {
        self.counts += &other.counts;
        self.hash = self.hash.wrapping_add(other.hash);
        if !other.deferred.is_empty() {
            self.deferred = Arc::clone(&other.deferred);
        }
    }
}
