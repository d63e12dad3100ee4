//! `evalcol eval`: scores recorded traces, and holds the results against the objectives.
//!
//! Invariant: opens no port and no journal, and starts no exporter without `--export`.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::config_files::ConfigFiles;
use super::inputs::{Inputs, progress};
use super::outputs::{self, ReportFiles};
use super::streams::print_message;
use super::{CommandError, Exit};
use crate::assembler::{Released, Roots};
use crate::evaluator::{Engine, Registry, Resources};
use crate::exporter::{self, Backfill, ExportTotals};
use crate::llm::{JudgeResources, Judges};
use crate::model::score::Kind;
use crate::model::shipment::Shipment;
use crate::net::limiter::TrafficSource;
use crate::receiver::file::{InputCounts, Recording, UnscoredCounts};
use crate::report::format::{count, terminal};
use crate::report::{DatasetCoverage, ObjectiveStatus, Report, ScoreLine};
use crate::util::text::printable;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: ConfigFiles,
    #[command(flatten)]
    inputs: Inputs,
    /// Write a line of JSON for each evaluation; `-` is stdout
    #[arg(long, value_name = "OUT.jsonl")]
    scores: Option<PathBuf>,
    #[command(flatten)]
    reports: ReportFiles,
    /// Send the traces and their scores through the config's exporters, to backfill a backend
    #[arg(long)]
    export: bool,
    /// Ask the judges afresh, and keep none of their verdicts
    #[arg(long)]
    no_cache: bool,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    let runtime = tokio::runtime::Runtime::new()?;
    let _context = runtime.enter();
    let config = arguments.config.load()?;
    config.limits.apply_to_recordings()?;
    let cache = config.judge.cache.0.as_ref().filter(|_| !arguments.no_cache);
    let resources = Resources::new(TrafficSource::Recorded, JudgeResources::recorded(cache));
    let (engine, judges) = config.engine_and_judges(registry, &resources)?;
    let engine = Arc::new(engine);
    let reporter = config.reporter(&engine, registry)?;
    let sources = arguments.inputs.sources()?;
    let own_paths = || arguments.scores.iter().chain(arguments.reports.paths());
    let exported =
        if arguments.export { exporter::paths_of_senders(&config.exporters) } else { Vec::new() };
    let to_stdout = |path: &&PathBuf| outputs::is_stdout(path);
    match (own_paths().filter(to_stdout).count(), exported.iter().filter(to_stdout).count()) {
        (2.., _) => return Err("only one output can be stdout; name a file in place of `-`".into()),
        (1, 1..) => {
            return Err("an exporter writes to stdout too; name a file in place of `-`".into());
        }
        _ => {}
    }
    let paths = || own_paths().chain(&exported);
    let read = sources.iter().map(|source| source.path().unwrap_or(Path::new("/dev/stdin")));
    outputs::check_distinct(paths(), read.chain(arguments.config.paths.iter().map(Path::new)))?;
    judges.check_requirements(TrafficSource::Recorded)?;

    let backfill = arguments.export.then(|| config.backfill(runtime.handle())).transpose()?;
    let export = |shipment| backfill.as_ref().map_or(Ok(()), |backfill| backfill.send(shipment));
    let recording = arguments.inputs.read_and_pass_on(&sources, &export)?;
    let contents = recording.contents();
    if contents.spans == 0 && contents.problem_count > 0 {
        return Ok(Exit::Invalid);
    }
    let mut files = outputs::create(own_paths())?.into_iter();
    let mut scores = arguments.scores.as_ref().and_then(|_| files.next());
    let reports = files.zip(arguments.reports.formats());

    if !judges.is_empty() {
        announce_calls(&recording, &engine, &judges, &config.assembler.roots)?;
    }
    let bar = progress("Scoring {bar:30} {percent}%, {eta} left", contents.spans);
    let summary = Mutex::new(reporter.summary());
    let add_up = |shipment: Shipment| {
        let (mut lines, mut part) = (Vec::new(), reporter.summary());
        part.prepare_merge_into(&summary.lock());
        let mut seen = DatasetCoverage::default();
        for case in &shipment.cases {
            seen.record(case);
            reporter.record(case, &mut part);
            if arguments.scores.is_some() {
                ScoreLine::write_all(case, reporter.dimensions(), &mut lines);
            }
        }
        bar.inc(shipment.span_count() as u64);
        (lines, part, seen, arguments.export.then_some(shipment))
    };
    let mut coverage = DatasetCoverage::default();
    let scorer = (&engine, &config.assembler.roots);
    let unscored =
        recording.score(scorer, runtime.handle(), add_up, |(lines, part, seen, shipment)| {
            shipment.map_or(Ok(()), export)?;
            coverage.merge(seen);
            summary.lock().merge(&part);
            scores.as_mut().map_or(Ok(()), |file| file.write(&lines))
        })?;
    drop(bar);
    let totals = backfill.map(Backfill::finish).transpose()?.unwrap_or_default();
    judges.usage().iter().for_each(print_message);

    let mut report = reporter.report(&summary.lock());
    report.name.clone_from(&config.name);
    report.problems = contents.problems().collect();
    let listed = engine.dataset().cases().iter().map(|it| (&*it.expectation, it.shares_inputs));
    report.failed_cases = coverage.failed_cases(listed);
    report.notes = notes(&report, contents, unscored);
    for (mut file, format) in reports {
        file.write(format.render(&report).as_bytes())?;
    }
    outputs::summarise(paths(), |colour| terminal::report(&report, colour))?;
    if report.cases == 0 {
        print_message("error: the input holds no trace to score");
    }
    Ok(if show_export_totals(&totals) { exit(&report) } else { Exit::Invalid })
}

