//! The named paths through the pipeline, each beside a peer that has the same path.
//!
//! Invariant: a path is nothing but options, so any row can be run and varied by itself.

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::common::{Result, yes_or_no};
use crate::round::Figures;
use crate::subject::Subject;
use crate::table::{MAX_SHARE_OF_ROTEL, Series};
use crate::{Options, replay, take_turns};

/// What every path starts from.
const COMMON: &str =
    "--workload agent --subject evalcol,collector --warmup 2 --seconds 3 --rounds 1";
const REPLAY: &str = "replay";

#[rustfmt::skip]
const PATHS: &[(&str, &str)] = &[
    ("http", ""),
    ("grpc", "--transport grpc"),
    ("grpc-small-spans", "--transport grpc --workload service"),
    ("json", "--encoding json"),
    ("json-small-spans", "--encoding json --workload service --pace 50000"),
    ("gzip-in", "--compression gzip"),
    ("zstd-in", "--compression zstd"),
    ("gzip-out", "--export-compression gzip --subject evalcol,collector,rotel"),
    ("gzip-out-small-spans", "--export-compression gzip --subject evalcol,collector,rotel --workload service"),
    ("zstd-out", "--export-compression zstd"),
    ("tls", "--tls"),
    ("grpc-tls-gzip", "--transport grpc --tls --compression gzip --export-compression gzip --pace 12500"),
    ("one-span", "--request-spans 1 --pace 4000"),
    ("grpc-one-span", "--transport grpc --request-spans 1 --pace 4000"),
    ("100kb-prompts", "--prompt-bytes 100000 --request-spans 64 --pace 1500"),
    ("10000-span-traces", "--steps 3333"),
    ("content-in-logs", "--content-in-logs"),
    // At the usual pace, 6 s of spans are more than the default memory limit lets evalcol hold.
    ("6s-wait", "--quiet 6 --warmup 8 --pace 15000"),
    ("500-evaluators", "--subject evalcol --many-evaluators 500 --pace 10000"),
    ("expressions", "--subject evalcol --evaluators benches/paths/expressions.yaml"),
    ("no-pii", "--subject evalcol --evaluators benches/paths/no_pii.yaml"),
    ("masks", "--subject evalcol --config benches/paths/masks.yaml --pace 12500"),
    ("drop-content", "--subject evalcol --config benches/paths/drop_content.yaml"),
    (REPLAY, "--config benches/paths/replay.yaml --pace 50000"),
];

pub fn names() -> PossibleValuesParser {
    PATHS.iter().map(|(name, _)| name).into()
}

/// Prints a row for each of `names`, or for every path if there are none.
pub async fn run(names: &[String]) -> Result<()> {
    println!(
        "| Path | CPU µs/span | Peak MiB | Bytes out/span | Scores/root | Delay ms | Peer | Its CPU \
         | Its MiB | Its bytes | Ratio | At most | Met |\n|---|{0}---|{0}---|",
        "--:|".repeat(5)
    );
    for &(name, own) in PATHS {
        if !names.is_empty() && !names.iter().any(|wanted| wanted == name) {
            continue;
        }
        eprintln!("{name}: {own}");
        let presets = ["pipeline", COMMON, own].into_iter().flat_map(str::split_whitespace);
        let options =
            Options::parse_from(presets.map(String::from).chain(std::env::args().skip(1)));
        if name == REPLAY {
            println!("\n{}", replay::run(&options).await?);
            continue;
        }
        for &workload in &options.workload {
            print_rows(name, &take_turns(&options, workload).await?);
        }
    }
    Ok(())
}

/// A row for each peer, or one for the first subject alone.
fn print_rows(name: &str, all: &[Series]) {
    let cost = |series: &Series| {
        let peak = series.median(|round| round.peak_mib);
        let bytes = series.median(|round| round.exported_span_size);
        format!("{:.2} | {peak:.0} | {bytes:.0}", series.median(Figures::cpu))
    };
    let Some((own, peers)) = all.split_first() else { return };
    let (scores, delay) =
        (own.median(|round| round.scores_per_root), own.median(|round| round.delay_millis));
    let start = format!("| `{name}` | {} | {scores:.1} | {delay:.0}", cost(own));
    if peers.is_empty() {
        println!("{start} |{}", " |".repeat(7));
    }
    for peer in peers {
        let ratio = own.median(Figures::cpu) / peer.median(Figures::cpu);
        let limit = if peer.subject == Subject::Rotel { MAX_SHARE_OF_ROTEL } else { 1.0 };
        let (subject, met) = (peer.subject, yes_or_no(ratio <= limit));
        println!("{start} | {subject} | {} | {ratio:.2} | {limit:.2} | {met} |", cost(peer));
    }
}
