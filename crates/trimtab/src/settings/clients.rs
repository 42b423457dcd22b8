//! The keys that clients present: those of `client_keys`, and those that `[clients.NAME]` names.

use std::num::NonZeroU32;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::endpoints::{self, Endpoints};
use super::values::{self, Keys, Values};

pub(super) const KEYS: &[&str] = &["key_env", "key_file", "max_prompt_tokens", endpoints::KEY];
/// The most named clients, since each name is a label of some metrics.
pub(crate) const MAX_NAMED_CLIENTS: usize = 256;
const MAX_NAME: usize = 64;
/// Metrics use these for requests without a name.
const RESERVED: [&str; 2] = ["none", "other"];

pub(crate) struct Client {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) key: String,
    pub(crate) cap: Option<NonZeroU32>,
    /// What is open to a named client besides the endpoints that store nothing. Others reach all.
    pub(crate) endpoints: Option<Endpoints>,
}

/// The named ones come first, so a key that is also among `client_keys` has its name and its cap.
pub(super) fn resolve(
    general: &Values,
    entries: &[(String, Values)],
    keys: Keys,
) -> Result<Vec<Client>> {
    ensure!(
        entries.len() <= MAX_NAMED_CLIENTS,
        "there are more than {MAX_NAMED_CLIENTS} [clients] tables"
    );
    let mut clients = Vec::<Client>::new();
    for (name, values) in entries {
        let place = format!("[clients.{name:?}]");
        ensure!(
            (1..=MAX_NAME).contains(&name.len())
                && !name.contains(char::is_control)
                && !RESERVED.contains(&name.as_str()),
            "{place}: a name has 1 to {MAX_NAME} bytes and no control characters, and is not \"none\" or \"other\""
        );
        let cap = values.optional("max_prompt_tokens", values::tokens)?;
        let endpoints = Some(Endpoints::new([general, values])?);
        if keys == Keys::Read {
            let key = values
                .secret("key_env", "key_file")?
                .with_context(|| format!("{place} has no key_env or key_file"))?;
            let twin = clients.iter().find(|it| it.key == key).and_then(|it| it.name.as_ref());
            ensure!(
                twin.is_none(),
                "{place} has the same key as [clients.{:?}]",
                twin.map_or("", |it| it)
            );
            clients.push(Client { name: Some(name.as_str().into()), key, cap, endpoints });
        }
    }
    clients.extend(general.list("client_keys").into_iter().map(|key| Client {
        name: None,
        key,
        cap: None,
        endpoints: None,
    }));
    Ok(clients)
}
