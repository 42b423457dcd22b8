//! The rules that providers and chat templates put on a conversation's shape.

use std::collections::BTreeSet;

use super::{Api, Kind, Prompt};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    NoMessages,
    ResultWithoutCall,
    CallWithoutResult,
    ReasoningWithoutReply,
    // Only some providers and templates mind the rest.
    OpensWithReply,
    NoUserMessage,
    RolesDoNotAlternate,
    LateSystemMessage,
    SystemAfterReply,
    EmptyMessage,
    // These compare a trimmed request with its original.
    SystemPromptLost,
    QuestionLost,
    EndingLost,
}

impl Fault {
    pub fn is_refused_everywhere(self) -> bool {
        self < Self::OpensWithReply
    }
}

pub fn faults(prompt: &Prompt) -> BTreeSet<Fault> {
    let mut faults = BTreeSet::new();
    let mut note = |fault, is_found: bool| faults.extend(is_found.then_some(fault));
    let mut unanswered: Vec<&str> = Vec::new();
    let (mut before, mut speaker) = (None, None);
    for message in &prompt.messages {
        let kind = message.kind;
        let is_reply = matches!(kind, Kind::Assistant | Kind::Reasoning);
        if kind == Kind::Result {
            let call = unanswered.iter().position(|id| *id == message.ids[0]);
            note(Fault::ResultWithoutCall, call.map(|at| unanswered.remove(at)).is_none());
        } else {
            // In the Responses API one reply is several items, and text may stand between calls.
            let continues_reply = prompt.api == Api::Responses && is_reply;
            note(
                Fault::CallWithoutResult,
                !continues_reply && !std::mem::take(&mut unanswered).is_empty(),
            );
            unanswered.extend(message.ids.iter().map(String::as_str));
            note(Fault::RolesDoNotAlternate, !continues_reply && speaker == Some(kind));
        }
        note(Fault::ReasoningWithoutReply, before == Some(Kind::Reasoning) && !is_reply);
        note(Fault::EmptyMessage, message.is_empty);
        if kind == Kind::System {
            note(Fault::LateSystemMessage, speaker.is_some());
            note(Fault::SystemAfterReply, matches!(before, Some(Kind::Assistant | Kind::Result)));
        } else {
            note(Fault::OpensWithReply, speaker.is_none() && kind != Kind::User);
            speaker = Some(kind);
        }
        before = Some(kind);
    }
    note(Fault::NoMessages, prompt.messages.is_empty());
    note(Fault::CallWithoutResult, !unanswered.is_empty());
    note(Fault::NoUserMessage, prompt.newest_user().is_none());
    faults
}

/// The rules that `sent` breaks and `original` kept.
pub fn damage(original: &Prompt, sent: &Prompt) -> BTreeSet<Fault> {
    let mut damage = &faults(sent) - &faults(original);
    let mut note = |fault, is_found: bool| damage.extend(is_found.then_some(fault));
    let leading = original.messages.iter().take_while(|message| message.kind == Kind::System);
    let is_kept = |(index, message): (usize, &std::sync::Arc<super::Message>)| {
        sent.messages.get(index).is_some_and(|it| it.hash == message.hash)
    };
    note(Fault::SystemPromptLost, !leading.enumerate().all(is_kept));
    let question =
        |prompt: &Prompt| prompt.newest_user().map(|index| prompt.messages[index].own_hash);
    note(Fault::QuestionLost, question(original) != question(sent));
    // A final result may be clipped, so it is known by its call.
    let ending = |prompt: &Prompt| {
        prompt
            .messages
            .last()
            .map(|it| if it.kind == Kind::Result { Err(it.ids.clone()) } else { Ok(it.own_hash) })
    };
    note(Fault::EndingLost, ending(original) != ending(sent));
    damage
}
