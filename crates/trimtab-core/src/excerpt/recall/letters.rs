//! Finds where words start, 64 bytes at a time. Recall reads the whole chat for each question, and
//! going byte by byte there doubles what a long chat costs the proxy.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64};

/// Enough for any passage.
const BLOCKS: usize = 9;

/// For each 64 bytes of the text, a bit where each word starts. `None` unless the text is short and
/// all ASCII, and every backslash escapes one letter or sign.
pub(super) fn of(text: &[u8]) -> Option<[u64; BLOCKS]> {
    let mut starts = [0; BLOCKS];
    dispatch!(Level::new(), simd => find_starts(simd, text, &mut starts)).then_some(starts)
}

#[inline(always)]
fn find_starts<S: Simd>(simd: S, text: &[u8], starts: &mut [u64; BLOCKS]) -> bool {
    let ((blocks, rest), mut last) = (text.as_chunks::<64>(), [0; 64]);
    last[..rest.len()].copy_from_slice(rest);
    let (mut follows_backslash, mut follows_letter, mut odd) = (0, 0, 0);
    for (block, starts) in blocks.iter().chain([&last]).zip(starts) {
        let block = u8x64::from_slice(simd, block);
        let backslashes = block.simd_eq(b'\\').to_bitmask();
        let escaped = backslashes << 1 | follows_backslash;
        let letters = ((block | 0x20) - b'a').simd_lt(26).to_bitmask()
            | (block - b'0').simd_lt(10).to_bitmask();
        let letters = letters & !escaped;
        *starts = letters & !(letters << 1 | follows_letter);
        odd |= block.simd_gt(0x7F).to_bitmask()
            | escaped & (backslashes | block.simd_eq(b'u').to_bitmask());
        (follows_backslash, follows_letter) = (backslashes >> 63, letters >> 63);
    }
    odd == 0 && blocks.len() < BLOCKS
}
