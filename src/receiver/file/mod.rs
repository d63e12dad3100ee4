//! Recorded traffic: files of OTLP, read whole and grouped into traces.
//!
//! Invariant: memory is bounded by [`ReadOptions::memory`] and the largest record and trace, not by the input.
//! Invariant: the same input gives the same traces in the same order, however many workers there are.
//! Invariant: a bad record or file is counted as a problem, and the rest of the input is still read.

mod batch;
mod ordered;
mod scoring;
mod source;
mod spill;
#[cfg(test)]
mod tests;

use std::io;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use self::batch::{TraceBatch, TraceItem};
use self::source::{NumberedRecord, SourceReader};
use self::spill::Spill;
use crate::assembler::{Released, Roots};
use crate::model::case::{evidence_in, feedback};
use crate::model::shipment::Shipment;
use crate::otlp::file::{Record, RecordError};
use crate::otlp::{Request, Signal};

pub(crate) use self::scoring::UnscoredCounts;
pub(crate) use self::source::RecordingSource;

/// How many problems are kept to be shown.
const MAX_PROBLEMS_SHOWN: usize = 20;

/// Receives what belongs to no trace: logs, metrics and spans with unusable ids. An error ends the reading.
pub(crate) type PassOn<'a> = &'a (dyn Fn(Shipment) -> io::Result<()> + Sync);

/// The resources that reading a recording may use.
#[derive(Debug, Clone)]
pub(crate) struct ReadOptions {
    /// How many threads decode, and later work on traces.
    pub workers: NonZero<usize>,
    /// How many bytes of spans stay in memory. If there are more, all of them go to a temporary file.
    pub memory: usize,
    /// Where that file goes.
    pub temporary_directory: PathBuf,
}

impl Default for ReadOptions {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            memory: 48 << 20,
            temporary_directory: std::env::temp_dir(),
        }
    }
}

/// Counts of what the input held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct InputCounts {
    /// How many spans there are.
    pub spans: u64,
    /// How many of them have ids that no trace can be built from.
    pub unusable_spans: u64,
    /// How many records hold logs or metrics.
    pub other_records: u64,
    /// How many files and records could not be read.
    pub problem_count: u64,
    /// The first few problems, each with the ordinal of its record.
    problems: Vec<(u64, String)>,
}

impl InputCounts {
    /// The first problems, each named by file and line, and then how many more there are.
    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let more = self.problem_count - self.problems.len() as u64;
        let shown = self.problems.iter().map(|(_, problem)| problem.clone());
        shown.chain((more > 0).then(|| format!("and {more} more records cannot be read")))
    }

    fn add_problem(&mut self, ordinal: u64, problem: String) {
        self.problem_count += 1;
        if self.problems.len() < MAX_PROBLEMS_SHOWN {
            self.problems.push((ordinal, problem));
        }
    }

    fn merge(&mut self, other: Self) {
        self.spans += other.spans;
        self.unusable_spans += other.unusable_spans;
        self.other_records += other.other_records;
        self.problem_count += other.problem_count;
        self.problems.extend(other.problems);
        self.problems.sort();
        self.problems.truncate(MAX_PROBLEMS_SHOWN);
    }
}

/// Every span of some sources, ready to be handed out trace by trace.
pub(crate) struct Recording {
    contents: InputCounts,
    workers: usize,
    /// The spans and logs that are in memory. This is empty if anything was spilled.
    items: Vec<TraceItem>,
    spill: Spill,
}

