//! A fitted request, message by message.

use serde::Serialize;

use super::Exchange;
use crate::Role;
use crate::plan::Fate;

/// What each part of a request costs, and what becomes of it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Breakdown {
    /// Tools, schemas, instructions outside the list of messages, and the template's overhead.
    pub fixed_tokens: u32,
    /// How far the estimate must stay under the budget.
    pub margin: u32,
    /// In the request's order.
    pub messages: Vec<MessageCost>,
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
    /// `kept`, `clipped`, `cleared` or `dropped`.
    pub fate: &'static str,
    /// The bytes of the body that its content takes, if it has any.
    #[serde(skip)]
    pub content: Option<std::ops::Range<usize>>,
}

impl Exchange<'_> {
    /// Prices every message. Unlike fitting, this takes time in proportion to the whole request.
    pub fn breakdown(&self) -> Breakdown {
        let calibration = self.calibration();
        let (prompt, request) = (self.prompt(&calibration), self.request);
        let transcript = &request.transcript;
        let message = |(index, fate)| MessageCost {
            role: transcript[index].role,
            tokens: prompt.item_cost(index, Fate::Kept).round() as u32,
            sent_tokens: prompt.item_cost(index, fate).round() as u32,
            fate: match fate {
                Fate::Kept => "kept",
                Fate::Clipped(_) => "clipped",
                Fate::Cleared => "cleared",
                Fate::Dropped => "dropped",
            },
            content: request.text_span(&transcript[index]),
        };
        let mut fixed = request.frame.counts.clone();
        fixed += &request.instructions.counts;
        Breakdown {
            fixed_tokens: prompt.calibration.cost_of(&fixed).round() as u32,
            margin: (self.policy.margin * self.sent().deviation()).round() as u32,
            messages: self
                .choice
                .plan
                .fates(transcript.lead(), 0..transcript.len())
                .map(message)
                .collect(),
        }
    }
}
