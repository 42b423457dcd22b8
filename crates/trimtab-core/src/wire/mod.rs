//! Wire formats. Only the code in this folder knows their field names.

mod chat;
pub(crate) mod content;
mod media;
mod responses;

use crate::hash::Hasher;
use crate::json::{Cursor, Result, Span};
use crate::read::Request;
use crate::reply::Usage;
use crate::splice::Patch;
use crate::transcript::Draft;

/// The API that a request is written for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `POST /chat/completions`.
    #[default]
    Chat,
    /// `POST /responses`.
    Responses,
}

impl Format {
    /// The format that is posted to `path`, if it is one that can be fitted.
    pub fn of_path(path: &str) -> Option<Self> {
        let path = path.trim_end_matches('/');
        [Self::Chat, Self::Responses]
            .into_iter()
            .find(|format| path.ends_with(format.wire().path()))
    }

    pub(crate) fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
        }
    }
}

/// What a top-level field of a request means to the reader.
pub(crate) enum Field {
    Model,
    /// The list of messages.
    Items,
    /// A string in place of that list.
    Prompt,
    /// A system prompt outside that list.
    Instructions,
    Tools,
    /// Anything else that the model sees on every request.
    Schema,
    /// It changes how the template renders the rest.
    Switch,
    Allowance,
    Stream,
    StreamOptions,
    /// It turns on a search whose results the server adds to the prompt.
    Search,
    Other,
}

pub(crate) trait Wire: Sync {
    /// How the paths of its requests end.
    fn path(&self) -> &'static str;

    /// Classifies a top-level field, or says why it makes the request unreadable.
    fn field(&self, key: &[u8], value: Cursor) -> Result<Field>;

    /// Reads one object of the list.
    fn item(&self, cursor: &mut Cursor, hasher: &Hasher) -> Result<Draft>;

    /// The edits, in order, that take signed reasoning out of the item at `span`.
    fn unsign(&self, _body: &[u8], _span: Span) -> Result<Vec<Patch>> {
        Ok(Vec::new())
    }

    /// The edit that makes a stream report usage, unless it would anyway.
    fn ask_for_usage(&self, _request: &Request) -> Option<Patch> {
        None
    }

    /// The smallest output allowance that the API accepts.
    fn min_allowance(&self) -> u32 {
        1
    }

    /// Reads the usage in a whole reply or in one event of a stream.
    fn usage(&self, json: &[u8]) -> Result<Option<Usage>>;

    /// Whether an event only announces a reply, so that a refusal may still follow it.
    fn is_preamble(&self, _json: &[u8]) -> bool {
        false
    }
}
