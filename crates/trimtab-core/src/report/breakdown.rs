//! A fitted request, message by message.

use serde::Serialize;

use super::fitted::Fitted;
use crate::base::escape;
use crate::edit::{add, fold};
use crate::types::addition::{Addition, Purpose};
use crate::types::plan::{Fate, MessageFate};
use crate::types::request::Request;
use crate::types::transcript::{Item, Message, Role, TextKind};

const MAX_CALL_BYTES: usize = 256;

/// What each part of a request costs, and what becomes of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Tools, schemas, instructions outside the list of messages, and the template's overhead.
    pub fixed_tokens: u32,
    /// The part of those that folding saves.
    pub folded_tokens: u32,
    /// The names of the tools that are folded.
    pub folded_tools: Vec<String>,
    /// How far the estimate must stay under the budget.
    pub margin: u32,
    /// In the request's order.
    pub messages: Vec<MessageCost>,
    /// What is added to the messages that are sent.
    pub excerpts: Vec<Excerpt>,
}

/// One piece of the notes, or of what is recalled.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Excerpt {
    /// Why it is added.
    pub purpose: Purpose,
    /// The index of the message that it is taken from.
    pub from: usize,
    /// The index of the message that it is inserted in.
    pub into: usize,
    /// What it says.
    pub text: String,
}

/// One message of a [`Breakdown`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MessageCost {
    /// Who wrote it.
    pub role: Role,
    /// As it came.
    pub tokens: u32,
    /// As it is sent.
    pub sent_tokens: u32,
    /// What becomes of it.
    pub fate: MessageFate,
    /// The bytes of the body that its content takes, if it has any.
    #[serde(skip)]
    pub content: Option<std::ops::Range<usize>>,
    /// The tool and the start of the arguments of each call that it makes.
    #[serde(skip)]
    pub calls: Vec<String>,
}

impl Breakdown {
    /// Prices every message. Unlike fitting, this takes time in proportion to the whole request.
    pub(crate) fn of(fitted: &Fitted) -> Self {
        let (estimator, request) = (&fitted.estimator, fitted.estimator.request);
        let transcript = &request.transcript;
        let (lead, additions) = (transcript.lead(), fitted.sent_plan.additions());
        let all_fates: Vec<_> = fitted.chosen.plan.fates(lead, 0..transcript.len()).collect();
        let message = |message: &Message| {
            let items = message.items.start as usize..message.items.end as usize;
            let fates = &all_fates[items];
            let cost = |of: fn(Fate) -> Fate| {
                fates
                    .iter()
                    .map(|&(at, fate)| estimator.item_cost(at, of(fate)))
                    .sum::<f64>()
                    .round() as u32
            };
            let added = additions
                .iter()
                .filter(|it| message.items.contains(&(transcript.index(it.host) as u32)));
            let first = &transcript[fates[0].0];
            MessageCost {
                role: first.role,
                tokens: cost(|_| Fate::Kept),
                sent_tokens: cost(|fate| fate) + added.map(|it| it.tokens).sum::<u32>(),
                fate: MessageFate::of(fates.iter().map(|&(_, fate)| fate)),
                calls: fates.iter().flat_map(|&(at, _)| calls(request, &transcript[at])).collect(),
                content: (!first.value.is_empty()).then(|| request.span(&first.value)),
            }
        };
        let folding = fitted.chosen.plan.folding();
        let folded = folding.into_iter().flat_map(|it| fold::tools(request, it));
        let mut fixed = request.frame.counts.clone();
        fixed += &request.instructions.counts;
        Self {
            fixed_tokens: estimator.calibration.cost_of(&fixed).round() as u32,
            folded_tokens: estimator.saved_by(folding).round() as u32,
            folded_tools: folded.map(|tool| escape::characters(tool.name).collect()).collect(),
            margin: (fitted.policy.margin * fitted.sent.deviation()).round() as u32,
            messages: transcript.messages().iter().map(message).collect(),
            excerpts: additions.iter().flat_map(|addition| excerpts(request, addition)).collect(),
        }
    }
}

fn calls(request: &Request, item: &Item) -> impl Iterator<Item = String> {
    let texts = request.transcript.texts_of(item);
    let start = move |ordinal: Option<u16>| {
        let text = texts.get(usize::from(ordinal?))?;
        let bytes = &request.body[request.span(&text.place)];
        let start = &bytes[..escape::floor_boundary(bytes, MAX_CALL_BYTES)];
        let is_raw = text.kind == TextKind::Object;
        Some(if is_raw {
            String::from_utf8_lossy(start).into()
        } else {
            escape::characters(start).collect::<String>()
        })
    };
    let calls = request.transcript.calls_of(item).iter();
    calls.filter_map(move |call| {
        Some(format!("{} {}", start(call.name)?, start(call.arguments).unwrap_or_default()))
    })
}

fn excerpts(request: &Request, addition: &Addition) -> impl Iterator<Item = Excerpt> {
    let transcript = &request.transcript;
    let message = |position| transcript[transcript.index(position)].message as usize;
    addition.pieces.iter().filter(|piece| piece.len() > 0).filter_map(move |piece| {
        let text = add::quote(request, piece)?;
        Some(Excerpt {
            purpose: addition.purpose,
            from: message(piece.quote.item),
            into: message(addition.host),
            text,
        })
    })
}
