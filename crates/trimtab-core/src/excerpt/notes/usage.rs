//! How the history has used each file and each name, and how lately.

use std::ops::Range;

use foldhash::HashMap;

use super::history::{Author, History, Text};
use super::scan;

/// The share of a use's weight that is left one reply later.
const COOLING: f32 = 0.8;
/// So many files of one name are told apart, and so many of a file's lines that texts point to are kept.
const MAX_NAMESAKES: usize = 64;
const MAX_POINTERS: usize = 32;

#[derive(Default)]
pub(super) struct Usage<'a> {
    pub(super) files: Vec<File<'a>>,
    pub(super) names: Vec<Name>,
    /// For each text of the history, the offset and the number of each name in its lost part.
    mentions: Vec<Vec<(u32, u32)>>,
    /// By the last part of their paths.
    files_by_name: HashMap<&'a [u8], Vec<usize>>,
    names_by_text: HashMap<&'a [u8], u32>,
}

#[derive(Default)]
pub(super) struct File<'a> {
    path: &'a [u8],
    /// The age of the newest call that names it.
    pub(super) idle: u32,
    pub(super) reads: u32,
    pub(super) writes: u32,
    /// How much each [`Author`] has named it lately.
    pub(super) heat: [f32; 4],
    /// The lines that texts point to, as in `FILE:LINE`, and the age of each.
    pub(super) pointers: Vec<(u32, u32)>,
}

#[derive(Default)]
pub(super) struct Name {
    /// Its newest place in what is lost, and which text that is.
    pub(super) place: Option<(usize, Range<usize>)>,
    pub(super) is_kept: bool,
    /// How many texts of each [`Author`] have it, and the same with recent ones weighing more.
    pub(super) uses: [u32; 4],
    pub(super) heat: [f32; 4],
    last_text: Option<usize>,
}

impl<'a> Usage<'a> {
    pub(super) fn of(history: &History<'a>) -> Self {
        let mut usage = Self::default();
        for step in &history.steps {
            let writes = !step.action.changes.is_empty();
            for path in step.action.paths.iter().map(|it| &step.action.arguments.bytes[it.clone()])
            {
                let new = File { path, idle: step.age, ..File::default() };
                let Some(file) = usage.file(path).or_else(|| usage.add(new)) else { continue };
                usage.files[file].writes += u32::from(writes);
                usage.files[file].reads += u32::from(!writes);
            }
        }
        for (at, text) in history.texts.iter().enumerate() {
            for kept in &text.kept {
                scan::names(text.source, kept.clone(), |place| {
                    let name = usage.note(at, text, &place);
                    usage.names[name as usize].is_kept = true;
                });
            }
            let mut mentions = Vec::new();
            scan::names(text.source, text.lost.clone(), |place| {
                let name = usage.note(at, text, &place);
                mentions.push((place.start as u32, name));
                usage.names[name as usize].place.get_or_insert((at, place));
            });
            usage.mentions.push(mentions);
        }
        usage
    }

    /// The file at a call's path. A relative path names the same file as an absolute one that ends with it.
    pub(super) fn file(&self, path: &[u8]) -> Option<usize> {
        self.find(path, |long, short| {
            long == short || long.starts_with(b"/") || long.get(1) == Some(&b':')
        })
    }

    /// The file that a text speaks of. Its path may start from any folder, as a compiler's does.
    pub(super) fn mentioned_file(&self, path: &[u8]) -> Option<usize> {
        self.find(path, |_, _| true)
    }

    fn find(&self, path: &[u8], may_be_same: impl Fn(&[u8], &[u8]) -> bool) -> Option<usize> {
        let path = path.strip_prefix(b"./").unwrap_or(path);
        let ends_with = |long: &[u8], short: &[u8]| {
            long.strip_suffix(short).is_some_and(|it| matches!(it, [] | [.., b'/']))
                && may_be_same(long, short)
        };
        let is_same = |&at: &usize| {
            ends_with(self.files[at].path, path) || ends_with(path, self.files[at].path)
        };
        self.files_by_name.get(file_name(path))?.iter().copied().find(is_same)
    }

    /// The names in a stretch of the lost part of a text.
    pub(super) fn names_in(&self, text: usize, range: Range<usize>) -> impl Iterator<Item = usize> {
        let all = &self.mentions[text];
        let first = all.partition_point(|&(at, _)| (at as usize) < range.start);
        all[first..]
            .iter()
            .take_while(move |&&(at, _)| (at as usize) < range.end)
            .map(|it| it.1 as usize)
    }

    fn add(&mut self, mut file: File<'a>) -> Option<usize> {
        file.path = file.path.strip_prefix(b"./").unwrap_or(file.path);
        let namesakes = self.files_by_name.entry(file_name(file.path)).or_default();
        (namesakes.len() < MAX_NAMESAKES).then(|| {
            namesakes.push(self.files.len());
            self.files.push(file);
            self.files.len() - 1
        })
    }

    /// Counts a use of a name, and returns its number.
    fn note(&mut self, at: usize, text: &Text<'a>, place: &Range<usize>) -> u32 {
        let (word, author) = (&text.source.bytes[place.clone()], text.author as usize);
        let number = *self.names_by_text.entry(word).or_insert_with(|| {
            self.names.push(Name::default());
            self.names.len() as u32 - 1
        });
        let (name, weight) = (&mut self.names[number as usize], COOLING.powi(text.age as i32));
        let is_first_in_text = name.last_text.replace(at) != Some(at);
        if is_first_in_text {
            name.uses[author] += 1;
            name.heat[author] += weight;
        }
        let line = text.source.bytes[place.end..].strip_prefix(b":").and_then(scan::number);
        if let Some(file) =
            (is_first_in_text || line.is_some()).then(|| self.mentioned_file(word)).flatten()
        {
            let file = &mut self.files[file];
            file.heat[author] += if is_first_in_text { weight } else { 0.0 };
            file.pointers.extend(
                line.filter(|_| file.pointers.len() < MAX_POINTERS).map(|it| (it, text.age)),
            );
        }
        number
    }
}

impl Name {
    /// How much the model and the user have used it lately.
    pub(super) fn interest(&self) -> f32 {
        self.heat[..Author::Result as usize].iter().sum()
    }
}

pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&it| it == b'/' || it == b'\\').next().unwrap_or(path)
}
