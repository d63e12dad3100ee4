//! Opens a journal of arbitrary contents, reads its backlog, writes to it, and opens it again.
//!
//! The input is the checkpoint's body, the `lost` file and the segments, with [`NEXT_FILE`] between
//! them. Lengths and checksums are put right first, so that mutations reach the decoders behind them.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use evalcol::internals::{
    Dispatcher, Journal, JournalSettings, Memory, Outbox, Recovered, ScoredCase, Shipment, Stage,
    Storage, SyncPolicy, Telemetry, Time, WhenFull,
};
use evalcol::otlp::{Request, Signal};
use evalcol::score::{Direction, Evaluation, Kind, Reason, Score, ScoreSpec};
use evalcol_fuzz::{assemble, recordings, write_seeds};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

const NEXT_FILE: &[u8] = b"NEXTFILE";
const MARKER: &[u8] = b"MARKMARK";
/// A header after its marker: kind, tag, length and two checksums.
const FIELDS: usize = 21;

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| check(input));

fn open(directory: &Path) -> (Dispatcher, Outbox, Recovered) {
    let settings = JournalSettings {
        max_bytes: 256 << 10,
        sync: SyncPolicy::Interval,
        usual_wait: Duration::ZERO,
    };
    let (memory, telemetry) = (Memory::new(1 << 30), Arc::<Telemetry>::default());
    let storage = Storage::open(directory.to_owned()).unwrap();
    let (journal, recovered) = Journal::open(&storage, settings, &memory, &telemetry).unwrap();
    let mut dispatcher = Dispatcher::new(memory, telemetry).with_journal(Some(journal));
    let outbox = dispatcher.outbox("sink", WhenFull::Backpressure);
    (dispatcher, outbox, recovered)
}

fn check(input: &[u8]) {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().build().unwrap());
    let directory = TempDir::new().unwrap();
    let journal = directory.path().join("journal");
    fs::create_dir(&journal).unwrap();
    for (index, file) in split(input, NEXT_FILE).into_iter().take(8).enumerate() {
        let (name, bytes) = match index {
            0 => ("checkpoint".into(), [&length_and_checksum(file), file].concat()),
            1 => ("lost".into(), file.to_vec()),
            _ => (format!("{:010}-4d41524b4d41524b.log", index - 1), sealed(file)),
        };
        fs::write(journal.join::<String>(name), bytes).unwrap();
    }
    let (dispatcher, mut outbox, Recovered { spans, passthrough, .. }) = open(directory.path());
    dispatcher.ship(Shipment { unscored: spans, passthrough, ..Shipment::default() });
    drop(dispatcher);
    RUNTIME.block_on(async {
        while let Some(shipment) = outbox.next().await {
            shipment.ack();
        }
    });
    drop(outbox);
    open(directory.path());
}

/// `segment` with true lengths and checksums, but for frames whose kind has its top bit set.
fn sealed(segment: &[u8]) -> Vec<u8> {
    let mut frames = split(segment, MARKER).into_iter();
    let mut out = frames.next().unwrap_or_default().to_vec();
    for frame in frames {
        match frame.split_at_checked(FIELDS).filter(|_| frame[0] < 0x80) {
            Some((fields, body)) => {
                let header = [MARKER, &fields[..9], &length_and_checksum(body)].concat();
                out.extend([&header, &crc32fast::hash(&header).to_be_bytes()[..], body].concat());
            }
            None => out.extend([MARKER, frame].concat()),
        }
    }
    out
}

fn length_and_checksum(body: &[u8]) -> Vec<u8> {
    [body.len() as u32, crc32fast::hash(body)].map(u32::to_be_bytes).concat()
}

fn split<'a>(mut bytes: &'a [u8], separator: &[u8]) -> Vec<&'a [u8]> {
    let mut parts = Vec::new();
    while let Some(at) = memchr::memmem::find(bytes, separator) {
        parts.push(&bytes[..at]);
        bytes = &bytes[at + separator.len()..];
    }
    parts.push(bytes);
    parts
}

fn seed() {
    let small = |requests: Vec<Request>| {
        requests.into_iter().filter(|one| one.body().len() < 6 << 10).take(3).collect::<Vec<_>>()
    };
    write_seeds("journal", recordings().into_iter().map(|requests| journal_of(&small(requests))));
}

/// A real journal in which some of `requests` have left with scores and the rest wait.
fn journal_of(requests: &[Request]) -> Vec<u8> {
    let directory = TempDir::new().unwrap();
    let (dispatcher, _outbox, _) = open(directory.path());
    let journal = dispatcher.journal().unwrap();
    requests.iter().for_each(|request| journal.record_request(request, &[]).unwrap());
    let shipped = &requests[..requests.len().min(2)];
    let (name, direction) = ("tone".into(), Direction::Minimize);
    let spec = ScoreSpec { name, kind: Kind::Llm, direction, threshold: Some(0.5) }.intern();
    let released = assemble(shipped);
    let cases = released.traces.into_iter().flat_map(|trace| {
        let results =
            [Ok(Score::from(0.25).because("why")), Ok(true.into()), Err(Reason::Timeout.into())];
        let span_id = trace.root().id();
        let evaluations =
            results.map(|result| Evaluation { spec, span_id, weight: 2.0, result }).to_vec();
        let case =
            ScoredCase { trace, name: None, evaluations, stage: Stage::Pending, time: Time(7) };
        [case.clone(), ScoredCase { stage: Stage::Late, ..case }]
    });
    let passthrough =
        shipped.iter().filter(|one| one.signal() != Signal::Traces).cloned().collect();
    let (unscored, cases) = (released.unscored, cases.collect());
    dispatcher.ship(Shipment { unscored, cases, passthrough, ..Shipment::default() });
    journal.close(true);

    let journal = directory.path().join("journal");
    let mut files = vec![fs::read(journal.join("checkpoint")).unwrap().split_off(8), vec![1; 16]];
    let mut paths: Vec<_> =
        fs::read_dir(journal).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths.iter().filter(|path| path.extension().is_some_and(|ending| ending == "log")) {
        let segment = fs::read(path).unwrap();
        files.push(split(&segment, &segment[..MARKER.len()]).join(MARKER));
    }
    files.join(NEXT_FILE)
}
