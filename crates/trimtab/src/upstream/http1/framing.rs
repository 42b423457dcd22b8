//! Finds a response's body among the bytes that follow its head.

use std::io;
use std::ops::Range;

use bytes::{Buf, Bytes, BytesMut};
use httparse::Status;
use hyper::HeaderMap;

use super::{MAX_HEADERS, closed, head, malformed};

const MAX_SIZE_LINE: usize = 256;

/// What comes next.
#[derive(Debug, PartialEq)]
pub(super) enum Framing {
    /// So many bytes, and more than none.
    Length(u64),
    UntilClose,
    Chunked(Chunk),
    /// With the trailers, if there were any.
    Ended(Option<Box<HeaderMap>>),
}

#[derive(Debug, PartialEq)]
pub(super) enum Chunk {
    Size,
    Data(u64),
    LineBreak,
    Trailers,
}

/// Bytes at the front of the input that have been dealt with.
enum Step {
    Data(usize),
    Syntax(usize),
}

impl Framing {
    pub(super) const CHUNKED: Self = Self::Chunked(Chunk::Size);

    pub(super) fn with_length(length: u64) -> Self {
        if length == 0 { Self::Ended(None) } else { Self::Length(length) }
    }

    /// Takes all that it can from `inbox`, and returns the body's bytes in that as one piece. What
    /// precedes a fault is returned first, and the fault by the next call.
    pub(super) fn decode(&mut self, inbox: &mut BytesMut) -> io::Result<Bytes> {
        let (mut taken, mut data): (usize, Range<usize>) = (0, 0..0);
        while taken < inbox.len() {
            match self.step(&inbox[taken..]) {
                Ok(Some(Step::Syntax(length))) => taken += length,
                Ok(Some(Step::Data(length))) => {
                    if data.is_empty() {
                        data = taken..taken;
                    } else {
                        inbox.copy_within(taken..taken + length, data.end);
                    }
                    data.end += length;
                    taken += length;
                }
                Err(fault) if data.is_empty() => return Err(fault),
                Ok(None) | Err(_) => break,
            }
        }
        if data.is_empty() {
            inbox.advance(taken);
            return Ok(Bytes::new());
        }
        let mut piece = inbox.split_to(taken);
        piece.truncate(data.end);
        piece.advance(data.start);
        Ok(piece.freeze())
    }

    /// Notes that the server has closed the connection.
    pub(super) fn close(&mut self) -> io::Result<()> {
        if *self != Self::UntilClose {
            return Err(closed("in the middle of its response"));
        }
        *self = Self::Ended(None);
        Ok(())
    }

    pub(super) fn take_trailers(&mut self) -> Option<Box<HeaderMap>> {
        let Self::Ended(trailers) = self else { return None };
        trailers.take()
    }

    /// `None` if the body has ended, or `input` holds too little to go on with.
    fn step(&mut self, input: &[u8]) -> io::Result<Option<Step>> {
        let up_to = |left: u64| left.min(input.len() as u64);
        let (step, next) = match *self {
            Self::Ended(_) => return Ok(None),
            Self::UntilClose => (Step::Data(input.len()), Self::UntilClose),
            Self::Length(left) => {
                (Step::Data(up_to(left) as usize), Self::with_length(left - up_to(left)))
            }
            Self::Chunked(Chunk::Size) => {
                let Some((length, size)) = size_line(input)? else { return Ok(None) };
                let next = if size == 0 { Chunk::Trailers } else { Chunk::Data(size) };
                (Step::Syntax(length), Self::Chunked(next))
            }
            Self::Chunked(Chunk::Data(left)) => {
                let rest = left - up_to(left);
                let next = if rest == 0 { Chunk::LineBreak } else { Chunk::Data(rest) };
                (Step::Data(up_to(left) as usize), Self::Chunked(next))
            }
            Self::Chunked(Chunk::LineBreak) => match input {
                [b'\r', b'\n', ..] => (Step::Syntax(2), Self::CHUNKED),
                [b'\r'] => return Ok(None),
                _ => return Err(malformed("a chunk is longer than its size")),
            },
            Self::Chunked(Chunk::Trailers) => {
                let Some((length, trailers)) = trailers(input)? else { return Ok(None) };
                (Step::Syntax(length), Self::Ended(trailers))
            }
        };
        *self = next;
        Ok(Some(step))
    }
}

/// The length of a chunk's first line, and the size that it gives.
fn size_line(input: &[u8]) -> io::Result<Option<(usize, u64)>> {
    let line = &input[..input.len().min(MAX_SIZE_LINE)];
    // httparse would take an empty line for the last chunk, and read past a bare line feed.
    let has_digit = line.first().is_some_and(u8::is_ascii_hexdigit);
    match httparse::parse_chunk_size(line) {
        Ok(Status::Partial) if has_digit && line.len() < MAX_SIZE_LINE => Ok(None),
        Ok(Status::Complete((length, size)))
            if has_digit && !line[..length - 1].contains(&b'\n') =>
        {
            Ok(Some((length, size)))
        }
        _ => Err(malformed("a chunk has no valid size")),
    }
}

