//! What the user said in the turns that are dropped. What was typed comes before what was pasted.

use crate::base::escape;
use crate::excerpt::{Source, scan};
use crate::types::addition::{Piece, Style};
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::{Role, TextKind};

/// About the most that is noted of one message.
pub(super) const MAX_TOKENS: f64 = 300.0;
/// A text of more characters is taken for pasted, and only its ends are noted.
const MAX_TYPED: usize = 1_200;
const PASTED_START: usize = 360;
const PASTED_END: usize = 160;
/// Beside notes of work, pasted text gets this share of the room at most.
const PASTED_SHARE: f64 = 0.15;
const MAX_TEXTS: usize = 4_096;
/// What the marker before a piece takes.
const MARKER_BYTES: usize = 8;

/// Newest first.
pub(super) struct Said {
    typed: Vec<Piece>,
    pasted: Vec<[Piece; 2]>,
}

impl Said {
    pub(super) fn of(request: &Request, fates: &[Fate]) -> Self {
        let transcript = &request.transcript;
        let texts = |is_lost: bool| {
            let is_wanted = move |&at: &usize| {
                (fates[at] == Fate::Dropped) == is_lost
                    && transcript[transcript.lead() + at].role == Role::User
            };
            let sources = (0..fates.len())
                .rev()
                .filter(is_wanted)
                .flat_map(|at| Source::all(request, at).rev());
            sources.filter(|it| it.kind == TextKind::Prose).take(MAX_TEXTS)
        };
        let mut seen: foldhash::HashSet<_> =
            texts(false).map(|it| it.bytes).filter(|it| it.len() < MAX_TYPED).collect();
        let mut said = Self { typed: Vec::new(), pasted: Vec::new() };
        for source in texts(true) {
            let whole = scan::trimmed(source.bytes, 0..source.bytes.len());
            let text = &source.bytes[whole.clone()];
            let boundary = |offset| escape::floor_boundary(source.bytes, offset);
            let piece = |range| source.piece(range, Style::Passage);
            if text.is_empty() || text.len() < MAX_TYPED && !seen.insert(source.bytes) {
                continue;
            }
            if !scan::is_markup(text) && escape::characters(text).nth(MAX_TYPED).is_none() {
                said.typed.push(piece(whole));
            } else {
                let start = boundary(whole.start + PASTED_START).min(whole.end);
                let end = boundary(whole.end.saturating_sub(PASTED_END)).max(start);
                said.pasted.push([piece(whole.start..start), piece(end..whole.end)]);
            }
        }
        said
    }

    pub(super) fn choose(&self, bytes: usize, is_beside_work: bool) -> Vec<Piece> {
        let mut chosen = Vec::new();
        let mut take = |pieces: &[Piece], left: &mut usize| {
            if let Some(rest) =
                left.checked_sub(pieces.iter().map(|it| it.len() + MARKER_BYTES).sum())
            {
                chosen.extend(pieces.iter().filter(|it| it.len() > 0));
                *left = rest;
            }
        };
        let mut left = bytes;
        self.typed.iter().for_each(|piece| take(std::slice::from_ref(piece), &mut left));
        if is_beside_work {
            left = left.min((PASTED_SHARE * bytes as f64) as usize);
        }
        self.pasted.iter().for_each(|ends| take(ends, &mut left));
        chosen.sort_unstable();
        crate::excerpt::join_neighbours(chosen)
    }
}
