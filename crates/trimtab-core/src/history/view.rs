//! Consecutive lines that the model has seen, and what an edit makes of them.

use std::borrow::Cow;
use std::ops::Range;

use super::text::Text;
use crate::types::facts::{Action, File};

/// Text of fewer bytes, such as a closing brace, stands in too many places to tell where an edit was.
const TELLING: usize = 16;
/// Tools that number lines cut those of this many bytes short, some without a word.
const LONG_LINE: usize = 2_000;

pub(crate) struct View<'a> {
    pub(crate) origin: Origin<'a>,
    pub(crate) lines: Vec<Line>,
    /// The number in its file of the first line, while that is known.
    pub(crate) first: Option<u32>,
    pub(crate) is_whole: bool,
    /// The index of the result in whose step it was last read or edited.
    pub(crate) used: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    File(&'a File),
    Output(&'a Action),
}

/// A line that an edit has put together has several parts. One that is no longer known has none.
#[derive(Clone, Default)]
pub(crate) struct Line {
    pub(crate) parts: Vec<Text>,
    /// In its source it follows a number.
    pub(crate) is_numbered: bool,
    /// The index of the result in whose step it was edited or read again.
    pub(crate) used: Option<usize>,
}

/// Lines that an edit replaces, and those that it puts there.
pub(super) struct Splice {
    pub(super) old: Vec<Text>,
    pub(super) new: Vec<Text>,
    /// The first and the last of them may be only parts of lines.
    pub(super) has_loose_ends: bool,
    /// It may be made in several places.
    pub(super) is_all: bool,
}

impl Line {
    pub(super) fn new(text: Text, is_numbered: bool) -> Self {
        Self {
            parts: Vec::from_iter(Some(text).filter(|it| !is_numbered || it.len() < LONG_LINE)),
            is_numbered,
            used: None,
        }
    }

    pub(crate) fn is_gap(&self) -> bool {
        self.parts.is_empty()
    }

    /// Whether the `next` line comes right after it in the same source, so that one quote can hold both.
    pub(crate) fn is_followed_by(&self, next: &Self) -> bool {
        let ([own], [others]) = (&self.parts[..], &next.parts[..]) else { return false };
        let prefix =
            own.gap_to(others).and_then(|it| it.strip_prefix('\n')).filter(|it| !it.contains('\n'));
        self.is_numbered == next.is_numbered
            && prefix.is_some_and(|it| it.is_empty() != next.is_numbered)
    }

    pub(super) fn text(&self) -> Cow<'_, str> {
        match &self.parts[..] {
            [only] => Cow::Borrowed(only),
            parts => parts.iter().map(|it| &**it).collect::<String>().into(),
        }
    }

    fn slice(&self, range: Range<usize>) -> impl Iterator<Item = Text> {
        let starts =
            self.parts.iter().scan(0, |end, it| Some(std::mem::replace(end, *end + it.len())));
        let within = move |(part, start): (&Text, usize)| {
            part.slice(range.start.saturating_sub(start)..range.end.saturating_sub(start))
        };
        self.parts.iter().zip(starts).map(within).filter(|it| !it.is_empty())
    }
}

