//! Framing of server-sent events. Lines end in LF, CRLF or CR, and a blank line ends an event.

use std::borrow::Cow;

use super::Framing;

pub(super) struct ServerSentEvents;

impl Framing for ServerSentEvents {
    fn first_end(&self, before: u8, bytes: &[u8]) -> Option<usize> {
        memchr::memchr2_iter(b'\n', b'\r', bytes).find_map(|at| end_at(before, bytes, at))
    }

    fn last_end(&self, bytes: &[u8]) -> Option<usize> {
        memchr::memrchr2_iter(b'\n', b'\r', bytes).find_map(|at| end_at(0, bytes, at))
    }

    fn data<'a>(&self, event: &'a [u8]) -> Cow<'a, [u8]> {
        let event = event.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(event);
        let lines = event.split(|&byte| is_break(byte));
        let mut fields =
            lines.filter_map(|line| line.strip_prefix(b"data:").or(line.strip_prefix(b"error:")));
        let mut data = Cow::Borrowed(fields.next().unwrap_or_default());
        for field in fields {
            data.to_mut().push(b'\n');
            data.to_mut().extend_from_slice(field);
        }
        data
    }

    /// Old llama.cpp builds send a refusal in a field of this name.
    fn is_error(&self, event: &[u8]) -> bool {
        event.starts_with(b"error:")
    }
}

fn end_at(before: u8, bytes: &[u8], at: usize) -> Option<usize> {
    let before = at.checked_sub(1).map_or(before, |previous| bytes[previous]);
    let width = if bytes[at..].starts_with(b"\r\n") { 2 } else { 1 };
    ends_event(before, bytes[at]).then_some(at + width)
}

fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Whether `byte` ends a blank line, given the byte before it.
fn ends_event(before: u8, byte: u8) -> bool {
    is_break(before) && is_break(byte) && (before, byte) != (b'\r', b'\n')
}
