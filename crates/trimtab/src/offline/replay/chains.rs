//! Finds the requests in a file that belong to one conversation, by the identity that the proxy uses.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use trimtab_core::{Caller, Fitter, Format};

use crate::offline::is_reply;
use crate::offline::saved::{self, Document};

pub(super) struct Chain<'a> {
    /// Its newest request, which holds all the others.
    pub(super) document: &'a Document,
    /// All its requests, if the file is a log of those. Otherwise one was made before each reply.
    pub(super) requests: Option<Vec<Logged>>,
}

pub(super) struct Logged {
    pub(super) messages: usize,
    /// Stands for its system prompt. Where that changes, nothing is found in the cache.
    pub(super) system: u64,
}

/// Claude Code opens its system prompt with a line that can change, and that its provider passes over.
const UNCACHED_LINE: &str = "x-anthropic-billing-header";

pub(super) type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// The elements of a body's list.
pub(super) fn messages_of(format: Format, body: &[u8]) -> serde_json::Result<Vec<&str>> {
    let fields: Fields = serde_json::from_slice(body)?;
    let list = fields.get(format.list()).map_or("[]", |list| list.get());
    let list: Vec<&RawValue> =
        if list.starts_with('[') { serde_json::from_str(list)? } else { Vec::new() };
    Ok(list.into_iter().map(RawValue::get).collect())
}

pub(super) fn of(documents: &[Document]) -> Result<Vec<Chain<'_>>> {
    let (fitter, mut chains) = (Fitter::new(0), Vec::<(&Document, Vec<Logged>)>::new());
    // Two conversations can open alike, so several may wait under one identity.
    let mut waiting = HashMap::<(&str, Option<String>, u64), Vec<usize>>::new();
    let mut requests = Vec::new();
    for document in documents {
        let messages = messages_of(document.format, &document.body)
            .with_context(|| format!("line {}", document.line))?;
        let has_reply =
            messages.iter().any(|json| saved::parse(json).is_some_and(|it| is_reply(&it)));
        // A single prompt, or a text to embed, is no conversation.
        requests.extend((!messages.is_empty()).then_some((messages.len(), has_reply, document)));
    }
    // A log need not be in order.
    requests.sort_by_key(|&(length, ..)| length);
    for &(length, has_reply, document) in &requests {
        let place = || format!("line {}", document.line);
        let request = fitter
            .read(document.format, Caller::default(), document.body.clone())
            .with_context(place)?;
        let key =
            |identity| (document.format.label(), request.model().map(str::to_owned), identity);
        let mut earlier =
            request.earlier_identities().take_while(|_| has_reply && document.is_request);
        let at = earlier
            .find_map(|identity| waiting.get_mut(&key(identity))?.pop())
            .unwrap_or(chains.len());
        chains.extend((at == chains.len()).then(|| (document, Vec::new())));
        chains[at].0 = document;
        let is_passed_over =
            str::from_utf8(&document.body).is_ok_and(|it| it.contains(UNCACHED_LINE));
        chains[at].1.push(Logged {
            messages: length,
            system: if is_passed_over { 0 } else { request.system_hash() },
        });
        waiting
            .entry(key(request.identity()))
            .or_default()
            .extend(document.is_request.then_some(at));
    }
    let is_log = 2 * chains.len() <= requests.len();
    chains.sort_by_key(|(document, _)| documents.element_offset(document));
    Ok(chains
        .into_iter()
        .map(|(document, requests)| Chain { document, requests: is_log.then_some(requests) })
        .collect())
}
