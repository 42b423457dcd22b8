//! Who may use the proxy and the admin port.

use std::net::IpAddr;

use hyper::Method;
use hyper::header::{ACCESS_CONTROL_REQUEST_METHOD, HOST, HeaderMap, HeaderValue, ORIGIN, VIA};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::error::Error;
use crate::net::{BaseUrl, credentials, url};
use crate::settings::{Access, Client};
use crate::upstream::OWN_VIA;

/// `trimtab doctor` sends this, and any trimtab answers it as a loop.
pub(crate) const DOCTOR_VIA: &str = "1.1 trimtab-doctor";

const UNTRUSTED_HOST: Error = Error::Forbidden("Host", "allowed_hosts");

/// Whether a request may be given a key that trimtab holds.
pub(super) enum Admission<'a> {
    /// With the client, if clients have keys.
    Full(Option<&'a Client>),
    /// A browser's preflight, which cannot carry a client key and is answered here.
    Preflight,
}

pub(super) fn admit<'a>(access: &'a Access, request: &Parts) -> Result<Admission<'a>, Error> {
    let hops = request
        .headers
        .get_all(VIA)
        .iter()
        .flat_map(|via| via.as_bytes().split(|&byte| byte == b','));
    if hops
        .map(<[u8]>::trim_ascii)
        .any(|hop| hop == OWN_VIA.as_bytes() || hop == DOCTOR_VIA.as_bytes())
    {
        return Err(Error::Loop);
    }
    if request.method == Method::CONNECT || request.method == Method::TRACE && access.holds_key {
        return Err(Error::Invalid(format!("{} is not relayed", request.method)));
    }
    if access.clients.is_empty() {
        if access.holds_key {
            check_host(access, request)?;
            check_origin(access, &request.headers)?;
        }
        return Ok(Admission::Full(None));
    }
    if request.method == Method::OPTIONS
        && request.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
    {
        return Ok(Admission::Preflight);
    }
    client(access, &request.headers)
        .map(|it| Admission::Full(Some(it)))
        .ok_or(Error::WrongClientKey)
}

/// The client whose key a request presents.
pub(crate) fn client<'a>(access: &'a Access, headers: &HeaderMap) -> Option<&'a Client> {
    access.clients.get(credentials::presented(access.clients.iter().map(|it| &*it.key), headers)?)
}

/// Refuses a name that a web page could have pointed at this machine.
pub(crate) fn check_host(access: &Access, request: &Parts) -> Result<(), Error> {
    if has_trusted_host(access, request, |_| false) { Ok(()) } else { Err(UNTRUSTED_HOST) }
}

/// Ollama on loopback refuses an unknown host name, but cannot once trimtab has replaced `Host`. So
/// trimtab refuses it for Ollama's paths. For paths that other servers share, this returns the
/// `Host` to pass on.
pub(super) fn foreign_host(
    access: &Access,
    request: &Parts,
    upstream: &BaseUrl,
) -> Result<Option<HeaderValue>, Error> {
    let is_private = |host: &str| {
        let top = host.rsplit('.').next().unwrap_or_default();
        top == host
            || ["localhost", "local", "internal"].iter().any(|it| top.eq_ignore_ascii_case(it))
    };
    let is_own = || {
        request.headers.get(HOST).is_some_and(|it| {
            it.as_bytes()
                .strip_prefix(b"127.0.0.1:")
                .is_some_and(|port| port.iter().all(u8::is_ascii_digit))
        })
    };
    if is_own()
        || !upstream.is_loopback()
        || !access.clients.is_empty()
        || has_trusted_host(access, request, is_private)
    {
        return Ok(None);
    }
    let host = request.headers.get(HOST).cloned().or_else(|| request.uri.host()?.try_into().ok());
    if url::is_ollamas(request.uri.path()) { Err(UNTRUSTED_HOST) } else { Ok(host) }
}

fn has_trusted_host(access: &Access, request: &Parts, is_safe: impl Fn(&str) -> bool) -> bool {
    let named = request.headers.get(HOST).map(|host| Authority::try_from(host.as_bytes()).ok());
    let Some(authority) = named.or_else(|| request.uri.authority().cloned().map(Some)) else {
        return true;
    };
    authority.is_some_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost")
            || host.parse::<IpAddr>().is_ok()
            || is_safe(host)
            || is_listed(&access.allowed_hosts, host)
            || is_listed(&access.allowed_hosts, authority.as_str())
    })
}

fn check_origin(access: &Access, headers: &HeaderMap) -> Result<(), Error> {
    // Browsers send no origin when a page embeds a URL, but they do say that it is another site's.
    let is_trusted = match headers.get(ORIGIN).map(HeaderValue::to_str) {
        Some(origin) => origin.is_ok_and(|origin| is_listed(&access.allowed_origins, origin)),
        None => headers.get("sec-fetch-site").is_none_or(|site| site == "none"),
    };
    if is_trusted { Ok(()) } else { Err(Error::Forbidden("Origin", "allowed_origins")) }
}

fn is_listed(list: &[String], name: &str) -> bool {
    list.iter()
        .any(|listed| listed == "*" || listed.trim_end_matches('/').eq_ignore_ascii_case(name))
}
