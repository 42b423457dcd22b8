//! Finds what a client or its user has pinned. That is never cut.

use crate::history;
use crate::types::policy::Policy;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// The indexes of the pinned items, in order. A call brings its results, and a result its call.
pub(crate) fn pinned(request: &Request, policy: &Policy) -> Vec<usize> {
    if policy.keep_messages.is_empty() && policy.keep_text.is_empty() {
        return Vec::new();
    }
    let transcript = &request.transcript;
    let history = transcript.first_shown()..transcript.len();
    let is_named = |&at: &usize| {
        policy.keep_messages.iter().any(|it| it.contains(&transcript[at].message))
            || !policy.keep_text.is_empty() && history::has_typed(request, at, &policy.keep_text)
    };
    // A step starts with its reply, which may be several items.
    let reply_of = |at: usize| {
        let item = &transcript[at];
        transcript.call_of(item).map_or(item, |call| &transcript[call.item as usize]).step as usize
    };
    let mut is_pinned = vec![false; transcript.len()];
    let (mut keeps_reply, mut keeps_results) = (is_pinned.clone(), is_pinned.clone());
    for at in history.clone().filter(is_named) {
        is_pinned[at] = true;
        keeps_reply[reply_of(at)] = true;
        keeps_results[reply_of(at)] |= transcript[at].role == Role::Assistant;
    }
    let stays = |&at: &usize| match transcript[at].role {
        Role::Assistant => keeps_reply[reply_of(at)],
        Role::Tool => is_pinned[at] || keeps_results[reply_of(at)],
        _ => is_pinned[at],
    };
    history.filter(stays).collect()
}
