//! Whether a request asks, in words, for the summary that will replace its history.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::markup;
use crate::base::escape;
use crate::types::request::Request;
use crate::types::transcript::{Item, Role};

/// A request stands within this many bytes of the start or the end of its text.
const MAX_REQUEST: usize = 8 << 10;

/// A sentence that orders a summary of the conversation. One that only speaks of such a summary, as
/// in "Add a button to summarize the conversation", starts with another verb.
static ORDER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?ix)
        (?: ^ | [.:!>\n] | \b(?: please | now | task \s is \s to | tasked \s with | (?:can|could) \s you ) ) \s*
        (?: summari[sz](?:e|ing) \s (?:the|this|our) \s (?:\w+\s){0,2}? (?:conversation|session|transcript|chat)
          | (?:create|write|provide|produce|give|generate|update) \s (?:me\s)? (?:an?|the) \s (?:[\w-]+,?\s){0,3}?
            (?: (?:handoff|checkpoint|anchored) \s summary
              | summary \s (?:of|from) \s (?:the|this|our) \s (?:\w+\s){0,2}? (?:conversation|session|transcript|chat) ) )
        | <summary> \s block | </conversation> | <(?:prior|previous)-summary>
        | you \s are \s an? \s (?:\w+\s){0,2} (?:context|conversation) \s summari[sz]";
    Regex::new(pattern).expect("the tests compile it")
});

/// Some agents add the request to their history, and keep their tools. Others send the whole history
/// as one message, with no tools.
pub(crate) fn is_asked_for(request: &Request) -> bool {
    let transcript = &request.transcript;
    let texts = |item: &Item| {
        let spans = Vec::from_iter(transcript.prose_of(item).map(|it| request.span(&it.place)));
        spans.into_iter().map(|span| &request.body[span])
    };
    let Some(newest) = transcript.newest_user() else { return false };
    if request.offers_tools() {
        // A client may put a reminder in tags after it.
        let last = || texts(&transcript[newest]).rfind(|text| !markup::is_only_markup(text));
        return transcript.has_calls()
            && newest >= transcript.settled()
            && last().is_some_and(orders);
    }
    // A shorter request fits any window, so it is not worth reading.
    let items = || transcript.range(0..transcript.len());
    request.body.len() > MAX_REQUEST
        && items().all(|item| matches!(item.role, Role::System | Role::User))
        && items().flat_map(texts).any(orders)
}

fn orders(text: &[u8]) -> bool {
    let boundary = |offset| escape::floor_boundary(text, offset);
    let head = boundary(MAX_REQUEST.min(text.len()));
    let tail = boundary(text.len().saturating_sub(MAX_REQUEST)).max(head);
    [&text[..head], &text[tail..]].into_iter().any(|end| {
        // Nearly all texts lack the word, which is far quicker to tell.
        memchr::memmem::find(end, b"ummar").is_some()
            && ORDER.is_match(&String::from_utf8_lossy(&escape::unescaped(end)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_to_summarise_is_told_from_talk_of_one() {
        for (text, is_order) in [
            ("Your task is to create a detailed summary of the conversation so far.", true),
            ("Compaction. Create a handoff summary for the next model.", true),
            ("Please summarise our conversation.", true),
            ("Create a new anchored summary from the conversation history.", true),
            ("</conversation> Create a structured context checkpoint summary.", true),
            ("You are a context summarization assistant.", true),
            ("Add a button to summarize the conversation", false),
            ("The summary of the conversation is not saved. Fix that.", false),
            ("Create a function that returns a summary of the conversation.", false),
            ("Summarize the contract below.", false),
        ] {
            assert_eq!(orders(text.as_bytes()), is_order, "{text}");
        }
    }
}
