//! Prints the medians of a run as Markdown, and whether evalcol meets its targets.

use crate::common::workload::Workload;
use crate::common::{quantile, yes_or_no};
use crate::round::Figures;
use crate::subject::Subject;

const IDLE_LIMIT_MIB: f64 = 20.0;
const LOADED_BASE_MIB: f64 = 30.0;
const MIB_PER_HELD_MIB: f64 = 1.3;
const DELAY_LIMIT_MILLIS: f64 = 50.0;
pub const MAX_SHARE_OF_ROTEL: f64 = 0.5;

/// All rounds of one subject on one workload.
pub struct Series {
    pub subject: Subject,
    pub rounds: Vec<Figures>,
}

impl Series {
    fn quantile(&self, figure: impl Fn(&Figures) -> f64, share: f64) -> f64 {
        quantile(self.rounds.iter().map(figure), share)
    }

    pub fn median(&self, figure: impl Fn(&Figures) -> f64) -> f64 {
        self.quantile(figure, 0.5)
    }
}

pub fn print(results: &[(Workload, Vec<Series>)]) {
    println!(
        "| Workload | Subject | CPU µs/span | Range | Of it system | Spans/s | Idle MiB | Peak MiB \
         | Held MiB | Bytes out/span | Scores/root |"
    );
    println!("|---|---|{}", "--:|".repeat(9));
    for (workload, all) in results {
        for series in all {
            print_figures(*workload, series);
        }
    }

    let mut heading =
        Some("\n| Workload | evalcol's | Measured | At most | Met |\n|---|---|--:|--:|---|");
    for (workload, all) in results {
        for (name, measured, limit) in targets(all) {
            if let Some(heading) = heading.take() {
                println!("{heading}");
            }
            let met = yes_or_no(measured <= limit);
            println!("| `{workload}` | {name} | {measured:.2} | {limit:.2} | {met} |");
        }
    }
}

fn print_figures(workload: Workload, series: &Series) {
    println!(
        "| `{workload}` | {} | {:.2} | {:.2}-{:.2} | {:.2} | {:.0} | {:.0} | {:.0} | {:.0} | {:.0} \
         | {:.1} |",
        series.subject,
        series.median(Figures::cpu),
        series.quantile(Figures::cpu, 0.0),
        series.quantile(Figures::cpu, 1.0),
        series.median(|round| round.system),
        series.median(|round| round.spans_per_second),
        series.median(|round| round.idle_mib),
        series.median(|round| round.peak_mib),
        series.median(|round| round.held_mib),
        series.median(|round| round.exported_span_size),
        series.median(|round| round.scores_per_root),
    );
}

/// Each target that the measured subjects can decide: its name, the figure and the limit.
fn targets(all: &[Series]) -> Vec<(&'static str, f64, f64)> {
    let find = |subject| all.iter().find(|series| series.subject == subject);
    let Some(evalcol) = find(Subject::Evalcol) else {
        return Vec::new();
    };
    let ratio =
        |peer: &Series, figure: fn(&Figures) -> f64| evalcol.median(figure) / peer.median(figure);
    let peak: fn(&Figures) -> f64 = |round| round.peak_mib;

    let mut targets = Vec::new();
    if let Some(peer) = find(Subject::Collector) {
        targets.push(("CPU / collector's", ratio(peer, Figures::cpu), 0.5));
    }
    if let Some(peer) = find(Subject::TailSampling) {
        targets.push(("CPU / tail-sampling's", ratio(peer, Figures::cpu), 0.25));
        targets.push(("peak memory / tail-sampling's", ratio(peer, peak), 0.5));
    }
    if let Some(peer) = find(Subject::Rotel) {
        targets.push(("CPU / rotel's", ratio(peer, Figures::cpu), MAX_SHARE_OF_ROTEL));
    }
    if let Some(judged) = find(Subject::Judged) {
        targets.push(("CPU with a judge / without", ratio(judged, Figures::cpu).recip(), 1.15));
    }
    let allowed = LOADED_BASE_MIB + MIB_PER_HELD_MIB * evalcol.median(|round| round.held_mib);
    targets.push(("idle MiB", evalcol.median(|round| round.idle_mib), IDLE_LIMIT_MIB));
    targets.push(("peak MiB", evalcol.median(peak), allowed));
    let delay = evalcol.median(|round| round.delay_millis);
    targets.push(("ms to leave after `quiet`, 99th percentile", delay, DELAY_LIMIT_MILLIS));
    targets
}
