//! What `run` says once its command has ended.

use std::path::Path;

use crate::app::App;
use crate::commands::counted;
use crate::telemetry::{Listing, Totals};

pub(super) fn lines(app: &App, log: Option<&Path>) -> Vec<String> {
    let report = app.journal.report(&Listing::default(), &app.config().settings.models);
    let Totals { requests, cuts, recovered, tokens_saved, tokens_sent, tokens_reused, .. } =
        report.totals;
    let unfitted: u64 = report.unfitted.values().sum();
    let mut lines = vec![match (requests, unfitted) {
        (0, 0) => "0 requests came through, so the command went round the proxy. Have it take its \
            base URL from OPENAI_BASE_URL, ANTHROPIC_BASE_URL or OLLAMA_HOST, and remove any from its own settings."
            .to_owned(),
        (0, _) => format!(
            "0 requests were fitted, and {unfitted} passed through as they were. If the command talked to a model, it \
             went round the proxy or used an API other than Chat Completions, Responses, Messages or /api/chat."
        ),
        _ => format!(
            "{}, {}, {} recovered; about {tokens_saved} tokens saved, and {}% of the prefix reused",
            counted(requests, "request"),
            counted(cuts, "cut"),
            counted(recovered, "overflow"),
            100 * tokens_reused / tokens_sent.max(1)
        ),
    }];
    // A lack of room has been told already, before the command started or while it ran.
    let untold = report.warnings.iter().filter(|warning| !warning.is_about_room);
    lines.extend(untold.map(|warning| format!("warning: {}", warning.text)));
    lines.extend(
        report.failures.first().map(|failure| format!("the last failure: {}", failure.cause)),
    );
    lines.extend(log.map(|path| format!("the log is in {}", path.display())));
    lines
}
