//! What the fuzz targets share: their seeds, and the path from a request to its cases.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use evalcol::case::Case;
use evalcol::internals::{Assembler, AssemblerConfig, AssemblerLimits, Released, Time};
use evalcol::otlp::file::Records;
use evalcol::otlp::{Request, Span};
use evalcol::trace::Trace;

/// Larger seeds slow the fuzzer down more than they teach it.
const MAX_SEED_BYTES: usize = 24 << 10;

/// The first requests of each recording under `tests/data`, with one list for each recording.
pub fn recordings() -> Vec<Vec<Request>> {
    let mut paths = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data")];
    let mut recordings = Vec::new();
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().map(|entry| entry.unwrap().path()));
        if path.ends_with("traffic.jsonl.zst") || path.ends_with("traces.jsonl.zst") {
            let records = Records::new(File::open(&path).unwrap()).take(6);
            let decoded = records.map(|record| record.unwrap().decode().unwrap());
            recordings.push(
                decoded.map(|(signal, body)| Request::decode(signal, body).unwrap()).collect(),
            );
        }
    }
    recordings
}

/// Writes `seeds` where `cargo fuzz run` looks for them.
pub fn write_seeds(target: &str, seeds: impl IntoIterator<Item = Vec<u8>>) {
    let corpus = PathBuf::from_iter([env!("CARGO_MANIFEST_DIR"), "corpus", target]);
    fs::create_dir_all(&corpus).unwrap();
    for seed in seeds.into_iter().filter(|seed| seed.len() <= MAX_SEED_BYTES) {
        fs::write(corpus.join(format!("seed-{:08x}", crc32fast::hash(&seed))), seed).unwrap();
    }
}

/// Sends `requests` through an assembler, and checks that each span is released exactly once.
pub fn assemble(requests: &[Request]) -> Released {
    let limits =
        AssemblerLimits { spans_per_trace: 64, bytes_per_trace: 1 << 20, history_bytes: 4 << 10 };
    let mut assembler = Assembler::new(AssemblerConfig::default(), limits, <_>::default());
    let mut out = Released::default();
    for request in requests {
        assembler.admit(request.spans(), Time(1), &mut out);
        for (_, log) in request.log_records().filter(|(_, log)| evalcol::case::is_evidence(log)) {
            assembler.admit_content_log(log.detached(), Time(1), &mut out);
        }
    }
    while let Some(deadline) = assembler.next_deadline() {
        assembler.release_due(deadline, &mut out);
    }
    assert_eq!((assembler.open_traces(), assembler.open_bytes()), (0, 0));
    let sorted = |spans: &mut dyn Iterator<Item = Span>| {
        let mut bytes: Vec<_> = spans.map(|span| span.bytes().to_vec()).collect();
        bytes.sort();
        bytes
    };
    assert_eq!(
        sorted(&mut out.traces.iter().flat_map(Trace::spans).chain(&out.unscored).cloned()),
        sorted(&mut requests.iter().flat_map(Request::spans))
    );
    out
}

/// Works out every field of `case`.
pub fn read_fields(case: &Case<'_>) {
    for field in Case::FIELDS {
        std::hint::black_box(case.field(field));
    }
    std::hint::black_box((case.name(), case.is_genai(), case.task_error()));
}
