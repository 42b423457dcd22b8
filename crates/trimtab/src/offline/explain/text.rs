//! An explanation as a table for people.

use std::io::{Result, Write};

use serde_json::Value;
use trimtab_core::{Breakdown, Budget, Cuts, Excerpt, Mode, Purpose, Source};

use super::Explanation;
use crate::offline::is_unprintable;

const PREVIEW_CHARACTERS: usize = 44;
const CALL_CHARACTERS: usize = 72;
const EXCERPT_CHARACTERS: usize = 100;

pub(crate) fn write(out: &mut impl Write, explanation: &Explanation, body: &[u8]) -> Result<()> {
    if !explanation.model.is_empty() {
        writeln!(out, "Model {:?} on upstream {}\n", explanation.model, explanation.upstream)?;
    }
    if !explanation.budgets.is_empty() {
        return trials(out, explanation);
    }
    derivation(out, &explanation.budget)?;
    writeln!(
        out,
        "\n{:>6}  {:<10}{:>8}{:>8}  {:<9}content",
        "#", "role", "tokens", "sent", "fate"
    )?;
    let Breakdown { fixed_tokens: fixed, folded_tokens, folded_tools, .. } = &explanation.breakdown;
    let (sent, fate) = (
        fixed.saturating_sub(*folded_tokens),
        if folded_tools.is_empty() { "kept" } else { "folded" },
    );
    writeln!(
        out,
        "{:>6}  {:<10}{fixed:>8}{sent:>8}  {fate:<9}(tools, schemas and template)",
        "", ""
    )?;
    for (index, message) in explanation.breakdown.messages.iter().enumerate() {
        let role = format!("{:?}", message.role).to_lowercase();
        let content = match &message.calls[..] {
            [] => message.content.clone().map_or_else(String::new, |span| preview(&body[span])),
            calls => on_one_line(&calls.join("; "), CALL_CHARACTERS),
        };
        let row = format!(
            "{index:>6}  {role:<10}{:>8}{:>8}  {:<9}{content}",
            message.tokens,
            message.sent_tokens,
            message.fate.label()
        );
        writeln!(out, "{}", row.trim_end())?;
    }
    if !folded_tools.is_empty() {
        writeln!(out, "\nFolded tools: {}", on_one_line(&folded_tools.join(", "), usize::MAX))?;
    }
    excerpts(out, &explanation.breakdown.excerpts)?;
    writeln!(out, "\n{}", verdict(explanation))?;
    explanation
        .lowered_allowance
        .iter()
        .try_for_each(|tokens| writeln!(out, "The output allowance is lowered to {tokens}."))
}

fn excerpts(out: &mut impl Write, excerpts: &[Excerpt]) -> Result<()> {
    for block in excerpts.chunk_by(|a, b| (a.purpose, a.into) == (b.purpose, b.into)) {
        let title = match block[0].purpose {
            Purpose::Words => "Notes of the user's words",
            Purpose::Recall => "Recalled",
            Purpose::Middle => "Passages of the clipped message",
            Purpose::Repeat => "An earlier result",
            _ => "Notes of earlier steps",
        };
        writeln!(out, "\n{title}, added to message {}:\n  from  excerpt", block[0].into)?;
        for Excerpt { from, text, .. } in block {
            writeln!(out, "{from:>6}  {}", on_one_line(text, EXCERPT_CHARACTERS))?;
        }
    }
    Ok(())
}

fn derivation(out: &mut impl Write, budget: &Budget) -> Result<()> {
    let hint =
        if budget.source == Source::Fallback { "; give the real one with --window" } else { "" };
    writeln!(out, "  window       {:>9}  {}{hint}", budget.window, budget.source.label())?;
    writeln!(out, "- reserve      {:>9}  for the reply", budget.reserve)?;
    if let Some(limit) = budget.input_limit {
        writeln!(out, "  input limit  {limit:>9}")?;
    }
    if let Some(cap) = budget.max_prompt_tokens {
        writeln!(
            out,
            "  cap          {cap:>9}  {}",
            if budget.capped { "binds" } else { "does not bind" }
        )?;
    }
    writeln!(out, "= budget       {:>9}", budget.effective_budget)
}

fn verdict(explanation: &Explanation) -> String {
    let Explanation { original_estimate, estimate, cuts, breakdown, .. } = explanation;
    let Cuts { dropped, cleared, clipped, folded, .. } = cuts;
    let cut = format!(
        "{dropped} of {} messages dropped, {cleared} cleared, {clipped} clipped, {folded} tools folded",
        breakdown.messages.len()
    );
    let margin = breakdown.margin;
    let sent = match explanation.mode {
        _ if cuts.is_empty() => {
            format!("About {estimate} tokens, with a margin of {margin}. Nothing is cut.")
        }
        Mode::Trim => format!(
            "About {original_estimate} tokens are cut to {estimate}, with a margin of {margin}: {cut}."
        ),
        _ => format!("About {estimate} tokens are sent uncut. Trimming would leave {cut}."),
    };
    match explanation.mode == Mode::Trim && *estimate > explanation.budget.effective_budget {
        true if explanation.rejected => {
            sent + " What is always kept does not fit, so the request is rejected."
        }
        true => sent + " What is always kept does not fit, so the upstream may refuse it.",
        false => sent,
    }
}

fn trials(out: &mut impl Write, explanation: &Explanation) -> Result<()> {
    let messages = explanation.breakdown.messages.len();
    writeln!(out, "{messages} messages, about {} tokens\n", explanation.original_estimate)?;
    writeln!(
        out,
        "{:>9}{:>7}{:>9}{:>9}{:>9}{:>9}",
        "budget", "sent", "dropped", "cleared", "clipped", "tokens"
    )?;
    for trial in &explanation.budgets {
        let Cuts { dropped, cleared, clipped, .. } = trial.cuts;
        let over = if trial.estimate > trial.budget { "  does not fit" } else { "" };
        writeln!(
            out,
            "{:>9}{:>7}{dropped:>9}{cleared:>9}{clipped:>9}{:>9}{over}",
            trial.budget, trial.sent, trial.estimate
        )?;
    }
    Ok(())
}

/// The start of a message's text.
fn preview(content: &[u8]) -> String {
    let content: Value = serde_json::from_slice(content).unwrap_or_default();
    let parts = content.as_array().into_iter().flatten();
    let text = content.as_str().or_else(|| parts.filter_map(|part| part["text"].as_str()).next());
    on_one_line(text.unwrap_or_default(), PREVIEW_CHARACTERS)
}

/// The start of a text, with nothing that a terminal would act on or that turns its direction.
fn on_one_line(text: &str, length: usize) -> String {
    let words = text.split(|it: char| it.is_whitespace() || is_unprintable(it));
    let mut characters = words
        .filter(|word| !word.is_empty())
        .flat_map(|word| " ".chars().chain(word.chars()))
        .skip(1);
    let start: String = characters.by_ref().take(length).collect();
    if characters.next().is_some() { start + "…" } else { start }
}
