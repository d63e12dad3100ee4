//! A score file, read so that its cases can be paired with another's.

use std::io::{self, BufRead, Read};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::{Comparison, Measure, Pair, Side};
use crate::model::score::{Outcome, ScoreValue};
use crate::report::ScoreLine;
use crate::report::aggregate::Draws;
use crate::util::text::without_byte_order_mark;

const MAX_LINE: u64 = 64 << 20;

/// The scores of a file. Lines are of one case if they have the same `case` or, lacking one, `trace_id`.
#[derive(Debug, Default)]
pub(crate) struct Scores(IndexMap<String, Named, RandomState>);

#[derive(Debug, Default)]
struct Named {
    side: Side,
    cases: IndexMap<[u8; 16], Draws, RandomState>,
}

impl Scores {
    /// Reads every good line, and tells `problem` the number of each bad one and what is wrong with it.
    pub(crate) fn read(
        mut input: impl BufRead,
        mut problem: impl FnMut(u64, String),
    ) -> io::Result<Self> {
        let (mut scores, mut bytes) = (Self::default(), Vec::new());
        for number in 1.. {
            bytes.clear();
            match input.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes)? as u64 {
                0 => break,
                MAX_LINE => {
                    let limit = MAX_LINE >> 20;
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
                problem(number, why);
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
        // Beyond these, the powers of a weight that an interval needs overflow or vanish.
        if line.weight != 0.0 && !(1e-18..=1e18).contains(&line.weight) {
            return Err("`weight` is neither 0 nor from 1e-18 to 1e18".into());
        }
        self.add(&line);
        Ok(())
    }

    /// Adds one evaluation.
    pub(crate) fn add(&mut self, line: &ScoreLine<'_>) {
        let index = self.0.get_index_of(&*line.name);
        let index =
            index.unwrap_or_else(|| self.0.insert_full(line.name.to_string(), Named::default()).0);
        let Named { side, cases } = &mut self.0[index];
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

    /// Whether there was no good line.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Comparison {
    /// Compares two score files.
    pub(crate) fn of_scores(baseline: &Scores, candidate: &Scores, tolerance: f64) -> Self {
        let absent = Named::default();
        let new = candidate.0.keys().filter(|name| !baseline.0.contains_key(*name));
        let pair = |name| {
            let both = [baseline, candidate].map(|scores| scores.0.get(name).unwrap_or(&absent));
            let pair = Pair { name, sides: both.map(|named| named.side), shared: (0, 0.0) };
            Pair { shared: shared(both, pair.measure()).unwrap_or_default(), ..pair }
        };
        let names = baseline.0.keys().chain(new).map(String::as_str);
        Self::of_pairs(&names.map(pair).collect::<Vec<_>>(), tolerance)
    }
}

/// How many cases both sides have, and the covariance of the two means.
fn shared([baseline, candidate]: [&Named; 2], measure: Measure) -> Option<(u64, f64)> {
    let (before, after) = (baseline.side.moments(measure), candidate.side.moments(measure));
    let (from, to) = (before.mean()?, after.mean()?);
    let draw = |draws: &Draws| if measure == Measure::Mean { draws.score } else { draws.verdict };
    let (mut count, mut sum) = (0, 0.0);
    for (case, first) in &baseline.cases {
        if let Some(second) = candidate.cases.get(case) {
            count += 1;
            sum += draw(first).residual(from) * draw(second).residual(to);
        }
    }
    Some((count, sum / (before.weight() * after.weight())))
}
