//! Why a body cannot be read.

/// Why a body cannot be fitted. A proxy forwards such a body as it came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unreadable {
    /// The body is not a JSON object in UTF-8.
    #[error("the body is not a valid JSON object")]
    Malformed,
    /// The body nests more than 128 levels deep.
    #[error("the body nests more than 128 levels deep")]
    TooDeep,
    /// The body holds more than 100,000 messages.
    #[error("the body holds more than 100,000 messages")]
    TooManyMessages,
    /// The list of messages is missing or empty, or holds something other than objects.
    #[error("the body has no list of message objects")]
    NoMessages,
    /// A field that matters appears twice, and servers differ on which one counts.
    #[error("the body repeats a field")]
    RepeatedField,
    /// By this field, the server holds part of the history or has been asked to manage it.
    #[error("the server holds or manages the history ({0})")]
    OnServer(&'static str),
}

impl Unreadable {
    /// A stable name, for metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::TooDeep => "too_deep",
            Self::TooManyMessages => "too_many_messages",
            Self::NoMessages => "no_messages",
            Self::RepeatedField => "repeated_field",
            Self::OnServer(field) => field,
        }
    }
}
