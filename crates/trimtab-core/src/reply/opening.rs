//! Tells a reply from a refusal by the first events of a stream.

use crate::model::request::Format;
use crate::overflow::Refusal;
use crate::wire::Sign;

/// How a stream with a successful status begins.
#[derive(Debug)]
#[non_exhaustive]
pub enum Opening {
    /// Nothing telling has arrived yet.
    Undecided,
    /// The reply has begun.
    Reply,
    /// The first event that matters is an error.
    Error(Option<Refusal>),
}

impl Opening {
    /// Judges the first bytes of a stream.
    pub fn of(format: Format, mut head: &[u8]) -> Self {
        let (wire, framing) = (format.wire(), format.wire().framing());
        while let Some(end) = framing.first_end(0, head) {
            let (event, rest) = head.split_at(end);
            let data = framing.data(event);
            match if framing.is_error(event) { Sign::Error } else { wire.sign(&data) } {
                Sign::Error => return Self::Error(Refusal::of(200, &data)),
                Sign::Reply if !data.trim_ascii().is_empty() => return Self::Reply,
                _ => head = rest,
            }
        }
        Self::Undecided
    }
}
