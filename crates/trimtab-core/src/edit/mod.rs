//! Carries out a plan. What is sent, what is estimated and what is anchored all come from the same
//! edits, so they cannot disagree.

mod abridge;
pub(crate) mod add;
pub(crate) mod allowance;
pub(crate) mod clip;
pub(crate) mod fold;
mod recounts;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub(crate) use self::recounts::Recounts;
use crate::base::hash::join;
use crate::base::patch::{self, Patch};
use crate::base::rates::nominal;
use crate::base::simd::vectorized;
use crate::base::text::{self, Counts, Feature, TEXT_FEATURES};
use crate::types::addition::Addition;
use crate::types::plan::{Fate, Plan};
use crate::types::position::Position;
use crate::types::request::Request;
use crate::types::transcript::{Item, TextKind};

/// What a cleared tool result says, as a JSON string and as the inside of one. It does not invite
/// the model to repeat the call, which may have changed something.
const CLEARED_VALUE: &str = "\"[Old tool result content cleared]\"";
const CLEARED: &str = CLEARED_VALUE.split_at(CLEARED_VALUE.len() - 1).0.split_at(1).1;
static CLEARED_COUNTS: LazyLock<Counts> = LazyLock::new(|| text::counts_of(CLEARED.as_bytes()));

/// The most bytes that are counted again only to be taken away.
const MAX_RECOUNTED: usize = 256 << 10;

/// What becomes of a stretch of items.
#[derive(Clone)]
pub(crate) struct Edit<'a> {
    pub(crate) request: &'a Request,
    pub(crate) items: Range<usize>,
    pub(crate) fate: Fate,
    /// The excerpts that are inserted in them.
    pub(crate) added: &'a [Arc<Addition>],
    /// The items before this index lose their signed reasoning.
    pub(crate) stripped_before: usize,
    /// The items before this index lose their images.
    pub(crate) media_from: usize,
    /// The server does not show the model the items before this index.
    pub(crate) first_shown: usize,
}

/// The edits that `plan` makes of these items, in order, with the stretches that it leaves alone.
pub(crate) fn edits<'a>(
    request: &'a Request,
    plan: &'a Plan,
    items: Range<usize>,
) -> impl Iterator<Item = Edit<'a>> {
    let (transcript, additions) = (&request.transcript, plan.additions());
    let before =
        move |index: usize| additions.partition_point(|it| transcript.index(it.host) < index);
    let first_shown = transcript.first_shown();
    plan.stretches(transcript.lead(), items).map(move |(items, fate)| Edit {
        request,
        added: &additions[before(items.start)..before(items.end)],
        items,
        fate,
        stripped_before: transcript.index(plan.stripped_before()),
        media_from: transcript.index(plan.media_from()),
        first_shown,
    })
}

/// All the patches that carry out a plan.
pub(crate) fn patches(request: &Request, plan: &Plan) -> Vec<Patch> {
    let (transcript, mut patches) = (&request.transcript, Vec::new());
    let lead = transcript.lead();
    edits(request, plan, lead..transcript.len()).for_each(|edit| edit.patches(plan, &mut patches));
    let old_images =
        transcript.media().take_while(|&(index, ..)| index < transcript.index(plan.media_from()));
    // One that lies in something dropped or cleared overlaps an earlier patch, which wins.
    let removal = |(_, place, instead)| Patch::new(request.span(place), instead);
    patches.extend(old_images.filter(|&(index, ..)| index >= lead).map(removal));
    if !patches.is_empty() {
        patches.extend(request.format.wire().amends(request, &patches));
    }
    if let Some(folding) = plan.folding() {
        let tools = fold::tools(request, folding);
        patches.extend(tools.flat_map(|tool| fold::patches(&request.body, &tool, folding.depth)));
    }
    patches
}

/// The size of the body that a plan leaves, in bytes.
pub(crate) fn size(request: &Request, plan: &Plan) -> usize {
    patch::apply(&request.body, patches(request, plan)).iter().map(|piece| piece.len()).sum()
}

