//! What to cut from a conversation. A plan is made once and reused until it no longer fits.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use crate::base::rates::Compact;
use crate::types::addition::Addition;
use crate::types::folding::Folding;
use crate::types::position::Position;
use crate::types::transcript::{Role, Transcript};

/// The plan that changes nothing.
pub(crate) static UNCUT: LazyLock<Arc<Plan>> = LazyLock::new(Arc::default);

/// What becomes of one item.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Fate {
    Kept,
    /// The middle of its text is cut out, leaving this share.
    Clipped(f32),
    Cleared,
    Dropped,
}

/// What becomes of a whole message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageFate {
    /// It is sent as it came.
    Kept,
    /// Part of it is missing.
    Clipped,
    /// A result in it is replaced by a marker.
    Cleared,
    /// It is left out.
    Dropped,
}

impl MessageFate {
    /// The name that JSON has for it too.
    pub fn label(self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::Clipped => "clipped",
            Self::Cleared => "cleared",
            Self::Dropped => "dropped",
        }
    }

    /// For a message whose items have these fates.
    pub(crate) fn of(fates: impl Iterator<Item = Fate> + Clone) -> Self {
        match () {
            () if fates.clone().all(|fate| fate == Fate::Kept) => Self::Kept,
            () if fates.clone().all(|fate| fate == Fate::Dropped) => Self::Dropped,
            () if fates.clone().any(|fate| fate == Fate::Cleared) => Self::Cleared,
            () => Self::Clipped,
        }
    }
}

/// How many messages are cut in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Cuts {
    /// Left out.
    pub dropped: u32,
    /// Tool results replaced by a placeholder.
    pub cleared: u32,
    /// Sent without the middle of their text.
    pub clipped: u32,
    /// Tools whose descriptions are shortened.
    #[serde(default)]
    pub folded: u32,
}

impl Cuts {
    /// Whether nothing is cut.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(crate) fn add(&mut self, fate: Fate, amount: u32) {
        let count = match fate {
            Fate::Kept => return,
            Fate::Clipped(_) => &mut self.clipped,
            Fate::Cleared => &mut self.cleared,
            Fate::Dropped => &mut self.dropped,
        };
        *count = count.saturating_add(amount);
    }
}

/// Its methods take and give indexes into a transcript that has `lead` system messages before its history.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// In order, and none of them `Kept`.
    runs: Vec<(Range<Position>, Fate)>,
    /// Signed reasoning is taken out of the items before this position.
    #[serde(rename = "unsigned")]
    stripped_before: Position,
    /// Images and other attachments are taken out of the items before this position.
    #[serde(default, rename = "images_from")]
    media_from: Position,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    folding: Option<Arc<Folding>>,
    /// The conversation's identity at the cut.
    identity: u64,
    /// Whether the history goes on with a new turn after the cut.
    resumes_with_turn: bool,
    /// Identifies the edits; 0 for none.
    pub(crate) digest: u64,
    /// The budget that the plan was made for.
    pub(crate) budget: u32,
    /// It was made on a very uncertain estimate, and so may cut far more than it had to.
    pub(crate) is_tentative: bool,
    pub(crate) messages: Cuts,
    /// Estimated tokens that each way of cutting took out.
    pub(crate) tokens: Cuts,
    /// All that the plan takes out, less its notes.
    pub(crate) removed: Compact,
    /// Its notes, and what has been recalled since the cut, in the order of their hosts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    additions: Vec<Arc<Addition>>,
    /// How often old recalls have been taken out while the rest of the plan stayed.
    #[serde(default)]
    pub(crate) revision: u32,
    /// It drops an instruction only to make room for what was needed at the time.
    #[serde(default)]
    pub(crate) owes_instructions: bool,
    #[serde(skip)]
    pub(crate) has_cut_opening: bool,
    #[serde(skip)]
    pub(crate) has_lost_instructions: bool,
    /// Set if the notes are known to quote all that could be recalled, as in most agents' runs.
    #[serde(skip)]
    pub(crate) has_nothing_to_recall: bool,
}

