//! Reads the head of a response, and from it how the body is framed (RFC 9112, section 6.3).

use std::io;
use std::mem::MaybeUninit;

use bytes::{Buf, Bytes, BytesMut};
use httparse::{ParserConfig, Status};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::framing::Framing;
use super::{MAX_HEADERS, malformed};

/// Room for the headers that the proxy adds, so that the map need not grow.
const SPARE_HEADERS: usize = 9;

pub(super) struct Head {
    pub(super) response: Response<()>,
    pub(super) framing: Framing,
    pub(super) keeps_alive: bool,
}

/// Takes the final head out of `inbox` if all of it is there, and any interim ones before it.
pub(super) fn take(inbox: &mut BytesMut, expects_body: bool) -> io::Result<Option<Head>> {
    while !inbox.is_empty() {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut []);
        let progress = ParserConfig::default()
            .parse_response_with_uninit_headers(&mut parsed, inbox, &mut fields)
            .map_err(malformed)?;
        let Status::Complete(length) = progress else { break };
        let head = Head::new(&parsed, &inbox[..length], expects_body)?;
        inbox.advance(length);
        let status = head.response.status();
        if !status.is_informational() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(Some(head));
        }
    }
    Ok(None)
}

/// `fields` were parsed from `text`. Their values share one copy of it.
pub(super) fn headers(fields: &[httparse::Header], text: &[u8]) -> io::Result<HeaderMap> {
    let copy = Bytes::copy_from_slice(text);
    let mut headers = HeaderMap::with_capacity(fields.len() + SPARE_HEADERS);
    for httparse::Header { name, value } in fields {
        let start = value.first().map_or(0, |_| value.as_ptr().addr() - text.as_ptr().addr());
        let value = HeaderValue::from_maybe_shared(copy.slice(start..start + value.len()));
        let name = HeaderName::from_bytes(name.as_bytes()).map_err(malformed)?;
        headers.append(name, value.map_err(malformed)?);
    }
    Ok(headers)
}

impl Head {
    fn new(parsed: &httparse::Response, text: &[u8], expects_body: bool) -> io::Result<Self> {
        let status = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(malformed)?;
        let mut response = Response::new(());
        *response.status_mut() = status;
        *response.headers_mut() = headers(parsed.headers, text)?;
        if let Some(reason) = parsed.reason.filter(|&it| Some(it) != status.canonical_reason())
            && let Ok(reason) = ReasonPhrase::try_from(reason.as_bytes())
        {
            response.extensions_mut().insert(reason);
        }

        let headers = response.headers_mut();
        let is_modern = parsed.version == Some(1);
        let says =
            |option: &[u8]| list(headers, &CONNECTION).any(|it| it.eq_ignore_ascii_case(option));
        let mut keeps_alive = !says(b"close") && (is_modern || says(b"keep-alive"));
        let last_coding = list(headers, &TRANSFER_ENCODING).last();
        let is_chunked = last_coding.map(|coding| coding.eq_ignore_ascii_case(b"chunked"));
        let framing = match (status.as_u16(), is_chunked) {
            (100..200 | 204 | 304, _) => Framing::Ended(None),
            _ if !expects_body => Framing::Ended(None),
            (_, Some(_)) if !is_modern => {
                return Err(malformed("HTTP/1.0 has no transfer codings"));
            }
            (_, Some(true)) => {
                // A server that gives both may mean either, so what follows cannot be trusted.
                keeps_alive &= !headers.contains_key(CONTENT_LENGTH);
                Framing::CHUNKED
            }
            (_, Some(false)) => Framing::UntilClose,
            (_, None) => length(headers)?.map_or(Framing::UntilClose, Framing::with_length),
        };
        keeps_alive &= !status.is_informational() && framing != Framing::UntilClose;
        Ok(Self { response, framing, keeps_alive })
    }
}