/// Identifies all that a plan changes, except by recalls; 0 if that is nothing.
pub(crate) fn digest(request: &Request, plan: &Plan) -> u64 {
    let digests = edits(request, plan, 0..request.transcript.index(plan.cut()))
        .filter_map(|edit| edit.digest());
    let marks = [
        plan.stripped_before().bits(),
        u64::from(plan.revision) << 32,
        plan.media_from().bits() << 24,
        plan.folding().map_or(0, fold::digest),
    ]
    .into_iter()
    .filter(|&it| it > 0);
    digests.chain(marks).chain(plan.notes().map(|it| it.digest)).fold(0, join)
}

/// Identifies all that a plan changes before `end`.
pub(crate) fn digest_of_prefix(plan: &Plan, end: Position) -> u64 {
    let recalls = plan.recalls().filter(|it| it.host < end);
    recalls.map(|it| it.digest).fold(plan.digest, join)
}

impl Edit<'_> {
    /// Adds the counts of what is sent of its items.
    pub(crate) fn count(&self, sum: &mut Counts, recounts: Option<&Recounts>) {
        let shown = self.first_shown.clamp(self.items.start, self.items.end)..self.items.end;
        let items = self.request.transcript.range(shown.clone());
        self.added.iter().for_each(|addition| addition.counts.add_to(sum));
        match self.fate {
            Fate::Dropped => {}
            Fate::Kept => vectorized!(for item in items {
                *sum += &item.counts;
            }),
            _ => {
                for index in shown.clone() {
                    let count = || self.rewritten_counts(index);
                    *sum += &match (self.fate, recounts) {
                        (Fate::Clipped(share), Some(known)) => known.get_or(index, share, count),
                        _ => count(),
                    };
                }
            }
        }
        if matches!(self.fate, Fate::Kept | Fate::Clipped(_)) {
            let old = self
                .request
                .transcript
                .range(shown.start..self.media_from.clamp(shown.start, shown.end));
            let images =
                old.fold(0_u32, |sum, item| sum.saturating_add(item.counts.get(Feature::Images)));
            sum[Feature::Images] = sum[Feature::Images].saturating_sub(images);
        }
        for item in self.stripped_items() {
            let thoughts = self.request.transcript.texts_of(item).iter();
            let mut visible = Counts::default();
            for thought in thoughts.filter(|text| text.kind == TextKind::Thought) {
                text::count(&self.request.body[self.request.span(&thought.place)], &mut visible);
            }
            let all = item.counts.get(Feature::OpenReasoning);
            visible[Feature::Opaque] =
                all.saturating_sub(nominal(&visible) as u32).min(item.counts.get(Feature::Opaque));
            visible[Feature::OpenReasoning] = all;
            *sum -= &visible;
        }
    }

    pub(crate) fn strips_reasoning(&self, index: usize) -> bool {
        index < self.stripped_before
            && self.request.transcript[index].is_signed
            && matches!(self.fate, Fate::Kept | Fate::Clipped(_))
    }

    fn stripped_items(&self) -> impl Iterator<Item = &Item> {
        let end =
            if self.fate == Fate::Dropped { 0 } else { self.items.end.min(self.stripped_before) };
        (self.items.start.max(self.first_shown)..end)
            .filter(|&at| self.strips_reasoning(at))
            .map(|at| &self.request.transcript[at])
    }

    fn patches(&self, plan: &Plan, patches: &mut Vec<Patch>) {
        let (request, transcript) = (self.request, &self.request.transcript);
        // These come first, so that one which replaces a cleared value wins over the plain marker.
        for addition in self.added {
            let item = &transcript[transcript.index(addition.host)];
            let block = add::render(request, addition.purpose, &addition.pieces);
            if self.fate == Fate::Cleared && !item.value.is_empty() {
                let mut value = [b"\"", CLEARED.as_bytes(), b"\\n\\n", &block].concat();
                while value.ends_with(b"\\n") {
                    value.truncate(value.len() - 2);
                }
                value.push(b'"');
                patches.push(Patch { span: request.span(&item.value), text: value.into() });
            } else if let Some(text) = transcript.prose_of(item).next() {
                let start = request.span(&text.place).start;
                patches.push(Patch { span: start..start, text: block.into() });
            }
        }
        for item in self.stripped_items() {
            let message = request.span(&transcript.message_of(item).place);
            patches.extend(
                request.format.wire().strip_reasoning(&request.body, message).unwrap_or_default(),
            );
        }
        match self.fate {
            Fate::Kept => {}
            Fate::Dropped => self.remove(plan, patches),
            _ => self.items.clone().for_each(|index| self.rewrite(index, patches)),
        }
    }

    fn digest(&self) -> Option<u64> {
        let code = match self.fate {
            Fate::Kept => return None,
            Fate::Cleared => 1,
            Fate::Dropped => 2,
            Fate::Clipped(share) => u64::from(share.to_bits()) << 2 | 3,
        };
        let position = |index: usize| self.request.transcript.position(index).bits();
        Some(join(position(self.items.start) << 32 | position(self.items.end), code))
    }

    /// Messages that are emptied go whole, and those at either end may lose only some blocks.
    fn remove(&self, plan: &Plan, patches: &mut Vec<Patch>) {
        let (request, transcript) = (self.request, &self.request.transcript);
        let messages = transcript.messages();
        let emptied = transcript.messages_within(self.items.clone());
        if !emptied.is_empty() {
            // The final item is never dropped, so a message always follows.
            let start_of = |message: usize| request.span(&messages[message].place).start;
            patches.push(Patch::new(start_of(emptied.start)..start_of(emptied.end), ""));
        }
        for end in [self.items.start, self.items.end - 1].map(|at| transcript[at].message as usize)
        {
            if !emptied.contains(&end) {
                let items = messages[end].items.start as usize..messages[end].items.end as usize;
                let block =
                    |(at, fate)| (request.span(&transcript[at].blocks), fate == Fate::Dropped);
                let blocks: Vec<_> = plan.fates(transcript.lead(), items).map(block).collect();
                patches.extend(request.format.wire().remove_blocks(&blocks));
            }
        }
    }

    /// Adds the patches to one item's text.
    fn rewrite(&self, index: usize, patches: &mut Vec<Patch>) {
        let item = &self.request.transcript[index];
        match self.fate {
            Fate::Cleared if !item.value.is_empty() => {
                patches.push(Patch::new(self.request.span(&item.value), CLEARED_VALUE))
            }
            // A result with a shape of its own keeps that, and loses its texts.
            Fate::Cleared => {
                let texts = self.request.transcript.prose_of(item);
                let long = texts.filter(|text| text.place.len() > CLEARED.len());
                patches.extend(long.map(|text| Patch::new(self.request.span(&text.place), CLEARED)))
            }
            Fate::Clipped(share) => patches.extend(clip::patches(self.request, index, share)),
            _ => {}
        }
    }

    /// An item's counts, less what its patches remove and plus what they put in.
    fn rewritten_counts(&self, index: usize) -> Counts {
        let item = &self.request.transcript[index];
        if self.fate == Fate::Cleared && !item.value.is_empty() {
            let mut counts = CLEARED_COUNTS.clone();
            for framing in [Feature::Messages, Feature::Results] {
                counts[framing] = item.counts.get(framing);
            }
            return counts;
        }
        let (request, mut patches, mut counts) = (self.request, Vec::new(), item.counts.unpack());
        self.rewrite(index, &mut patches);
        // Of a huge text, it is far quicker to count what stays than what goes.
        let removed: usize = patches.iter().map(|patch| patch.span.len()).sum();
        let counts_kept =
            removed > MAX_RECOUNTED && counts[Feature::Calls] + counts[Feature::OpenReasoning] == 0;
        if counts_kept {
            counts.0[..TEXT_FEATURES].fill(0);
        }
        let mut ahead = patches.iter().map(|patch| &patch.span).peekable();
        for text in request.transcript.prose_of(item).map(|it| request.span(&it.place)) {
            while ahead.next_if(|cut| cut.end <= text.start).is_some() {}
            let within = |at: usize| at.clamp(text.start, text.end);
            let cut =
                ahead.peek().map_or(text.end..text.end, |it| within(it.start)..within(it.end));
            if counts_kept {
                text::count(&request.body[text.start..cut.start], &mut counts);
                text::count(&request.body[cut.end..text.end], &mut counts);
            } else if !cut.is_empty() {
                counts -= &text::counts_of(&request.body[cut]);
            }
        }
        patches.iter().for_each(|patch| _ = text::count(&patch.text, &mut counts));
        counts
    }
}
