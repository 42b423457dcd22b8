//! The built-in table of hosted models' windows.

use std::collections::HashMap;
use std::sync::LazyLock;

use trimtab_core::{Source, Window};

use crate::net::url::AZURE_HOSTS;

/// Makers whose weights only they run. Open weights have whatever window their host gives them.
const MAKERS: [&str; 4] = ["openai", "anthropic", "google", "xai"];
const OPEN_WEIGHTS: [&str; 2] = ["gemma", "gpt-oss"];
const HOSTS: [(&str, &str); 11] = [
    ("api.openai.com", "openai"),
    ("chatgpt.com", "openai"),
    ("api.anthropic.com", "anthropic"),
    ("generativelanguage.googleapis.com", "google"),
    ("openrouter.ai", "openrouter"),
    ("api.groq.com", "groq"),
    ("api.mistral.ai", "mistral"),
    ("api.deepseek.com", "deepseek"),
    ("api.x.ai", "xai"),
    ("api.together.xyz", "togetherai"),
    ("api.cerebras.ai", "cerebras"),
];

static WINDOWS: LazyLock<HashMap<(&str, &str), Window>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut fields = line.split('\t');
        let key = (fields.next()?, fields.next()?);
        let mut window = Window::new(fields.next()?.parse().ok()?, Source::Catalog);
        window.input_limit = fields.next().and_then(|limit| limit.parse().ok());
        Some((key, window))
    };
    include_str!("../../data/models.tsv")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(row)
        .collect()
});

pub(super) fn provider_at(host: &str) -> Option<&'static str> {
    let mut hosts = HOSTS.into_iter().chain(AZURE_HOSTS.map(|suffix| (suffix, "azure")));
    hosts.find(|(suffix, _)| host.ends_with(suffix)).map(|(_, provider)| provider)
}

/// By the exact id, then by the id less a date or a vendor's prefix; never by a part of a name.
pub(super) fn window(provider: Option<&str>, model: &str) -> Option<Window> {
    let model = model.to_lowercase();
    let bare = model.rsplit('/').next().unwrap_or_default();
    let tuned = bare.strip_prefix("ft:").and_then(|rest| rest.split(':').next()).unwrap_or(bare);
    [model.as_str(), undated(&model), tuned, undated(tuned)].into_iter().find_map(|id| {
        let is_open = OPEN_WEIGHTS.iter().any(|family| id.contains(family));
        provider
            .into_iter()
            .chain(MAKERS.into_iter().filter(|_| !is_open))
            .find_map(|provider| WINDOWS.get(&(provider, id)).copied())
    })
}

/// The table holds Claude 4.5 and later, none of which checks a prompt and its allowance together.
pub(crate) fn is_recent_claude(model: &str) -> bool {
    WINDOWS.contains_key(&("anthropic", undated(model.rsplit('/').next().unwrap_or_default())))
}

pub(super) fn undated(id: &str) -> &str {
    let fits = |shape: &&str| {
        let ending = id.len().checked_sub(shape.len()).map(|start| &id.as_bytes()[start..]);
        let is_alike = |(byte, shape): (&u8, u8)| {
            if shape == b'0' { byte.is_ascii_digit() } else { *byte == shape }
        };
        ending.is_some_and(|ending| ending.iter().zip(shape.bytes()).all(is_alike))
    };
    ["-0000-00-00", "-00000000", "@00000000"]
        .into_iter()
        .find(fits)
        .map_or(id, |shape| &id[..id.len() - shape.len()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_whole_or_not_at_all() {
        let limits = |model| window(None, model).map(|it| (it.tokens, it.input_limit));
        assert_eq!(limits("gpt-4"), Some((8_192, None)));
        for gpt_4o in [
            "gpt-4o",
            "GPT-4o",
            "gpt-4o-2031-01-01",
            "openai/gpt-4o",
            "ft:gpt-4o-2024-08-06:acme::1",
        ] {
            assert_eq!(limits(gpt_4o), Some((128_000, None)), "{gpt_4o}");
        }
        assert_eq!(limits("gpt-5"), Some((400_000, Some(272_000))));
        for unlisted in [
            "gpt-4-mine",
            "deepseek-ai/DeepSeek-R1",
            "gemma-3-27b-it",
            "mistral-nemo",
            "llama-3.3-70b-versatile",
            "",
            "é",
        ] {
            assert_eq!(limits(unlisted), None, "{unlisted}");
        }
    }
}
