//! A validating JSON cursor that yields byte spans and builds no values.
//!
//! serde_json cannot resume in the middle of an array, count a string while it looks for its end,
//! or accept half a surrogate pair. The reader needs all three.

use std::ops::Range;

use crate::base::escape;
use crate::base::text::{self, Counts, Feature};
use crate::base::unreadable::Unreadable;

/// Deeper values are left unread, which bounds the stack.
pub(crate) const MAX_DEPTH: u32 = 128;

pub(crate) type Span = Range<usize>;
pub(crate) type Result<T> = std::result::Result<T, Unreadable>;

#[derive(Clone)]
pub(crate) struct Cursor<'a> {
    bytes: &'a [u8],
    position: usize,
    depth: u32,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self::at(bytes, if bytes.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 })
    }

    pub(crate) fn at(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position, depth: 0 }
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub(crate) fn position(&self) -> usize {
        self.position
    }

    /// Jumps over bytes that are known to be valid.
    pub(crate) fn seek(&mut self, position: usize) {
        self.position = position;
    }

    /// Moves to the next token and returns its first byte, or 0 at the end of the input.
    #[inline]
    pub(crate) fn peek(&mut self) -> u8 {
        loop {
            match self.bytes.get(self.position) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.position += 1,
                Some(&byte) => return byte,
                None => return 0,
            }
        }
    }

    /// Moves to the next token and returns its offset.
    pub(crate) fn start(&mut self) -> usize {
        self.peek();
        self.position
    }

    #[inline]
    pub(crate) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == byte;
        self.position += usize::from(found);
        found
    }

    #[inline]
    pub(crate) fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte) { Ok(()) } else { Err(Unreadable::Malformed) }
    }

    pub(crate) fn finish(&mut self) -> Result<()> {
        if self.start() == self.bytes.len() { Ok(()) } else { Err(Unreadable::Malformed) }
    }

    /// Calls `member` with each key, as written. It must consume the value.
    #[inline]
    pub(crate) fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        self.sequence(b'{', b'}', |cursor| {
            let key = cursor.key()?;
            member(cursor, key)
        })
    }

    /// Calls `element` before each element. It must consume it.
    pub(crate) fn array(&mut self, element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(b'[', b']', element)
    }

    /// Like [`Self::object`], but skips a value of another type.
    pub(crate) fn members(
        &mut self,
        member: impl FnMut(&mut Self, &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        if self.peek() == b'{' { self.object(member) } else { self.skip() }
    }

    /// Like [`Self::array`], but skips a value of another type.
    pub(crate) fn elements(&mut self, element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.peek() == b'[' { self.array(element) } else { self.skip() }
    }

    #[inline]
    pub(crate) fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut entry: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }
        if !self.eat(close) {
            entry(self)?;
            while self.eat(b',') {
                entry(self)?;
            }
            self.expect(close)?;
        }
        self.depth -= 1;
        Ok(())
    }

    #[inline]
    pub(crate) fn key(&mut self) -> Result<&'a [u8]> {
        let key = self.string()?;
        self.expect(b':')?;
        Ok(key)
    }

    /// Returns what stands between the quotes, with its escapes.
    #[inline]
    pub(crate) fn string(&mut self) -> Result<&'a [u8]> {
        self.expect(b'"')?;
        let rest = &self.bytes[self.position..];
        let length = escape::short_plain_length(rest).or_else(|| escape::string_length(rest));
        let length = length.ok_or(Unreadable::Malformed)?;
        self.position += length + 1;
        Ok(&rest[..length])
    }

    /// Like [`Self::string`], but a value of another type is skipped and reads as empty.
    pub(crate) fn word(&mut self) -> Result<&'a [u8]> {
        if self.peek() == b'"' { self.string() } else { self.skip().map(|()| &[][..]) }
    }

    /// Like [`Self::string`], and adds the text to `counts` in the same pass.
    pub(crate) fn text(&mut self, counts: &mut Counts) -> Result<&'a [u8]> {
        self.expect(b'"')?;
        let rest = &self.bytes[self.position..];
        let length = text::count(rest, counts).ok_or(Unreadable::Malformed)?;
        if length == rest.len() {
            return Err(Unreadable::Malformed);
        }
        self.position += length + 1;
        Ok(&rest[..length])
    }

    /// Counts keys and values, but not the layout between them, which templates replace by their own.
    pub(crate) fn structure(&mut self, counts: &mut Counts) -> Result<()> {
        match self.peek() {
            b'[' => return self.array(|cursor| cursor.structure(counts)),
            b'{' => {
                return self.sequence(b'{', b'}', |cursor| {
                    let start = cursor.start();
                    if cursor.bytes[start..].starts_with(br#""cache_control""#) {
                        return cursor.key().and_then(|_| cursor.skip());
                    }
                    counts[Feature::SchemaNodes] += 1;
                    cursor.text(counts)?;
                    cursor.expect(b':')?;
                    cursor.structure(counts)
                });
            }
            b'"' => drop(self.text(counts)?),
            _ => drop(text::count(self.raw()?, counts)),
        }
        counts[Feature::SchemaNodes] += 1;
        Ok(())
    }

    /// Where the value of this object's member `wanted` stands.
    pub(crate) fn member(&self, wanted: &str) -> Option<Self> {
        let mut found = None;
        let read = self.clone().object(|cursor, key| {
            if key == wanted.as_bytes() {
                found = Some(cursor.clone());
            }
            cursor.skip()
        });
        read.ok().and(found)
    }

    /// Whether `holds` is true of any element of this array.
    pub(crate) fn any(mut self, holds: impl Fn(&Self) -> bool) -> bool {
        let mut is_found = false;
        let read = self.array(|cursor| {
            is_found = is_found || holds(cursor);
            cursor.skip()
        });
        read.is_ok() && is_found
    }

    /// Skips a value and returns where it stood.
    pub(crate) fn span(&mut self) -> Result<Span> {
        let start = self.start();
        self.skip()?;
        Ok(start..self.position)
    }

    /// Skips a value and returns its bytes.
    pub(crate) fn raw(&mut self) -> Result<&'a [u8]> {
        self.span().map(|span| &self.bytes[span])
    }

    /// Skips a value and says whether it holds anything.
    pub(crate) fn is_set(&mut self) -> Result<bool> {
        Ok(!matches!(self.raw()?, b"null" | b"false" | b"0" | b"\"\"" | b"[]" | b"{}"))
    }

    /// Reads a number that is not negative, rounding down and saturating. Anything else is skipped.
    pub(crate) fn count(&mut self) -> Result<Option<u32>> {
        let raw = self.raw()?;
        let append = |sum: u32, &digit: &u8| {
            sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?)
        };
        if let Some(whole) = raw.iter().try_fold(0, append) {
            return Ok(Some(whole));
        }
        let number = str::from_utf8(raw).ok().and_then(|raw| raw.parse::<f64>().ok());
        Ok(number.filter(|&number| number >= 0.0).map(|number| number as u32))
    }

    pub(crate) fn skip(&mut self) -> Result<()> {
        match self.peek() {
            b'"' => self.string().map(drop),
            b'{' => self.object(|cursor, _| cursor.skip()),
            b'[' => self.array(Self::skip),
            b't' => self.literal(b"true"),
            b'f' => self.literal(b"false"),
            b'n' => self.literal(b"null"),
            _ => self.number(),
        }
    }

    fn literal(&mut self, literal: &[u8]) -> Result<()> {
        if !self.bytes[self.position..].starts_with(literal) {
            return Err(Unreadable::Malformed);
        }
        self.position += literal.len();
        Ok(())
    }

    fn number(&mut self) -> Result<()> {
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Ok(())
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        let found = self.bytes.get(self.position).is_some_and(|byte| any_of.contains(byte));
        self.position += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<()> {
        let rest = &self.bytes[self.position..];
        let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.position += digits;
        if digits > 0 { Ok(()) } else { Err(Unreadable::Malformed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_valid(json: &[u8]) -> bool {
        let mut cursor = Cursor::new(json);
        cursor.skip().and_then(|()| cursor.finish()).is_ok()
    }

    #[test]
    fn agrees_with_serde_json_on_damaged_documents() {
        let sample = r#" {"a":[1,-0.5e+3,true,null,{}],"é\n":"a longer string, past the short loop \u00e9 日本","b":[]} "#;
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let mut json = sample.as_bytes().to_vec();
            let at = random.usize(..json.len());
            match random.u8(..3) {
                0 => drop(json.remove(at)),
                1 => json[at] = *random.choice(b"\"\\,:[]{}0-. \n\xff").unwrap(),
                _ => json.insert(at, *random.choice(b"\"\\,:[]{}0-. \n\xff").unwrap()),
            }
            let expected = serde_json::from_slice::<serde_json::Value>(&json).is_ok();
            assert_eq!(is_valid(&json), expected, "{}", String::from_utf8_lossy(&json));
            accepted += usize::from(expected);
        }
        assert!(accepted > 1_000);
    }

    #[test]
    fn counts_round_down_and_saturate() {
        for (json, expected) in [
            ("0", Some(0)),
            ("4294967295", Some(u32::MAX)),
            ("4294967296", Some(u32::MAX)),
            ("12.9", Some(12)),
            ("1e3", Some(1_000)),
            ("-1", None),
            ("\"7\"", None),
        ] {
            assert_eq!(Cursor::new(json.as_bytes()).count(), Ok(expected), "{json}");
        }
    }

    #[test]
    fn accepts_half_a_surrogate_pair() {
        assert!(is_valid(br#""cut \ud83d""#));
    }

    #[test]
    fn stops_at_the_depth_limit() {
        let deep = "[".repeat(100_000);
        assert_eq!(Cursor::new(deep.as_bytes()).skip(), Err(Unreadable::TooDeep));
    }
}