impl Plan {
    /// `fates` has one entry for each item.
    pub(crate) fn new(
        transcript: &Transcript,
        fates: &[Fate],
        strips_reasoning: bool,
        media_from: usize,
        folding: Option<Arc<Folding>>,
    ) -> Self {
        let position = |index| transcript.position(index);
        let mut plan = Self { media_from: position(media_from), folding, ..Self::default() };
        plan.messages.folded = plan.folding().map_or(0, |it| it.tools.len() as u32);
        let mut start = 0;
        for run in fates.chunk_by(|a, b| a == b) {
            let (fate, end) = (run[0], start + run.len());
            if fate != Fate::Kept {
                plan.runs.push((position(start)..position(end), fate));
                plan.messages.add(fate, touched(transcript, start..end, fate));
            }
            start = end;
        }
        let mut with_media: Vec<usize> = transcript.media().map(|(index, ..)| index).collect();
        with_media.dedup();
        let loses_media = |&&index: &&usize| {
            (transcript.lead()..media_from).contains(&index) && fates[index] == Fate::Kept
        };
        plan.messages.clipped += with_media.iter().filter(loses_media).count() as u32;
        let last_signed = (transcript.lead()..fates.len()).rfind(|&at| transcript[at].is_signed);
        if let Some(last) = last_signed.filter(|_| strips_reasoning) {
            plan.stripped_before = position(last + 1);
        }
        let cut = transcript.index(plan.cut());
        (plan.identity, plan.resumes_with_turn) =
            (transcript.identity(cut), resumes_with_turn(transcript, cut));
        plan
    }

    pub(crate) fn is_cut(&self) -> bool {
        self.cut() > Position::START
    }

    /// From here on, all items are sent as they are. A plan that only folds tools is tied to its
    /// conversation by the first item.
    pub(crate) fn cut(&self) -> Position {
        let least = if self.folding.is_some() { Position::SECOND } else { Position::START };
        self.runs
            .last()
            .map_or(least, |(range, _)| range.end)
            .max(self.stripped_before)
            .max(self.media_from)
    }

    /// One for each item.
    pub(crate) fn all_fates(&self, transcript: &Transcript) -> Vec<Fate> {
        self.fates(transcript.lead(), 0..transcript.len()).map(|(_, fate)| fate).collect()
    }

    pub(crate) fn folding(&self) -> Option<&Folding> {
        self.folding.as_deref()
    }

    pub(crate) fn shared_folding(&self) -> Option<Arc<Folding>> {
        self.folding.clone()
    }

    pub(crate) fn stripped_before(&self) -> Position {
        self.stripped_before
    }

    pub(crate) fn media_from(&self) -> Position {
        self.media_from
    }

    pub(crate) fn identity(&self) -> u64 {
        self.identity
    }

    pub(crate) fn additions(&self) -> &[Arc<Addition>] {
        &self.additions
    }

    pub(crate) fn recalls(&self) -> impl Iterator<Item = &Arc<Addition>> {
        self.additions.iter().filter(|it| it.purpose.is_recall())
    }

    pub(crate) fn notes(&self) -> impl Iterator<Item = &Arc<Addition>> {
        self.additions.iter().filter(|it| !it.purpose.is_recall())
    }

    pub(crate) fn notes_tokens(&self) -> u32 {
        self.notes().map(|notes| notes.tokens).sum()
    }

    pub(crate) fn recalled_tokens(&self) -> u32 {
        self.recalls().map(|recall| recall.tokens).sum()
    }

    pub(crate) fn set_additions(&mut self, additions: impl IntoIterator<Item = Arc<Addition>>) {
        self.additions = additions.into_iter().collect();
        self.additions.sort_by_key(|it| it.host);
    }

    /// The revision of a plan that is this one without its recalls.
    pub(crate) fn next_revision(&self) -> u32 {
        self.revision.wrapping_add(self.recalls().next().is_some().into())
    }

