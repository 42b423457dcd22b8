//! Which of a caller's credentials may reach an upstream.

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::credentials::{bare_key, is_credential};
use super::login::{CHATGPT_ACCOUNT, Login};
use super::{BaseUrl, Vendor};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct KeyFilter {
    /// Logins pass, even to a host that did not issue them.
    pub(crate) forwards_login: bool,
    /// If set, no other key passes. `trimtab run` lists the keys that were given for its upstream,
    /// so that one which the agent finds in some file of its own cannot leak.
    pub(crate) allowed: Option<Vec<String>>,
    /// Headers that the agent's files add for its own server, and that may hold a secret.
    pub(crate) withheld_headers: Vec<String>,
    /// For each API, what is sent in place of a credential that was withheld.
    pub(crate) substitutes: Vec<(Vendor, HeaderName, HeaderValue)>,
}

impl KeyFilter {
    /// Removes what `upstream` must not get from a request to `api`. Returns a login that it removed.
    pub(crate) fn apply(
        &self,
        headers: &mut HeaderMap,
        api: Vendor,
        upstream: &BaseUrl,
    ) -> Option<Login> {
        let login = Login::of_request(headers);
        // Whoever serves on loopback has set up both ends, unless `run` did that for them.
        let is_own_machine = upstream.is_loopback() && self.allowed.is_none();
        let withheld_login = login.filter(|login| {
            !self.forwards_login && !is_own_machine && !login.is_issued_by(upstream)
        });
        let is_withheld = |name: &HeaderName, value: &HeaderValue| match &self.allowed {
            _ if name == AUTHORIZATION && login.is_some() => withheld_login.is_some(),
            Some(allowed) => !allowed.iter().any(|key| key.as_bytes() == bare_key(value)),
            None => false,
        };
        let withheld: Vec<HeaderName> = (headers.iter())
            .filter(|(name, value)| is_credential(name) && is_withheld(name, value))
            .map(|(name, _)| name.clone())
            .collect();
        let names = withheld.iter().map(HeaderName::as_str);
        for name in names.chain(self.withheld_headers.iter().map(String::as_str)) {
            headers.remove(name);
        }
        if withheld_login.is_some() {
            headers.remove(CHATGPT_ACCOUNT);
        }
        if !withheld.is_empty() && !headers.keys().any(is_credential) {
            let substitute = self.substitutes.iter().find(|(vendor, ..)| *vendor == api);
            headers.extend(substitute.map(|(_, name, value)| (name.clone(), value.clone())));
        }
        withheld_login
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_meant_for_the_upstream_passes() {
        const LOGIN: &str = "Bearer sk-ant-oat01-a";
        let any = KeyFilter::default();
        let trusting = KeyFilter { forwards_login: true, ..any.clone() };
        let listing = KeyFilter { allowed: Some(vec!["given".into()]), ..any.clone() };
        let given = (Vendor::Anthropic, AUTHORIZATION, HeaderValue::from_static("Bearer given"));
        let replacing = KeyFilter { substitutes: vec![given], ..listing.clone() };
        for (filter, upstream, sent, arrives) in [
            (&any, "api.anthropic.com", LOGIN, Some(LOGIN)),
            (&any, "api.anthropic.com.example.com", LOGIN, None),
            (&any, "10.0.0.5:4000", LOGIN, None),
            (&any, "localhost:4000", LOGIN, Some(LOGIN)),
            (&any, "example.com", "Bearer key", Some("Bearer key")),
            (&trusting, "example.com", LOGIN, Some(LOGIN)),
            (&listing, "localhost:4000", LOGIN, None),
            (&listing, "example.com", "Bearer given", Some("Bearer given")),
            (&listing, "example.com", "Bearer stored", None),
            (&replacing, "example.com", "Bearer stored", Some("Bearer given")),
            (&replacing, "example.com", LOGIN, Some("Bearer given")),
        ] {
            let mut headers = HeaderMap::from_iter([(AUTHORIZATION, sent.parse().unwrap())]);
            filter.apply(&mut headers, Vendor::Anthropic, &BaseUrl::parse(upstream).unwrap());
            let left = headers.get(AUTHORIZATION).map(|it| it.to_str().unwrap());
            assert_eq!(left, arrives, "{sent} to {upstream}");
        }
    }
}
