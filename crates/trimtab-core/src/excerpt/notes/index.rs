//! One pass over a history, newest first, for its calls, lines and names and how they were used.

use std::ops::Range;

use foldhash::HashMap;

use crate::base::escape;
use crate::edit::clip;
use crate::excerpt::{Source, scan};
use crate::types::addition::{Piece, Style};
use crate::types::plan::Fate;
use crate::types::request::Request;
use crate::types::transcript::{Call, Role, TextKind};

/// These bound the time and the memory that a cut takes. What is older goes unread.
const MAX_KEPT_BYTES: usize = 1 << 20;
const MAX_LOST_BYTES: usize = 384 << 10;
const MAX_TEXT_BYTES: usize = 256 << 10;
/// Shorter lines say too little, and longer ones cost too much. Their names still count.
const LINE_BYTES: Range<usize> = 12..400;
/// A heading quotes arguments up to the end of their first long value, within this range.
const HEADING_BYTES: Range<usize> = 24..160;
/// The share of a use's weight that is left one reply later.
const COOLING: f32 = 0.8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    Assistant,
    Call,
    Result,
}

/// What is noted under one heading: calls that open alike, or the messages.
pub(super) struct Group {
    pub(super) heading: Vec<Piece>,
    /// Its names, among [`Index::mentions`].
    pub(super) names: Range<u32>,
    /// Whether the newest of its calls is dropped, so that only notes can tell of it.
    pub(super) is_unseen: bool,
}

pub(super) struct Line {
    pub(super) piece: Piece,
    pub(super) group: u32,
    pub(super) author: Author,
    /// In replies since it was written.
    pub(super) age: u32,
    pub(super) names: Range<u32>,
    /// How often it stands in what is lost; 0 if it is no candidate.
    pub(super) copies: u32,
}

#[derive(Default)]
pub(super) struct Name {
    /// Its newest place in what is lost, and that line.
    pub(super) place: Option<(Piece, u32)>,
    pub(super) is_kept: bool,
    /// How many texts of each [`Author`] have it.
    pub(super) uses: [u32; 4],
    /// Its uses by the assistant and the user, each weighted by how recent it is.
    pub(super) heat: f32,
    last_text: u32,
}

#[derive(Default)]
pub(super) struct Index<'a> {
    pub(super) groups: Vec<Group>,
    /// Those of one text stand together, in order.
    pub(super) lines: Vec<Line>,
    pub(super) names: Vec<Name>,
    pub(super) mentions: Vec<u32>,
    group_ids: HashMap<[&'a [u8]; 2], u32>,
    /// `None` for a line that is kept.
    line_ids: HashMap<&'a [u8], Option<u32>>,
    name_ids: HashMap<&'a [u8], u32>,
    texts: u32,
}

/// A text, and what is known of where it stands.
#[derive(Clone, Copy)]
struct Reading<'a> {
    source: Source<'a>,
    author: Author,
    age: u32,
}

impl<'a> Index<'a> {
    pub(super) fn of(request: &'a Request, fates: &[Fate]) -> Self {
        let (mut index, transcript) = (Self::default(), &request.transcript);
        let (mut kept_left, mut lost_left, mut age) = (MAX_KEPT_BYTES, MAX_LOST_BYTES, 0);
        for (position, &fate) in fates.iter().enumerate().rev() {
            let item = &transcript[transcript.lead() + position];
            let clipped = if let Fate::Clipped(share) = fate {
                clip::patches(request, item, share).collect()
            } else {
                Vec::new()
            };
            let mut calls = transcript.calls_of(item).iter().rev().peekable();
            for source in Source::all(request, position).rev() {
                let (author, call) = match (item.role, source.kind) {
                    (Role::System, _) | (_, TextKind::Name | TextKind::Thought) => continue,
                    (Role::Tool, _) => (Author::Result, transcript.call_of(item)),
                    (Role::User, _) => (Author::User, None),
                    (_, TextKind::Prose) => (Author::Assistant, None),
                    _ => {
                        while calls
                            .next_if(|call| call.arguments.is_none_or(|it| it > source.text))
                            .is_some()
                        {}
                        (Author::Call, calls.peek().copied())
                    }
                };
                let (reading, length) = (Reading { source, author, age }, source.bytes.len());
                let start =
                    request.span(&transcript.texts_of(item)[usize::from(source.text)].place).start;
                let lost = match fate {
                    Fate::Dropped | Fate::Cleared => 0..length,
                    _ => {
                        let within = |at: usize| at.clamp(start, start + length) - start;
                        let next = clipped.get(clipped.partition_point(|it| it.span.end <= start));
                        next.map_or(0..0, |it| within(it.span.start)..within(it.span.end))
                    }
                };
                for kept in [0..lost.start, lost.end..length] {
                    index.read_kept(reading, spend(source.bytes, kept, &mut kept_left));
                }
                let lost = spend(source.bytes, lost, &mut lost_left);
                if !lost.is_empty() {
                    let group = index.group(request, fates, call, reading);
                    index.read_lost(reading, lost, group);
                }
                index.texts += 1;
            }
            age += u32::from(
                item.step as usize == transcript.lead() + position && item.role == Role::Assistant,
            );
        }
        index
    }

