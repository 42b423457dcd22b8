//! The log. Each of its lines says what changed or what was learned.

use foldhash::HashSet;

use super::{Space, is_lost, oldest_quoted};
use crate::edit::add;
use crate::excerpt::Block;
use crate::history::source::Source;
use crate::history::text::Text;
use crate::history::{self, MAX_ITEMS};
use crate::types::addition::{Gaps, Piece, Style};
use crate::types::facts::{Action, Change, Edit, File, Kind, Outcome, Output};
use crate::types::plan::Fate;
use crate::types::position::Quote;
use crate::types::request::Request;
use crate::types::transcript::Role;

/// The most that is quoted of each, in bytes.
const MAX_TOOL: usize = 80;
const MAX_SUBJECT: usize = 200;
const MAX_EVIDENCE: usize = 200;
const MAX_SAID: usize = 300;
const MAX_CONCLUSION: usize = 500;
const MAX_RELAYED: usize = 4_000;
const MAX_SUBJECT_LINES: usize = 4;
const MAX_DEFINED: usize = 12;
/// About the tokens that the marks of gaps add to each entry.
const GAP: f64 = 4.0;
/// The size of the room is rounded to this many tokens.
const ROUNDING: u32 = 500;

/// How long an entry matters.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Weight {
    /// A read, a search or a remark.
    Passing,
    /// A command and its verdict, or the last reply of a turn.
    Verdict,
    /// A change to a file.
    Lasting,
    /// Words of the user's that a result passed on, or their refusal.
    Users,
}

/// From each weight up, this many of the newest entries are taken, until the log has this share of its room.
/// So no failure is shown without the later run that put it right.
const PASSES: [(Weight, usize, f64); 5] = [
    (Weight::Users, usize::MAX, 0.5),
    (Weight::Passing, 8, 0.6),
    (Weight::Lasting, usize::MAX, 0.8),
    (Weight::Verdict, 30, 0.95),
    (Weight::Passing, 16, 1.0),
];

/// In order, and in this many tokens at most.
pub(super) fn pieces(block: &Block, fates: &[Fate], space: Space, tokens: f64) -> Vec<Piece> {
    let request = block.estimator.request;
    let events = events(request, fates);
    let mut entries = Vec::from_iter(events.iter().map(|_| None::<Vec<Piece>>));
    let Some(about) = events.first().map(|it| it.quote()) else { return Vec::new() };
    let room = Piece::marker(about, Style::Room((space.room as u32 / ROUNDING).max(1) * ROUNDING));
    let (mut taken, mut said) = (block.cost(&[room]), HashSet::default());
    for (least, most, share) in PASSES {
        for at in (0..events.len()).filter(|&at| events[at].weight() >= least).take(most) {
            if entries[at].is_some() {
                continue;
            }
            let pieces = events[at].pieces(request);
            // A later call did the same, and ended the same way.
            let is_call = matches!(events[at], Event::Did(_));
            let is_repeat =
                is_call && !said.insert(add::render_part(request, block.purpose, &pieces));
            let cost = if is_repeat { 0.0 } else { block.cost(&pieces) + GAP };
            if taken + cost > share * tokens {
                said.remove(&add::render_part(request, block.purpose, &pieces));
                break;
            }
            taken += cost;
            entries[at] = Some(if is_repeat { Vec::new() } else { pieces });
        }
    }
    let gap = |event: &Event| {
        let style = if event.weight() == Weight::Passing { Style::Skimmed } else { Style::Gap };
        vec![Piece::marker(about, style)]
    };
    let pieces = entries
        .into_iter()
        .zip(&events)
        .rev()
        .flat_map(|(it, event)| it.unwrap_or_else(|| gap(event)));
    let mut pieces = Vec::from_iter([room].into_iter().chain(pieces));
    pieces.dedup_by(|next, last| match (last.style, next.style) {
        (Style::Skimmed, Style::Gap) => {
            last.style = Style::Gap;
            true
        }
        (Style::Gap | Style::Skimmed, Style::Skimmed)
        | (Style::Gap, Style::Gap)
        | (Style::Turn, Style::Turn) => true,
        _ => false,
    });
    pieces
}

enum Event<'a> {
    Asked(Quote),
    Said { text: Quote, ends_turn: bool },
    Did(&'a Action),
    Relayed(Quote),
}