    /// The plan without what was recalled for messages that this request does not have.
    pub(crate) fn for_branch(self: &Arc<Self>, transcript: &Transcript) -> Arc<Self> {
        let mut plan = Arc::clone(self);
        if !self.recalls().all(|it| it.has_host(transcript)) {
            let valid = self.additions.iter().filter(|it| it.has_host(transcript));
            Arc::make_mut(&mut plan).set_additions(valid.cloned());
        }
        plan
    }

    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        let additions = self.additions.iter().map(|it| it.size());
        size_of::<Self>()
            + self.folding().map_or(0, |it| size_of::<Folding>() + size_of_val(&it.tools[..]))
            + size_of_val(&self.runs[..])
            + additions.sum::<usize>()
    }

    /// Whether any result that the model has not read yet is clipped.
    pub(crate) fn clips_unread(&self, transcript: &Transcript) -> bool {
        let lead = transcript.lead();
        let is_clipped =
            |(at, fate)| matches!(fate, Fate::Clipped(_)) && transcript[at].role == Role::Tool;
        self.messages.clipped > 0
            && self.fates(lead, transcript.ending()..transcript.len()).any(is_clipped)
    }

    fn runs(&self, lead: usize) -> impl Iterator<Item = (Range<usize>, Fate)> {
        self.runs.iter().map(move |(run, fate)| (run.start.index(lead)..run.end.index(lead), *fate))
    }

    /// Splits `indexes` into stretches of one fate each.
    pub(crate) fn stretches(
        &self,
        lead: usize,
        mut indexes: Range<usize>,
    ) -> impl Iterator<Item = (Range<usize>, Fate)> {
        let mut runs = self.runs(lead).peekable();
        std::iter::from_fn(move || {
            let start = indexes.start;
            while runs.next_if(|(run, _)| run.end <= start).is_some() {}
            let (end, fate) = match runs.peek() {
                Some((run, fate)) if run.start <= start => (run.end, *fate),
                Some((run, _)) => (run.start, Fate::Kept),
                None => (indexes.end, Fate::Kept),
            };
            indexes.start = end.min(indexes.end);
            (start < indexes.end).then_some((start..indexes.start, fate))
        })
    }

    pub(crate) fn fates(
        &self,
        lead: usize,
        indexes: Range<usize>,
    ) -> impl Iterator<Item = (usize, Fate)> {
        self.stretches(lead, indexes).flat_map(|(range, fate)| range.map(move |at| (at, fate)))
    }

    pub(crate) fn fate(&self, lead: usize, index: usize) -> Fate {
        let run = self.runs.partition_point(|(range, _)| range.end.index(lead) <= index);
        let run = self.runs.get(run).filter(|(range, _)| range.start.index(lead) <= index);
        run.map_or(Fate::Kept, |&(_, fate)| fate)
    }

    /// Whether the plan was made for this conversation and leaves this request of it valid. A
    /// branch can make an edited message the newest one, or continue a turn that was dropped.
    pub(crate) fn applies_to(&self, transcript: &Transcript, may_clip_user: bool) -> bool {
        let (lead, len) = (transcript.lead(), transcript.len());
        let cut = transcript.index(self.cut());
        if cut == lead || cut > len || transcript.identity(cut) != self.identity() {
            return false;
        }
        let fate_of = |index: usize| self.fate(lead, index);
        let keeps_ending = transcript.index(self.media_from) <= transcript.ending()
            && (transcript.ending()..cut)
                .all(|at| matches!(fate_of(at), Fate::Kept | Fate::Clipped(_)));
        let keeps_question = transcript.newest_user().is_none_or(|index| match fate_of(index) {
            Fate::Clipped(_) => may_clip_user,
            fate => fate == Fate::Kept,
        });
        let keeps_steps = transcript.range(cut..len).all(|item| {
            let mut needed =
                transcript.call_of(item).map(|call| call.item).into_iter().chain([item.step]);
            needed.all(|at| fate_of(at as usize) != Fate::Dropped)
        });
        let keeps_order = fate_of(cut - 1) != Fate::Dropped
            || resumes_with_turn(transcript, cut) == self.resumes_with_turn;
        keeps_ending
            && keeps_question
            && keeps_steps
            && keeps_order
            && self.notes().all(|it| it.has_host(transcript))
    }
}

/// The messages that a run counts as: those that it empties, or those that it edits.
fn touched(transcript: &Transcript, items: Range<usize>, fate: Fate) -> u32 {
    match fate {
        Fate::Dropped => transcript.messages_within(items).len() as u32,
        _ => transcript[items.end - 1].message - transcript[items.start].message + 1,
    }
}

fn resumes_with_turn(transcript: &Transcript, cut: usize) -> bool {
    let mut roles = transcript.range(cut..transcript.len()).map(|item| item.role);
    roles.find(|&role| role != Role::System) == Some(Role::User)
}
