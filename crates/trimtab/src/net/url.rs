//! An upstream's base URL, and the paths under it.

use std::net::IpAddr;

use hyper::Uri;
use hyper::header::HeaderValue;
use hyper::http::uri::PathAndQuery;
use percent_encoding::percent_decode_str;

/// What people paste along with a base URL.
const ENDPOINTS: [&str; 6] =
    ["/chat/completions", "/completions", "/responses", "/models", "/messages", "/api/chat"];

pub(crate) const OPENAI: &str = "https://api.openai.com/v1";
pub(crate) const ANTHROPIC: &str = "https://api.anthropic.com";
/// Where OpenAI serves Codex to people with a ChatGPT login.
pub(crate) const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";
pub(crate) const OPENAI_HOST: &str = "api.openai.com";
pub(crate) const CHATGPT_HOST: &str = "chatgpt.com";

pub(crate) const AZURE_HOSTS: [&str; 3] =
    [".openai.azure.com", ".ai.azure.com", ".cognitiveservices.azure.com"];
/// Where Azure serves what others do under `/v1`.
const AZURE_PATH: &str = "/openai/v1";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct BaseUrl {
    /// The scheme and authority.
    origin: Uri,
    host_header: HeaderValue,
    /// The path, without a trailing slash.
    path: String,
    query: Option<String>,
    /// The URL without its query, which may hold a key.
    shown: String,
}

impl BaseUrl {
    /// A URL as someone types it for trimtab. One without a path gets `/v1`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        Self::with_default_path(text, "/v1")
    }

    /// A URL that a client appends `/chat/completions` to, so one without a path gets none.
    pub(crate) fn parse_exactly(text: &str) -> Result<Self, String> {
        Self::with_default_path(text, "")
    }

    fn with_default_path(text: &str, default_path: &str) -> Result<Self, String> {
        const HINT: &str =
            "expected a URL such as http://localhost:11434 or https://api.openai.com/v1";
        let text = text.trim().trim_matches(['"', '\'']);
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(a, b)| (Some(a.to_lowercase()), b));
        let parsed: Uri = format!("http://{rest}").parse().map_err(|_| HINT)?;
        let authority = parsed.authority().ok_or(HINT)?.as_str().to_lowercase();
        if authority.contains('@') {
            return Err(
                "the URL holds a password; give it with api_key_env or as a header instead".into(),
            );
        }
        let host = parsed.host().unwrap_or_default();
        if host.is_empty() || parsed.port_u16().is_none() && !host.eq_ignore_ascii_case(&authority)
        {
            return Err(format!("{HINT}; the host or port is not valid"));
        }
        let scheme = match scheme.as_deref() {
            Some(scheme @ ("http" | "https")) => scheme,
            Some(other) => return Err(format!("{HINT}, found the scheme {other}://")),
            None if parsed.port_u16() != Some(443) && is_local(host) => "http",
            None => "https",
        };
        let path = parsed.path().trim_end_matches('/');
        let path =
            ENDPOINTS.iter().find_map(|endpoint| path.strip_suffix(endpoint)).unwrap_or(path);
        let path = if path.is_empty() { default_path } else { path };
        let shown = format!("{scheme}://{authority}{path}");
        let is_azure = AZURE_HOSTS.iter().any(|suffix| host.to_lowercase().ends_with(suffix));
        let path = match path {
            "" | "/v1" | "/openai" if is_azure => AZURE_PATH,
            path => path,
        };
        Ok(Self {
            origin: format!("{scheme}://{authority}").parse().map_err(|_| HINT)?,
            host_header: HeaderValue::from_str(&authority).map_err(|_| HINT)?,
            path: path.to_owned(),
            query: parsed.query().filter(|query| !query.is_empty()).map(str::to_owned),
            shown,
        })
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.shown
    }

    pub(crate) fn query_names(&self) -> impl Iterator<Item = &str> {
        self.query
            .iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split('=').next())
    }

    pub(crate) fn origin(&self) -> &Uri {
        &self.origin
    }

    /// The host, without the brackets of an IPv6 address.
    pub(crate) fn host(&self) -> &str {
        self.origin.host().unwrap_or_default().trim_matches(['[', ']'])
    }

    pub(crate) fn host_header(&self) -> &HeaderValue {
        &self.host_header
    }

    pub(crate) fn is_https(&self) -> bool {
        self.origin.scheme_str() == Some("https")
    }

    pub(crate) fn is_anthropics(&self) -> bool {
        self.host() == "api.anthropic.com"
    }

    /// Whether OpenAI or Anthropic itself serves here.
    pub(crate) fn is_vendors_own(&self) -> bool {
        self.is_anthropics() || [OPENAI_HOST, CHATGPT_HOST].contains(&self.host())
    }

    /// Whether the two have the same scheme, host and port. All names for loopback are one host.
    pub(crate) fn has_origin_of(&self, other: &Self) -> bool {
        let port =
            |url: &Self| url.origin.port_u16().unwrap_or(if url.is_https() { 443 } else { 80 });
        let is_usual_loopback =
            |url: &Self| ["localhost", "127.0.0.1", "::1"].contains(&url.host());
        (self.is_https(), port(self)) == (other.is_https(), port(other))
            && (self.host() == other.host() || is_usual_loopback(self) && is_usual_loopback(other))
    }

    pub(crate) fn is_local(&self) -> bool {
        is_local(self.host())
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.host() == "localhost"
            || self.host().parse().is_ok_and(|it: IpAddr| it.is_loopback() || it.is_unspecified())
    }

    /// Where a client's request goes. `None` for a path that could climb out of the base.
    pub(crate) fn resolve(&self, requested: &Uri) -> Option<PathAndQuery> {
        let path = requested.path();
        if !path.starts_with('/') || may_climb(path) {
            return None;
        }
        let (base, rest) = match path.strip_prefix("/v1") {
            // Base URLs for Anthropic's API are written without their version.
            _ if is_messages(path) && !self.path.contains("/v1") => (self.path.as_str(), path),
            Some(rest) if rest.is_empty() || rest.starts_with('/') => (self.path.as_str(), rest),
            _ if self.path == AZURE_PATH && path.starts_with("/openai/") => ("", path),
            _ => (self.path.strip_suffix("/v1").unwrap_or(&self.path), path),
        };
        if self.query.is_none() && path.strip_prefix(base) == Some(rest) {
            return requested.path_and_query().cloned();
        }
        let theirs = requested.query();
        let name = |pair: &str| pair.split('=').next().map(str::to_owned);
        let is_overridden =
            |pair: &&str| theirs.is_some_and(|it| it.split('&').any(|own| name(own) == name(pair)));
        let ours =
            self.query.iter().flat_map(|query| query.split('&')).filter(|it| !is_overridden(it));
        let query = ours.chain(theirs).collect::<Vec<_>>().join("&");
        let separator = if query.is_empty() && theirs.is_none() { "" } else { "?" };
        format!("{base}{rest}{separator}{query}").try_into().ok()
    }

    /// The model that an Azure deployment path names, in the request or in the base.
    pub(crate) fn deployment<'a>(&'a self, requested: &'a str) -> Option<&'a str> {
        deployment(requested).or(deployment(&self.path))
    }
}

