//! A replay as a table for people.

use std::io::{Result, Write};

use trimtab_core::Source;
use trimtab_core::loss::Share;

use super::{Replay, Traffic};

pub(crate) fn write(out: &mut impl Write, replays: &[Replay], cached_price: f64) -> Result<()> {
    let Some(Replay { conversations, with, .. }) = replays.first() else { return Ok(()) };
    let counted = conversations.iter().filter(|it| it.has_counts).count();
    writeln!(out, "Conversations: {}. Requests: {}.", conversations.len(), with.requests)?;
    for replay in replays {
        table(out, replay)?;
    }
    writeln!(
        out,
        "\nCost counts a token that repeats the previous request's prefix as {cached_price} (--cached-price)."
    )?;
    writeln!(
        out,
        "The losses are counted word for word: they show what the model could know, not how well it would answer."
    )?;
    match counted {
        0 => writeln!(out, "All sizes are estimates, since the files hold no token counts.")?,
        _ => writeln!(
            out,
            "Sizes follow the token counts in {counted} of {} conversations. The rest, and all that is cut or added, are estimates.",
            conversations.len()
        )?,
    }
    if let Some(most @ 1..) = conversations.iter().map(|it| it.unlogged_tokens).max() {
        writeln!(
            out,
            "The counts show up to {most} tokens of system prompt and tools that the files lack. They are included."
        )?;
    }
    Ok(())
}

fn table(out: &mut impl Write, replay: &Replay) -> Result<()> {
    let Replay { without, with, loss, cuts, windows, .. } = replay;
    let window = |&(tokens, source): &(u32, Source)| match source {
        Source::Explicit => tokens.to_string(),
        Source::Fallback => format!("{tokens} (a guess; set --window)"),
        source => format!("{tokens} ({})", source.label()),
    };
    writeln!(out, "\nWindow {}", windows.iter().map(window).collect::<Vec<_>>().join(", "))?;
    let mut row = |name: &str, [without, with]: [String; 2]| {
        writeln!(out, "  {name:<34}{without:>14}{with:>14}")
    };
    let both = |figure: fn(&Traffic) -> String| [without, with].map(figure);
    let lost = |share: Share| {
        [
            "-".to_owned(),
            if share.whole > 0.0 { format!("{:.1}%", share.percent()) } else { "-".into() },
        ]
    };
    row("", ["without", "with trimtab"].map(str::to_owned))?;
    row("requests that overflow", both(|it| it.overflows.to_string()))?;
    row("tokens sent", both(|it| format!("{:.0}", it.tokens)))?;
    row(
        "repeating the previous prefix",
        both(|it| format!("{:.1}%", 100.0 * it.reused_tokens / it.tokens.max(1.0))),
    )?;
    row("cost, in tokens", both(|it| format!("{:.0}", it.cost)))?;
    row("cuts", ["-".into(), cuts.to_string()])?;
    row("cut requests lacking a name", lost(loss.names))?;
    row("cut requests lacking a line", lost(loss.lines))?;
    row("the user's words lost", lost(loss.words))?;
    let change = 100.0 * (with.cost / without.cost.max(1.0) - 1.0);
    match change {
        _ if *cuts == 0 => writeln!(out, "  Nothing would be cut.")?,
        0.0.. => writeln!(
            out,
            "  trimtab would cost {change:.1}% more than sending everything, since a cut voids the cached prefix."
        )?,
        _ => writeln!(out, "  trimtab would cost {:.1}% less than sending everything.", -change)?,
    }
    if with.overflows > 0 {
        writeln!(
            out,
            "  What is always kept does not fit in {} requests. They need a larger window.",
            with.overflows
        )?;
    }
    Ok(())
}
