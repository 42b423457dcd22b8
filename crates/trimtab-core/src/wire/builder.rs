//! Collects what the model may see of one message: its items, with their counts, hashes and texts.

use super::{media, vocabulary};
use crate::base::hash::Hasher;
use crate::base::json::{Cursor, Result, Span};
use crate::base::rates::nominal;
use crate::base::text::{self, Counts, Feature};
use crate::types::transcript::{
    Call, Draft, Drafts, Landmark, Nature, Place, Role, Text, TextKind, Tie,
};

const MAX_MENTIONS: usize = 8;
/// A call's name and its arguments.
const MAX_CALL_TEXTS: usize = 2;

pub(crate) struct MessageBuilder<'a> {
    /// The item in progress.
    pub(super) draft: Draft,
    drafts: &'a mut Drafts,
    hasher: &'a Hasher,
    list_start: usize,
    /// Gateways repeat the same reasoning under several keys; the longest stands for all.
    reasoning: Option<Box<Counts>>,
    has_encrypted_reasoning: bool,
    /// The last part held nothing but its type and its text, and whether in that order.
    pub(super) last_plain: Option<bool>,
    /// Whether parts have been read that answer a call by a key of their own, and any other parts.
    pub(super) has_answers: bool,
    pub(super) has_others: bool,
    /// The part in progress loads the definition of a tool.
    pub(super) loads_tool: bool,
}

/// How many calls and texts had been found at some point.
pub(super) type Mark = (usize, usize);

impl<'a> MessageBuilder<'a> {
    pub(crate) fn new(drafts: &'a mut Drafts, hasher: &'a Hasher, list_start: usize) -> Self {
        let draft = Draft::default();
        Self {
            draft,
            drafts,
            hasher,
            list_start,
            reasoning: None,
            has_encrypted_reasoning: false,
            last_plain: None,
            has_answers: false,
            has_others: false,
            loads_tool: false,
        }
    }

    /// Ends the message. `role` and `tie` are those of all in it that is not a result.
    pub(super) fn finish(mut self, role: Role, tie: Tie) {
        self.charge_reasoning();
        // A user message of nothing but answers to calls is a result, and opens no turn.
        let role = if role == Role::User && self.has_answers && !self.has_others {
            Role::Tool
        } else {
            role
        };
        if self.has_answers {
            self.draft.value = 0..0;
        }
        if role == Role::System && self.draft.nature == Nature::Unknown {
            self.draft.nature = Nature::Setting;
        }
        let (ends, items) = (self.mark(), &mut self.drafts.items);
        for earlier in items.iter_mut().filter(|it| it.role != Role::Tool) {
            earlier.role = role;
        }
        match items.last_mut() {
            None => items.push(Draft { role, tie, ends, blocks: 0..0, ..self.draft }),
            Some(last) if self.draft.blocks.is_empty() => {
                last.counts += &self.draft.counts;
                (last.text_hash, last.ends) = (self.draft.text_hash, ends);
            }
            Some(_) => items.push(Draft { role, tie, ends, value: 0..0, ..self.draft }),
        }
    }

    /// Makes `result` of what was read since `mark`, when the counts stood at `before`.
    pub(super) fn split_off(&mut self, mut result: Draft, mark: Mark, before: Counts) {
        let Draft { text_hash, aside_hash, is_signed, .. } = self.draft;
        result.counts = std::mem::take(&mut self.draft.counts);
        if !self.draft.blocks.is_empty() {
            result.counts -= &before;
            let (blocks, counts) = (std::mem::take(&mut self.draft.blocks), before);
            self.drafts.items.push(Draft {
                blocks,
                counts,
                is_signed,
                nature: self.draft.nature,
                mentions: std::mem::take(&mut self.draft.mentions),
                ends: mark,
                ..Draft::default()
            });
        }
        result.counts[Feature::Results] = 1;
        self.drafts.items.push(Draft { text_hash, aside_hash, ends: self.mark(), ..result });
    }

    pub(super) fn mark(&self) -> Mark {
        (self.drafts.calls.len(), self.drafts.texts.len())
    }

    /// The texts since `mark` turn out to have a shape that no edit may touch.
    pub(super) fn protect_since(&mut self, (_, texts): Mark) {
        let settled = self.drafts.items.last().map_or(0, |last| last.ends.1);
        let since = texts.max(settled).min(self.drafts.texts.len());
        self.drafts.texts.extract_if(since.., |text| text.kind == TextKind::Prose).for_each(drop);
    }

    pub(super) fn place(&self, span: Span) -> Place {
        (span.start - self.list_start) as u32..(span.end - self.list_start) as u32
    }

    pub(super) fn landmark(&mut self, landmark: Landmark) {
        self.drafts.landmarks.push(landmark);
    }

    /// Notes that the message, which stands at `start`, is shown only until the user's next.
    pub(super) fn lapses(&mut self, start: usize) {
        self.drafts.landmarks.insert(0, Landmark::Lapsing((start - self.list_start) as u32));
    }

    /// Reads a block of reasoning. Unlike a message's own fields, several of them add up.
    pub(super) fn thought(&mut self, cursor: &mut Cursor) -> Result<()> {
        let (start, is_text) = (cursor.start(), cursor.peek() == b'"');
        self.charge_reasoning();
        self.reasoning(cursor)?;
        if is_text {
            self.keep_quotable(start + 1..cursor.position() - 1, TextKind::Thought);
        }
        Ok(())
    }

