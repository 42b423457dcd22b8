//! The endpoints that `allowed_endpoints` opens to named clients.

use anyhow::{Result, ensure};

use super::values::Values;

pub(super) const KEY: &str = "allowed_endpoints";

/// A set of endpoints. Each opens all the paths under it.
pub(crate) struct Endpoints(Vec<String>);

impl Endpoints {
    /// The endpoints of all `sources` together. `files`, `/v1/files` and `/v1/files/*` mean the
    /// same.
    pub(super) fn new(sources: [&Values; 2]) -> Result<Self> {
        let mut names = Vec::new();
        for values in sources {
            for written in values.list(KEY) {
                let path = if written == "*" { "*" } else { written.trim_end_matches('*') };
                let name = endpoint(path);
                ensure!(
                    path == "*" || !name.is_empty() && name.split('/').all(is_plain),
                    "{}: expected an endpoint such as files or /v1/batches, or * for all, found {written:?}",
                    values.origin(KEY).unwrap_or(KEY)
                );
                names.push(name.to_owned());
            }
        }
        Ok(Self(names))
    }

    pub(crate) fn opens_all(&self) -> bool {
        self.0.iter().any(|it| it == "*")
    }

    pub(crate) fn opens(&self, endpoint: &str) -> bool {
        let is_under = |name: &String| {
            let (start, rest) = endpoint.split_at_checked(name.len()).unwrap_or_default();
            start.eq_ignore_ascii_case(name) && (rest.is_empty() || rest.starts_with('/'))
        };
        endpoint.split('/').all(is_plain) && self.0.iter().any(is_under)
    }
}

/// A path without the vendor, version and deployment that it opens with: `files/f` of `/openai/v1/files/f`.
pub(crate) fn endpoint(path: &str) -> &str {
    let mut rest = path.strip_prefix('/').unwrap_or(path);
    loop {
        let (first, after) = rest.split_once('/').unwrap_or((rest, ""));
        let is_version = first.strip_prefix('v').is_some_and(|it| it.starts_with(char::is_numeric));
        rest = match after.split_once('/') {
            Some((name, after)) if first == "deployments" && is_plain(name) => after,
            _ if is_version && is_plain(first) => after,
            _ if ["api", "openai", "anthropic"].contains(&first) => after,
            _ => return rest.strip_suffix('/').unwrap_or(rest),
        };
    }
}

/// Whether every server takes this for one segment of a path, and for the same one.
fn is_plain(segment: &str) -> bool {
    !segment.trim_matches('.').is_empty()
        && segment.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.:".contains(&it))
}
