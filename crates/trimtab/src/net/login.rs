//! The token of a subscription, as opposed to an API key.
//!
//! A user picks an API key for the server that they name. A login is picked up by the agent, which
//! sends it to whatever base URL it is given, and it opens the user's whole account.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName};

use super::credentials::bare_key;
use super::url::{BaseUrl, CHATGPT_HOST, OPENAI_HOST};

/// Codex sends this header with a ChatGPT login, and never with an API key.
pub(crate) const CHATGPT_ACCOUNT: HeaderName = HeaderName::from_static("chatgpt-account-id");
const CHATGPT_CLAIM: &str = "https://api.openai.com/auth";

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Login {
    ChatGpt,
    Claude,
}

impl Login {
    pub(crate) fn of_request(headers: &HeaderMap) -> Option<Self> {
        let token = std::str::from_utf8(bare_key(headers.get(AUTHORIZATION)?)).ok()?;
        let has_account = headers.contains_key(CHATGPT_ACCOUNT) && !token.starts_with("sk-");
        Self::of_token(token).or(has_account.then_some(Self::ChatGpt))
    }

    pub(crate) fn of_token(token: &str) -> Option<Self> {
        if token.starts_with("sk-ant-oat") {
            return Some(Self::Claude);
        }
        // Other services issue JSON Web Tokens too, so the claims must show whose this one is.
        let claims = URL_SAFE_NO_PAD.decode(token.strip_prefix("eyJ")?.split('.').nth(1)?).ok()?;
        let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
        claims.get(CHATGPT_CLAIM).map(|_| Self::ChatGpt)
    }

    /// Whether `url` is the host that takes this login.
    pub(crate) fn works_at(self, url: &BaseUrl) -> bool {
        match self {
            Self::ChatGpt => url.host() == CHATGPT_HOST,
            Self::Claude => url.is_anthropics(),
        }
    }

    /// Whether `url` belongs to the company that issued this login.
    pub(crate) fn is_issued_by(self, url: &BaseUrl) -> bool {
        self.works_at(url) || self == Self::ChatGpt && url.host() == OPENAI_HOST
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ChatGpt => "ChatGPT login",
            Self::Claude => "Claude login",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_told_from_a_key_and_from_other_tokens() {
        let jwt = |claims: &str| format!("Bearer eyJh.{}.x", URL_SAFE_NO_PAD.encode(claims));
        for (token, has_account, expected) in [
            ("Bearer sk-ant-oat01-a".to_owned(), false, Some(Login::Claude)),
            ("Bearer sk-ant-api03-a".to_owned(), false, None),
            (jwt(r#"{"https://api.openai.com/auth":{}}"#), false, Some(Login::ChatGpt)),
            (jwt(r#"{"aud":"https://cognitiveservices.azure.com"}"#), false, None),
            ("bearer opaque".to_owned(), true, Some(Login::ChatGpt)),
            ("Bearer sk-proj-a".to_owned(), true, None),
        ] {
            let mut headers = HeaderMap::from_iter([(AUTHORIZATION, token.parse().unwrap())]);
            headers.extend(has_account.then(|| (CHATGPT_ACCOUNT, "a".parse().unwrap())));
            assert_eq!(Login::of_request(&headers), expected, "{token}");
        }
    }
}
