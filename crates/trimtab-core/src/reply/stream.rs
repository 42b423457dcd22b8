//! Watches a stream of events for usage, and takes out the event that asking for it caused.

use super::ReplyStart;
use bytes::Bytes;
use memchr::memmem::Finder;

use crate::base::json::Cursor;
use crate::overflow::Refusal;
use crate::types::request::Format;
use crate::types::usage::Usage;
use crate::wire::Sign;

/// An event that is still unfinished at this size is relayed unread. The Responses API repeats the
/// whole reply in the event that carries usage, hence the generous figure.
const MAX_EVENT: usize = 2 << 20;

/// A usage event is small, so an unfinished event larger than this is not held back.
const MAX_HELD: usize = 16 << 10;

/// Reads a stream in whatever pieces it arrives.
#[derive(Debug)]
pub struct StreamReader {
    format: Format,
    hides_usage: bool,
    usage: Option<Usage>,
    /// The event in progress, unless it is too large to read.
    partial: Vec<u8>,
    progress: Progress,
    last_byte: u8,
    /// The last event was hidden, so the second half of its final CRLF must be too.
    hid_last: bool,
    saw_done: bool,
    /// An event has said that the reply is over, or may have, since it was too large to read.
    saw_ending: bool,
    /// Set by the first event that says the reply has failed.
    failure: Option<(Sign, Option<Box<Refusal>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Progress {
    BetweenEvents,
    Holding,
    Relaying,
    Skipping,
}

impl StreamReader {
    /// With `hides_usage`, an event that holds nothing but usage is left out.
    pub fn new(format: Format, hides_usage: bool) -> Self {
        Self {
            format,
            hides_usage,
            usage: None,
            partial: Vec::new(),
            progress: Progress::BetweenEvents,
            last_byte: 0,
            hid_last: false,
            saw_done: false,
            saw_ending: false,
            failure: None,
        }
    }

    /// The last usage seen so far.
    pub fn usage(&self) -> Option<&Usage> {
        self.usage.as_ref()
    }

    /// [`ReplyStart::Error`] if any event so far has been one, and [`ReplyStart::Reply`] if not.
    pub fn outcome(&self) -> ReplyStart {
        match &self.failure {
            None => ReplyStart::Reply,
            Some((Sign::Full, _)) => {
                let usage = self.usage.clone().unwrap_or_default();
                ReplyStart::Error(Some(Refusal::of_full_window(&usage)))
            }
            Some((_, refusal)) => ReplyStart::Error(refusal.as_deref().cloned()),
        }
    }

    /// Whether that usage is final. Clients often leave at this point, before the stream ends.
    pub fn is_complete(&self) -> bool {
        matches!(self.failure, Some((Sign::Error, Some(_))))
            || self.usage.as_ref().is_some_and(|usage| usage.is_final || self.saw_done)
    }

    /// Whether the reply came to its end, and did not merely stop.
    #[doc(hidden)]
    pub fn has_ended(&self) -> bool {
        self.saw_ending
            || self.usage.as_ref().is_some_and(|usage| usage.is_final || usage.stands_alone)
    }

    /// Takes the next piece and passes `relay` what the client is to receive of it.
    pub fn push(&mut self, mut piece: Bytes, mut relay: impl FnMut(Bytes)) {
        let Some(&last_byte) = piece.last() else { return };
        let before = std::mem::replace(&mut self.last_byte, last_byte);
        let framing = self.format.wire().framing();
        self.saw_done |= self.format.wire().ends_stream(&piece);
        let mut relay = |bytes: Bytes| {
            if !bytes.is_empty() {
                relay(bytes);
            }
        };
        if self.progress != Progress::BetweenEvents {
            let Some(end) = framing.first_end(before, &piece) else {
                return self.extend(piece, &mut relay);
            };
            self.extend(piece.split_to(end), &mut relay);
            relay(self.end_event());
        } else if (before, piece[0]) == (b'\r', b'\n') {
            let line_feed = piece.split_to(1);
            relay(if self.hid_last { Bytes::new() } else { line_feed });
        }
        if let length @ 1.. = blank_lines(&piece) {
            self.hid_last = false;
            relay(piece.split_to(length));
        }
        if let Some(end) = framing.last_end(&piece) {
            self.whole_events(piece.split_to(end), &mut relay);
        }
        if !piece.is_empty() {
            self.extend(piece, &mut relay);
        }
    }

    /// Ends the stream and returns what was still held back.
    pub fn finish(&mut self) -> Bytes {
        self.end_event()
    }

    fn extend(&mut self, piece: Bytes, relay: &mut impl FnMut(Bytes)) {
        use Progress::*;
        let length = self.partial.len() + piece.len();
        if self.progress == BetweenEvents {
            self.progress = if self.hides_usage { Holding } else { Relaying };
        }
        if self.progress == Holding && length > MAX_HELD {
            relay(Bytes::copy_from_slice(&self.partial));
            self.progress = Relaying;
        }
        if length > MAX_EVENT {
            (self.partial, self.progress, self.saw_ending) = (Vec::new(), Skipping, true);
        }
        if self.progress != Skipping {
            self.partial.extend_from_slice(&piece);
        }
        if self.progress != Holding {
            relay(piece);
        }
    }

    /// Reads the event in progress and returns what is still to be relayed of it.
    fn end_event(&mut self) -> Bytes {
        let event = std::mem::take(&mut self.partial);
        let was_held = self.progress == Progress::Holding;
        self.progress = Progress::BetweenEvents;
        self.look_for_end(&event);
        let mut keys = self.format.wire().report_keys().iter();
        let is_report = keys.any(|key| reports(key, &event).next().is_some());
        let stand_in = is_report.then(|| self.read(&event)).flatten().filter(|_| was_held);
        self.hid_last = stand_in.is_some();
        stand_in.unwrap_or(if was_held { event } else { Vec::new() }).into()
    }

    fn whole_events(&mut self, mut events: Bytes, relay: &mut impl FnMut(Bytes)) {
        let (keys, framing) = (self.format.wire().report_keys(), self.format.wire().framing());
        self.look_for_end(&events);
        // Each key is searched for once, so that a report on every event stays linear.
        let mut reports: Vec<usize> = keys.iter().flat_map(|key| reports(key, &events)).collect();
        reports.sort_unstable();
        let all = events.clone();
        let mut read_to = 0;
        for at in reports {
            if at < read_to {
                continue;
            }
            let start = read_to + framing.last_end(&all[read_to..at]).unwrap_or(0);
            let start = start + blank_lines(&all[start..]);
            read_to = framing.first_end(0, &all[at..]).map_or(all.len(), |end| at + end);
            if let Some(stand_in) = self.read(&all[start..read_to]) {
                relay(all.slice(all.len() - events.len()..start));
                relay(stand_in.into());
                events = all.slice(read_to..);
            }
        }
        self.hid_last = events.is_empty();
        relay(events);
    }

    fn look_for_end(&mut self, events: &[u8]) {
        let (wire, framing) = (self.format.wire(), self.format.wire().framing());
        self.saw_ending =
            self.saw_ending || wire.endings().iter().any(|it| it.find(events).is_some());
        for alarm in wire.alarms() {
            let mut rest = events;
            while self.failure.is_none()
                && let Some(at) = alarm.find(rest)
            {
                let start = framing.last_end(&rest[..at]).unwrap_or(0);
                let end = framing.first_end(0, &rest[at..]).map_or(rest.len(), |end| at + end);
                let data = framing.data(&rest[start..end]);
                self.failure = match wire.sign(&data) {
                    Sign::Error => Some((Sign::Error, Refusal::of(200, &data).map(Box::new))),
                    Sign::Full => Some((Sign::Full, None)),
                    _ => None,
                };
                rest = &rest[end..];
            }
        }
    }

    /// Notes an event's usage. If the event is to be hidden, returns what takes its place.
    fn read(&mut self, event: &[u8]) -> Option<Vec<u8>> {
        let wire = self.format.wire();
        let usage = Usage::of_reply(self.format, &wire.framing().data(event))?;
        let is_hidden = self.hides_usage && usage.stands_alone && event.len() <= MAX_HELD;
        self.usage = Some(match self.usage.take() {
            Some(earlier) => wire.merge(earlier, usage),
            None => usage,
        });
        is_hidden.then(|| wire.unasked(event))
    }
}

/// The length of the line breaks that `bytes` opens with, which belong to no event.
fn blank_lines(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count()
}

/// Where `key` stands with an object or a number for its value.
fn reports<'a>(key: &'a Finder, bytes: &'a [u8]) -> impl Iterator<Item = usize> {
    key.find_iter(bytes).filter(|&at| {
        let mut value = Cursor::at(bytes, at + key.needle().len());
        value.eat(b':') && matches!(value.peek(), b'{' | b'0'..=b'9')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILTER: &str = r#"data: {"choices":[],"prompt_filter_results":[],"usage":null}"#;
    const TEXT: &str =
        r#"data:{"choices":[{"delta":{"content":"日本 \"usage\":{"}}],"usage":null}"#;
    const USAGE: &str = r#"data: {"choices":[],"usage": {"prompt_tokens":42}}"#;

    fn run(pieces: &[&[u8]], hides_usage: bool) -> (Vec<u8>, Option<u32>) {
        let mut reader = StreamReader::new(Format::Chat, hides_usage);
        let mut relayed = Vec::new();
        for piece in pieces {
            reader.push(Bytes::copy_from_slice(piece), |bytes| relayed.extend(bytes));
        }
        relayed.extend(reader.finish());
        (relayed, reader.usage().and_then(Usage::prompt_tokens))
    }

    #[test]
    fn any_split_and_line_ending_gives_the_same_result() {
        for ending in ["\n\n", "\r\n\r\n", "\r\r"] {
            let join = |events: &[&str]| (events.join(ending) + ending).into_bytes();
            let all = join(&[": ping", FILTER, TEXT, USAGE, "data: [DONE]"]);
            let without_usage = join(&[": ping", FILTER, TEXT, "data: [DONE]"]);
            let halves = (0..all.len()).map(|at| vec![&all[..at], &all[at..]]);
            for pieces in halves.chain((1..9).map(|size| all.chunks(size).collect())) {
                assert_eq!(run(&pieces, false), (all.clone(), Some(42)));
                assert_eq!(run(&pieces, true), (without_usage.clone(), Some(42)));
            }
        }
    }

    #[test]
    fn a_finished_event_is_relayed_at_once() {
        let mut reader = StreamReader::new(Format::Chat, true);
        let mut relayed = Vec::new();
        reader.push(format!("{TEXT}\n\ndata: {{").into(), |bytes| relayed.extend(bytes));
        assert_eq!(relayed, format!("{TEXT}\n\n").as_bytes());
    }

    #[test]
    fn reading_resumes_after_an_oversized_event() {
        let large = format!("data: \"{}\"\n\n", "x".repeat(4 << 20));
        let all = format!("{large}{USAGE}\n\n");
        let pieces: Vec<_> = all.as_bytes().chunks(10_000).collect();
        assert_eq!(run(&pieces, true), (large.into_bytes(), Some(42)));
    }

    #[test]
    fn the_last_count_wins_wherever_it_stands() {
        for last in [
            r#"{"choices":[{"delta":{}}],"usage":{"prompt_tokens":7.0,"prompt_tokens_details":null}}"#,
            r#"{"choices":[{"delta":{}}],"x_groq":{"usage":{"prompt_tokens":7}}}"#,
            r#"{"choices":[{"usage":{"prompt_tokens":7}}]}"#,
            r#"{"choices":[{"delta":{}}],"timings":{"cache_n":4,"prompt_n":3}}"#,
        ] {
            let first = r#"{"choices":[{}],"usage":{"prompt_tokens":5}}"#;
            let all = format!("data: {first}\n\ndata: {last}").into_bytes();
            assert_eq!(run(&[&all], true), (all.clone(), Some(7)), "{last}");
        }
    }
}
