//! The built-in table of hosted models' windows and prices.

use std::collections::HashMap;
use std::sync::LazyLock;

use trimtab_core::bill::{Prices, Rates};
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

#[derive(Clone, Copy)]
struct Listed {
    window: Window,
    prices: Option<Prices>,
}

static MODELS: LazyLock<HashMap<(&str, &str), Listed>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut fields = line.split('\t');
        let key = (fields.next()?, fields.next()?);
        let mut window = Window::new(fields.next()?.parse().ok()?, Source::Catalog);
        window.input_limit = fields.next().and_then(|limit| limit.parse().ok());
        Some((key, Listed { window, prices: read_prices(fields) }))
    };
    include_str!("../../data/models.tsv")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .filter_map(row)
        .collect()
});

/// The table has dollars for a million tokens, and [`Rates`] are multiples of the first of those.
fn read_prices<'a>(mut fields: impl Iterator<Item = &'a str>) -> Option<Prices> {
    let dollars = |field: &str| -> Option<[f64; 4]> {
        Vec::from_iter(field.split(' ').filter_map(|it| it.parse().ok())).try_into().ok()
    };
    let usual = dollars(fields.next()?)?;
    let rates = |dollars: [f64; 4]| {
        let [input, cached, written, written_for_an_hour] = dollars.map(|it| it / usual[0]);
        Rates { input, cached, written, written_for_an_hour }
    };
    let mut long = || Some((fields.next()?.parse().ok()?, rates(dollars(fields.next()?)?)));
    Some(Prices { per_million: Some(usual[0]), rates: rates(usual), long_context: long() })
}

pub(super) fn provider_at(host: &str) -> Option<&'static str> {
    let mut hosts = HOSTS.into_iter().chain(AZURE_HOSTS.map(|suffix| (suffix, "azure")));
    hosts.find(|(suffix, _)| host.ends_with(suffix)).map(|(_, provider)| provider)
}

pub(super) fn window(provider: Option<&str>, model: &str) -> Option<Window> {
    find(provider, model).map(|it| it.window)
}

/// The list prices of a model at this host.
pub(crate) fn prices(host: &str, model: &str) -> Prices {
    find(provider_at(host), model).and_then(|it| it.prices).unwrap_or_default()
}

/// By the exact id, then by the id less a date or a vendor's prefix; never by a part of a name.
fn find(provider: Option<&str>, model: &str) -> Option<Listed> {
    let model = model.to_lowercase();
    let bare = model.rsplit('/').next().unwrap_or_default();
    let tuned = bare.strip_prefix("ft:").and_then(|rest| rest.split(':').next()).unwrap_or(bare);
    [model.as_str(), undated(&model), tuned, undated(tuned)].into_iter().find_map(|id| {
        let is_open = OPEN_WEIGHTS.iter().any(|family| id.contains(family));
        provider
            .into_iter()
            .chain(MAKERS.into_iter().filter(|_| !is_open))
            .find_map(|provider| MODELS.get(&(provider, id)).copied())
    })
}

/// The table holds Claude 4.5 and later, none of which checks a prompt and its allowance together.
pub(crate) fn is_recent_claude(model: &str) -> bool {
    MODELS.contains_key(&("anthropic", undated(model.rsplit('/').next().unwrap_or_default())))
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
    fn prices_are_the_models_own_or_else_the_usual_ones() {
        let opus = prices("localhost", "claude-opus-5-5");
        assert_eq!((opus.per_million, opus.rates.cached), (Some(4.0), 0.05));
        assert_eq!((opus.rates.written, opus.rates.written_for_an_hour), (1.25, 2.0));
        let (above, long) = prices("api.openai.com", "gpt-5.6").long_context.unwrap();
        assert_eq!((above, long.input, long.cached, long.written), (272_000, 2.0, 0.2, 2.5));
        assert_eq!(prices("api.openai.com", "gpt-5").rates.written, 1.0);
        assert_eq!(prices("localhost", "qwen3"), Prices::default());
    }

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
