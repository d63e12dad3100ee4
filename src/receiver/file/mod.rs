//! Recorded traffic: files of OTLP, read whole and grouped into traces.
//!
//! Invariant: memory is bounded by [`Options::memory`] and the largest record and trace, not by the input.
//! Invariant: the same input gives the same traces in the same order, however many workers there are.
//! Invariant: a bad record or file is a counted problem, and costs nothing else.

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

use batch::{Batch, Piece};
use parking_lot::Mutex;
pub(crate) use scoring::UnscoredCounts;
pub(crate) use source::Source;
use source::{Numbered, Reader};
use spill::Spill;

use crate::assembler::{Released, Roots};
use crate::model::case::{evidence_in, feedback};
use crate::model::shipment::Shipment;
use crate::otlp::file::{Record, RecordError};
use crate::otlp::{Request, Signal};

/// How many problems are kept to be shown.
const PROBLEMS_SHOWN: usize = 20;

/// Takes what is in no trace: logs, metrics and spans with unusable ids. An error ends the reading.
pub(crate) type PassOn<'a> = &'a (dyn Fn(Shipment) -> io::Result<()> + Sync);

/// What reading may use.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    /// How many threads decode, and later work on traces.
    pub workers: NonZero<usize>,
    /// How many bytes of spans stay in memory. Past this, all go to a temporary file.
    pub memory: usize,
    /// Where that file goes.
    pub temporary_directory: PathBuf,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            workers: std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
            memory: 48 << 20,
            temporary_directory: std::env::temp_dir(),
        }
    }
}

/// What the input held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Contents {
    /// How many spans there are.
    pub spans: u64,
    /// How many of them have ids that no trace can be built from.
    pub unusable_spans: u64,
    /// How many records hold logs or metrics.
    pub other_records: u64,
    /// How many files and records could not be read.
    pub problem_count: u64,
    /// The first of them, each after its place in the input.
    problems: Vec<(u64, String)>,
}

impl Contents {
    /// The first problems, each named by file and line, and then how many more there are.
    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let more = self.problem_count - self.problems.len() as u64;
        let shown = self.problems.iter().map(|(_, problem)| problem.clone());
        shown.chain((more > 0).then(|| format!("and {more} more records cannot be read")))
    }

    fn add_problem(&mut self, ordinal: u64, problem: String) {
        self.problem_count += 1;
        if self.problems.len() < PROBLEMS_SHOWN {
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
        self.problems.truncate(PROBLEMS_SHOWN);
    }
}

/// Every span of some sources, ready to be handed out trace by trace.
pub(crate) struct Recording {
    contents: Contents,
    workers: usize,
    /// What is in memory; nothing, if anything was spilled.
    pieces: Vec<Piece>,
    spill: Spill,
}

impl Recording {
    /// Reads all of `sources`, telling `progress` of each further number of bytes.
    /// What a recording does not keep is given to `pass_on`.
    ///
    /// It fails only if the temporary file cannot be written; bad input is in [`Recording::contents`].
    pub(crate) fn read(
        sources: &[Source],
        options: &Options,
        progress: &(dyn Fn(u64) + Sync),
        pass_on: PassOn<'_>,
    ) -> io::Result<Self> {
        let workers = options.workers.get();
        let intake = Intake {
            reader: Mutex::new(Reader::new(sources, progress)),
            spill: Spill::new(options.temporary_directory.clone()),
            total_bytes: AtomicUsize::new(0),
            options,
            pass_on,
        };
        let shares: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..workers).map(|_| scope.spawn(|| intake.work())).collect();
            threads.into_iter().map(ordered::join).collect()
        });
        let (mut contents, mut pieces) = (Contents::default(), Vec::new());
        for share in shares {
            let mut share = share?;
            contents.merge(share.contents);
            pieces.append(&mut share.pieces);
        }
        if intake.is_too_large() {
            intake.spill.write_run(&mut pieces)?;
            pieces.shrink_to_fit();
        }
        batch::sort_in_input_order(&mut pieces);
        Ok(Self { contents, workers, pieces, spill: intake.spill })
    }

    /// What the input held.
    pub(crate) fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Runs `work` on batches of traces on every worker, and gives the results to `take` in order.
    ///
    /// Traces come in the order of the input if that fits in memory, and else in that of their ids.
    pub(crate) fn map<T: Send, E: From<io::Error>>(
        &self,
        roots: &Roots,
        work: impl Fn(Released) -> T + Sync,
        mut take: impl FnMut(T) -> Result<(), E>,
    ) -> Result<(), E> {
        let batches = batch::batches(&self.pieces).map(Ok).chain(self.spill.batches()?);
        let work = |batch: io::Result<Batch>| io::Result::Ok(work(batch?.assemble(roots)?));
        ordered::map(batches, self.workers, work, |result| take(result?))
    }
}

/// What the workers share while they read.
struct Intake<'a> {
    reader: Mutex<Reader<'a>>,
    spill: Spill,
    total_bytes: AtomicUsize,
    options: &'a Options,
    pass_on: PassOn<'a>,
}

/// What one worker has read and not spilled.
#[derive(Default)]
struct Share {
    contents: Contents,
    pieces: Vec<Piece>,
    bytes: usize,
}

impl Intake<'_> {
    fn is_too_large(&self) -> bool {
        self.total_bytes.load(Relaxed) > self.options.memory
    }

    /// Small runs are written while they are in the CPU's cache. They grow, so that there are not too many.
    fn run_bytes(&self) -> usize {
        let Options { memory, workers, .. } = *self.options;
        (self.total_bytes.load(Relaxed) / 64).max(memory / 16).min(memory / workers)
    }

    fn work(&self) -> io::Result<Share> {
        let mut share = Share::default();
        loop {
            let records = self.reader.lock().next_records();
            if records.is_empty() {
                return Ok(share);
            }
            let before = share.bytes;
            for Numbered { ordinal, source, record } in records {
                match record.and_then(|record| decode(record).map_err(|error| error.to_string())) {
                    Ok(request) => {
                        let rest = share.add(ordinal, request);
                        if !rest.is_empty() {
                            (self.pass_on)(rest)?;
                        }
                    }
                    Err(problem) => {
                        share.contents.add_problem(ordinal, format!("{source}: {problem}"));
                    }
                }
            }
            self.total_bytes.fetch_add(share.bytes - before, Relaxed);
            if self.is_too_large() && share.bytes > self.run_bytes() {
                self.spill.write_run(&mut share.pieces)?;
                share.bytes = 0;
            }
        }
    }
}

fn decode(record: Record) -> Result<Request, RecordError> {
    let position = record.position;
    let (signal, body) = record.decode()?;
    Request::decode(signal, body).map_err(|error| RecordError::new(position, error))
}

impl Share {
    /// Keeps what belongs to a trace, and returns what can only be passed on.
    fn add(&mut self, ordinal: u64, request: Request) -> Shipment {
        let (before, mut rest) = (self.pieces.len(), Shipment::default());
        if request.signal() == Signal::Traces {
            for span in request.spans() {
                if span.has_usable_ids() {
                    self.pieces.push(Piece::span(ordinal, span));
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
                self.pieces.extend(Piece::log(ordinal, log));
            }
            for event in feedback::events(&request, |_| true) {
                self.bytes += event.footprint();
                self.pieces.push(Piece::span(ordinal, event));
            }
            rest.passthrough.push(request);
        }
        self.bytes += (self.pieces.len() - before) * size_of::<Piece>();
        rest
    }
}
