//! Writes an hour of history for the made-up agent, so that the page has trends from the start.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

use super::traffic;
use crate::assembler::Released;
use crate::cli::CommandError;
use crate::evaluator::Registry;
use crate::model::shipment::{ScoredCase, Stage};
use crate::otlp::{Request, Signal, json};
use crate::service::Config;
use crate::store::{History, Retention, WriteBuffer};
use crate::util::clock::Time;

/// This many traces of each version are scored, and each minute's cases are drawn from them.
const TRACES_PER_VERSION: usize = 150;
const CASES_PER_MINUTE: u64 = 160;
const CANARY_MINUTES: u64 = 25;
const SECOND: u64 = 1_000_000_000;

/// Scores traces by `config`, and writes them to the `report` exporter's history in `storage`.
pub(super) fn write(
    config: &Config,
    registry: &Registry,
    storage: &Path,
) -> Result<(), CommandError> {
    let engine = Arc::new(config.engine(registry)?);
    let reporter = config.reporter(&engine, registry)?;
    let (mut rng, now) = (Rng::with_seed(7), Time::wall());
    let mut versions = [Vec::new(), Vec::new()];
    for (cases, is_canary) in versions.iter_mut().zip([false, true]) {
        let mut released = Released::default();
        for _ in 0..TRACES_PER_VERSION {
            let text = traffic::request(&mut rng, now, is_canary).to_string();
            let wire = json::to_wire(Signal::Traces, text.as_bytes())?;
            let spans = Request::decode(Signal::Traces, wire.into())?.spans().collect();
            released.add_recorded(spans, Vec::new(), &config.assembler.roots);
        }
        cases.extend(released.traces.into_iter().map(|trace| {
            let evaluations = engine.score(&trace).evaluations;
            ScoredCase { trace, name: None, evaluations, stage: Stage::Final, time: now }
        }));
    }
    let history = History::open(Some(&storage.join("report.sqlite")), Retention::default())?;
    for minutes_ago in (0..60).rev() {
        let mut buffer = WriteBuffer::default();
        for index in (0..CASES_PER_MINUTE).rev() {
            let is_canary = minutes_ago < CANARY_MINUTES && traffic::draws_canary(&mut rng);
            let case = &mut versions[usize::from(is_canary)][rng.usize(..TRACES_PER_VERSION)];
            let age = 60 * SECOND * minutes_ago + 60 * SECOND * index / CASES_PER_MINUTE;
            case.time = Time(now.0.saturating_sub(age));
            buffer.add(&reporter, case);
        }
        history.write(&buffer, now)?;
    }
    Ok(())
}
