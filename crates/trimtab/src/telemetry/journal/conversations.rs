//! The recent conversations, and the search among them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;

use super::conversation::{Brief, Change, Conversation, Listed, Tally};
use crate::telemetry::Record;

/// At this many, the oldest are evicted down to the two numbers below. One-shot and multi-request
/// conversations are evicted separately, so that the former cannot push out the latter.
const MAX_CONVERSATIONS: usize = 320;
const KEPT_RETURNING: usize = 192;
const KEPT_ONE_SHOTS: usize = 64;
const MAX_WORDS: usize = 8;

#[derive(Default)]
pub(super) struct Conversations {
    by_id: HashMap<u64, Box<Conversation>>,
    /// Those that were saved before the start, and have not come back yet.
    pub(super) resumable: HashMap<u64, Tally>,
    requests: u64,
}

/// Which conversations to list.
#[derive(Default)]
pub(crate) struct Listing {
    /// Words in lower case, which must all match.
    pub(crate) search: String,
    /// A span of time that they must have been active in.
    pub(crate) between_ms: Option<(u64, u64)>,
    /// How many of those with several requests, and how many one-shots.
    pub(crate) most: [usize; 2],
}

impl Listing {
    pub(super) fn includes(&self, conversation: &Conversation) -> bool {
        self.between_ms.is_none_or(|(from, to)| conversation.was_active(from, to))
            && self.search.split_whitespace().take(MAX_WORDS).all(|it| conversation.matches(it))
    }
}

/// The newest conversations that match, and how many match in all.
#[derive(Serialize)]
pub(super) struct SearchResults {
    rows: Vec<Listed>,
    total: usize,
}

impl Conversations {
    pub(super) fn record(&mut self, record: &Record) -> Change {
        if self.by_id.len() >= MAX_CONVERSATIONS {
            self.evict();
        }
        self.requests += 1;
        let id = record.origin.conversation;
        let mut new = || Conversation::new(record, self.resumable.remove(&id).unwrap_or_default());
        let conversation = self.by_id.entry(id).or_insert_with(|| Box::new(new()));
        conversation.newest = self.requests;
        conversation.record(record)
    }

    fn evict(&mut self) {
        let oldest_kept = |has_grown: bool, kept: usize| {
            let alike = self.by_id.values().filter(|it| it.has_grown == has_grown);
            let mut newest = Vec::from_iter(alike.map(|it| Reverse(it.newest)));
            if newest.len() > kept { newest.select_nth_unstable(kept - 1).1.0 } else { 0 }
        };
        let (returning, one_shot) =
            (oldest_kept(true, KEPT_RETURNING), oldest_kept(false, KEPT_ONE_SHOTS));
        self.by_id.retain(|_, it| it.newest >= if it.has_grown { returning } else { one_shot });
    }

    /// Lists the conversations with several requests, and the one-shots.
    pub(super) fn list(&self, listing: &Listing) -> [SearchResults; 2] {
        let mut found: Vec<&Conversation> =
            self.by_id.values().map(Box::as_ref).filter(|it| listing.includes(it)).collect();
        found.sort_unstable_by_key(|it| Reverse(it.newest));
        [(true, listing.most[0]), (false, listing.most[1])].map(|(kind, most)| {
            let alike = found.iter().filter(|it| it.has_grown == kind);
            SearchResults {
                total: alike.clone().count(),
                rows: alike.take(most).map(|it| it.listed()).collect(),
            }
        })
    }

    /// An agent makes small requests on the side, as for a title, which offer no tools and are passed over.
    pub(super) fn newest(&self, session: Option<&str>) -> Option<Brief> {
        let all = || self.by_id.values().map(Box::as_ref).filter(|it| it.is_of(session));
        let has_agent = all().any(|it| it.offers_tools);
        let is_main =
            |it: &&Conversation| !has_agent || it.offers_tools || it.has_grown || it.is_cut();
        all().filter(is_main).max_by_key(|it| it.newest)?.brief(session)
    }

    pub(super) fn newest_session(&self) -> Option<Arc<str>> {
        let sessions = self.by_id.values().filter_map(|it| Some((it.newest, it.session()?)));
        sessions.max().map(|(_, session)| session)
    }

    pub(super) fn get(&self, id: u64) -> Option<&Conversation> {
        self.by_id.get(&id).map(Box::as_ref)
    }
}
