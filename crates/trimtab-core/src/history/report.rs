//! Takes a result apart: what the tool printed, and what the agent says around that of how it ended.

use super::conventions::Sign;
use super::step;
use super::syntax::Value;
use super::text::Text;
use crate::types::facts::Outcome;

/// What an agent adds stands within this many bytes of either end.
const FRAME: usize = 8 << 10;
/// A result may have this many trailers, such as an exit code and then a reminder.
const MAX_TRAILERS: usize = 3;

/// What one call or one command returned.
#[derive(Clone)]
pub(super) struct Report {
    pub(super) output: Text,
    /// What an exit code or a flag says. It outranks the output's wording.
    pub(super) stated: Option<Outcome>,
    pub(super) exit_code: Option<i32>,
}

impl Report {
    pub(super) fn plain(output: Text) -> Self {
        Self { output, stated: None, exit_code: None }
    }

    /// Parts a text from its header and its trailers. Also returns the header.
    pub(super) fn unframed(text: &Text) -> (Self, Text) {
        let header = text.head(Sign::Header.find(&text.head(FRAME)).map_or(0, |it| it.end));
        let (mut output, mut trailer) = (text.slice(header.len()..text.len()), text.tail(0));
        for _ in 0..MAX_TRAILERS {
            let end = output.tail(FRAME);
            let Some(found) = Sign::Trailer.find(&end) else { break };
            trailer = end.slice(found);
            output = output.part(output.head(output.len() - trailer.len()).trim_end_matches('\n'));
        }
        // Without a header, the last line is the agent's. With one, it is the command's own.
        let frames =
            [&header, &trailer].into_iter().filter(|it| !it.starts_with("<system-reminder>"));
        let exit_code =
            frames.into_iter().find_map(|it| Sign::ExitCode.groups(it).last()?.parse().ok());
        let running =
            Sign::Running.groups(&header).last().map(|id| Outcome::Running(step::job(id)));
        let stated = running.or(exit_code.map(of_exit_code));
        (Self { output, stated, exit_code: exit_code.filter(|_| running.is_none()) }, header)
    }

    /// The reports that its output holds as JSON, or else itself. With `is_file`, JSON counts only if it
    /// has both an output and a status, since it could be the very file that was read.
    pub(super) fn unwrapped(self, is_file: bool) -> Vec<Self> {
        let values =
            Value::all_of(&self.output).filter(|_| self.exit_code.is_none()).unwrap_or_default();
        let mut found = Vec::new();
        values.iter().for_each(|value| self.collect(value, is_file, 0, &mut found));
        match &values[..] {
            // A patch in a script returns nothing.
            [Value::Object(members)] if members.is_empty() && !is_file => Vec::new(),
            _ if found.is_empty() => vec![self],
            _ => found,
        }
    }

    fn collect(&self, value: &Value, is_file: bool, depth: u32, found: &mut Vec<Self>) {
        let Value::Object(members) = value else {
            return value
                .children()
                .into_iter()
                .for_each(|it| self.collect(it, is_file, depth + 1, found));
        };
        let outputs = members
            .iter()
            .filter(|(key, _)| Sign::OutputKey.is_in(key))
            .filter_map(|it| it.1.as_text());
        let output = outputs.reduce(|first, next| if first.is_empty() { next } else { first });
        let code = value
            .text(Sign::ExitCodeKey)
            .or_else(|| value.get(Sign::MetadataKey)?.text(Sign::ExitCodeKey));
        let exit_code = code.and_then(|it| it.parse().ok());
        let error = value
            .get(Sign::ErrorKey)
            .and_then(|it| it.leaves().first().copied())
            .filter(|it| !matches!(&***it, "" | "false"));
        let stated = exit_code.map(of_exit_code).or_else(|| flagged(value, error.is_some()));
        // Deeper down, a status with no output is about the data, such as a job in a list.
        if stated.is_some()
            && (output.is_some() || depth == 0 && !is_file || depth <= 1 && error.is_some())
        {
            let output = output
                .filter(|it| !it.is_empty() || error.is_none())
                .or(error)
                .unwrap_or(&self.output);
            found.push(Self { output: output.clone(), stated, exit_code });
        } else if depth < 2 && !is_file {
            value.children().into_iter().for_each(|it| self.collect(it, is_file, depth + 1, found));
        }
    }
}

fn of_exit_code(code: i32) -> Outcome {
    if code == 0 { Outcome::Succeeded } else { Outcome::Failed }
}

fn flagged(report: &Value, has_error: bool) -> Option<Outcome> {
    let word = |key| report.text(key).map(|it| &**it);
    match (word(Sign::SuccessKey), word(Sign::StatusKey), word(Sign::JobKey)) {
        (_, Some("denied"), _) => Some(Outcome::Refused),
        (Some("false"), ..) | (_, Some("error" | "failed"), _) => Some(Outcome::Failed),
        _ if has_error => Some(Outcome::Failed),
        (_, None | Some("running" | "started"), Some(id)) => Some(Outcome::Running(step::job(id))),
        (Some("true"), ..) | (_, Some("ok" | "success"), _) => Some(Outcome::Succeeded),
        _ => None,
    }
}
