//! Tells the user's own words from what a client has put around them, or in their role.

use memchr::memmem;

use crate::base::escape;

/// Clients wrap what they add to a user's message in tags. Some wrap the user's own words in these.
const USERS_TAGS: &str =
    "task user_query user_message userRequest query question feedback answer command-args";
/// A result passes on the user's words in one of these, within so many bytes of its start.
const RELAYED: [&str; 3] = ["<feedback>", "<answer>", "<user_message>"];
const HEAD: usize = 400;

/// How many bytes of a text the user typed, and how many are the client's markup.
pub(crate) fn split(inside: &[u8]) -> (usize, usize) {
    if escape::characters(inside).find(|it| !it.is_whitespace()) != Some('<') {
        return (inside.len(), 0);
    }
    let text = escape::unescaped(inside);
    let text = String::from_utf8_lossy(&text);
    let (mut rest, mut own, mut markup) = (text.trim(), 0, 0);
    while let Some(tag) = rest.strip_prefix('<').and_then(|it| it.split(['>', ' ', '\n']).next())
        && let Some((element, after)) = rest.split_once(&format!("</{tag}>"))
    {
        *if USERS_TAGS.split(' ').any(|it| it == tag) { &mut own } else { &mut markup } +=
            element.len();
        rest = after.trim_start();
    }
    (own + rest.len(), markup)
}

/// Whether a text has nothing in it but the client's markup.
pub(crate) fn is_only_markup(inside: &[u8]) -> bool {
    matches!(split(inside), (0, 1..))
}

/// Whether a result's text passes on something that the user has typed.
pub(crate) fn relays_user(inside: &[u8]) -> bool {
    let head = escape::unescaped(&inside[..inside.len().min(HEAD)]);
    memchr::memchr_iter(b'<', &head)
        .any(|at| RELAYED.iter().any(|tag| head[at..].starts_with(tag.as_bytes())))
}

/// Agents without native calls send results in the user's role, under `[read_file for 'a'] Result:`.
/// This is the length of that heading, or 0.
pub(super) fn result_heading(inside: &[u8]) -> usize {
    const END: &[u8] = b"] Result:";
    let head = inside.starts_with(b"[").then(|| &inside[..inside.len().min(HEAD)]);
    head.and_then(|head| memmem::find(head, END)).map_or(0, |at| at + END.len())
}
