//! How deep a cut goes.
//!
//! Each cut makes the provider write what stays to its cache again, at up to twenty times the price
//! of reading it. A small window needs all the context that it can hold, but with much room only a
//! deep cut earns that price back. `cargo sim agents -- --trim-to F` measures the curve that these
//! numbers are from.

pub(super) const SHALLOWEST: f64 = 0.75;
const DEEPEST: f64 = 0.35;
/// Up to so many tokens of room, a cut is as shallow as can be. A cap is set to save money, so under
/// one the cuts deepen sooner.
const SMALL_ROOM: f64 = 56_000.0;
const SMALL_ROOM_UNDER_CAP: f64 = 32_000.0;
/// The share of the room beyond that which a cut leaves.
const BEYOND: f64 = 0.2;

/// The share of the room that a cut leaves, unless `trim_to` is set.
pub(super) fn share_kept(room: f64, is_capped: bool) -> f64 {
    let small = if is_capped { SMALL_ROOM_UNDER_CAP } else { SMALL_ROOM };
    let kept = SHALLOWEST * small + BEYOND * (room - small);
    (kept / room.max(1.0)).clamp(DEEPEST, SHALLOWEST)
}

/// Up to this many tokens of room, an agent keeps only what it has in hand. With more, cuts are far
/// apart anyway, and it keeps more.
const TIGHT: f64 = 32_000.0;
/// The share of the room that a lean cut fills: the first if it is tight, and the second from `ROOMY` up.
const FILLED: (f64, f64) = (0.45, 0.7);
const ROOMY: f64 = 44_000.0;
/// The newest steps stay in place in this share of the room beyond `TIGHT`.
const IN_PLACE: f64 = 0.5;
/// What a finished task used stays for one step for each this many tokens beyond `TIGHT`.
const LINGERING: f64 = 125.0;

/// The share of the room that a lean cut fills at most, apart from what the newest steps have used.
pub(super) fn share_filled(room: f64, is_capped: bool) -> f64 {
    let roominess = (spare(room) / spare(ROOMY)).min(1.0);
    (FILLED.0 + roominess * (FILLED.1 - FILLED.0)).min(share_kept(room, is_capped))
}

/// The tokens of the newest steps that a lean cut leaves in place.
pub(super) fn newest_steps(room: f64) -> f64 {
    IN_PLACE * spare(room)
}

pub(super) fn lingering_steps(room: f64) -> usize {
    (spare(room) / LINGERING) as usize
}

fn spare(room: f64) -> f64 {
    (room - TIGHT).max(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_room_never_leaves_fewer_tokens() {
        for is_capped in [false, true] {
            let kept = Vec::from_iter(
                (0..1_000)
                    .map(|it| f64::from(it) * 1e3)
                    .map(|room| room * share_kept(room, is_capped)),
            );
            assert!(kept.is_sorted());
            assert_eq!(
                [-5.0, 30_000.0, 1e6].map(|room| share_kept(room, is_capped)),
                [0.75, 0.75, 0.35]
            );
        }
    }
}