/// A length may be repeated if it is the same each time, and is then relayed once.
fn length(headers: &mut HeaderMap) -> io::Result<Option<u64>> {
    let number = |digits: &[u8]| {
        let digits = Some(digits).filter(|it| it.first().is_some_and(u8::is_ascii_digit))?;
        str::from_utf8(digits).ok()?.parse::<u64>().ok()
    };
    let (mut agreed, mut is_repeated) = (None, false);
    for length in list(headers, &CONTENT_LENGTH).map(number) {
        is_repeated = agreed.is_some();
        if length.is_none() || is_repeated && length != agreed {
            return Err(malformed("its Content-Length is not one number"));
        }
        agreed = length;
    }
    if let Some(length) = agreed.filter(|_| is_repeated) {
        headers.insert(CONTENT_LENGTH, length.into());
    }
    Ok(agreed)
}

fn list<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.flat_map(|value| value.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> io::Result<Option<Head>> {
        take(&mut text.replace('|', "\r\n").as_str().into(), true)
    }

    #[test]
    fn the_head_decides_the_framing_and_whether_the_connection_is_kept() {
        use Framing::*;
        for (text, framing, keeps_alive) in [
            ("1.1 200 OK|Content-Length: 5", Length(5), true),
            ("1.1 200 OK|content-length: 0", Ended(None), true),
            ("1.1 200 OK|content-length: 5, 5|content-length:5 ", Length(5), true),
            ("1.1 200 OK|content-length: 5|Connection: x, Close", Length(5), false),
            ("1.0 200 OK|content-length: 5", Length(5), false),
            ("1.0 200 OK|content-length: 5|connection: Keep-Alive", Length(5), true),
            ("1.1 200 OK|transfer-encoding: gzip, Chunked", Framing::CHUNKED, true),
            ("1.1 200 OK|transfer-encoding: chunked|content-length: 5", Framing::CHUNKED, false),
            ("1.1 200 OK|transfer-encoding: chunked, gzip|content-length: 5", UntilClose, false),
            ("1.1 200|empty:", UntilClose, false),
            ("1.1 204 No Content|content-length: 5", Ended(None), true),
            ("1.1 304 Not Modified|transfer-encoding: chunked", Ended(None), true),
            ("1.1 101 Switching Protocols|upgrade: websocket", Ended(None), false),
            (
                "1.1 100 Continue||HTTP/1.1 103 Hints|link: a||HTTP/1.1 200 OK|content-length: 5",
                Length(5),
                true,
            ),
        ] {
            let head = read(&format!("HTTP/{text}||")).unwrap().unwrap();
            assert_eq!((head.framing, head.keeps_alive), (framing, keeps_alive), "{text}");
            assert!(head.response.headers().get_all(CONTENT_LENGTH).iter().all(|it| it.len() == 1));
        }
    }

    #[test]
    fn a_head_that_leaves_the_body_in_doubt_is_refused() {
        for text in [
            "1.1 200 OK|content-length: 5|content-length: 6",
            "1.1 200 OK|content-length: +5",
            "1.1 200 OK|content-length: -1",
            "1.1 200 OK|content-length:",
            "1.1 200 OK|content-length: 18446744073709551616",
            "1.1 200 OK|content-length : 5",
            "1.1 200 OK|a: b| folded",
            "1.0 200 OK|transfer-encoding: chunked",
            "1.1 099 Early",
            "2 200 OK",
            &format!("1.1 200 OK{}", "|a: b".repeat(MAX_HEADERS + 1)),
        ] {
            assert!(read(&format!("HTTP/{text}||")).is_err(), "{text}");
        }
    }

    #[test]
    fn a_head_is_taken_only_once_it_is_whole() {
        let text = "HTTP/1.1 429 Slow Down\r\nA: 1\r\nEmpty:\r\na:  é \r\n\r\n".as_bytes();
        for length in 0..text.len() {
            assert!(take(&mut text[..length].into(), true).unwrap().is_none());
        }
        let mut inbox = BytesMut::from(&[text, b"body"].concat()[..]);
        let response = take(&mut inbox, true).unwrap().unwrap().response;
        assert_eq!(response.headers().get_all("a").iter().collect::<Vec<_>>(), ["1", "é"]);
        assert_eq!(response.headers()["empty"], "");
        assert_eq!(response.extensions().get::<ReasonPhrase>().unwrap().as_bytes(), b"Slow Down");
        assert_eq!(inbox, "body");
    }
}
