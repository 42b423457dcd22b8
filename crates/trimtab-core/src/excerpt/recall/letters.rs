//! Finds the letters of words, 64 bytes at a time. Recall reads the whole chat for each question, and
//! going byte by byte there doubles what a long chat costs the proxy.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// Enough for any passage, and an empty one after it.
const BLOCKS: usize = 10;

/// For each 64 bytes of the text, a bit for each letter and digit. `None` unless the text is short and
/// all ASCII, and every backslash escapes one letter or sign.
pub(super) fn of(text: &[u8]) -> Option<[u64; BLOCKS]> {
    let mut letters = [0; BLOCKS];
    dispatch!(Level::new(), simd => find(simd, text, &mut letters)).then_some(letters)
}

#[inline(always)]
fn find<S: Simd>(simd: S, text: &[u8], found: &mut [u64; BLOCKS]) -> bool {
    let ((blocks, rest), mut last) = (text.as_chunks::<64>(), [0; 64]);
    last[..rest.len()].copy_from_slice(rest);
    let (mut follows_backslash, mut odd) = (0, 0);
    for (block, found) in blocks.iter().chain([&last]).zip(found) {
        let block = u8x64::from_slice(simd, block);
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let escaped = backslashes << 1 | follows_backslash;
        let letters = ((block | 0x20) - b'a').simd_lt(26).to_bitmask()
            | (block - b'0').simd_lt(10).to_bitmask();
        *found = letters & !escaped;
        odd |= block.simd_gt(0x7F).to_bitmask()
            | escaped & (backslashes | block.simd_eq(b'u').to_bitmask());
        follows_backslash = backslashes >> 63;
    }
    odd == 0 && blocks.len() + 1 < BLOCKS
}
