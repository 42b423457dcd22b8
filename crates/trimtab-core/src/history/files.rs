//! A forward pass over the steps: what is known of each file's text after the last of them.
//!
//! Leaving lines out costs the model one read. Showing wrong ones costs its trust in all the notes. So
//! whatever a step may have changed, and cannot be followed exactly, is forgotten.

use std::ops::Range;

use foldhash::HashMap;

use super::conventions::Sign;
use super::text::{Text, numbered};
use super::view::{Line, Origin, Splice, View};
use super::{edits, facts, path};
use crate::types::facts::{
    Action, Base, Change, Edit, File, Job, Kind, Listing, Outcome, Output, Replacement, Speaker,
};
use crate::types::position::Quote;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// These bound the time and the memory of a pass. A longer text is not followed, and older views are forgotten.
const MAX_BYTES: usize = 256 << 10;
const MAX_VIEWS: usize = 128;
const MAX_COMPARISONS: usize = 50_000_000;

/// How the steps stand to the place where the views are shown.
pub(crate) struct Scope<'a> {
    /// The first item whose text is wanted.
    pub(crate) from: usize,
    /// The item in which the views are shown. The model reads of later edits only after them, so
    /// those leave gaps.
    pub(crate) host: usize,
    /// Whether the model is sent this result itself, which then needs no view.
    pub(crate) is_sent: &'a dyn Fn(usize) -> bool,
}

struct Pass<'a, 'b> {
    request: &'a Request,
    scope: &'b Scope<'b>,
    working_folder: Option<File>,
    views: Vec<View<'a>>,
    /// What each job that was started may change, for as long as it runs.
    jobs: HashMap<Job, &'a [Change]>,
    /// A shell that lasts between calls has left the working folder.
    has_moved: bool,
    comparisons: usize,
}

/// What was read or written, and is still true after the request's last step. The oldest is first.
pub(crate) fn views<'a>(request: &'a Request, scope: &Scope) -> Vec<View<'a>> {
    let transcript = &request.transcript;
    let (working_folder, jobs) = (path::working_folder(request), HashMap::default());
    let mut pass = Pass {
        request,
        scope,
        working_folder,
        views: Vec::new(),
        jobs,
        has_moved: false,
        comparisons: 0,
    };
    let oldest = transcript.len().saturating_sub(super::MAX_ITEMS).max(transcript.first_shown());
    let told = (oldest..transcript.len())
        .filter(|&at| matches!(transcript[at].role, Role::Tool | Role::User));
    for step in Vec::from_iter(told).chunk_by(|&a, &b| transcript[a].step == transcript[b].step) {
        pass.step(step);
    }
    pass.views
}

