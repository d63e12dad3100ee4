//! A score file, read so that its cases can be paired with another's.

use std::io::{self, BufRead, Read};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::{Comparison, Measure, Pair, Side};
use crate::model::score::{Outcome, ScoreValue};
use crate::report::ScoreLine;
use crate::report::aggregate::CaseSums;
use crate::util::text::without_byte_order_mark;

const MAX_LINE_BYTES: u64 = 64 << 20;

/// The scores in a file, by name. Lines belong to one case if they have the same `case`, or,
/// without that field, the same `trace_id`.
#[derive(Debug, Default)]
pub(crate) struct ScoreFile(IndexMap<String, ScoreByCase, RandomState>);

#[derive(Debug, Default)]
struct ScoreByCase {
    side: Side,
    cases: IndexMap<[u8; 16], CaseSums, RandomState>,
}

impl ScoreFile {
    /// Reads every valid line. Calls `on_bad_line` with the number and the problem of each other
    /// line.
    pub(crate) fn read(
        mut input: impl BufRead,
        mut on_bad_line: impl FnMut(u64, String),
    ) -> io::Result<Self> {
        let (mut scores, mut bytes) = (Self::default(), Vec::new());
        for number in 1.. {
            bytes.clear();
            match input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? as u64 {
                0 => break,
                MAX_LINE_BYTES => {
                    let limit = MAX_LINE_BYTES >> 20;
                    return Err(io::Error::other(format!(
                        "line {number} is longer than {limit} MiB"
                    )));
                }
                _ => {}
            }
            let line = without_byte_order_mark(&bytes).trim_ascii();
            if !line.is_empty()
                && let Err(why) = scores.add_json(line)
            {
                on_bad_line(number, why);
            }
        }
        Ok(scores)
    }

    fn add_json(&mut self, json: &[u8]) -> Result<(), String> {
        let text = str::from_utf8(json).map_err(|_| "it is not UTF-8 text")?;
        let line: ScoreLine<'_> = serde_json::from_str(text).map_err(|error| {
            if text.contains("\"resourceSpans\"") {
                return "it holds traces; score them first with `evalcol eval --scores`".into();
            }
            error.to_string().replace(" at line 1 ", " at ")
        })?;
        // Intervals need powers of the weight, which overflow or underflow outside this range.
        if line.weight != 0.0 && !(1e-18..=1e18).contains(&line.weight) {
            return Err("`weight` is neither 0 nor from 1e-18 to 1e18".into());
        }
        self.add(&line);
        Ok(())
    }

    /// Adds one evaluation.
    pub(crate) fn add(&mut self, line: &ScoreLine<'_>) {
        let index = self.0.get_index_of(&*line.name);
        let index = index
            .unwrap_or_else(|| self.0.insert_full(line.name.to_string(), ScoreByCase::default()).0);
        let ScoreByCase { side, cases } = &mut self.0[index];
        side.direction = line.direction;
        side.counts.add(line.outcome);
        if !matches!(line.outcome, Outcome::Skipped | Outcome::Error) {
            let mut case = line.trace_id.0;
            if let Some(name) = &line.case {
                case.copy_from_slice(&Sha256::digest(name.as_bytes())[..16]);
            }
            let score = line.score.or(match line.value.as_deref() {
                Some(&ScoreValue::Number(number)) => Some(number),
                _ => None,
            });
            side.means.add(cases.entry(case).or_default(), line.outcome, score, line.weight);
        }
    }

    /// Whether there was no valid line.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Comparison {
    /// Compares two score files.
    pub(crate) fn of_scores(baseline: &ScoreFile, candidate: &ScoreFile, tolerance: f64) -> Self {
        let absent = ScoreByCase::default();
        let new = candidate.0.keys().filter(|name| !baseline.0.contains_key(*name));
        let pair = |name| {
            let both = [baseline, candidate].map(|scores| scores.0.get(name).unwrap_or(&absent));
            let pair = Pair { name, sides: both.map(|named| named.side), paired: (0, 0.0) };
            Pair { paired: paired(both, pair.measure()).unwrap_or_default(), ..pair }
        };
        let names = baseline.0.keys().chain(new).map(String::as_str);
        Self::of_pairs(&names.map(pair).collect::<Vec<_>>(), tolerance)
    }
}

/// How many cases both sides have, and the covariance of the two means.
fn paired([baseline, candidate]: [&ScoreByCase; 2], measure: Measure) -> Option<(u64, f64)> {
    let (before, after) = (baseline.side.moments(measure), candidate.side.moments(measure));
    let (from, to) = (before.mean()?, after.mean()?);
    let case_sum = |case_sums: &CaseSums| {
        if measure == Measure::Mean { case_sums.score } else { case_sums.verdict }
    };
    let (mut count, mut sum) = (0, 0.0);
    for (case, first) in &baseline.cases {
        if let Some(second) = candidate.cases.get(case) {
            count += 1;
            sum += case_sum(first).residual(from) * case_sum(second).residual(to);
        }
    }
    Some((count, sum / (before.weight() * after.weight())))
}
