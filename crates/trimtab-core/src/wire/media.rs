//! Nominal costs of media. They come from its kind and its pixels, never from its encoded length.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use crate::base::text::Feature;

pub(super) const AUDIO: u32 = 400;
pub(super) const FILE: u32 = 1_000;
pub(super) const VIDEO: u32 = 3_000;
pub(super) const ENCRYPTED_REASONING: u32 = 100;
const UNSIZED_IMAGE: u32 = 765;
const UNKNOWN: u32 = 500;

// OpenAI's tile prices. Other vendors' formulas land within a small factor, which is learned.
const IMAGE_BASE: u32 = 85;
const IMAGE_TILE: u32 = 170;
const MAX_PATCHES: f64 = 10_000.0;

/// How much base64 is decoded in search of a size: a little, then enough to pass a JPEG's metadata.
const HEADER_LENGTHS: [usize; 2] = [1 << 10, 1 << 18];
const MAX_DATA_URL_PREFIX: usize = 128;

/// An unbroken run of base64 this long, in a field of unknown meaning, is taken for media.
const MIN_ENCODED: usize = 256;

#[derive(Clone, Copy, Default)]
pub(super) enum Detail {
    #[default]
    High,
    Low,
    Original,
}

impl Detail {
    pub(super) fn named(name: &[u8]) -> Self {
        match name {
            b"low" => Self::Low,
            b"original" => Self::Original,
            _ => Self::High,
        }
    }
}

pub(super) fn image(url: &[u8], detail: Detail) -> (Feature, u32) {
    let tokens = match detail {
        Detail::Low => Some(IMAGE_BASE),
        Detail::High => size(url).map(tiles),
        Detail::Original => size(url).map(patches),
    };
    tokens.map_or((Feature::Opaque, UNSIZED_IMAGE), |tokens| (Feature::Images, tokens))
}

pub(super) fn unknown(encoded: &[u8]) -> (Feature, u32) {
    size(encoded).map_or((Feature::Opaque, UNKNOWN), |size| (Feature::Images, tiles(size)))
}

pub(super) fn is_image(encoded: &[u8]) -> bool {
    size(encoded).is_some()
}

/// `text` runs from the start of a string's inside to anywhere past its end.
pub(super) fn looks_encoded(text: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/-_\\".contains(byte);
    payload(text).first_chunk::<MIN_ENCODED>().is_some_and(|opening| opening.iter().all(is_base64))
}

fn payload(url: &[u8]) -> &[u8] {
    let prefix = url.iter().take(MAX_DATA_URL_PREFIX).take_while(|&&byte| byte != b'"');
    match prefix.into_iter().position(|&byte| byte == b',') {
        Some(comma) if url.starts_with(b"data:") => &url[comma + 1..],
        _ => url,
    }
}

fn size(url: &[u8]) -> Option<(f64, f64)> {
    HEADER_LENGTHS.into_iter().find_map(|length| {
        // JSON may write `/` as `\/`, and some encoders wrap lines.
        let mut bytes = payload(url).iter().copied().take(length);
        let mut header = Vec::new();
        while let Some(byte) = bytes.next() {
            match byte {
                b'\\' => header.extend(bytes.next().filter(|&escaped| escaped == b'/')),
                b'=' => break,
                _ => header.push(byte),
            }
        }
        header.truncate(header.len() / 4 * 4);
        let size = imagesize::blob_size(&STANDARD_NO_PAD.decode(header).ok()?).ok()?;
        (size.width > 0 && size.height > 0).then_some((size.width as f64, size.height as f64))
    })
}

fn tiles((width, height): (f64, f64)) -> u32 {
    let shrink = (2048.0 / width.max(height)).min(768.0 / width.min(height)).min(1.0);
    let along = |side: f64| ((side * shrink).round() / 512.0).ceil().max(1.0) as u32;
    IMAGE_BASE + IMAGE_TILE * along(width) * along(height)
}

fn patches((width, height): (f64, f64)) -> u32 {
    (((width / 32.0).ceil() * (height / 32.0).ceil()).min(MAX_PATCHES) * 1.2) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn png(width: u32, height: u32) -> Vec<u8> {
        let header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
        let bytes =
            [&header[..], &width.to_be_bytes(), &height.to_be_bytes(), &[0xFF; 900]].concat();
        let encoded = STANDARD_NO_PAD.encode(bytes).replace('/', "\\/");
        format!("data:image/png;base64,{encoded}").into_bytes()
    }

    #[test]
    fn images_cost_by_pixels_and_detail() {
        for (url, detail, expected) in [
            (png(64, 64), Detail::High, (Feature::Images, 255)),
            (png(1024, 1024), Detail::High, (Feature::Images, 765)),
            (png(2048, 4096), Detail::High, (Feature::Images, 1105)),
            (png(2048, 4096), Detail::Low, (Feature::Images, 85)),
            (png(u32::MAX, u32::MAX), Detail::Original, (Feature::Images, 12_000)),
            (png(0, 0), Detail::High, (Feature::Opaque, 765)),
            (b"https://example.com/a.png".to_vec(), Detail::High, (Feature::Opaque, 765)),
        ] {
            assert_eq!(image(&url, detail), expected);
        }
    }
}
