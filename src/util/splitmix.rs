//! The parts of SplitMix64 that hash trace ids. A hashing crate would be free to change its output.
//!
//! Invariant: the output never changes, since instances of any version have to agree on it.

/// What the generator adds to its state at each step.
pub(crate) const GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// Makes each bit of the result depend on every bit of `word`.
#[inline]
pub(crate) fn finalise(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}
