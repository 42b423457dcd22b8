//! Decodes compressed bodies, piece by piece and within a bound.

use std::io::{self, Write};

use brotli_decompressor::DecompressorWriter;
use flate2::write::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hyper::HeaderMap;
use hyper::header::CONTENT_ENCODING;

const BROTLI_BUFFER: usize = 8 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Coding {
    Identity,
    Gzip,
    Deflate,
    Brotli,
    Zstd,
    Unknown,
}

impl Coding {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let mut values = headers.get_all(CONTENT_ENCODING).iter();
        let Some(name) = values.next() else { return Self::Identity };
        match name.as_bytes().trim_ascii().to_ascii_lowercase().as_slice() {
            _ if values.next().is_some() => Self::Unknown,
            b"" | b"identity" => Self::Identity,
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"br" => Self::Brotli,
            b"zstd" => Self::Zstd,
            _ => Self::Unknown,
        }
    }

    /// The most of its output that a decoder keeps.
    pub(super) fn max_window(self) -> usize {
        match self {
            Self::Zstd => 128 << 20,
            Self::Brotli => 16 << 20,
            _ => 32 << 10,
        }
    }

    /// Decodes as much as `bytes` holds.
    pub(super) fn decode(self, bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        Decoder::new(self).push(bytes, limit)
    }
}

pub(super) struct Decoder {
    coding: Coding,
    /// Made from the first byte, since `deflate` is sent both with and without its zlib wrapper.
    writer: Option<Box<dyn Decode>>,
}

impl Decoder {
    pub(super) fn new(coding: Coding) -> Self {
        Self { coding, writer: None }
    }

    /// Returns what `bytes` adds. Fails with [`io::ErrorKind::FileTooLarge`] if that passes `limit`.
    pub(super) fn push(&mut self, bytes: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        let Some(&first) = bytes.first() else { return Ok(Vec::new()) };
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(writer(self.coding, first)?),
        };
        writer.output().limit = limit;
        writer.write_all(bytes)?;
        writer.flush()?;
        Ok(std::mem::take(&mut writer.output().bytes))
    }
}

fn writer(coding: Coding, first_byte: u8) -> io::Result<Box<dyn Decode>> {
    let output = Output::default();
    Ok(match coding {
        Coding::Identity => Box::new(output),
        Coding::Gzip => Box::new(MultiGzDecoder::new(output)),
        Coding::Deflate if first_byte & 0x8F == 0x08 => Box::new(ZlibDecoder::new(output)),
        Coding::Deflate => Box::new(DeflateDecoder::new(output)),
        Coding::Brotli => Box::new(DecompressorWriter::new(output, BROTLI_BUFFER)),
        Coding::Zstd => Box::new(zstd::stream::write::Decoder::new(output)?),
        Coding::Unknown => return Err(io::ErrorKind::Unsupported.into()),
    })
}

#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    limit: usize,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

trait Decode: Write + Send {
    fn output(&mut self) -> &mut Output;
}

impl Decode for Output {
    fn output(&mut self) -> &mut Output {
        self
    }
}

macro_rules! decoders {
    ($($decoder:ty),*) => {$(
        impl Decode for $decoder {
            fn output(&mut self) -> &mut Output {
                self.get_mut()
            }
        }
    )*};
}

decoders!(
    MultiGzDecoder<Output>,
    ZlibDecoder<Output>,
    DeflateDecoder<Output>,
    DecompressorWriter<Output>,
    zstd::stream::write::Decoder<'static, Output>
);
