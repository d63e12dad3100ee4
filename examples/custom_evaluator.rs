//! Adds an evaluator written in Rust, and runs the pipeline with it.
//!
//! ```text
//! cargo run --example custom_evaluator
//! ```
//!
//! For every command of `evalcol` with your evaluators in it, `main` is only
//! `evalcol::cli::main_with(&registry())`.

use evalcol::case::Role;
use evalcol::evaluator::{Evaluator, Input, Registry, Reply};
use evalcol::score::{Reason, Score, Unscored};
use evalcol::service::{Config, Service};

/// Passes if tools took no more than a share of the trace's time.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct ToolTime {
    /// The largest share that passes, from 0 to 1.
    max_share: f64,
}

impl Evaluator for ToolTime {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let case = input.case();
        let tools = case.tree().nodes().filter(|span| Role::of(span) == Some(Role::Tool));
        let Some(slowest) = tools.clone().max_by_key(|span| span.duration()) else {
            return Err(Reason::Filtered.because("no tool was called"));
        };
        let share: f64 = tools.map(|span| span.duration().div_duration_f64(case.duration())).sum();
        let score = Score::from(share <= self.max_share);
        let explanation = format!("tools took {:.0}% of the time", 100.0 * share);
        Ok(score.because(explanation).blaming(slowest.id()).into())
    }
}

/// The built-in evaluators, and ours.
pub fn registry() -> Registry {
    let mut registry = Registry::builtin();
    registry.add::<ToolTime>("ToolTime").example("0.5");
    registry
}

/// Receives OTLP on loopback and prints the scores.
pub const CONFIG: &str = "
storage: none
when: {has_role: genai}
evaluators:
  - ToolTime: 0.5
exporters:
  debug:
";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let service = Service::start(Config::parse("the example", CONFIG)?, &registry()).await?;
    if let Some(address) = service.http_address() {
        println!("Send traces to http://{address}/v1/traces. Ctrl-C stops.");
    }
    tokio::signal::ctrl_c().await?;
    service.stop(std::future::pending()).await;
    Ok(())
}
