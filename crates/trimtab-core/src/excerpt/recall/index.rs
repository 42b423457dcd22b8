//! Splits a message into passages and their terms, once. The index stays with the transcript.

use std::sync::Arc;

use super::passages;
use super::terms::Terms;
use crate::base::hash::{self, join};
use crate::history::{self, source::Source, text::Text};
use crate::types::facts::{Index, IndexedPassage, Retraction};
use crate::types::request::Request;
use crate::types::transcript::{MAX_INDEXED, Role};

const MAX_TEXTS: usize = 256;
/// A retraction opens its message, and takes up to this many bytes.
const BRIEF: usize = 160;

/// The hash of a credential is keyed by the fitter's secret, and so can be the key of further hashes.
pub(super) fn key(request: &Request) -> u64 {
    request.caller.0
}

pub(super) fn of<'a>(request: &'a Request, index: usize, reader: &mut Terms) -> &'a Index {
    let item = &request.transcript[index];
    item.index.get_or_init(|| {
        let (mut all, mut terms, mut left) = (Vec::new(), Vec::new(), MAX_INDEXED);
        for source in Source::prose(request, index).take(MAX_TEXTS) {
            let text = &source.bytes[..source.boundary(left)];
            left = left.saturating_sub(source.bytes.len());
            for range in passages::of(text) {
                let (bytes, quote, first) =
                    (&text[range.clone()], source.quote(range), terms.len() as u32);
                let may_retract =
                    item.role == Role::User && quote.start == 0 && quote.len() <= BRIEF;
                let typed = may_retract.then(|| Text::of(request, &quote)).flatten();
                all.push(IndexedPassage {
                    quote,
                    hash: join(key(request), hash::name(bytes)) as u32,
                    words: reader.add(bytes, &mut terms),
                    terms: first..terms.len() as u32,
                    retraction: typed.map_or(Retraction::None, |it| history::retraction(&it)),
                });
            }
        }
        Arc::new(Index { passages: all.into(), terms: terms.into() })
    })
}