pub(super) fn is_messages(path: &str) -> bool {
    path.strip_prefix("/v1/messages").is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether a path has the shape of Ollama's own, such as `/api/tags`.
pub(crate) fn is_ollamas(path: &str) -> bool {
    path.strip_prefix("/api/")
        .is_some_and(|it| !it.trim_end_matches('/').contains('/') || it.starts_with("blobs/"))
}

pub(crate) fn deployment(path: &str) -> Option<&str> {
    // Few paths name a deployment, and searching is far cheaper than splitting.
    const BEFORE: &str = "/deployments/";
    path.contains(BEFORE).then(|| path.split_once(BEFORE)?.1.split('/').next())?
}

/// Servers differ in how often they decode a path and in what separates its segments.
fn may_climb(path: &str) -> bool {
    if !path.contains(['.', '%']) {
        return false;
    }
    let decode = |path: &str| percent_decode_str(path).decode_utf8_lossy().into_owned();
    decode(&decode(path)).split(['/', '\\', ';', '?', '#']).any(|segment| segment.trim() == "..")
}

fn is_local(host: &str) -> bool {
    let host = host.to_lowercase();
    let suffixes = [".local", ".localhost", ".internal", ".lan", ".svc"];
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || !host.contains('.')
        || suffixes.iter().any(|suffix| host.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_as_people_type_them() {
        for (typed, expected) in [
            ("localhost:11434", "http://localhost:11434/v1"),
            (" HTTP://LocalHost:8080/ ", "http://localhost:8080/v1"),
            ("[::1]:8000/v1/", "http://[::1]:8000/v1"),
            ("api.example.com", "https://api.example.com/v1"),
            ("https://example.com/api/v1/chat/completions", "https://example.com/api/v1"),
            ("https://example.com/v1beta/openai/?key=secret", "https://example.com/v1beta/openai"),
        ] {
            assert_eq!(BaseUrl::parse(typed).unwrap().as_str(), expected);
        }
        for wrong in
            ["", "ftp://example.com", "http://me:secret@example.com", "host:port", "a b", "h:99999"]
        {
            assert!(!BaseUrl::parse(wrong).unwrap_err().contains("secret"));
        }
    }

    #[test]
    fn paths_stay_under_the_base() {
        for (base, requested, expected) in [
            ("h", "/v1/models?a=1", Some("/v1/models?a=1")),
            ("h", "/api/tags", Some("/api/tags")),
            ("h", "http://elsewhere/v1/models", Some("/v1/models")),
            ("h/api/v1", "/v1/models", Some("/api/v1/models")),
            ("h/anthropic", "/v1/messages?beta=true", Some("/anthropic/v1/messages?beta=true")),
            ("h/api/v1/messages", "/v1/messages", Some("/api/v1/messages")),
            ("h/api/v1", "/v1x", Some("/api/v1x")),
            ("h/v1beta/openai", "/v1/models", Some("/v1beta/openai/models")),
            ("h/d?api-version=1&b=2", "/v1/x?b=3", Some("/d/x?api-version=1&b=3")),
            ("r.openai.azure.com", "/v1/responses", Some("/openai/v1/responses")),
            ("r.openai.azure.com", "/openai/deployments/d/x", Some("/openai/deployments/d/x")),
            ("h/openai/v1", "/openai/deployments/d/x", Some("/openai/deployments/d/x")),
            ("h/team/v1", "/v1/../../other", None),
            ("h/team/v1", "/v1/%2E%2e%2fother", None),
            ("h/team/v1", "/v1/%252e%252e/other", None),
            ("h/team/v1", "/v1/..;/other", None),
        ] {
            let resolved = BaseUrl::parse(base).unwrap().resolve(&requested.parse().unwrap());
            assert_eq!(resolved.as_ref().map(PathAndQuery::as_str), expected);
        }
    }
}
