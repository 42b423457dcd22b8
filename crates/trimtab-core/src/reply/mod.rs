//! Reads replies for their usage while they pass by.

mod opening;
mod stream;

pub use opening::Opening;
pub use stream::StreamReader;

use crate::model::request::Format;
use crate::model::usage::Usage;

impl Usage {
    /// Finds the usage in a whole JSON reply.
    pub fn of_reply(format: Format, body: &[u8]) -> Option<Self> {
        format.wire().usage(body).ok().flatten()
    }
}
