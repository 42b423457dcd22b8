//! Lets plain loops use the widest vector instructions that this processor has.

/// Compiles `$work` once for each instruction set, and runs the best. What it calls must be
/// `#[inline(always)]`. No arithmetic is fused or reordered, so every machine gets the same result.
macro_rules! vectorized {
    ($work:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), _simd => $work)
    };
}

pub(crate) use vectorized;