fn trailers(input: &[u8]) -> io::Result<Option<(usize, Option<Box<HeaderMap>>)>> {
    if input.starts_with(b"\r\n") {
        return Ok(Some((2, None)));
    }
    let mut fields = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let progress = httparse::parse_headers(input, &mut fields).map_err(malformed)?;
    let Status::Complete((length, fields)) = progress else { return Ok(None) };
    Ok(Some((length, Some(Box::new(head::headers(fields, &input[..length])?)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body, how it ended, and what was left over.
    fn decode<'a>(
        mut framing: Framing,
        pieces: impl IntoIterator<Item = &'a [u8]>,
    ) -> (Vec<u8>, Option<(Framing, BytesMut)>) {
        let (mut inbox, mut body) = (BytesMut::new(), Vec::new());
        for piece in pieces {
            inbox.extend_from_slice(piece);
            loop {
                match framing.decode(&mut inbox) {
                    Ok(data) if data.is_empty() => break,
                    Ok(data) => body.extend(data),
                    Err(_) => return (body, None),
                }
            }
        }
        (body, Some((framing, inbox)))
    }

    fn chunked(random: &mut fastrand::Rng) -> (Vec<u8>, Vec<u8>) {
        let (mut wire, mut body) = (Vec::new(), Vec::new());
        for _ in 0..random.usize(..6) {
            let data: Vec<u8> =
                (0..random.usize(1..40)).map(|_| *random.choice(b"0a;\r\n").unwrap()).collect();
            let extension = random.choice(["", "", ";name=\"value\"", " "]).unwrap();
            wire.extend(format!("{:02X}{extension}\r\n", data.len()).bytes());
            wire.extend([&data[..], b"\r\n"].concat());
            body.extend(data);
        }
        ([&wire[..], b"0\r\n"].concat(), body)
    }

    #[test]
    fn a_body_is_the_same_wherever_it_is_split_and_takes_nothing_that_follows() {
        let mut random = fastrand::Rng::with_seed(6);
        let trailers = HeaderMap::from_iter([(hyper::header::ETAG, 7.into())]);
        for _ in 0..2_000 {
            let (chunks, body) = chunked(&mut random);
            for (framing, wire, ending, trailers) in [
                (Framing::CHUNKED, &chunks, "\r\n", None),
                (Framing::CHUNKED, &chunks, "ETag: 7\r\n\r\n", Some(Box::new(trailers.clone()))),
                (Framing::with_length(body.len() as u64), &body, "", None),
            ] {
                let wire = [wire, ending.as_bytes(), b"next"].concat();
                let expected = (body.clone(), Some((Framing::Ended(trailers), "next".into())));
                assert_eq!(decode(framing, wire.chunks(random.usize(1..=wire.len()))), expected);
            }
        }
    }

    #[test]
    fn damage_has_the_same_outcome_wherever_it_is_split() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut faults = 0;
        for _ in 0..5_000 {
            let mut wire = [&chunked(&mut random).0[..], b"\r\n"].concat();
            let at = random.usize(..wire.len());
            wire[at] = *random.choice(b"0f;: \r\n\xff").unwrap();
            let whole = decode(Framing::CHUNKED, [&wire[..]]);
            assert_eq!(decode(Framing::CHUNKED, wire.chunks(random.usize(1..9))), whole);
            faults += usize::from(whole.1.is_none());
        }
        assert!(faults > 500);
    }

    #[test]
    fn what_precedes_a_fault_is_delivered() {
        let long = format!("\r\n1;{}\r\nx\r\n", "a".repeat(MAX_SIZE_LINE));
        for rest in [
            "\r\n\r\n\r\n",
            "\r\nx\r\n",
            "\r\n-1\r\n",
            "\r\n11111111111111111\r\n",
            "!\r\n",
            "\n",
            "\r\n2;x\nab\r\n",
            &long,
        ] {
            let wire = format!("2\r\nok{rest}");
            assert_eq!(
                decode(Framing::CHUNKED, [wire.as_bytes()]),
                (b"ok".into(), None),
                "{rest:?}"
            );
        }
    }

    #[test]
    fn only_a_body_without_a_length_may_end_by_a_close() {
        assert!(Framing::UntilClose.close().is_ok());
        for mut framing in [Framing::Length(1), Framing::CHUNKED, Framing::Chunked(Chunk::Trailers)]
        {
            assert!(framing.close().is_err());
        }
    }
}