    fn read_kept(&mut self, reading: Reading<'a>, range: Range<usize>) {
        let Source { bytes, kind, .. } = reading.source;
        let text = &bytes[range];
        for line in scan::lines(text, kind).map(|line| &text[line]) {
            let core = scan::core_of(line);
            if LINE_BYTES.contains(&core.len())
                && let Some(Some(lost)) = self.line_ids.insert(core, None)
            {
                self.lines[lost as usize].copies = 0;
            }
            scan::names(core, kind, |name| {
                let id = self.note_use(&core[name], reading);
                self.names[id as usize].is_kept = true;
            });
        }
    }

    fn read_lost(&mut self, reading: Reading<'a>, range: Range<usize>, group: u32) {
        let Reading { source, author, age } = reading;
        let offset = |part: &[u8]| part.as_ptr().addr() - source.bytes.as_ptr().addr();
        let text = &source.bytes[range];
        for line in scan::lines(text, source.kind).map(|line| &text[line]) {
            let (core, id, first) =
                (scan::core_of(line), self.lines.len() as u32, self.mentions.len());
            scan::names(core, source.kind, |name| {
                let piece =
                    source.piece(offset(core) + name.start..offset(core) + name.end, Style::Name);
                let name = self.note_use(&core[name], reading);
                self.names[name as usize].place.get_or_insert((piece, id));
                self.mentions.push(name);
            });
            // A line that is escaped twice cannot be quoted as it was meant.
            let is_nested = source.kind == TextKind::Arguments;
            let is_quotable = LINE_BYTES.contains(&core.len())
                && author != Author::User
                && !(is_nested && core.contains(&b'\\'));
            let mut copies = 0;
            if is_quotable {
                match *self.line_ids.entry(core).or_insert(Some(id)) {
                    Some(newest) if newest == id => copies = 1,
                    Some(newest) => self.lines[newest as usize].copies += 1,
                    None => {}
                }
            }
            if copies > 0 || self.mentions.len() > first {
                let is_numbered = line.trim_ascii().first().is_some_and(u8::is_ascii_digit);
                let start = if is_nested && line.contains(&b'\\') {
                    core
                } else if is_numbered {
                    line.trim_ascii()
                } else {
                    line
                };
                let piece = source.piece(offset(start)..offset(core) + core.len(), Style::Line);
                let names = first as u32..self.mentions.len() as u32;
                self.lines.push(Line { piece, group, author, age, names, copies });
            }
        }
    }

    fn note_use(&mut self, name: &'a [u8], Reading { author, age, .. }: Reading) -> u32 {
        let id = self.name_id(name);
        let name = &mut self.names[id as usize];
        if std::mem::replace(&mut name.last_text, self.texts + 1) != self.texts + 1 {
            name.uses[author as usize] += 1;
            name.heat += if author == Author::Result { 0.0 } else { COOLING.powi(age as i32) };
        }
        id
    }

    fn name_id(&mut self, name: &'a [u8]) -> u32 {
        *self.name_ids.entry(name).or_insert_with(|| {
            self.names.push(Name::default());
            self.names.len() as u32 - 1
        })
    }

    fn group(
        &mut self,
        request: &'a Request,
        fates: &[Fate],
        call: Option<&Call>,
        reading: Reading,
    ) -> u32 {
        let position = call.map(|call| call.item as usize - request.transcript.lead());
        let text = |ordinal: Option<u16>| Source::all(request, position?).nth(ordinal?.into());
        let name =
            call.and_then(|call| text(call.name)).filter(|it| it.bytes.len() < HEADING_BYTES.end);
        let arguments = call.and_then(|call| text(call.arguments)).filter(|_| name.is_some());
        let start = arguments.map_or(&[][..], |it| &it.bytes[..heading_length(it)]);
        let key = [name.map_or(&[][..], |it| it.bytes), start];
        if let Some(&id) = self.group_ids.get(&key) {
            return id;
        }
        let first = self.mentions.len() as u32;
        scan::names(start, arguments.map_or(TextKind::Prose, |it| it.kind), |name| {
            let id = self.name_id(&start[name]);
            self.mentions.push(id);
        });
        let tool = name.map_or(reading.source.piece(0..0, Style::Messages), |it| {
            it.piece(0..it.bytes.len(), Style::Tool)
        });
        self.groups.push(Group {
            heading: [tool]
                .into_iter()
                .chain(arguments.map(|it| it.piece(0..start.len(), Style::Arguments)))
                .collect(),
            names: first..self.mentions.len() as u32,
            is_unseen: name.is_some() && position.is_some_and(|at| fates[at] == Fate::Dropped),
        });
        self.group_ids.insert(key, self.groups.len() as u32 - 1);
        self.groups.len() as u32 - 1
    }

    pub(super) fn names_in(&self, mentions: &Range<u32>) -> impl Iterator<Item = usize> {
        self.mentions[mentions.start as usize..mentions.end as usize].iter().map(|&id| id as usize)
    }
}

/// As much of `range` as there is `left` to read.
fn spend(text: &[u8], range: Range<usize>, left: &mut usize) -> Range<usize> {
    let length = range.len().min(*left).min(MAX_TEXT_BYTES);
    *left -= length;
    range.start..escape::floor_boundary(text, range.start + length).max(range.start)
}

fn heading_length(arguments: Source) -> usize {
    let start = &arguments.bytes[..escape::floor_boundary(arguments.bytes, HEADING_BYTES.end)];
    let is_value = |line: &Range<usize>| {
        line.len() >= HEADING_BYTES.start / 2 && line.end >= HEADING_BYTES.start
    };
    match scan::lines(start, arguments.kind).find(is_value) {
        Some(value) if arguments.bytes.len() > value.end + HEADING_BYTES.start / 2 => value.end,
        _ => start.len(),
    }
}
