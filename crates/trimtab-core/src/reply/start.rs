//! Tells a reply from a refusal by the first events of a stream.

use crate::overflow::Refusal;
use crate::types::request::Format;
use crate::types::usage::Usage;
use crate::wire::Sign;

/// What a response with a successful status turns out to be.
#[derive(Debug)]
#[non_exhaustive]
pub enum ReplyStart {
    /// Nothing telling has arrived yet.
    Undecided,
    /// The reply has begun.
    Reply,
    /// The first event that matters is an error.
    Error(Option<Refusal>),
}

impl ReplyStart {
    /// Judges the first bytes of a stream.
    pub fn of(format: Format, mut head: &[u8]) -> Self {
        let (wire, framing) = (format.wire(), format.wire().framing());
        while let Some(end) = framing.first_end(0, head) {
            let (event, rest) = head.split_at(end);
            let data = framing.data(event);
            match if framing.is_error(event) { Sign::Error } else { wire.sign(&data) } {
                Sign::Error => return Self::Error(Refusal::of(200, &data)),
                Sign::Full => return Self::Error(Some(Refusal::of_full_window(&Usage::default()))),
                Sign::Reply if !data.trim_ascii().is_empty() => return Self::Reply,
                _ => head = rest,
            }
        }
        Self::Undecided
    }

    /// Judges a whole reply with a successful status, which may still hold an error.
    pub fn of_reply(format: Format, body: &[u8]) -> Self {
        let wire = format.wire();
        let is_alarming = wire.alarms().iter().any(|alarm| alarm.find(body).is_some());
        match is_alarming.then(|| wire.sign(body)) {
            Some(Sign::Error) => Self::Error(Refusal::of(200, body)),
            Some(Sign::Full) => {
                let usage = Usage::of_reply(format, body).unwrap_or_default();
                Self::Error(Some(Refusal::of_full_window(&usage)))
            }
            _ => Self::Reply,
        }
    }
}
