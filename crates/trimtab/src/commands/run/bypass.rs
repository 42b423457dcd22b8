//! The rule for settings that may lead an agent's requests round the proxy.
//!
//! Agents gain routes faster than trimtab can learn how they rank. So such a setting is not
//! interpreted: with a named upstream it is switched off, and otherwise `run` stops.

use anyhow::{Result, bail};
use serde_json::Value;
use wildmatch::WildMatch;

use super::files::members;
use super::invocation::Variables;

/// How the names of keys that choose a route usually end.
const ROUTE_KEYS: &[&str] = &["*url", "*base", "*endpoint", "*gateway", "*provider", "*socket"];

/// A setting that may lead round the proxy. Each variant describes it so that a user can find it.
pub(super) enum Bypass {
    /// The agent can be told to ignore it.
    Avoidable(String),
    /// Nothing that trimtab can set outranks it.
    Fixed(String),
}

/// An agent's variables that choose a route. A `*` stands for any text, so that a variable which
/// a later release adds is caught too.
pub(super) struct RouteVariables {
    pub(super) patterns: &'static [&'static str],
    /// Variables that match, but that trimtab follows or knows to be harmless.
    pub(super) known: &'static [&'static str],
}

/// Fails unless each of the `agent`'s bypasses will be switched off. Returns those, in words.
pub(super) fn judge(agent: &str, bypasses: Vec<Bypass>, has_upstream: bool) -> Result<Vec<String>> {
    let judge = |bypass| match bypass {
        Bypass::Avoidable(setting) if has_upstream => Ok(setting),
        Bypass::Avoidable(setting) => bail!(
            "it is not clear that {agent}'s requests would come through trimtab, because of \
             {setting}; change that, or pass --upstream URL to send them all there"
        ),
        Bypass::Fixed(setting) => bail!(
            "{agent}'s requests may go round trimtab because of {setting}, which trimtab cannot \
             switch off; remove that, or run {agent} alone"
        ),
    };
    bypasses.into_iter().map(judge).collect()
}

/// The keys of `object` that seem to choose a route and are not among the `known`.
pub(super) fn unknown_keys<'a>(object: &'a Value, known: &[&str]) -> Vec<&'a str> {
    let set = members(object).filter(|(_, value)| !value.is_null()).map(|(key, _)| key);
    set.filter(|key| is_route_key(key) && !matches_any(known, key)).collect()
}

pub(super) fn is_route_key(key: &str) -> bool {
    matches_any(ROUTE_KEYS, key)
}

impl RouteVariables {
    /// The names of the variables that are switched on and not known, in order.
    pub(super) fn unknown(&self, variables: &Variables) -> Vec<String> {
        let is_unknown =
            |name: &&str| matches_any(self.patterns, name) && !matches_any(self.known, name);
        let names = variables.iter().map(|(name, _)| name).filter(is_unknown);
        let mut on = Vec::from_iter(names.filter(|it| variables.is_on(it)).map(str::to_owned));
        on.sort();
        on
    }
}

fn matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
}