/// Newest first, from the newest item that is lost.
fn events<'a>(request: &'a Request, fates: &[Fate]) -> Vec<Event<'a>> {
    let (transcript, mut events, mut ends_turn) = (&request.transcript, Vec::new(), false);
    let newest = fates.iter().rposition(|&it| is_lost(it)).unwrap_or(0);
    for index in (oldest_quoted(request, fates)..fates.len()).rev().take(MAX_ITEMS) {
        let (facts, is_told) = (|| history::facts(request, index), index <= newest);
        match transcript[index].role {
            Role::User if let Some(&typed) = facts().typed.first() => {
                events.extend(is_told.then_some(Event::Asked(typed)));
                ends_turn = true;
            }
            Role::Assistant => {
                let last = Source::prose(request, index).last().map(|it| it.quote(it.whole()));
                let said = last
                    .map(|text| Event::Said { text, ends_turn: std::mem::take(&mut ends_turn) });
                events.extend(said.filter(|_| fates[index] == Fate::Dropped));
            }
            Role::Tool => {
                ends_turn = false;
                let relayed = facts().typed.iter().filter(|_| is_lost(fates[index]));
                events.extend(relayed.rev().copied().map(Event::Relayed));
                events.extend(facts().actions.iter().rev().filter(|_| is_told).map(Event::Did));
            }
            _ => {}
        }
    }
    events.pop_if(|oldest| matches!(oldest, Event::Asked(_)));
    events
}

impl Event<'_> {
    fn quote(&self) -> Quote {
        match *self {
            Self::Asked(quote) | Self::Said { text: quote, .. } | Self::Relayed(quote) => quote,
            Self::Did(action) => action.tool,
        }
    }

    fn weight(&self) -> Weight {
        match self {
            Self::Relayed(_) => Weight::Users,
            Self::Did(action)
                if action.outcome == Outcome::Refused || action.kind == Kind::Asks =>
            {
                Weight::Users
            }
            Self::Asked(_) => Weight::Lasting,
            Self::Said { ends_turn: true, .. } => Weight::Verdict,
            Self::Did(action)
                if action.kind == Kind::Changes && action.outcome != Outcome::Failed =>
            {
                Weight::Lasting
            }
            Self::Did(action) if !action.defines.is_empty() => Weight::Lasting,
            Self::Did(action)
                if matches!(action.kind, Kind::Runs | Kind::Changes)
                    || !action.changes.is_empty() =>
            {
                Weight::Verdict
            }
            Self::Did(action) if action.outcome == Outcome::Failed => Weight::Verdict,
            _ => Weight::Passing,
        }
    }

    fn pieces(&self, request: &Request) -> Vec<Piece> {
        match *self {
            Self::Asked(quote) => vec![Piece::marker(quote, Style::Turn)],
            Self::Said { text, ends_turn } => Vec::from_iter(start(
                request,
                &text,
                if ends_turn { MAX_CONCLUSION } else { MAX_SAID },
                Style::Passage,
            )),
            Self::Relayed(words) => {
                let piece = start(request, &words, MAX_RELAYED, Style::Result);
                Vec::from_iter(
                    piece.map(|it| Piece { gaps: Gaps { before: true, ..it.gaps }, ..it }),
                )
            }
            Self::Did(action) => [call(request, action), ending(request, action)].concat(),
        }
    }
}

/// The tool, and the files that it edited or else its main arguments.
fn call(request: &Request, action: &Action) -> Vec<Piece> {
    let marker = |style| Piece::marker(action.tool, style);
    let defined = |names: &mut dyn Iterator<Item = &Quote>| {
        Vec::from_iter(names.take(MAX_DEFINED).map(|&it| Piece::new(it, Style::Defined)))
    };
    let mut pieces = Vec::from_iter(start(request, &action.tool, MAX_TOOL, Style::Tool));
    let file = |change: &'_ Change| match change {
        Change::Edits(Edit { file, .. }) | Change::Touches(file)
            if action.kind == Kind::Changes =>
        {
            Some(file.clone())
        }
        _ => None,
    };
    for changes in
        action.changes.chunk_by(|a, b| file(a).map(|it| it.parts) == file(b).map(|it| it.parts))
    {
        pieces.extend(file(&changes[0]).iter().flat_map(|it| path(it, Style::Subject)));
        let edits = changes
            .iter()
            .filter_map(|it| if let Change::Edits(edit) = it { Some(edit) } else { None });
        if edits.clone().next().is_some() && action.outcome == Outcome::Succeeded {
            let (added, removed) =
                edits.clone().fold((0, 0), |sum, it| (sum.0 + it.added, sum.1 + it.removed));
            pieces.push(marker(Style::Edited(added, removed)));
            pieces.extend(defined(&mut edits.flat_map(|it| &it.defines)));
        }
    }
    if pieces.len() <= 1 {
        pieces.extend(subject(request, action));
        pieces.extend(defined(&mut action.defines.iter()));
    }
    pieces.extend(match &action.output {
        Output::Listing(it) if action.kind != Kind::Changes => {
            it.first.map(|first| marker(Style::Read(first, first.saturating_add(it.lines - 1))))
        }
        Output::Text { lines, .. } if action.evidence.is_empty() && *lines > 1 => {
            Some(marker(Style::Found(*lines)))
        }
        _ => None,
    });
    pieces
}