impl<'a> Pass<'a, '_> {
    fn step(&mut self, results: &[usize]) {
        let request = self.request;
        let actions = || {
            results.iter().flat_map(|&at| facts(request, at).actions.iter().map(move |it| (at, it)))
        };
        let mut unspelled = Vec::new();
        for facts in results.iter().map(|&at| facts(request, at)) {
            // The call of a result in the user's role is in the reply's text, and is not read.
            let is_unread = facts.speaker == Speaker::Tool && facts.actions.is_empty();
            unspelled.extend(is_unread.then_some(&Change::Anything));
            unspelled
                .extend(facts.jobs.iter().filter_map(|it| self.jobs.get(it).copied()).flatten());
        }
        for (index, action) in actions() {
            for change in &action.changes {
                match change {
                    Change::Edits(edit) if index >= self.scope.from => {
                        self.edit(index, action, edit)
                    }
                    _ => unspelled.push(change),
                }
            }
            if let Outcome::Running(job) = action.outcome {
                let inherited =
                    facts(request, index).jobs.iter().find_map(|it| self.jobs.get(it).copied());
                self.jobs.insert(job, inherited.unwrap_or(&action.changes));
            }
            match &action.output {
                _ if index < self.scope.from => {}
                Output::Listing(it)
                    if it.is_from_shell && self.has_moved && it.file.base != Base::Root =>
                {
                    self.add_output(index, action, &it.quote)
                }
                Output::Listing(listing) => self.read(index, listing),
                Output::Text { quote, shows_files: true, .. } => {
                    self.add_output(index, action, quote)
                }
                _ => {}
            }
            self.has_moved |= action.moves;
        }
        // The calls of one step may have run in any order, so these come after all its reads.
        for change in unspelled {
            match change {
                Change::Anything => self.forget(None),
                Change::Touches(file) | Change::Edits(Edit { file, .. }) => self.forget(Some(file)),
            }
        }
        for (index, action) in actions().filter(|it| it.0 >= self.scope.from) {
            if let Output::Text { quote, shows_files: false, .. } = &action.output {
                self.add_output(index, action, quote);
            }
        }
    }

    fn lines(&self, quote: &Quote) -> Option<Vec<Text>> {
        let text = (quote.len() <= MAX_BYTES).then(|| Text::of(self.request, quote))??;
        Some(text.split_lines().collect())
    }

    fn add(
        &mut self,
        origin: Origin<'a>,
        lines: Vec<Line>,
        first: Option<u32>,
        is_whole: bool,
        index: usize,
    ) {
        if !(self.scope.is_sent)(index) && !lines.is_empty() {
            self.views.drain(..(self.views.len() + 1).saturating_sub(MAX_VIEWS));
            self.views.push(View { origin, lines, first, is_whole, used: index });
        }
    }

    fn add_output(&mut self, index: usize, action: &'a Action, quote: &Quote) {
        if let Some(lines) = (!(self.scope.is_sent)(index)).then(|| self.lines(quote)).flatten() {
            self.add(
                Origin::Output(action),
                lines.into_iter().map(|it| Line::new(it, false)).collect(),
                None,
                false,
                index,
            );
        }
    }

    /// A read takes the place of what it repeats. One within an earlier view only marks those lines as in use.
    fn read(&mut self, index: usize, listing: &'a Listing) {
        let Listing { file, first, is_whole, is_numbered, .. } = listing;
        let bare = |line: Text| {
            numbered(&line).filter(|_| *is_numbered).map_or(line.clone(), |it| line.part(it.1))
        };
        let Some(lines) =
            self.lines(&listing.quote).map(|it| Vec::from_iter(it.into_iter().map(bare)))
        else {
            return self.forget(Some(file));
        };
        let (folder, mut is_held) = (self.working_folder.clone(), false);
        let is_of_file =
            |view: &View| matches!(view.origin, Origin::File(own) if own.is(file, folder.as_ref()));
        self.spend(lines.len(), is_of_file);
        self.views.retain_mut(|view| {
            if !is_of_file(view) {
                return true;
            }
            let places = view.places_of(&lines, false);
            let by_number = view
                .first
                .zip(*first)
                .map(|(own, other)| overlap(own, view.lines.len(), other, lines.len()));
            let by_text = places
                .iter()
                .map(|it| it.0.clone())
                .max_by_key(Range::len)
                .filter(|it| it.len() > 2 || it.len() == lines.len());
            let shared = by_number.or(by_text).unwrap_or_default();
            match places.iter().find(|it| it.0 == shared) {
                _ if *is_whole => return false,
                Some((_, true)) if shared.len() < view.lines.len() => {
                    view.lines[shared].iter_mut().for_each(|it| it.used = Some(index));
                    (view.used, is_held) = (index, true);
                }
                Some(_) => {
                    view.first = view.first.map(|it| {
                        if shared.start == 0 { it.saturating_add(shared.len() as u32) } else { it }
                    });
                    let is_inside = shared.start > 0 && shared.end < view.lines.len();
                    view.first.take_if(|_| is_inside);
                    view.lines.splice(shared, is_inside.then(Line::default));
                    view.is_whole = false;
                }
                // The lines are not where they were, so the file has changed by other means.
                None => return shared.is_empty() && !view.is_whole,
            }
            !view.lines.is_empty()
        });
        if !is_held {
            let lines = lines.into_iter().map(|it| Line::new(it, *is_numbered)).collect();
            self.add(Origin::File(file), lines, *first, *is_whole, index);
        }
    }

    fn edit(&mut self, index: usize, action: &Action, Edit { file, text, .. }: &'a Edit) {
        let outcome = action.outcome;
        let fresh = |lines: &[Text]| {
            Vec::from_iter(
                lines.iter().map(|it| Line { used: Some(index), ..Line::new(it.clone(), false) }),
            )
        };
        let splice = match text {
            Replacement::Text { old, new, is_all } => self
                .lines(old)
                .zip(self.lines(new))
                .map(|(old, new)| Splice { old, new, has_loose_ends: true, is_all: *is_all }),
            Replacement::Hunk(hunk) => self.lines(hunk).map(|it| Splice {
                old: edits::side(&it, '-'),
                new: edits::side(&it, '+'),
                has_loose_ends: false,
                is_all: false,
            }),
            Replacement::Whole { text, is_signed } => {
                self.forget(Some(file));
                let mut lines =
                    self.lines(text).filter(|_| outcome == Outcome::Succeeded).unwrap_or_default();
                lines.pop_if(|it| it.is_empty());
                let lines = if *is_signed { edits::side(&lines, '+') } else { lines };
                let lines = lines.into_iter().map(|it| Line::new(it, false)).collect();
                return self.add(Origin::File(file), lines, Some(1), true, index);
            }
        };
        // A part of a failed call may have been carried out, and a tool that matches loosely may have changed more.
        let is_rejected = outcome == Outcome::Failed
            && action
                .evidence
                .iter()
                .filter_map(|it| Text::of(self.request, it))
                .any(|it| Sign::Mismatch.is_in(&it));
        let is_placed = |it: &Splice| it.old.iter().any(|line| !line.trim().is_empty());
        let Some(splice) =
            splice.filter(|it| (outcome == Outcome::Succeeded || is_rejected) && is_placed(it))
        else {
            return self.forget(Some(file));
        };
        let (request, folder, mut is_shown) = (self.request, self.working_folder.clone(), false);
        self.spend(splice.old.len(), |view| may_show(request, view, Some(file)));
        let is_before = index <= self.scope.host && !is_rejected;
        self.views.retain_mut(|view| {
            match view.origin {
                _ if !may_show(request, view, Some(file)) => return true,
                Origin::File(own) if own.is(file, folder.as_ref()) => {
                    if is_before && !is_shown && view.splice(&splice, index) {
                        is_shown = true;
                        return true;
                    } else if view.is_whole
                        && !is_rejected
                        && !view.places_of(&splice.old, splice.has_loose_ends).iter().any(|it| it.1)
                    {
                        return false;
                    }
                }
                // A search gives line numbers, and a test run a verdict, which the edit has outdated.
                Origin::Output(action) if action.kind != Kind::Prints => return false,
                _ => {}
            }
            view.blank(&splice, index);
            true
        });
        let whole_lines = if splice.has_loose_ends {
            splice.new.get(1..splice.new.len() - 1).unwrap_or_default()
        } else {
            &splice.new
        };
        if !is_shown && is_before && !splice.is_all {
            self.add(Origin::File(file), fresh(whole_lines), None, false, index);
        }
    }

    /// `None` stands for any file.
    fn forget(&mut self, file: Option<&File>) {
        self.views.retain(|view| !may_show(self.request, view, file));
    }

    /// Counts the worst case of looking for this many lines in the views that are searched. Once a
    /// pass has spent too much, each search forgets all views instead.
    fn spend(&mut self, lines: usize, is_searched: impl Fn(&View) -> bool) {
        let searched = self.views.iter().filter(|it| is_searched(it));
        self.comparisons += lines * searched.map(|it| it.lines.len()).sum::<usize>();
        if self.comparisons > MAX_COMPARISONS {
            self.views.clear();
        }
    }
}

/// The lines of one stretch that another also has. Each is given by its first number and its length.
fn overlap(own: u32, length: usize, other: u32, others_length: usize) -> Range<usize> {
    let within = |number: usize| number.saturating_sub(own as usize).min(length);
    within(other as usize)..within(other as usize + others_length)
}

/// Whether a change to this file, or to any, could outdate a view.
fn may_show(request: &Request, view: &View, changed: Option<&File>) -> bool {
    let (action, file) = match (view.origin, changed) {
        (Origin::File(own), _) => return changed.is_none_or(|it| it.may_cover(own)),
        (
            Origin::Output(Action {
                kind: Kind::Other,
                output: Output::Text { shows_files: false, .. },
                ..
            }),
            _,
        ) => return false,
        (Origin::Output(action), Some(file)) if action.kind.only_looks() => (action, file),
        _ => return true,
    };
    let Some(path) = file.name.last().and_then(|it| Text::of(request, it)) else { return true };
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let mut subjects = action.subject.iter().filter_map(|it| Text::of(request, it));
    // A name without an extension may be a folder's.
    !name.trim_matches('.').contains('.')
        || subjects.any(|it| it.contains(name) || it.contains(['*', '$']))
        || view.lines.iter().any(|it| it.text().contains(name))
}
