//! `evalcol compare`: what changed between two score files, and whether it is more than chance.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use super::outputs::{self, ReportFiles};
use super::streams::print_message;
use super::{CommandError, Exit};
use crate::report::format::comparison;
use crate::report::{Comparison, Conclusion, ScoreFile};
use crate::util::text::printable;

const MAX_BAD_LINES_SHOWN: u64 = 5;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The score file of the baseline
    #[arg(value_name = "A.jsonl")]
    baseline: PathBuf,
    /// The score file of the candidate
    #[arg(value_name = "B.jsonl")]
    candidate: PathBuf,
    /// The drop that has to be ruled out: 0.05 is 5 points of a pass rate, or 5% of a mean above 1
    #[arg(long, value_name = "SHARE", default_value_t = Comparison::TOLERANCE, value_parser = Comparison::parse_tolerance)]
    tolerance: f64,
    #[command(flatten)]
    reports: ReportFiles,
}

pub(super) fn run(arguments: &Arguments) -> Result<Exit, CommandError> {
    let Arguments { baseline, candidate, tolerance, reports } = arguments;
    outputs::check_distinct(reports.paths(), [baseline, candidate].into_iter().map(Path::new))?;
    let ((baseline, bad_in_baseline), (candidate, bad_in_candidate)) =
        (read(baseline)?, read(candidate)?);
    let mut changes = Comparison::of_scores(&baseline, &candidate, *tolerance);
    changes.bad_lines = bad_in_baseline + bad_in_candidate;
    for (mut file, format) in outputs::create(reports.paths())?.into_iter().zip(reports.formats()) {
        file.write(comparison::render(&changes, format).as_bytes())?;
    }
    outputs::summarise(reports.paths(), |colour| comparison::terminal(&changes, colour))?;
    Ok(match changes.verdict() {
        _ if changes.bad_lines > 0 => Exit::Invalid,
        Conclusion::Regressed => Exit::Missed,
        Conclusion::Inconclusive => Exit::Inconclusive,
        _ => Exit::Success,
    })
}

/// Reads a score file, and returns its scores and the number of bad lines.
fn read(path: &Path) -> Result<(ScoreFile, u64), CommandError> {
    let (name, mut bad_lines) = (path.display(), 0);
    let report_bad_line = |line, why: String| {
        bad_lines += 1;
        if bad_lines <= MAX_BAD_LINES_SHOWN {
            print_message(format_args!(
                "error: {name}: line {line}: not a score line: {}",
                printable(&why)
            ));
        }
    };
    let scores =
        File::open(path).and_then(|file| ScoreFile::read(BufReader::new(file), report_bad_line));
    let scores = scores.map_err(|error| format!("{name}: cannot read it: {error}"))?;
    if bad_lines > MAX_BAD_LINES_SHOWN {
        print_message(format_args!(
            "error: {name}: {} more lines are not score lines",
            bad_lines - MAX_BAD_LINES_SHOWN
        ));
    }
    match (scores.is_empty(), bad_lines) {
        (true, 1..) => return Err(format!("{name} is not a score file").into()),
        (true, 0) => print_message(format_args!("warning: {name} holds no scores")),
        (false, _) => {}
    }
    Ok((scores, bad_lines))
}
