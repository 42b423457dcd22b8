//! Reads an error body for a cause that a resend can recover from.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde_json::Value;

use super::wordings::{Meaning, WORDINGS};
use crate::types::usage::Usage;

/// Only this much of an error's text is searched.
const MAX_TEXT: usize = 2_048;
/// Gateways wrap an upstream's error in their own, as a string.
const MAX_WRAPPINGS: u32 = 3;
/// A stated limit below this is a misreading.
pub(crate) const MIN_LIMIT: u32 = 32;

static PATTERNS: LazyLock<Vec<(Meaning, Regex)>> = LazyLock::new(|| {
    const NUMBER: &str = r"\d+(?:,\d{3})*";
    let compile = |&(meaning, pattern): &(Meaning, &str)| {
        let figures = ["window", "input", "prompt", "guess", "tools", "most", "found"];
        let pattern = pattern.replace("{n}", NUMBER).replace("{q}", "(?u:.)");
        let pattern = figures.iter().fold(pattern, |pattern, name| {
            pattern.replace(&format!("{{{name}}}"), &format!("(?<{name}>{NUMBER})"))
        });
        (meaning, Regex::new(&format!("(?i-u){pattern}")).expect("the tests compile every row"))
    };
    WORDINGS.iter().map(compile).collect()
});

/// An upstream's error, of a kind that a changed request can avoid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(pub(crate) Cause);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Overflow(Overflow),
    /// The body has more bytes than the upstream takes.
    TooLarge,
    /// The request has too many attachments, or one that is too large. The error may say how many
    /// are allowed.
    TooMuchMedia {
        most: Option<u32>,
    },
    /// The request has too many messages or characters. The error may give the most that is
    /// allowed, and what it found.
    TooMuchText {
        excess: Option<(u32, u32)>,
    },
    /// The upstream does not take the option that asks a stream for usage.
    UsageOption,
    /// Reasoning is signed over messages that have since been cut.
    SignedReasoning,
    /// The upstream wants reasoning back that is not there.
    MissingReasoning,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Overflow {
    pub(crate) limit: Option<u32>,
    pub(crate) limits_input_only: bool,
    /// The words that state the limit, to tell whether they are an echo of the request.
    pub(crate) quote: String,
    pub(crate) prompt: Option<u32>,
    pub(crate) guess: Option<u32>,
    pub(crate) is_shared_cache: bool,
    /// The limit is on the tokens of a minute, and the guess includes the output allowance.
    pub(crate) is_tier: bool,
    /// The wording is unknown and only speaks of size, so a smaller request is the test.
    pub(crate) is_suspected: bool,
    /// The window filled up during the reply, after this many tokens of it.
    pub(crate) completion: u32,
}

impl Overflow {
    /// Whether the overflow says something about the window. It does not if other requests may have
    /// caused it, or if the reply had all the room that it was due.
    pub(crate) fn is_about_window(&self, reserve: u32) -> bool {
        !self.is_shared_cache && self.completion < reserve.max(1)
    }
}

impl Refusal {
    /// Whether a response with this status is worth reading for a refusal.
    #[doc(hidden)]
    pub fn is_possible(status: u16) -> bool {
        status >= 400 && !matches!(status, 401 | 407)
    }

    /// Reads the body of an error, or the data of an error event in a stream with status 200.
    /// Ordinary rate limits and all other errors give `None`.
    pub fn of(status: u16, body: &[u8]) -> Option<Self> {
        if status != 200 && !Self::is_possible(status) {
            return None;
        }
        let mut text = String::new();
        gather(&String::from_utf8_lossy(body), 0, &mut text);
        let found: Vec<(Meaning, Captures)> = PATTERNS
            .iter()
            .filter_map(|(meaning, pattern)| Some((*meaning, pattern.captures(text.as_bytes())?)))
            .collect();
        let means = |wanted| found.iter().any(|(meaning, _)| *meaning == wanted);
        let number = |name| figure(&found, name).map(|(number, _)| number);
        let cause = if let Some(overflow) = beyond_tier(&found) {
            Cause::Overflow(overflow)
        } else if means(Meaning::LookAlike) || status == 429 {
            return None;
        } else if means(Meaning::SharedCache) && figures(&found).limit.is_none() {
            Cause::Overflow(Overflow { is_shared_cache: true, ..Overflow::default() })
        } else if means(Meaning::Overflow) {
            Cause::Overflow(figures(&found))
        } else if status == 413 && !means(Meaning::Size) || means(Meaning::TooLarge) {
            Cause::TooLarge
        } else if means(Meaning::TooMuchMedia) {
            Cause::TooMuchMedia { most: number("most") }
        } else if means(Meaning::TooMuchText) {
            let excess = number("most").zip(number("found"));
            Cause::TooMuchText { excess: excess.filter(|(most, found)| most < found) }
        } else if means(Meaning::SignedReasoning) {
            Cause::SignedReasoning
        } else if means(Meaning::MissingReasoning) {
            Cause::MissingReasoning
        } else if means(Meaning::UsageOption) {
            Cause::UsageOption
        } else if means(Meaning::Size) && !means(Meaning::OtherMatter) && status < 500 {
            Cause::Overflow(Overflow { is_suspected: true, ..Overflow::default() })
        } else {
            return None;
        };
        Some(Self(cause))
    }