/// How it ended, unless that goes without saying.
fn ending(request: &Request, action: &Action) -> Vec<Piece> {
    let has_failed = matches!(action.outcome, Outcome::Failed | Outcome::Refused);
    let style = if has_failed { Style::Failure } else { Style::Result };
    let mut pieces = Vec::from_iter(
        action.evidence.iter().filter_map(|it| start(request, it, MAX_EVIDENCE, style)),
    );
    let is_all = !matches!(action.output, Output::Text { lines: 2.., .. });
    let status = match (action.outcome, action.exit_code) {
        (Outcome::Running(_), _) => Some(Style::Running),
        (Outcome::Failed, Some(code)) if code != 0 => Some(Style::ExitCode(code)),
        (Outcome::Succeeded, Some(0)) if pieces.is_empty() && action.kind == Kind::Runs => {
            Some(Style::ExitCode(0))
        }
        _ => (has_failed && pieces.is_empty()).then_some(Style::Failure),
    };
    let starts_output = action.kind != Kind::Runs || is_all;
    for (at, piece) in pieces.iter_mut().enumerate() {
        piece.gaps.before = at > 0 || status.is_some() || !starts_output;
    }
    pieces
        .last_mut()
        .into_iter()
        .for_each(|it| it.gaps.after |= !is_all && action.kind != Kind::Runs);
    status.map(|it| Piece::marker(action.tool, it)).into_iter().chain(pieces).collect()
}

/// The first lines of a call's main arguments.
pub(super) fn subject(request: &Request, action: &Action) -> Vec<Piece> {
    let texts = Vec::from_iter(
        action.subject.iter().take(MAX_SUBJECT_LINES + 1).filter_map(|it| Text::of(request, it)),
    );
    let mut lines =
        texts.iter().flat_map(Text::split_lines).filter(|it| !it.trim().is_empty()).peekable();
    let (mut pieces, mut left) = (Vec::new(), MAX_SUBJECT);
    while let Some(line) =
        lines.next().filter(|_| pieces.len() < MAX_SUBJECT_LINES && left > MAX_SUBJECT / 4)
    {
        let mut piece = shortened(&line, left, Style::Subject);
        piece.gaps.after |= lines.peek().is_some();
        left = left.saturating_sub(line.len());
        pieces.push(piece);
    }
    pieces
}

pub(super) fn path(file: &File, style: Style) -> Vec<Piece> {
    let styles = [style].into_iter().chain(std::iter::repeat(Style::InFolder));
    file.name.iter().zip(styles).map(|(&quote, style)| Piece::new(quote, style)).collect()
}

/// The start of a quote, unless it is blank.
fn start(request: &Request, quote: &Quote, bytes: usize, style: Style) -> Option<Piece> {
    Text::of(request, quote)
        .filter(|it| !it.trim().is_empty())
        .map(|it| shortened(&it, bytes, style))
}

/// It ends with a word where it can.
fn shortened(text: &Text, bytes: usize, style: Style) -> Piece {
    let (text, head) = (text.trimmed(), text.trimmed().head(bytes));
    let is_short = head.len() < text.len();
    let end = head.rfind(' ').filter(|&at| is_short && at > bytes / 2).unwrap_or(head.len());
    Piece { quote: head.head(end).quote(), style, gaps: Gaps { before: false, after: is_short } }
}
