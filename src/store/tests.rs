use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::model::score::{Reason, Score};
use crate::report::testing::{case, reporter};
use crate::report::{Reporter, Summary};
use crate::testing::span;

const MINUTE: u64 = 60;
const HOUR: u64 = 3600;
const DAY: u64 = 86_400;
const NOW: u64 = 20_000 * DAY + 7 * HOUR + 30;

fn ago(seconds: u64) -> Time {
    Time((NOW - seconds) * 1_000_000_000)
}

fn last(seconds: u64) -> Window {
    Window::ending(ago(0), Duration::from_secs(seconds), ago(0))
}

/// A case in which `score` failed, `age` seconds ago.
fn failure(trace: u128, score: &str, version: &str, age: u64) -> ScoredCase {
    let root = span(1, 0).trace(trace).attribute("service.version", version);
    let failed = Score::from(false).because("no").blaming(1.into());
    ScoredCase { time: ago(age), ..case(root, [(score, Ok(failed))]) }
}

fn write(history: &History, reporter: &Reporter, cases: impl IntoIterator<Item = ScoredCase>) {
    let mut buffer = WriteBuffer::default();
    cases.into_iter().for_each(|case| buffer.add(reporter, &case));
    history.write(&buffer, ago(0)).unwrap();
}

fn cases(history: &History, window: Window) -> u64 {
    let mut all = 0;
    history.read(window, |_, part: Summary| all += part.cases().0).unwrap();
    all
}

fn sampled(history: &History, score: &str, filters: &[(&str, &str)]) -> Vec<u128> {
    let filters = filters.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let found = history.samples(score, Cause::Fail, last(30 * DAY), &filters, 1000).unwrap();
    found.iter().map(|case| case.trace.id().number()).collect()
}

#[test]
fn a_window_is_read_from_the_finest_rows_that_are_few_and_still_kept() {
    for (length, ends_ago, step) in [
        (MINUTE, 0, MINUTE),
        (HOUR, 0, MINUTE),
        (6 * HOUR, 0, 10 * MINUTE),
        (DAY, 0, HOUR),
        (7 * DAY, 0, 6 * HOUR),
        (30 * DAY, 0, DAY),
        (HOUR, 3 * DAY, 10 * MINUTE),
    ] {
        let window = Window::ending(ago(ends_ago), Duration::from_secs(length), ago(0));
        assert_eq!(window.step, step as i64, "{length} s");
        let (end, start) = (NOW - ends_ago, NOW - ends_ago - length);
        assert!(window.from <= start as i64 && window.to > end as i64);
    }
}

#[test]
fn every_width_counts_each_case_once_until_it_is_too_old() {
    let (history, reporter) =
        (History::open(None, Retention::default()).unwrap(), reporter("{}").unwrap());
    let ages = [0, 5, 10 * MINUTE, 3 * HOUR, 20 * HOUR, 5 * DAY, 9 * DAY];
    for _ in 0..2 {
        write(&history, &reporter, (1..).zip(ages).map(|(id, age)| failure(id, "a", "1", age)));
    }
    for (length, want) in
        [(MINUTE, 4), (HOUR, 6), (6 * HOUR, 8), (DAY, 10), (7 * DAY, 12), (30 * DAY, 12)]
    {
        assert_eq!(cases(&history, last(length)), want, "{length} s");
    }
    assert_eq!(sampled(&history, "a", &[]), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_private_file_keeps_everything_and_a_later_version_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report.sqlite");
    let open = || History::open(Some(&path), Retention::default());
    let (mut buffer, failed) = (WriteBuffer::default(), failure(7, "a", "1", 0));
    buffer.add(&reporter("{}").unwrap(), &failed);
    buffer.shipment = Some(42);
    open().unwrap().write(&buffer, ago(0)).unwrap();

    let history = open().unwrap();
    assert_eq!((cases(&history, last(HOUR)), history.last_shipment().unwrap()), (1, 42));
    let kept = history.trace(7.into()).unwrap().remove(0);
    assert_eq!((kept.evaluations, kept.time), (failed.evaluations, failed.time));
    assert_eq!(kept.trace.root().bytes(), failed.trace.root().bytes());
    for file in std::fs::read_dir(directory.path()).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    history.connection.lock().pragma_update(None, "user_version", 2).unwrap();
    drop(history);
    assert!(open().err().unwrap().to_string().contains("a later evalcol wrote it"));
}

#[test]
fn a_flood_of_one_failure_is_bounded_and_pushes_out_no_rare_one() {
    let retention = Retention { traces: 40, ..Retention::default() };
    let (history, reporter) = (History::open(None, retention).unwrap(), reporter("{}").unwrap());
    let many_versions = (100..300).map(|id| failure(id, "a", &id.to_string(), DAY));
    write(&history, &reporter, many_versions.chain([failure(1, "b", "1", DAY)]));
    for round in 1..30 {
        let flood = (0..50).map(|id| failure(1000 * round + id, "a", "1", 0));
        write(&history, &reporter, flood.chain([failure(1000 * round + 999, "a", "2", 0)]));
    }
    let kept = sampled(&history, "a", &[]);
    assert!((30..40).contains(&kept.len()) && kept.contains(&29_000), "{kept:?}");
    assert_eq!(sampled(&history, "b", &[]), [1]);
    assert_eq!(sampled(&history, "a", &[("version", "2"), ("model", "")])[0], 29_999);
}

#[test]
fn one_skip_of_each_reason_is_sampled_and_no_pass() {
    let (mut buffer, reporter) = (WriteBuffer::default(), reporter("{}").unwrap());
    let results = [Ok(true.into()), Err(Reason::Filtered.into()), Err(Reason::MissingInput.into())];
    for result in results.iter().cycle().take(30) {
        buffer.add(&reporter, &case(span(1, 0), [("a", result.clone())]));
    }
    let causes: Vec<_> = buffer.samples.iter().map(|it| it.causes[0].1.name()).collect();
    assert_eq!(causes, ["filtered", "missing_input"]);
}

#[test]
fn the_numbers_of_an_analysis_are_rounded_so_that_a_row_stays_small() {
    let history = History::open(None, Retention::default()).unwrap();
    let reporter =
        reporter("report_evaluators: [Scalar: {expression: duration, aggregate: median}]").unwrap();
    let lasting = |millis| ScoredCase { time: ago(0), ..case(span(1, 0).millis(0, millis), []) };
    write(&history, &reporter, (1..=4000).map(lasting));
    let mut parts = Vec::new();
    history.read(last(HOUR), |_, part| parts.push(part)).unwrap();
    assert!(parts[0].observations[0].iter().all(|(_, group)| group.values.iter().len() <= 1024));
    let median =
        serde_json::json!(reporter.report(&parts[0]).analyses[0])["value"].as_f64().unwrap();
    assert!((median - 2.0).abs() < 0.02, "{median}");
}
