//! A picture of a conversation and its cuts, with no text in it.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::Serialize;

use super::Exchange;
use crate::base::hash::join;
use crate::model::plan::{Fate, Plan};
use crate::model::transcript::Role;

/// Of a longer conversation, only the newest are drawn.
const MAX_ITEMS: usize = 4_096;

/// A conversation's newest request. Keeping it up to date costs only what is new in each.
#[derive(Clone, Debug, Default)]
pub struct Sketch {
    items: VecDeque<Stroke>,
    /// The number of items, drawn or not, and how many of them lead the history.
    length: usize,
    lead: usize,
    plan: Arc<Plan>,
    /// Identifies the tools and the system prompt.
    fixed: u64,
    tokens_per_byte: f64,
    estimate: u32,
}

#[derive(Clone, Copy, Debug)]
struct Stroke {
    role: Role,
    message: u32,
    bytes: u32,
    /// Of the conversation up to here.
    identity: u32,
}

/// One message of a [`Sketch`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SketchedMessage {
    /// Its place in the request.
    pub index: u32,
    /// Who wrote it.
    pub role: Role,
    /// Roughly, by its share of the request's bytes.
    pub tokens: u32,
    /// `kept`, `clipped`, `cleared` or `dropped`.
    pub fate: &'static str,
    /// Whether the notes quote it.
    pub noted: bool,
    /// Whether something of it is recalled.
    pub recalled: bool,
}

impl Exchange<'_> {
    /// Draws this request over the one before it. Returns about how many of its tokens repeat the
    /// start of that one, and so can come from a prompt cache.
    pub fn sketch(&self, sketch: &mut Sketch) -> u32 {
        let (context, plan) = (&self.context, &self.attempt.choice.plan);
        let (request, transcript) = (context.request, &context.request.transcript);
        let first = sketch.length - sketch.items.len();
        let is_same = |(at, stroke): (usize, &Stroke)| {
            first + at < transcript.len()
                && transcript.identity(first + at + 1) as u32 == stroke.identity
        };
        let same = sketch
            .items
            .iter()
            .enumerate()
            .rposition(is_same)
            .filter(|_| transcript.lead() == sketch.lead);
        // Some clients rewrite the end of their last request.
        let rewritten: u32 =
            sketch.items.drain(same.map_or(0, |at| at + 1)..).map(|it| it.bytes).sum();
        let fixed = join(request.frame.hash, request.system_hash());
        let has_same_cut = plan.digest == sketch.plan.digest || !context.is_trimming();
        let reused = match (fixed == sketch.fixed, same.is_some() && has_same_cut) {
            (false, _) => 0,
            (true, true) => sketch
                .estimate
                .saturating_sub((f64::from(rewritten) * sketch.tokens_per_byte) as u32),
            (true, false) => context
                .prompt(&context.calibration(), &self.attempt.beliefs.habits)
                .fixed_cost() as u32,
        };
        let oldest = transcript.len().saturating_sub(MAX_ITEMS);
        let known = same.map_or(0, |at| first + at + 1).max(oldest);
        sketch.items.drain(..sketch.items.len().saturating_sub(known - oldest));
        sketch.items.extend((known..transcript.len()).map(|at| {
            let (item, identity) = (&transcript[at], transcript.identity(at + 1) as u32);
            let place = if item.blocks.is_empty() {
                &transcript.message_of(item).place
            } else {
                &item.blocks
            };
            Stroke { role: item.role, message: item.message, bytes: place.len() as u32, identity }
        }));
        (sketch.length, sketch.lead) = (transcript.len(), transcript.lead());
        (sketch.plan, sketch.fixed, sketch.estimate) = (Arc::clone(plan), fixed, self.estimate());
        sketch.tokens_per_byte = f64::from(self.original_estimate()) / request.body.len() as f64;
        reused.min(sketch.estimate)
    }
}

impl Sketch {
    /// In order.
    pub fn messages(&self) -> Vec<SketchedMessage> {
        let first = self.length - self.items.len();
        let mut quoted = vec![[false; 2]; self.items.len()];
        for addition in self.plan.additions() {
            for at in addition
                .pieces
                .iter()
                .filter_map(|it| (self.lead + it.item as usize).checked_sub(first))
            {
                quoted
                    .get_mut(at)
                    .into_iter()
                    .for_each(|it| it[usize::from(addition.purpose.is_recall())] = true);
            }
        }
        let fates = self.plan.fates(self.lead, first..self.length).map(|(_, fate)| fate);
        let items: Vec<_> = self
            .items
            .iter()
            .zip(fates)
            .zip(quoted)
            .map(|((&item, fate), quoted)| (item, fate, quoted))
            .collect();
        let message = |items: &[(Stroke, Fate, [bool; 2])]| SketchedMessage {
            index: items[0].0.message,
            role: items[0].0.role,
            tokens: (items.iter().map(|(it, ..)| f64::from(it.bytes)).sum::<f64>()
                * self.tokens_per_byte)
                .ceil() as u32,
            fate: Fate::label_of(items.iter().map(|it| it.1)),
            noted: items.iter().any(|it| it.2[0]),
            recalled: items.iter().any(|it| it.2[1]),
        };
        items.chunk_by(|a, b| a.0.message == b.0.message).map(message).collect()
    }
}
