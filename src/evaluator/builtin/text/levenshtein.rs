//! `Levenshtein`.

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::with_texts;
use crate::evaluator::{Evaluator, Input, Profile, Reply};
use crate::model::score::{Direction, Reason, Unscored};
use crate::util::memory::allowance;

/// The maximum number of character pairs to compare, which allows two texts of 20,000.
const MAX_PAIRS: usize = 20_000 * 20_000;
const WORD_BITS: usize = u64::BITS as usize;

/// The number of characters to insert, delete or replace to turn the output into the expected text. Lower is better.
///
/// The common prefix and suffix are removed first. If the remaining lengths multiply to more than 20,000 squared, the result is an `invalid_input` error.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Levenshtein {
    /// Divides by the length of the longer text, which gives 0 to 1.
    #[serde(default)]
    normalize: bool,
}

impl Evaluator for Levenshtein {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let score = with_texts(input, |output, expected| {
            let longer = || output.chars().count().max(expected.chars().count()).max(1);
            let scale = if self.normalize { longer() } else { 1 };
            Some(distance(output, expected)? as f64 / scale as f64)
        })?;
        let too_long = || Reason::InvalidInput.because("the texts are too long to compare");
        score.map(Reply::from).ok_or_else(too_long)
    }

    fn profile(&self) -> Profile {
        Profile {
            direction: Direction::Minimize,
            numeric: true,
            ..super::comparison_profile("string")
        }
    }
}

/// The edit distance in characters, or `None` if computing it would exceed [`MAX_PAIRS`].
fn distance(left: &str, right: &str) -> Option<usize> {
    let start = shared_bytes(left.chars(), right.chars());
    let (left, right) = (&left[start..], &right[start..]);
    let end = shared_bytes(left.chars().rev(), right.chars().rev());
    let mut texts = [left, right]
        .map(|text| &text[..text.len() - end])
        .map(|text| (text.chars().count(), text));
    texts.sort_unstable_by_key(|&(length, _)| length);
    let [(short_length, short), (long_length, long)] = texts;
    if short_length == 0 {
        return Some(long_length);
    }
    let pairs = short_length.max(WORD_BITS).saturating_mul(long_length);
    let fits = || allowance::take(long_length * size_of::<u64>()).is_ok();
    (pairs <= MAX_PAIRS && fits()).then(|| bit_parallel(short, long))
}

fn shared_bytes(left: impl Iterator<Item = char>, right: impl Iterator<Item = char>) -> usize {
    left.zip(right).take_while(|(left, right)| left == right).map(|(c, _)| c.len_utf8()).sum()
}

/// Myers' bit-parallel algorithm. The distance table is computed in bands of 64 rows. Each column
/// of a band is two bit masks, which mark where the distance rises or falls from the row above.
/// `edge` carries the differences along the bottom row to the next band.
fn bit_parallel(rows: &str, columns: &str) -> usize {
    let mut symbols = HashMap::default();
    let rows: Vec<usize> = rows
        .chars()
        .map(|character| {
            let next = symbols.len() + 1;
            *symbols.entry(character).or_insert(next)
        })
        .collect();
    let symbol = |character| symbols.get(&character).map_or(0, |&symbol| symbol as u32);
    let mut edge: Vec<(u32, i8)> =
        columns.chars().map(|character| (symbol(character), 1)).collect();
    let mut rows_with = vec![0_u64; symbols.len() + 1];
    for band in rows.chunks(WORD_BITS) {
        band.iter().enumerate().for_each(|(row, &symbol)| rows_with[symbol] |= 1 << row);
        let bottom = 1 << (band.len() - 1);
        let (mut rises, mut falls) = (u64::MAX, 0);
        for (symbol, step) in &mut edge {
            let (rise_above, fall_above) = (u64::from(*step > 0), u64::from(*step < 0));
            let equal = rows_with[*symbol as usize] | fall_above;
            let same = ((equal & rises).wrapping_add(rises) ^ rises) | equal | falls;
            let (rises_across, falls_across) = (falls | !(same | rises), rises & same);
            *step = i8::from(rises_across & bottom != 0) - i8::from(falls_across & bottom != 0);
            let rises_across = rises_across << 1 | rise_above;
            rises = (falls_across << 1 | fall_above) | !(same | rises_across);
            falls = rises_across & same;
        }
        band.iter().for_each(|&symbol| rows_with[symbol] = 0);
    }
    edge.iter().fold(rows.len(), |total, &(_, step)| total.saturating_add_signed(step.into()))
}

#[cfg(test)]
mod tests {
    use super::distance;
    use crate::evaluator::testing::{answer_and_expected, verdict};

    #[test]
    fn the_distance_agrees_with_the_plain_table() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut text = || -> String {
                (0..rng.usize(..200)).map(|_| ['a', 'b', 'é', 'è'][rng.usize(..4)]).collect()
            };
            let (left, right) = (text(), text());
            assert_eq!(distance(&left, &right), Some(strsim::levenshtein(&left, &right)), "{seed}");
        }
    }

    #[test]
    fn only_the_part_that_differs_counts_against_the_limit() {
        let (long, other) = ("ab".repeat(50_000), "cd".repeat(50_000));
        assert_eq!(distance(&format!("{long}x{long}"), &format!("{long}yz{long}")), Some(2));
        assert_eq!(distance(&long, &other), None);
    }

    #[test]
    fn lower_is_better() {
        let trace = answer_and_expected(r#""kitten""#, r#""sitting""#);
        let entries = "[Levenshtein, Levenshtein: {threshold: 3}, Levenshtein: {normalize: true, threshold: 0.4}]";
        assert_eq!(verdict(entries, &trace), "measured 3; pass 3; fail 0.4286");
    }
}
