//! Where requests go, and with which headers.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};

use super::file::UpstreamEntry;
use super::models::Glob;
use super::values::{Keys, Parsed, Values, boolean};
use crate::net::credentials::{API_KEY, is_credential};
use crate::net::{BaseUrl, KeyFilter, Vendor, url};

const DEFAULT: &str = "default";

#[derive(Clone, PartialEq)]
pub(crate) struct UpstreamSettings {
    pub(crate) name: String,
    pub(crate) url: BaseUrl,
    pub(crate) models: Vec<Glob>,
    /// Headers that are set on every request, the key included.
    pub(crate) headers: HeaderMap,
    /// Anything that is added to requests may be a secret.
    pub(crate) holds_key: bool,
    /// That secret stands in for the caller's own.
    pub(crate) replaces_credentials: bool,
    pub(crate) key_filter: KeyFilter,
    pub(crate) ca_file: Option<PathBuf>,
    /// Set where no upstream is named, and each vendor's API goes to a host of its own.
    pub(crate) vendor: Option<Vendor>,
}

/// Resolves the upstreams. The first takes whatever no other's `models` match.
pub(super) fn resolve(
    general: &Values,
    entries: &[UpstreamEntry],
    keys: Keys,
) -> Result<Vec<UpstreamSettings>> {
    let mut upstreams = Vec::new();
    let is_given = general.origin("upstream").is_some();
    if is_given || entries.is_empty() {
        upstreams.push(UpstreamSettings::new(DEFAULT, "upstream", general, &[], keys)?);
    } else if let Some(origin) = general.origin("api_key_env").or(general.origin("api_key_file")) {
        bail!(
            "{origin}: this key is for `upstream`, which is not set; move it under its [upstreams.NAME]"
        );
    }
    for UpstreamEntry { name, values, headers } in entries {
        if is_given && name == DEFAULT {
            bail!("[upstreams.default] and `upstream` are both set; keep one, or rename the table");
        }
        let mut upstream = UpstreamSettings::new(name, "url", values, headers, keys)?;
        upstream.ca_file = upstream.ca_file.or(general.text("ca_file").map(PathBuf::from));
        upstreams.push(upstream);
    }
    upstreams.sort_by_key(|upstream| (upstream.name != DEFAULT, !upstream.models.is_empty()));
    if let Some(idle) = upstreams[1..].iter().find(|upstream| upstream.models.is_empty()) {
        bail!(
            "[upstreams.{}] would get no requests; list its models, as in models = [\"llama*\"]",
            idle.name
        );
    }
    if !is_given && entries.is_empty() {
        upstreams[0].vendor = Some(Vendor::OpenAi);
        for (name, vendor, url) in [
            ("anthropic", Some(Vendor::Anthropic), url::ANTHROPIC),
            ("chatgpt", None, url::CHATGPT),
        ] {
            let url = BaseUrl::parse(url).map_err(anyhow::Error::msg)?;
            upstreams.push(upstreams[0].beside(name, vendor, url));
        }
    }
    for upstream in &mut upstreams {
        upstream.key_filter.forwards_login = general.required("forward_login", boolean)?;
    }
    Ok(upstreams)
}

impl UpstreamSettings {
    /// The vendor whose own host this is, if no upstream was named.
    pub(crate) fn default_vendor(&self) -> Option<Vendor> {
        self.vendor.filter(|_| self.url.is_vendors_own())
    }

    /// Another upstream, which gets no key of this one's.
    pub(crate) fn beside(&self, name: &str, vendor: Option<Vendor>, url: BaseUrl) -> Self {
        Self {
            name: name.to_owned(),
            url,
            models: Vec::new(),
            headers: HeaderMap::new(),
            holds_key: false,
            replaces_credentials: false,
            key_filter: KeyFilter::default(),
            ca_file: self.ca_file.clone(),
            vendor,
        }
    }

    fn new(
        name: &str,
        url_key: &str,
        values: &Values,
        extra: &[(String, String)],
        keys: Keys,
    ) -> Result<Self> {
        let mut headers = HeaderMap::new();
        for (header, value) in extra {
            let wrong =
                || format!("header {header:?} of [upstreams.{name}] is not a valid HTTP header");
            headers.insert(
                HeaderName::try_from(header.trim()).with_context(wrong)?,
                secret(value).ok().with_context(wrong)?,
            );
        }
        let url = values.required(url_key, BaseUrl::parse)?;
        let key = if keys == Keys::Read { key(values, &url)? } else { None };
        let is_secret = |name: &str| {
            ["auth", "key", "token", "secret", "cookie", "sig"]
                .iter()
                .any(|it| name.to_lowercase().contains(it))
        };
        let replaces_credentials = key.is_some() || headers.keys().any(is_credential);
        let holds_key = replaces_credentials
            || headers.keys().map(HeaderName::as_str).chain(url.query_names()).any(is_secret);
        headers.extend(key);
        Ok(Self {
            name: name.to_owned(),
            url,
            models: values.list("models").iter().map(|pattern| Glob::new(pattern)).collect(),
            headers,
            holds_key,
            replaces_credentials,
            key_filter: KeyFilter::default(),
            ca_file: values.text("ca_file").map(PathBuf::from),
            vendor: None,
        })
    }
}

/// The header that carries a key which trimtab holds.
fn key(values: &Values, url: &BaseUrl) -> Result<Option<(HeaderName, HeaderValue)>> {
    let key_header = values.optional("api_key_header", |name| {
        HeaderName::try_from(name).map_err(|it| it.to_string())
    })?;
    let key_header =
        key_header.unwrap_or(if url.is_anthropics() { API_KEY } else { AUTHORIZATION });
    let scheme = if key_header == AUTHORIZATION { "Bearer " } else { "" };
    let key = values.secret("api_key_env", "api_key_file")?;
    let value =
        key.map(|key| secret(&format!("{scheme}{key}"))).transpose().map_err(anyhow::Error::msg)?;
    Ok(value.map(|value| (key_header, value)))
}

fn secret(text: &str) -> Parsed<HeaderValue> {
    let mut value =
        HeaderValue::from_str(text.trim()).map_err(|_| "the key must be a single line")?;
    value.set_sensitive(true);
    Ok(value)
}
