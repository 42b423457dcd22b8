//! Reads replies for their usage while they pass by.

mod start;
mod stream;

pub use start::ReplyStart;
pub use stream::StreamReader;

use crate::types::request::Format;
use crate::types::usage::Usage;

impl Usage {
    /// Finds the usage in a whole JSON reply.
    pub fn of_reply(format: Format, body: &[u8]) -> Option<Self> {
        format.wire().usage(body).ok().flatten()
    }
}
