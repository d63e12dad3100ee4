//! What the traces of each real library cost to score and to read in full.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;

use evalcol::otlp::Signal;
use evalcol::otlp::file::Records;

use crate::common::Result;
use crate::common::workload::Template;
use crate::runner::Runner;

const CORPUS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/corpus");
/// A recording is repeated, with new trace ids, to about this size.
const BYTES: usize = 24_000_000;

pub fn table(runner: &Runner) -> Result<()> {
    println!(
        "| Library | Bytes/span | `eval`, µs/span | ns/byte | `inspect --json`, µs/span | ns/byte \
         |\n|---|--:|--:|--:|--:|--:|"
    );
    let mut libraries =
        fs::read_dir(CORPUS)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    libraries.retain(|path| path.is_dir());
    libraries.sort();
    for library in libraries {
        let name = library.strip_prefix(CORPUS)?.display();
        let file = format!("{name}.pb");
        let (spans, bytes) = repeat(runner, &library.join("traffic.jsonl.zst"), &file)?;
        let commands = ["eval --config evaluators.yaml", "inspect --json"];
        let costs =
            runner.medians(commands.map(|command| format!("{command} --workers 1 {file}")))?;
        let cells = costs.map(|cost| {
            format!("{:.1} | {:.1}", cost.cpu * 1e6 / spans as f64, cost.cpu * 1e9 / bytes as f64)
        });
        println!("| {name} | {} | {} |", bytes / spans, cells.join(" | "));
    }
    Ok(())
}

/// Writes many copies of `recording` to `file`, and returns the numbers of spans and bytes.
fn repeat(runner: &Runner, recording: &Path, file: &str) -> Result<(usize, usize)> {
    let (mut numbers, mut templates, mut size) = (HashMap::new(), Vec::new(), 0);
    for record in Records::new(File::open(recording)?) {
        let (signal, body) = record?.decode()?;
        if signal != Signal::Metrics {
            size += body.len();
            templates.push(Template::new(signal, body, |id| {
                let next = numbers.len();
                (!id.is_empty()).then(|| *numbers.entry(id.to_vec()).or_insert(next))
            }));
        }
    }
    let (copies, each, mut spans) = (BYTES.div_ceil(size), templates.len(), 0);
    let requests = (0..copies * each).map(|n| templates[n % each].stamp(n / each * numbers.len()));
    runner.write(file, requests.inspect(|request| spans += request.spans))?;
    Ok((spans, copies * size))
}
