//! How many tokens a prompt may take.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::types::policy::Policy;

const MAX_DEFAULT_RESERVE: u32 = 16_384;
/// An allowance above this is a client's constant, and says nothing of what a reply needs.
const MAX_MEANT_ALLOWANCE: u32 = 8_192;
/// Nearly all of an agent's replies take fewer tokens.
const LONG_REPLY: u32 = 4_096;
/// A need is rounded up to a multiple of this, so that the budget seldom moves.
const NEED_STEP: u32 = 1_024;

/// Where a client gives no allowance, a reply must use this share of the reserve to raise it.
const NEARLY_ALL: f64 = 0.75;
/// A reply that ends within this many tokens of the window's end was cut off by it.
const FULL_WITHIN: u32 = 16;

pub(crate) fn is_constant(allowance: Option<u32>) -> bool {
    allowance > Some(MAX_MEANT_ALLOWANCE)
}

/// A model's context window, and how it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Window {
    /// Prompt and reply together.
    pub tokens: u32,
    /// A lower limit on the prompt alone, if the model has one.
    pub input_limit: Option<u32>,
    /// Where the figures come from.
    pub source: Source,
}

impl Window {
    /// A window without a separate input limit.
    pub fn new(tokens: u32, source: Source) -> Self {
        Self { tokens, input_limit: None, source }
    }
}

/// Where a window comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Source {
    /// The operator set it.
    Explicit,
    /// The upstream publishes it.
    ProviderModelInfo,
    /// A table of hosted models lists it.
    Catalog,
    /// Nothing is known, so it is assumed.
    Fallback,
    /// The upstream refused a prompt.
    OverflowError,
    /// The upstream cut prompts silently.
    ObservedTruncation,
    /// The request asks the server for it.
    Request,
}

impl Source {
    /// The name used in headers, events and metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Explicit => "explicit",
            Self::ProviderModelInfo => "provider_model_info",
            Self::Catalog => "catalog",
            Self::Fallback => "fallback",
            Self::OverflowError => "overflow_error",
            Self::ObservedTruncation => "observed_truncation",
            Self::Request => "request",
        }
    }
}

/// A prompt's budget, with each step of its derivation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budget {
    /// Where the window comes from.
    pub source: Source,
    /// The context window.
    pub window: u32,
    /// The model's separate limit on input.
    pub input_limit: Option<u32>,
    /// Tokens kept free for the reply.
    pub reserve: u32,
    /// The window less the reserve, within the input limit.
    pub derived_budget: u32,
    /// The cap.
    pub max_prompt_tokens: Option<u32>,
    /// The window that would be assumed if none were known.
    pub fallback_window: u32,
    /// Whether the cap is what binds.
    pub capped: bool,
    /// The most that the prompt may take.
    pub effective_budget: u32,
}

impl Budget {
    /// The budget of a request that allows `allowance` tokens of output.
    pub fn new(window: Window, allowance: Option<u32>, policy: &Policy) -> Self {
        Self::for_replies(window, allowance, 0, policy)
    }

    /// `need` is the reserve that the conversation's replies have called for so far.
    pub(crate) fn for_replies(
        window: Window,
        allowance: Option<u32>,
        need: u32,
        policy: &Policy,
    ) -> Self {
        let Window { tokens, input_limit, source } = window;
        let reserve = match (allowance, policy.reserve) {
            (Some(asked), _) if asked <= tokens / 2 && !is_constant(allowance) => asked,
            (Some(asked), Some(reserve)) if asked <= reserve.min(tokens / 2) => asked,
            // Only someone who has set the window can mean to reserve most of it.
            (_, Some(reserve)) if source == Source::Explicit && reserve < tokens => reserve,
            (_, Some(reserve)) => reserve.min(tokens / 2),
            (Some(asked), None) if is_constant(allowance) => {
                let usual = LONG_REPLY.min(tokens / 4).max(tokens / 8);
                usual.max(need.min(tokens / 2)).min(asked)
            }
            (Some(_), None) => tokens / 4,
            (None, None) => (tokens / 8).min(MAX_DEFAULT_RESERVE).max(need.min(tokens / 2)),
        };
        let derived_budget = (tokens - reserve).min(input_limit.unwrap_or(u32::MAX));
        let max_prompt_tokens = policy.max_prompt_tokens.map(NonZeroU32::get);
        let effective_budget = derived_budget.min(max_prompt_tokens.unwrap_or(u32::MAX));
        Self {
            source,
            window: tokens,
            input_limit,
            reserve,
            derived_budget,
            max_prompt_tokens,
            fallback_window: policy.fallback_window,
            capped: effective_budget < derived_budget,
            effective_budget,
        }
    }

