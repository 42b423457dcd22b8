//! A server's URL as a client is given it, and the variables that usually hold such URLs.

use anyhow::{Result, anyhow};

use super::invocation::Variables;
use crate::net::{BaseUrl, url};

const OLLAMA_PORT: u16 = 11_434;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Server {
    pub(super) url: BaseUrl,
    pub(super) style: Style,
    /// The parts of the client's URL around its host and port: `user:password@`, and the path and
    /// query. They stay as they are, so the client builds the requests that it would build alone.
    user: String,
    rest: String,
}

/// What a client appends to a base URL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Style {
    /// `/chat/completions`, so the base usually ends in `/v1`.
    Versioned,
    /// `/v1/messages` or `/api/chat`.
    Root,
}

impl Server {
    /// `place` says where `text` was found, for the message if it is no URL.
    pub(super) fn new(text: &str, style: Style, place: &str) -> Result<Self> {
        let (scheme, after) = text.split_at(text.find("://").map_or(0, |at| at + "://".len()));
        let (authority, rest) = after.split_at(after.find(['/', '?']).unwrap_or(after.len()));
        let (user, host) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let mut base = format!("{scheme}{host}{rest}").trim_end_matches('/').to_owned();
        if style == Style::Root && !rest.contains("/v1") && !rest.contains('?') {
            base += "/v1";
        }
        let url = BaseUrl::parse_exactly(&base).map_err(|why| anyhow!("{place}: {why}"))?;
        Ok(Self { url, style, user: user.to_owned(), rest: rest.to_owned() })
    }

    /// The client's URL with another origin, such as `http://127.0.0.1:40123`.
    pub(super) fn at(&self, origin: &str) -> String {
        origin.replacen("://", &format!("://{}", self.user), 1) + &self.rest
    }

    /// Where the first of `names` that is set points, or else `default`.
    pub(super) fn named_by(
        variables: &Variables,
        names: &[&str],
        default: &str,
        style: Style,
    ) -> Result<Self> {
        let found = names.iter().find_map(|&name| Some((name, variables.get(name)?)));
        let (place, text) = found.unwrap_or(("the default", default));
        Self::new(text, style, place)
    }

    pub(super) fn openai(variables: &Variables) -> Result<Self> {
        let names = ["OPENAI_BASE_URL", "OPENAI_API_BASE"];
        Self::named_by(variables, &names, url::OPENAI, Style::Versioned)
    }

    pub(super) fn anthropic(variables: &Variables) -> Result<Self> {
        Self::named_by(variables, &["ANTHROPIC_BASE_URL"], url::ANTHROPIC, Style::Root)
    }

    /// `OLLAMA_HOST` may leave out the scheme, the host or the port.
    pub(super) fn ollama(variables: &Variables) -> Result<Self> {
        let text = variables.get("OLLAMA_HOST").unwrap_or_default().trim_matches(['"', '\'']);
        if text.contains("://") {
            return Self::new(text, Style::Root, "OLLAMA_HOST");
        }
        let (authority, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let bracketed = format!("[{authority}]");
        let (host, port) = match authority.rsplit_once(':') {
            _ if authority.parse::<std::net::Ipv6Addr>().is_ok() => {
                (&*bracketed, OLLAMA_PORT.to_string())
            }
            Some((host, port)) if !port.ends_with(']') => (host, port.to_owned()),
            _ => (authority, OLLAMA_PORT.to_string()),
        };
        let host = if host.is_empty() { "localhost" } else { host };
        Self::new(&format!("http://{host}:{port}{path}"), Style::Root, "OLLAMA_HOST")
    }

    /// The variables that LiteLLM reads before the vendors' own, and where they point.
    pub(super) fn of_litellm(variables: &Variables) -> Result<[(&'static str, Self); 2]> {
        let names = ["ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"];
        let anthropic = Self::named_by(variables, &names, url::ANTHROPIC, Style::Root)?;
        let default = format!("http://localhost:{OLLAMA_PORT}");
        let ollama = Self::named_by(variables, &["OLLAMA_API_BASE"], &default, Style::Root)?;
        Ok([("ANTHROPIC_API_BASE", anthropic), ("OLLAMA_API_BASE", ollama)])
    }

    /// The variables that every command gets, and where each would have sent it.
    pub(super) fn of_variables(variables: &Variables) -> Result<Vec<(&'static str, Self)>> {
        let older = ["OPENAI_API_BASE", "OPENAI_BASE_URL"];
        let mut all = vec![
            ("OPENAI_BASE_URL", Self::openai(variables)?),
            ("ANTHROPIC_BASE_URL", Self::anthropic(variables)?),
            ("OLLAMA_HOST", Self::ollama(variables)?),
            ("OPENAI_API_BASE", Self::named_by(variables, &older, url::OPENAI, Style::Versioned)?),
        ];
        let litellms = Self::of_litellm(variables)?.into_iter();
        all.extend(litellms.filter(|(name, _)| variables.get(name).is_some()));
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_variable_is_completed_as_its_clients_do() {
        for (name, value, upstream, given) in [
            ("OPENAI_BASE_URL", "", url::OPENAI, "http://p/v1"),
            ("OPENAI_BASE_URL", "http://h:1", "http://h:1", "http://p"),
            ("OPENAI_BASE_URL", "http://u:s@h/a/?k=1", "http://h/a", "http://u:s@p/a/?k=1"),
            ("ANTHROPIC_BASE_URL", "", "https://api.anthropic.com/v1", "http://p"),
            (
                "ANTHROPIC_BASE_URL",
                "https://h/anthropic",
                "https://h/anthropic/v1",
                "http://p/anthropic",
            ),
            ("ANTHROPIC_API_BASE", "https://h/v1/messages", "https://h/v1", "http://p/v1/messages"),
            ("OLLAMA_HOST", "", "http://localhost:11434/v1", "http://p"),
            ("OLLAMA_HOST", ":1", "http://localhost:1/v1", "http://p"),
            ("OLLAMA_HOST", "box.example.com", "http://box.example.com:11434/v1", "http://p"),
            ("OLLAMA_HOST", "[::1]/llm", "http://[::1]:11434/llm/v1", "http://p/llm"),
            ("OLLAMA_HOST", "::", "http://[::]:11434/v1", "http://p"),
            ("OLLAMA_HOST", "https://h", "https://h/v1", "http://p"),
        ] {
            let all = Server::of_variables(&Variables::from_iter([(name, value)])).unwrap();
            let (_, server) = all.iter().find(|(it, _)| *it == name).unwrap();
            assert_eq!((server.url.as_str(), server.at("http://p").as_str()), (upstream, given));
        }
    }
}