/// Prints what each exporter sent, and says whether that was everything.
fn show_export_totals(totals: &[ExportTotals]) -> bool {
    for total in totals {
        let level = if total.is_whole() { "" } else { "error: " };
        print_message(format_args!("{level}{}", printable(&total.to_string())));
    }
    totals.iter().all(ExportTotals::is_whole)
}

/// Goes through the recording without calling anything, to say what the judges are about to spend.
fn announce_calls(
    recording: &Recording,
    engine: &Arc<Engine>,
    judges: &Judges,
    roots: &Roots,
) -> io::Result<()> {
    let waiting = |released: Released| -> usize {
        let pending = released.traces.iter().filter_map(|trace| engine.score(trace).pending);
        pending.map(|pending| pending.count_blocked(Kind::Llm)).sum()
    };
    let mut unknown = 0;
    let add = |waiting| {
        unknown += waiting;
        io::Result::Ok(())
    };
    let forecast = judges.dry_run(|| recording.map(roots, waiting, add))?;
    let more =
        (unknown > 0).then(|| format!("; and up to {unknown} more that require another verdict"));
    print_message(format_args!("About to make {forecast}{}.", more.unwrap_or_default()));
    Ok(())
}

fn notes(report: &Report, contents: &InputCounts, unscored: UnscoredCounts) -> Vec<String> {
    let spans =
        |number, what: &str| (number > 0).then(|| format!("{} {what}.", count(number, "span")));
    let only_logs = contents.spans == 0 && contents.other_records > 0;
    let nothing_to_run = report.evaluators.is_empty() && report.analyses.is_empty();
    let notes = [
        only_logs.then(|| "The input holds only logs or metrics.".to_owned()),
        nothing_to_run.then(|| "The config has no `evaluators`.".to_owned()),
        spans(unscored.rootless, "went unscored for lack of a root in the input"),
        spans(contents.unusable_spans, "went unscored for lack of a usable id"),
        spans(unscored.repeated, "came more than once, and counted once"),
    ];
    notes.into_iter().flatten().collect()
}

fn exit(report: &Report) -> Exit {
    match report.worst_status() {
        _ if !report.problems.is_empty() => Exit::Invalid,
        _ if !report.failed_cases.is_empty() => Exit::Missed,
        Some(ObjectiveStatus::Missed) => Exit::Missed,
        Some(ObjectiveStatus::NoVerdicts) => Exit::Inconclusive,
        _ if report.cases == 0 => Exit::Inconclusive,
        _ => Exit::Success,
    }
}
