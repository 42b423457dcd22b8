//! Notes of old steps: a ledger of calls, and under each the lines and names most likely to be needed.

use super::index::Index;
use super::rank::{Ranks, log};
use crate::types::addition::{Piece, Style};
use crate::types::plan::Fate;
use crate::types::request::Request;

/// Of the room, what the ledger may take, and what it and the lines together. Names get the rest.
const LEDGER_SHARE: f64 = 0.12;
const LINES_SHARE: f64 = 0.46;
/// What the marker before a piece takes, in bytes.
const MARKER_BYTES: usize = 3;

pub(super) struct Work<'a> {
    index: Index<'a>,
    /// The candidates, those with the most use for their length first.
    lines: Vec<u32>,
    names: Vec<u32>,
}

/// What has been chosen so far.
struct Choice<'a> {
    index: &'a Index<'a>,
    /// Each piece with its group.
    pieces: Vec<(u32, Piece)>,
    has_heading: Vec<bool>,
    has_name: Vec<bool>,
    bytes: usize,
}

impl<'a> Work<'a> {
    pub(super) fn of(request: &'a Request, fates: &[Fate]) -> Self {
        let index = Index::of(request, fates);
        let ranks = Ranks::of(&index);
        let per_byte = |odds: f32, piece: &Piece| odds - log((piece.len() + MARKER_BYTES) as u32);
        let lines = index.lines.iter().enumerate().filter(|(_, line)| line.copies > 0);
        let lines = best_first(lines.map(|(at, line)| (per_byte(ranks.line(at), &line.piece), at)));
        let names = index.names.iter().enumerate().filter(|(_, name)| !name.is_kept);
        let names = names.filter_map(|(at, name)| {
            name.place.map(|(piece, line)| (per_byte(ranks.name(at, line as usize), &piece), at))
        });
        let names = best_first(names);
        Self { index, lines, names }
    }

    pub(super) fn choose(&self, bytes: usize) -> Vec<Piece> {
        let (index, share) = (&self.index, |share: f64| (share * bytes as f64) as usize);
        let mut choice = Choice {
            index,
            pieces: Vec::new(),
            has_heading: vec![false; index.groups.len()],
            has_name: vec![false; index.names.len()],
            bytes: 0,
        };
        let ledger = || (0..).zip(&index.groups).filter(|(_, it)| it.is_unseen).map(|(at, _)| at);
        ledger().for_each(|group| _ = choice.take(group, None, share(LEDGER_SHARE)));
        let taken = choice.take_lines(&self.lines, share(LINES_SHARE));
        for &name in &self.names {
            if let Some((piece, line)) =
                index.names[name as usize].place.filter(|_| !choice.has_name[name as usize])
                && !choice.take(index.lines[line as usize].group, Some(piece), bytes)
                && choice.bytes + piece.len() > bytes
            {
                break;
            }
        }
        // What one part leaves goes to the others.
        ledger().for_each(|group| _ = choice.take(group, None, bytes));
        choice.take_lines(&self.lines[taken..], bytes);
        choice.in_order()
    }
}

impl Choice<'_> {
    /// Takes a piece with its group's heading, if they fit within `limit` bytes in all.
    fn take(&mut self, group: u32, piece: Option<Piece>, limit: usize) -> bool {
        let (index, at) = (self.index, group as usize);
        let heading = if self.has_heading[at] { &[][..] } else { &index.groups[at].heading };
        let cost: usize = heading.iter().chain(&piece).map(|it| it.len() + MARKER_BYTES).sum();
        if self.bytes + cost > limit {
            return false;
        }
        self.pieces.extend(heading.iter().chain(&piece).map(|&piece| (group, piece)));
        index.names_in(&index.groups[at].names).for_each(|name| self.has_name[name] = true);
        (self.has_heading[at], self.bytes) = (true, self.bytes + cost);
        true
    }

    /// Returns how many of them it has gone through.
    fn take_lines(&mut self, lines: &[u32], limit: usize) -> usize {
        let index = self.index;
        let take = |line: &super::index::Line| {
            // A heading may already quote it.
            let heading = index.groups[line.group as usize].heading.last();
            let is_quoted = heading.is_some_and(|it| {
                (it.item, it.text) == (line.piece.item, line.piece.text) && line.piece.end <= it.end
            });
            let is_taken = self.take(line.group, (!is_quoted).then_some(line.piece), limit);
            index
                .names_in(&line.names)
                .filter(|_| is_taken)
                .for_each(|name| self.has_name[name] = true);
            is_taken
        };
        lines
            .iter()
            .map(|&at| &index.lines[at as usize])
            .map(take)
            .take_while(|&is_taken| is_taken)
            .count()
    }

    /// Oldest group first; in each its heading, its lines as they stood, and then its names.
    fn in_order(mut self) -> Vec<Piece> {
        self.pieces
            .sort_unstable_by_key(|&(group, piece)| (std::cmp::Reverse(group), piece.style, piece));
        const {
            assert!(
                (Style::Tool as u8) < Style::Line as u8 && (Style::Line as u8) < Style::Name as u8
            )
        };
        self.pieces.into_iter().map(|(_, piece)| piece).collect()
    }
}

fn best_first(scored: impl Iterator<Item = (f32, usize)>) -> Vec<u32> {
    let mut scored: Vec<(f32, usize)> = scored.collect();
    scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    scored.into_iter().map(|(_, at)| at as u32).collect()
}
