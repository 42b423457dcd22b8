//! Which of the settings that were replayed to recommend.

use trimtab_core::bill::Bill;

use super::play::Replay;

/// A smaller saving is not worth any loss.
pub(super) const MIN_SAVING: f64 = 0.03;
/// A limit holds if no more than this share of the requests exceed it, as one with a huge paste may.
const MAX_OVER: f64 = 0.02;
/// The share of edits made blind, or of the user's words lost, that a recommendation stays within if it can.
pub(super) const MAX_LOSS: f64 = 0.05;

/// The cheapest that helps and loses little, or else the one that helps and loses least. A cap
/// does not help if the one-hour cache saves more, since that loses nothing.
pub(crate) fn best(replays: &[Replay]) -> Option<&Replay> {
    let helps = |it: &&Replay| {
        let is_needed = it.without.overflows > it.with.overflows;
        let least = it.hour_saving().unwrap_or(0.0).max(MIN_SAVING);
        it.holds() && (is_needed || it.expected_saving >= Some(least))
    };
    let rank = |it: &Replay| {
        // Where the loss is unknown, the fewest cuts are the safest.
        let loss = if it.has_unmeasured_loss() { it.cuts as f64 } else { it.loss().max(MAX_LOSS) };
        let cost = it.expected_saving.map_or(it.with.amount(), |it| 1.0 - it);
        [it.with.overflows as f64, loss, cost]
    };
    replays
        .iter()
        .filter(helps)
        .min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(std::cmp::Ordering::Equal))
}

impl Replay {
    /// Whether nearly all its requests stay within the window and the cap.
    pub(super) fn holds(&self) -> bool {
        self.over_budget.max(self.with.overflows) as f64 <= MAX_OVER * self.with.requests as f64
    }

    /// The share of the bill that the one-hour cache saves, if it outlasts any pause.
    pub(super) fn hour_saving(&self) -> Option<f64> {
        Bill { without: self.without, with: self.for_an_hour? }.ratio().map(|it| 1.0 - it)
    }

    /// Whether agents were at work, and made no edit in a shape that can be judged.
    pub(super) fn has_unmeasured_loss(&self) -> bool {
        self.loss.blind_edits.whole == 0.0 && self.conversations.iter().any(|it| it.has_calls)
    }

    pub(super) fn loss(&self) -> f64 {
        [self.loss.blind_edits, self.loss.words]
            .map(|it| it.part / it.whole.max(1.0))
            .into_iter()
            .fold(0.0, f64::max)
    }

    /// The command that runs trimtab with its window, its cap and `other_flags`, for the agent that most conversations are from.
    pub(crate) fn command(&self, other_flags: &str) -> String {
        let agents = || self.conversations.iter().map(|it| it.agent);
        let most =
            [None, Some("pi"), Some("qwen"), Some("opencode"), Some("codex"), Some("claude")]
                .into_iter()
                .max_by_key(|&agent| agents().filter(|&it| it == agent).count());
        let window = self.window.map(|it| format!(" --window {it}")).unwrap_or_default();
        let cap = self
            .max_prompt_tokens
            .map(|it| format!(" --max-prompt-tokens {it}"))
            .unwrap_or_default();
        match most.flatten() {
            Some(agent) => format!("trimtab run{window}{cap}{other_flags} -- {agent}"),
            None => format!("trimtab{window}{cap}{other_flags}"),
        }
    }
}