    /// Adds a call, whose name and arguments are the last that were read.
    pub(super) fn call(&mut self, mut call: Call) {
        let own = &self.drafts.texts[self.drafts.items.last().map_or(0, |last| last.ends.1)..];
        let last = |wanted: &[TextKind]| {
            let back =
                own.iter().rev().take(MAX_CALL_TEXTS).position(|it| wanted.contains(&it.kind))?;
            u16::try_from(own.len() - 1 - back).ok()
        };
        (call.name, call.arguments) =
            (last(&[TextKind::Name]), last(&[TextKind::Arguments, TextKind::Object]));
        self.draft.counts[Feature::Calls] += 1;
        self.drafts.calls.push(call);
    }

    pub(super) fn keep_text(&mut self, inside: Span, joins: bool) {
        self.drafts.texts.push(Text {
            place: self.place(inside),
            kind: TextKind::Prose,
            joins,
            ordinal: 0,
        });
    }

    /// Notes an id in something that is not understood. If its key says that it is a call's, this
    /// may be that call, so later items can name it too. Returns whether the key says so.
    pub(super) fn mention(&mut self, key: &[u8], id: &[u8]) -> bool {
        let (id, is_of_call) = (Call::short_hash(id), vocabulary::names_call(key));
        if id != 0 && self.draft.mentions.len() < MAX_MENTIONS {
            self.draft.mentions.push(id);
            self.drafts.calls.extend(is_of_call.then_some(Call { id, ..Call::default() }));
        }
        id != 0 && is_of_call
    }

    /// Notes the own id of something that is not understood, which may be a call or name one.
    pub(super) fn mention_call(&mut self, call: Call) {
        if call.id != 0 {
            self.drafts.calls.push(call);
            // With a tool's name it is a call itself, and one that reuses an id is another.
            if call.tool == 0 && self.draft.mentions.len() < MAX_MENTIONS {
                self.draft.mentions.push(call.id);
            }
        }
    }

    /// Reads definitions of tools that stand among the messages.
    pub(super) fn tools(&mut self, cursor: &mut Cursor) -> Result<()> {
        if !cursor.clone().is_set()? {
            return cursor.skip();
        }
        self.draft.nature = Nature::Setting;
        let start = cursor.start();
        cursor.structure(&mut self.draft.counts)?;
        self.identify(&cursor.bytes()[start..cursor.position()]);
        Ok(())
    }

    pub(super) fn keep_quotable(&mut self, span: Span, kind: TextKind) {
        if !span.is_empty() {
            self.drafts.texts.push(Text {
                place: self.place(span),
                kind,
                joins: false,
                ordinal: 0,
            });
        }
    }

    /// Makes `bytes` part of the item's identity without counting them.
    pub(super) fn identify(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            self.draft.text_hash = self.hasher.extend(self.draft.text_hash, bytes);
        }
    }

    pub(super) fn reasoning(&mut self, cursor: &mut Cursor) -> Result<()> {
        let start = cursor.start();
        let mut counts = Counts::default();
        self.count_reasoning(cursor, &mut counts)?;
        let value = &cursor.bytes()[start..cursor.position()];
        self.draft.aside_hash = self.hasher.extend(self.draft.aside_hash, value);
        if nominal(&counts) > self.reasoning.as_deref().map_or(0.0, nominal) {
            self.reasoning = Some(Box::new(counts));
        }
        Ok(())
    }

    pub(super) fn encrypted_reasoning(&mut self, cursor: &mut Cursor) -> Result<()> {
        let encrypted = cursor.word()?;
        if !encrypted.is_empty() {
            self.draft.aside_hash = self.hasher.extend(self.draft.aside_hash, encrypted);
            self.has_encrypted_reasoning = true;
        }
        Ok(())
    }

    /// What is signed may be a summary, and the signature then carries the whole.
    pub(super) fn signature(&mut self, cursor: &mut Cursor) -> Result<()> {
        self.encrypted_reasoning(cursor)?;
        self.draft.is_signed |= self.has_encrypted_reasoning;
        Ok(())
    }

    /// Some models write their reasoning into the content, and their templates take it out again.
    pub(super) fn inline_reasoning(&mut self, text: &[u8]) {
        if text.starts_with(b"<think>")
            && let Some(end) = memchr::memmem::find(text, b"</think>")
        {
            let tokens = nominal(&text::counts_of(&text[..end]));
            self.draft.counts.charge(Feature::OpenReasoning, tokens as u32);
        }
    }

    pub(super) fn charge_reasoning(&mut self) {
        if let Some(reasoning) = self.reasoning.take() {
            self.draft.counts += &*reasoning;
            self.draft.counts.charge(Feature::OpenReasoning, nominal(&reasoning) as u32);
        }
        if std::mem::take(&mut self.has_encrypted_reasoning) {
            self.draft.counts.charge(Feature::Opaque, media::ENCRYPTED_REASONING);
            self.draft.counts.charge(Feature::OpenReasoning, media::ENCRYPTED_REASONING);
        }
    }

    fn count_reasoning(&mut self, cursor: &mut Cursor, counts: &mut Counts) -> Result<()> {
        match cursor.peek() {
            b'"' => cursor.text(counts).map(drop),
            b'[' => cursor.array(|cursor| self.count_reasoning(cursor, counts)),
            _ => cursor.members(|cursor, key| match key {
                b"text" | b"thinking" | b"summary" | b"content" => {
                    self.count_reasoning(cursor, counts)
                }
                b"signature" | b"data" => self.signature(cursor),
                _ => cursor.skip(),
            }),
        }
    }
}