impl Recording {
    /// Reads all of `sources`, and calls `progress` with the number of bytes after each read.
    /// What a recording does not keep is given to `pass_on`.
    ///
    /// It fails only if the temporary file cannot be written; bad input is in [`Recording::contents`].
    pub(crate) fn read(
        sources: &[RecordingSource],
        options: &ReadOptions,
        progress: &(dyn Fn(u64) + Sync),
        pass_on: PassOn<'_>,
    ) -> io::Result<Self> {
        let workers = options.workers.get();
        let loader = Loader {
            reader: Mutex::new(SourceReader::new(sources, progress)),
            spill: Spill::new(options.temporary_directory.clone()),
            total_bytes: AtomicUsize::new(0),
            options,
            pass_on,
        };
        let outputs: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|_| scope.spawn(|| loader.work())).collect();
            threads.into_iter().map(ordered::join).collect()
        });
        let (mut contents, mut items) = (InputCounts::default(), Vec::new());
        for output in outputs {
            let mut output = output?;
            contents.merge(output.contents);
            items.append(&mut output.items);
        }
        if loader.exceeds_memory() {
            loader.spill.write_run(&mut items)?;
            items.shrink_to_fit();
        }
        batch::sort_in_input_order(&mut items);
        Ok(Self { contents, workers, items, spill: loader.spill })
    }

    /// What the input held.
    pub(crate) fn contents(&self) -> &InputCounts {
        &self.contents
    }

    /// Runs `work` on batches of traces on every worker, and gives the results to `take` in order.
    ///
    /// Traces come in the order of the input if that fits in memory, and otherwise sorted by id.
    pub(crate) fn map<T: Send, E: From<io::Error>>(
        &self,
        roots: &Roots,
        work: impl Fn(Released) -> T + Sync,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let batches = batch::batches(&self.items).map(Ok).chain(self.spill.batches()?);
        let work = |batch: io::Result<TraceBatch>| io::Result::Ok(work(batch?.assemble(roots)?));
        ordered::map(batches, self.workers, work, |result| take(result?))
    }
}

/// What the workers share while they read.
struct Loader<'a> {
    reader: Mutex<SourceReader<'a>>,
    spill: Spill,
    total_bytes: AtomicUsize,
    options: &'a ReadOptions,
    pass_on: PassOn<'a>,
}

/// What one worker has read and not spilled.
#[derive(Default)]
struct WorkerOutput {
    contents: InputCounts,
    items: Vec<TraceItem>,
    bytes: usize,
}

impl Loader<'_> {
    fn exceeds_memory(&self) -> bool {
        self.total_bytes.load(Relaxed) > self.options.memory
    }

    /// How large a run gets before it is spilled. A small run is written while it is still in the
    /// CPU's cache. Runs grow with the input, so that there are not too many to merge.
    fn run_bytes(&self) -> usize {
        let ReadOptions { memory, workers, .. } = *self.options;
        (self.total_bytes.load(Relaxed) / 64).max(memory / 16).min(memory / workers)
    }

    fn work(&self) -> io::Result<WorkerOutput> {
        let mut output = WorkerOutput::default();
        loop {
            let records = self.reader.lock().next_records();
            if records.is_empty() {
                return Ok(output);
            }
            let before = output.bytes;
            for NumberedRecord { ordinal, source, record } in records {
                match record.and_then(|record| decode(record).map_err(|error| error.to_string())) {
                    Ok(request) => {
                        let rest = output.add(ordinal, request);
                        if !rest.is_empty() {
                            (self.pass_on)(rest)?;
                        }
                    }
                    Err(problem) => {
                        output.contents.add_problem(ordinal, format!("{source}: {problem}"));
                    }
                }
            }
            self.total_bytes.fetch_add(output.bytes - before, Relaxed);
            if self.exceeds_memory() && output.bytes > self.run_bytes() {
                self.spill.write_run(&mut output.items)?;
                output.bytes = 0;
            }
        }
    }
}

fn decode(record: Record) -> Result<Request, RecordError> {
    let position = record.position;
    let (signal, body) = record.decode()?;
    Request::decode(signal, body).map_err(|error| RecordError::new(position, error))
}

impl WorkerOutput {
    /// Keeps what belongs to a trace, and returns what can only be passed on.
    fn add(&mut self, ordinal: u64, request: Request) -> Shipment {
        let (before, mut rest) = (self.items.len(), Shipment::default());
        if request.signal() == Signal::Traces {
            for span in request.spans() {
                if span.has_usable_ids() {
                    self.items.push(TraceItem::span(ordinal, span));
                } else {
                    rest.unscored.push(span);
                }
            }
            self.contents.spans += request.items() as u64;
            self.contents.unusable_spans += rest.unscored.len() as u64;
            self.bytes += request.footprint();
        } else {
            self.contents.other_records += 1;
            for log in evidence_in(&request) {
                self.bytes += log.footprint();
                self.items.extend(TraceItem::log(ordinal, log));
            }
            for event in feedback::events(&request, |_| true) {
                self.bytes += event.footprint();
                self.items.push(TraceItem::span(ordinal, event));
            }
            rest.passthrough.push(request);
        }
        self.bytes += (self.items.len() - before) * size_of::<TraceItem>();
        rest
    }
}
