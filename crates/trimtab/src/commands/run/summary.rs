//! What `run` says once its command has ended.

use std::path::Path;

use crate::app::App;
use crate::commands::{counted, status};
use crate::telemetry::{Listing, Statement, Totals};

pub(super) fn lines(app: &App, log: Option<&Path>) -> Vec<String> {
    let report = app.journal.report(&Listing::default(), &app.config().settings.models);
    let Totals { requests, cuts, recovered, bill, .. } = report.totals;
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
            "{}, {}, {} recovered; {}, and {:.0}% of the prefix reused",
            counted(requests, "request"),
            counted(cuts, "cut"),
            counted(recovered, "overflow"),
            status::bill_words(&Statement::of_all(&bill)),
            100.0 * bill.with.reused_tokens / bill.with.tokens.max(1.0)
        ),
    }];
    // A lack of room has been told already, before the command started or while it ran.
    let untold = report.warnings.iter().filter(|warning| !warning.is_about_room);
    lines.extend(untold.map(|warning| format!("warning: {}", warning.text)));
    let failure = report.failures.iter().find(|it| !it.is_clients_doing);
    lines.extend(failure.map(|failure| format!("the last failure: {}", failure.cause)));
    lines.extend(log.map(|path| format!("the log is in {}", path.display())));
    lines
}
