//! What both sides of the proxy need: URLs, credentials, TLS and the ways that a connection fails.

pub(crate) mod credentials;
mod failure;
mod key_filter;
pub(crate) mod login;
mod self_signed;
pub(crate) mod tls;
pub(crate) mod url;
mod vendor;

pub(crate) use failure::{BoxError, Failure};
pub(crate) use key_filter::KeyFilter;
pub(crate) use login::Login;
pub(crate) use url::BaseUrl;
pub(crate) use vendor::{ANTHROPIC_VERSION, Vendor};
