//! Words that all formats use alike: roles, types of parts, and the keys of ids.

use crate::types::transcript::Role;

/// Whether a part of this type is plain history or media.
pub(super) fn is_known(kind: &[u8]) -> bool {
    const WORDS: [&str; 12] = [
        "text",
        "search_result",
        "image",
        "audio",
        "video",
        "file",
        "document",
        "refusal",
        "thinking",
        "reasoning",
        "redacted_thinking",
        "tool_use",
    ];
    let stem = kind.strip_prefix(b"input_").or(kind.strip_prefix(b"output_")).unwrap_or(kind);
    let stem = stem.strip_suffix(b"_url").or(stem.strip_suffix(b"_text")).unwrap_or(stem);
    matches!(stem, b"" | b"summary" | b"fallback")
        || WORDS.iter().any(|word| word.as_bytes() == stem)
}

pub(super) fn is_id(key: &[u8]) -> bool {
    key.ends_with(b"_id") || key.ends_with(b"Id") || key.ends_with(b"ID")
}

/// `None` for a role that is not known to take part in the conversation.
pub(super) fn role(name: &[u8]) -> Option<Role> {
    let roles = [
        ("user", Role::User),
        ("assistant", Role::Assistant),
        ("tool", Role::Tool),
        ("system", Role::System),
        ("developer", Role::System),
        ("function", Role::Tool),
        ("ipython", Role::Tool),
        ("human", Role::User),
        ("model", Role::Assistant),
        ("ai", Role::Assistant),
        ("", Role::Assistant),
    ];
    let known = roles.into_iter().find(|(known, _)| name.eq_ignore_ascii_case(known.as_bytes()));
    known.map(|(_, role)| role)
}

/// Whether the key of an id says that it is a call's.
pub(super) fn names_call(key: &[u8]) -> bool {
    key.windows(4).any(|it| it.eq_ignore_ascii_case(b"call") || it.eq_ignore_ascii_case(b"tool"))
}
