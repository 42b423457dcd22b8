//! The rules of Anthropic's Messages API that Chat does not have.

use std::sync::Arc;

use super::prompt::{Blocks, Kind, Prompt, hash};

const MAX_MARKS: usize = 4;
const SIGNATURE_DIGITS: usize = 16;

impl Prompt {
    /// What the signature of thinking in a reply to this prompt starts with.
    pub fn signature(&self) -> String {
        self.signatures().last().unwrap_or_default()
    }

    /// For each message, and then for the reply. They cover all before it but thinking and marks.
    fn signatures(&self) -> impl Iterator<Item = String> {
        let said = self
            .blocks
            .iter()
            .map(|it| it.messages.iter().fold(0, |all, it| it.said_hash ^ hash(&all.to_string())));
        let chain = said.chain([0]).scan(self.fixed_hash, |chain, said| {
            Some(std::mem::replace(chain, hash(&chain.to_string()) ^ said))
        });
        chain.map(|it| format!("{it:0SIGNATURE_DIGITS$x}"))
    }
}

/// Why the API would refuse a prompt.
pub fn refusal(prompt: &Prompt, binds_signatures: bool) -> Option<&'static str> {
    let any = |holds: fn(&Blocks) -> bool| prompt.blocks.iter().any(|it| holds(it));
    let kinds: Vec<Kind> =
        prompt.messages.iter().map(|it| it.kind).skip_while(|&it| it == Kind::System).collect();
    let misplaces_system = kinds.windows(2).any(|pair| {
        matches!(pair, [Kind::Assistant, Kind::System] | [Kind::System, Kind::User | Kind::Result])
    });
    let is_void = |(blocks, due): (&Arc<Blocks>, String)| {
        blocks.signatures.iter().any(|it| !it.starts_with(&due))
    };
    Some(match () {
        () if any(|it| it.has_empty_block) => "text content blocks must be non-empty",
        () if any(|it| it.has_late_result) => "`tool_result` blocks must come first",
        () if misplaces_system => {
            "role 'system' must precede an 'assistant' message or end the array"
        }
        () if prompt.blocks.iter().map(|it| it.marks).sum::<usize>() > MAX_MARKS => {
            "A maximum of 4 blocks with cache_control may be provided."
        }
        () if binds_signatures && prompt.blocks.iter().zip(prompt.signatures()).any(is_void) => {
            "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
        }
        () => return None,
    })
}