    /// A reply that stopped because the window was full.
    pub(crate) fn of_full_window(usage: &Usage) -> Self {
        /// With less of a reply, the prompt may have been past the window by itself.
        const MIN_COMPLETION: u32 = 64;
        let completion = usage.completion.unwrap_or(0);
        let prompt = usage.prompt.filter(|_| completion >= MIN_COMPLETION);
        let limit = prompt.map(|prompt| prompt.saturating_add(completion));
        Self(Cause::Overflow(Overflow { limit, prompt, completion, ..Overflow::default() }))
    }

    /// What an error says that is surely an overflow: the limit, and the prompt's exact size.
    #[doc(hidden)]
    pub fn figures(&self) -> Option<(Option<u32>, Option<u32>)> {
        let Cause::Overflow(overflow) = &self.0 else { return None };
        (!overflow.is_suspected && !overflow.is_tier).then_some((overflow.limit, overflow.prompt))
    }
}

fn beyond_tier(found: &[(Meaning, Captures)]) -> Option<Overflow> {
    let row = found.iter().position(|(meaning, _)| *meaning == Meaning::BeyondTier)?;
    let overflow = Overflow { is_tier: true, ..figures(&found[row..=row]) };
    (overflow.guess? > overflow.limit?).then_some(overflow)
}

/// The first figure of this name, and the words that state it.
fn figure<'a>(found: &[(Meaning, Captures<'a>)], name: &str) -> Option<(u32, &'a str)> {
    found.iter().find_map(|(_, captures)| {
        let number = str::from_utf8(captures.name(name)?.as_bytes())
            .ok()?
            .replace(',', "")
            .parse::<u32>()
            .ok()?;
        Some((number, str::from_utf8(captures.get(0)?.as_bytes()).ok()?))
    })
}

fn figures(found: &[(Meaning, Captures)]) -> Overflow {
    let figure = |name| figure(found, name);
    let number = |name| figure(name).map(|(number, _)| number);
    let limit = figure("input").or(figure("window")).filter(|&(limit, _)| limit >= MIN_LIMIT);
    Overflow {
        limit: limit.map(|(limit, _)| limit),
        limits_input_only: figure("input").is_some(),
        quote: limit.map_or_else(String::new, |(_, quote)| quote.to_owned()),
        prompt: number("prompt"),
        guess: number("guess").map(|guess| guess.saturating_add(number("tools").unwrap_or(0))),
        ..Overflow::default()
    }
}

/// Collects the text of a body of any shape, one string a line.
fn gather(body: &str, wrappings: u32, text: &mut String) {
    let is_json = wrappings < MAX_WRAPPINGS && body.trim_start().starts_with(['{', '[']);
    match is_json.then(|| serde_json::from_str(body)) {
        Some(Ok(value)) => gather_value("", &value, wrappings + 1, text),
        _ if text.len() < MAX_TEXT => {
            text.push_str(&body[..body.floor_char_boundary(MAX_TEXT - text.len())]);
            text.push('\n');
        }
        _ => {}
    }
}

fn gather_value(key: &str, value: &Value, wrappings: u32, text: &mut String) {
    match value {
        // These repeat the request or the model's output.
        _ if matches!(
            key,
            "input" | "failed_generation" | "instructions" | "tools" | "output" | "model"
        ) => {}
        Value::String(string) => gather(string, wrappings, text),
        Value::Number(number) if key.starts_with("n_") => {
            gather(&format!("{key}={number}"), wrappings, text);
        }
        Value::Array(values) => values.iter().for_each(|it| gather_value(key, it, wrappings, text)),
        Value::Object(members) => {
            members.iter().for_each(|(key, it)| gather_value(key, it, wrappings, text));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wording_is_found_in_any_envelope() {
        let message = "This model's maximum context length is 8,192 tokens. \
                       However, you requested 9100 tokens (9000 in the messages, 100 in the completion).";
        let nested = json!({"error": {"message": message}});
        for body in [
            message.to_uppercase(),
            nested.to_string(),
            json!([nested]).to_string(),
            json!({"error": message}).to_string(),
            json!({"object": "error", "message": message}).to_string(),
            json!({"detail": [{"msg": message}]}).to_string(),
            json!({"error": {"message": "Provider returned error", "metadata": {"raw": nested.to_string()}}}).to_string(),
        ] {
            let refusal = Refusal::of(400, body.as_bytes()).unwrap();
            assert_eq!(refusal.figures().unwrap(), (Some(8_192), Some(9_000)), "{body}");
        }
        assert_eq!(Refusal::of(429, message.as_bytes()), None);
    }

    #[test]
    fn figures_that_are_not_the_prompts_size_are_not_taken_for_it() {
        for message in [
            "maximum context length is 4096 tokens. However, your prompt contains at least 4097 input tokens",
            "maximum context length is 4096 tokens. However, you requested about 9000 tokens (9000 of text input)",
            "Cannot truncate prompt with n_keep (9000) >= n_ctx (4096)",
        ] {
            let refusal = Refusal::of(400, message.as_bytes()).unwrap();
            assert_eq!(refusal.figures().unwrap(), (Some(4_096), None), "{message}");
        }
    }

    #[test]
    fn an_echo_of_the_request_is_not_read() {
        let body = json!({"detail": [{"msg": "Field required", "input": "prompt is too long"}]});
        assert_eq!(Refusal::of(422, body.to_string().as_bytes()), None);
    }
}
