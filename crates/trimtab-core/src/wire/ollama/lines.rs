//! Framing of a stream with one JSON object a line.

use std::borrow::Cow;

use crate::wire::Framing;

pub(super) struct Lines;

impl Framing for Lines {
    fn first_end(&self, _: u8, bytes: &[u8]) -> Option<usize> {
        memchr::memchr(b'\n', bytes).map(|at| at + 1)
    }

    fn last_end(&self, bytes: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', bytes).map(|at| at + 1)
    }

    fn data<'a>(&self, event: &'a [u8]) -> Cow<'a, [u8]> {
        event.into()
    }
}
