//! Whether a request asks, in words, for the summary that will replace its history.

use super::conventions::Sign;
use super::source::Source;
use super::text::Text;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// The order stands within this many bytes of the start or the end of its text.
const ORDER_WITHIN: usize = 8 << 10;

/// Some agents add the order to their history, and keep their tools. Others send the whole history as
/// one message, with no tools.
pub(crate) fn is_asked_for(request: &Request) -> bool {
    let transcript = &request.transcript;
    let Some(newest) = transcript.newest_user() else { return false };
    if request.offers_tools() {
        let last_typed = || Source::of(request, super::facts(request, newest).typed.last()?);
        let is_new = transcript.has_calls() && newest >= transcript.settled();
        return is_new && last_typed().is_some_and(|it| orders_summary(it));
    }
    // A shorter request fits any window, so it is not worth reading.
    let items = 0..transcript.len();
    request.body.len() > ORDER_WITHIN
        && items.clone().all(|at| matches!(transcript[at].role, Role::System | Role::User))
        && items.flat_map(|at| Source::prose(request, at)).any(|it| orders_summary(it))
}

fn orders_summary(source: Source) -> bool {
    let ends = [
        source.start_of(source.whole(), ORDER_WITHIN),
        source.end_of(source.whole(), ORDER_WITHIN),
    ];
    // Nearly all texts lack the word, which is far quicker to tell.
    let likely =
        ends.into_iter().filter(|end| memchr::memmem::find(&source[end], b"ummar").is_some());
    likely.filter_map(|end| Text::within(&source, end)).any(|it| Sign::SummaryOrder.is_in(&it))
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
            ("You are a context summarization assistant.", true),
            ("Add a button to summarize the conversation", false),
            ("The summary of the conversation is not saved. Fix that.", false),
            ("Create a function that returns a summary of the conversation.", false),
            ("Summarize the contract below.", false),
        ] {
            assert_eq!(Sign::SummaryOrder.is_in(text), is_order, "{text}");
        }
    }
}
