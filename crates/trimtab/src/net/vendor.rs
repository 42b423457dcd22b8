//! Whose API a request is for, where no upstream has been named.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use trimtab_core::Format;

use super::credentials::{API_KEY, is_credential};
use super::url;

pub(crate) const ANTHROPIC_VERSION: &str = "anthropic-version";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vendor {
    OpenAi,
    Anthropic,
    Ollama,
}

impl Vendor {
    pub(crate) fn of_format(format: Format) -> Self {
        match format {
            Format::Messages => Self::Anthropic,
            Format::Ollama => Self::Ollama,
            _ => Self::OpenAi,
        }
    }

    /// For a path that several have, such as `/v1/models`, the headers tell.
    pub(crate) fn of_request(path: &str, headers: &HeaderMap) -> Self {
        match Format::of_path(path) {
            Some(format) => Self::of_format(format),
            None if url::is_messages(path) || headers.contains_key(ANTHROPIC_VERSION) => {
                Self::Anthropic
            }
            None if path == "/" || url::is_ollamas(path) => Self::Ollama,
            None if headers.contains_key(API_KEY) && !headers.contains_key(AUTHORIZATION) => {
                Self::Anthropic
            }
            None => Self::OpenAi,
        }
    }

    /// A client that knows of two vendors' keys may send both. Only this one's may reach it.
    pub(crate) fn remove_foreign_keys(self, headers: &mut HeaderMap) {
        let starts = |key: &HeaderValue, start: &str| {
            key.as_bytes().split(|&byte| byte == b' ').any(|it| it.starts_with(start.as_bytes()))
        };
        let has_own_header = headers.get(API_KEY).is_some_and(|key| !key.is_empty());
        let foreign = headers.iter().filter(|(name, key)| match self {
            _ if !is_credential(name) => false,
            Self::Anthropic if starts(key, "sk-ant-") => false,
            Self::Anthropic => *name != API_KEY && has_own_header || starts(key, "sk-"),
            _ => *name == API_KEY || starts(key, "sk-ant-"),
        });
        for name in foreign.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            headers.remove(name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reaches_only_its_own_vendor() {
        let (bearer, own) = ("authorization", "x-api-key");
        for (path, sent, vendor, kept) in [
            (
                "/v1/messages",
                &[(own, "a"), (bearer, "Bearer sk-o")][..],
                Vendor::Anthropic,
                &[own][..],
            ),
            (
                "/v1/messages/count_tokens",
                &[(bearer, "Bearer sk-ant-a")],
                Vendor::Anthropic,
                &[bearer],
            ),
            ("/v1/messages", &[(bearer, "Bearer sk-proj-o")], Vendor::Anthropic, &[]),
            ("/v1/messages", &[(bearer, "Bearer sk-o")], Vendor::Anthropic, &[]),
            ("/v1/models", &[(own, "a")], Vendor::Anthropic, &[own]),
            ("/v1/models", &[(bearer, "Bearer sk-o")], Vendor::OpenAi, &[bearer]),
            ("/v1/threads/t/messages", &[(bearer, "Bearer sk-o")], Vendor::OpenAi, &[bearer]),
            (
                "/v1/chat/completions",
                &[(own, "a"), (bearer, "Bearer sk-ant-a")],
                Vendor::OpenAi,
                &[],
            ),
        ] {
            let headers =
                sent.iter().map(|(name, key)| (name.parse().unwrap(), key.parse().unwrap()));
            let mut headers: HeaderMap = headers.collect();
            assert_eq!(Vendor::of_request(path, &headers), vendor, "{path}");
            vendor.remove_foreign_keys(&mut headers);
            assert_eq!(headers.keys().collect::<Vec<_>>(), kept, "{path}");
        }
    }
}