    /// The larger reserve, if any, that a reply of this many tokens calls for: twice its length. That
    /// may pass a quarter of the window only if the reply was cut off, by the window or by the
    /// `allowance`, which is 0 where there is none.
    pub(crate) fn need_after(&self, prompt: u32, reply: u32, allowance: u32) -> Option<u32> {
        if allowance == 0 && f64::from(reply) < NEARLY_ALL * f64::from(self.reserve) {
            return None;
        }
        let is_cut_off = (1..=reply).contains(&allowance)
            || prompt.saturating_add(reply).saturating_add(FULL_WITHIN) >= self.window;
        let raised = if is_cut_off { self.reserve.saturating_mul(3) / 2 } else { 0 };
        let need = reply.saturating_mul(2).checked_next_multiple_of(NEED_STEP)?;
        Some(need.min(raised.max(self.window / 4))).filter(|&need| need > self.reserve)
    }

    /// Whether the two differ in nothing but what a request's allowance decides.
    pub(crate) fn has_basis_of(&self, other: &Self) -> bool {
        let basis =
            |b: &Self| (b.source, b.window, b.input_limit, b.max_prompt_tokens, b.fallback_window);
        basis(self) == basis(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn derivation() {
        for (window, allowance, reserve, cap, expected) in [
            (1_048_576, Some(36_864), None, 0, (1_011_712, false)),
            (65_536, Some(32_000), None, 0, (57_344, false)),
            (65_536, Some(32_000), Some(20_000), 0, (45_536, false)),
            (16_384, Some(32_000), None, 0, (12_288, false)),
            (1_048_576, Some(36_864), None, 500_000, (500_000, true)),
            (1_048_576, Some(36_864), None, 2_000_000, (1_011_712, false)),
            (1_048_576, None, None, 0, (1_032_192, false)),
            (16_384, None, None, 0, (14_336, false)),
            (8_192, Some(4_096), None, 0, (4_096, false)),
            (8_192, Some(8_192), Some(1_000), 0, (7_192, false)),
            (8_192, Some(u32::MAX), None, 0, (6_144, false)),
            (8_192, Some(100), Some(5_000), 0, (8_092, false)),
            (8_192, None, Some(5_000), 0, (3_192, false)),
            (8_192, None, Some(32_000), 0, (4_096, false)),
        ] {
            let policy =
                Policy { reserve, max_prompt_tokens: NonZeroU32::new(cap), ..Policy::default() };
            let budget = Budget::new(Window::new(window, Source::Explicit), allowance, &policy);
            assert_eq!((budget.effective_budget, budget.capped), expected, "{budget:?}");
        }
    }

    #[test]
    fn a_general_reserve_leaves_half_of_a_window_that_was_found() {
        let policy = Policy { reserve: Some(4_000), ..Policy::default() };
        assert_eq!(
            Budget::new(Window::new(4_096, Source::ProviderModelInfo), None, &policy)
                .effective_budget,
            2_048
        );
    }

    #[test]
    fn with_a_large_allowance_the_budget_never_falls_as_the_window_grows() {
        for (allowance, need) in [(8_193, 0), (32_000, 0), (32_000, 12_288), (128_000, 0)] {
            let budget = |tokens| {
                let window = Window::new(tokens, Source::Catalog);
                Budget::for_replies(window, Some(allowance), need, &Policy::default())
                    .effective_budget
            };
            assert!((1..300_000).map(budget).is_sorted(), "{allowance}, {need}");
        }
    }

    #[test]
    fn an_input_limit_binds_only_where_it_is_lower() {
        let window = Window { input_limit: Some(272_000), ..Window::new(400_000, Source::Catalog) };
        let budget = |allowance| Budget::new(window, Some(allowance), &Policy::default());
        assert_eq!(budget(1_000).effective_budget, 272_000);
        assert_eq!(
            Budget::for_replies(window, Some(150_000), 150_000, &Policy::default())
                .effective_budget,
            250_000
        );
    }
}
