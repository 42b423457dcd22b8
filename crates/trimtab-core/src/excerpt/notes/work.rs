//! Notes of old steps, in three parts: a log, the lines of open files, and names that are nowhere else.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::history::{Author, History};
use super::log::Log;
use super::runs::{self, View};
use super::usage::{Usage, file_name};
use super::{rank, scan, weights};
use crate::content::source::Source;
use crate::excerpt::{MARKER_BYTES, size, spend};
use crate::types::addition::{Gaps, Piece, Style};
use crate::types::plan::Fate;
use crate::types::request::Request;

/// Of the room, what the log and the names claim. Open files get the rest.
const LOG_SHARE: f64 = 0.2;
const NAMES_SHARE: f64 = 0.22;
/// A candidate's odds are divided by its length to this power.
const LENGTH_PENALTY: f32 = 0.5;

pub(super) struct Work<'a> {
    request: &'a Request,
    history: History<'a>,
    usage: Usage<'a>,
    log: Log,
    views: Vec<View>,
    /// Each run by its view and its place in that, and each name; the most useful for its length first.
    runs: Vec<(usize, usize)>,
    names: Vec<usize>,
}

/// What lines are shown under: a file, or else the view of one result.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Origin {
    File(usize),
    Output(usize),
}

impl<'a> Work<'a> {
    pub(super) fn of(request: &'a Request, fates: &[Fate], tokens: f64) -> Self {
        let history = History::of(request, fates, tokens);
        let usage = Usage::of(&history);
        let views = runs::views(&history, &usage);
        let runs = views.iter().enumerate().flat_map(|(at, view)| {
            let runs = view.runs.iter().zip(rank::runs(&history, &usage, view)).enumerate();
            runs.map(move |(number, (run, it))| {
                (rank::score(&it, &weights::RUNS), run.range.len(), (at, number))
            })
        });
        let names = usage.names.iter().enumerate().filter_map(|(at, name)| {
            let (text, place) = name.place.as_ref().filter(|_| !name.is_kept)?;
            let features =
                rank::name(&history, &usage, name, *text, &history.texts[*text].source[place]);
            Some((rank::score(&features, &weights::NAMES), place.len(), at))
        });
        let (runs, names) = (best_first(runs), best_first(names));
        Self { request, log: Log::of(&history), history, usage, views, runs, names }
    }

    pub(super) fn choose(&self, bytes: usize) -> Vec<Piece> {
        let share = |share: f64| (share * bytes as f64) as usize;
        let log = self.log.choose(share(LOG_SHARE));
        let mut left = bytes.saturating_sub(size(&log) + share(NAMES_SHARE));
        let files = self.open_files(&mut left);
        // What one part leaves goes to the next.
        left += share(NAMES_SHARE);
        let names = self.names(log.iter().chain(&files), &mut left);
        [self.log.choose(share(LOG_SHARE).max(size(&log) + left)), files, names].concat()
    }

    /// The origin that was seen last comes last. Under each, runs stand as they were seen.
    fn open_files(&self, left: &mut usize) -> Vec<Piece> {
        let origin = |at: usize| {
            let view = &self.views[at];
            view.file.filter(|_| view.is_of_file).map_or(Origin::Output(at), Origin::File)
        };
        let (mut newest, mut chosen) = (HashMap::<Origin, usize>::default(), Vec::new());
        for &(at, run) in &self.runs {
            let heading =
                if newest.contains_key(&origin(at)) { 0 } else { size(&[self.views[at].origin]) };
            if spend(left, heading + self.views[at].runs[run].range.len() + MARKER_BYTES) {
                newest.entry(origin(at)).and_modify(|it| *it = at.min(*it)).or_insert(at);
                chosen.push((at, run));
            }
        }
        chosen.sort_unstable_by_key(|&(at, run)| {
            (
                Reverse(newest[&origin(at)]),
                Reverse(self.views[at].step),
                self.views[at].runs[run].range.start,
            )
        });
        let mut pieces = Vec::new();
        for under_origin in chosen.chunk_by(|a, b| origin(a.0) == origin(b.0)) {
            pieces.push(self.views[newest[&origin(under_origin[0].0)]].origin);
            let run = |&(at, run): &(usize, usize)| &self.views[at].runs[run];
            for joined in
                under_origin.chunk_by(|a, b| a.0 == b.0 && run(a).lines.end == run(b).lines.start)
            {
                let (view, last) = (&self.views[joined[0].0], run(&joined[joined.len() - 1]));
                let range = run(&joined[0]).range.start..last.range.end;
                pieces.push(self.history.texts[view.text].source.piece(
                    range,
                    view.style,
                    Gaps::BOTH,
                ));
            }
        }
        pieces
    }

    /// Those that are not `quoted` already, grouped by the file that they were seen in.
    fn names<'b>(&self, quoted: impl Iterator<Item = &'b Piece>, left: &mut usize) -> Vec<Piece> {
        let mut known = HashSet::default();
        for (piece, source) in quoted.filter_map(|it| Some((it, Source::of(self.request, it)?))) {
            scan::names(source, piece.range(), |name| _ = known.insert(&source.bytes[name]));
        }
        let (mut headings, mut chosen) = (HashMap::default(), Vec::new());
        for (text, place) in self.names.iter().filter_map(|&at| self.usage.names[at].place.clone())
        {
            let source = self.history.texts[text].source;
            if *left < MARKER_BYTES {
                break;
            }
            let (file, heading) = self.file_of(text, &source[&place]).unzip();
            let new_heading = heading.filter(|_| !headings.contains_key(&file));
            if !known.contains(&source[&place])
                && spend(left, size(new_heading.as_slice()) + place.len() + 1)
            {
                headings.entry(file).or_insert(heading);
                chosen.push((file, source.piece(place, Style::Name, Gaps::NONE)));
            }
        }
        chosen.sort_unstable();
        let groups = chosen.chunk_by(|a, b| a.0 == b.0);
        groups
            .flat_map(|group| headings[&group[0].0].into_iter().chain(group.iter().map(|it| it.1)))
            .collect()
    }

    /// The file that a name in one of the history's texts is from, and that file's name.
    fn file_of(&self, text: usize, name: &[u8]) -> Option<(usize, Piece)> {
        let text = &self.history.texts[text];
        let action = &self.history.steps[text.step?].action;
        let is_its_text = if text.author == Author::Call {
            !action.changes.is_empty()
        } else {
            action.prints_file
        };
        let [path] = &action.paths[..] else { return None };
        let file = self
            .usage
            .file(&action.arguments[path])
            .filter(|_| is_its_text && !name.contains(&b'/'))?;
        let start = path.end - file_name(&action.arguments[path]).len();
        Some((file, action.arguments.piece(start..path.end, Style::NamesOrigin, Gaps::NONE)))
    }
}

/// From each candidate's log odds and its length.
fn best_first<T: Ord>(candidates: impl Iterator<Item = (f32, usize, T)>) -> Vec<T> {
    let for_length = |(odds, bytes, it)| (odds - LENGTH_PENALTY * rank::log(bytes as u32), it);
    let mut scored: Vec<(f32, T)> = candidates.map(for_length).collect();
    scored.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
    scored.into_iter().map(|(_, it)| it).collect()
}