impl View<'_> {
    /// Where these lines may stand, whatever their indents. Where the view or its known lines end, a
    /// part of them is enough. The flag tells that all of them are there.
    pub(super) fn places_of(
        &self,
        lines: &[Text],
        has_loose_ends: bool,
    ) -> Vec<(Range<usize>, bool)> {
        let texts = Vec::from_iter(self.lines.iter().map(Line::text));
        let fits = |at: usize, own: usize| {
            let (text, wanted) = (texts[at].trim(), lines[own].trim());
            match (has_loose_ends && own == 0, has_loose_ends && own + 1 == lines.len()) {
                (true, true) => text.contains(wanted),
                (true, false) => text.ends_with(wanted),
                (false, true) => text.starts_with(wanted),
                (false, false) => text == wanted,
            }
        };
        // A gap stands for any number of lines, so each run between gaps is searched by itself.
        let (mut places, mut start) = (Vec::new(), 0);
        for run in self.lines.split(Line::is_gap) {
            for end in (start + 1..start + run.len() + lines.len()).filter(|_| !run.is_empty()) {
                let range = end.saturating_sub(lines.len()).max(start)..end.min(start + run.len());
                if range.clone().all(|at| fits(at, at + lines.len() - end)) {
                    places.push((range.clone(), range.len() == lines.len()));
                }
            }
            start += run.len() + 1;
        }
        places
    }

    /// Makes the edit, if there is no doubt where. Returns whether it did.
    pub(super) fn splice(&mut self, splice: &Splice, index: usize) -> bool {
        let Splice { old, new, has_loose_ends, is_all } = splice;
        let places = self.places_of(old, *has_loose_ends);
        let [(range, _)] = &Vec::from_iter(places.into_iter().filter(|it| it.1))[..] else {
            return false;
        };
        let (found, wanted) = (
            join(self.lines[range.clone()].iter().map(Line::text)),
            join(old.iter().map(|it| Cow::Borrowed(&**it))),
        );
        // Tools differ on whether a deleted line leaves its break behind.
        let is_deletion = *has_loose_ends && matches!(&new[..], [only] if only.is_empty());
        // A patch goes to the first place that matches, which may lie outside the view.
        let mut telling = old.iter().map(|it| it.trim()).filter(|it| it.len() >= TELLING);
        let is_unique = if *has_loose_ends {
            wanted.trim().len() >= TELLING
        } else {
            telling.next().is_some_and(|first| telling.any(|it| it != first))
        };
        let is_sure = !is_all && !is_deletion && (self.is_whole || is_unique);
        let is_exact =
            if *has_loose_ends { found.matches(&wanted).count() == 1 } else { found == wanted };
        let Some(start) = found.find(&wanted).filter(|_| is_sure && is_exact) else { return false };

        let mut lines = Vec::from_iter(new.iter().map(|it| Line {
            used: Some(index),
            parts: vec![it.clone()],
            is_numbered: false,
        }));
        let (first, last) = (&self.lines[range.start], &self.lines[range.end - 1]);
        let after = last.text().len().saturating_sub(found.len() - start - wanted.len());
        if let Some(line) = lines.first_mut() {
            line.parts.splice(0..0, first.slice(0..start));
        }
        if let Some(line) = lines.last_mut() {
            line.parts.extend(last.slice(after..usize::MAX));
        }
        self.lines.splice(range.clone(), lines);
        self.used = index;
        true
    }

    /// Forgets every line that the edit may have changed or moved apart.
    pub(super) fn blank(&mut self, splice: &Splice, index: usize) {
        let places = self.places_of(&splice.old, splice.has_loose_ends);
        let is_located = places.iter().any(|it| it.1) && !splice.is_all;
        for (range, is_all_there) in places {
            self.lines[range].fill(Line { used: is_all_there.then_some(index), ..Line::default() });
            self.used = if is_all_there { index } else { self.used };
        }
        // A tool may have matched loosely, and in a command's output the lines may have prefixes.
        let least =
            if matches!(self.origin, Origin::File(_)) && !self.is_whole { TELLING } else { 1 };
        let is_removed = |old: &&str| {
            old.len() >= least
                && old.contains(char::is_alphanumeric)
                && !splice.new.iter().any(|it| it.trim() == *old)
        };
        let removed = Vec::from_iter(
            splice.old.iter().map(|it| it.trim()).filter(|_| !is_located).filter(is_removed),
        );
        for line in &mut self.lines {
            if removed.iter().any(|it| line.text().contains(it)) {
                *line = Line::default();
            }
        }
        (self.first, self.is_whole) = (None, false);
    }
}

fn join<'a>(lines: impl Iterator<Item = Cow<'a, str>>) -> String {
    Vec::from_iter(lines).join("\n")
}
