//! The keys that every evaluator takes, and what becomes of an evaluator that misbehaves.

mod inherited;
mod oversized;

use std::sync::Arc;

use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Engine, Scoring, draw};
use crate::evaluator::testing::{agent_run, describe, load};
use crate::evaluator::{Evaluator, Input, Registry, Reply};
use crate::model::score::{Evaluation, Outcome, Reason, Unscored};
use crate::model::trace::Trace;
use crate::otlp::Status;
use crate::testing::{span, trace};

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Act {
    Pass,
    Panic,
    NotANumber,
    TwoResults,
    /// Later, whether the span has no error.
    Later,
    /// As `Later`, for half of its cases.
    LaterHalf,
    LaterPanic,
    Never,
}

#[derive(Deserialize, JsonSchema)]
struct Probe {
    act: Act,
}

impl Evaluator for Probe {
    fn evaluate(&self, input: &Input<'_>) -> Result<Reply, Unscored> {
        let is_fine = input.case().root().status() != Status::Error;
        let later = |probability, results| Reply::Later { probability, results };
        let answer = async move { Ok(vec![Ok(is_fine.into())]) }.boxed();
        Ok(match self.act {
            Act::Pass => true.into(),
            Act::Panic => std::panic::resume_unwind(Box::new(())),
            Act::NotANumber => f64::NAN.into(),
            Act::TwoResults => Reply::Several(vec![Ok(true.into()), Ok(true.into())]),
            Act::Later => later(1.0, answer),
            Act::LaterHalf if input.draw() < 0.5 => later(0.5, answer),
            Act::LaterHalf => return Err(Reason::Budget.into()),
            Act::LaterPanic => {
                later(1.0, async { std::panic::resume_unwind(Box::new(())) }.boxed())
            }
            Act::Never => later(1.0, std::future::pending().boxed()),
        })
    }
}

fn engine(yaml: &str) -> Arc<Engine> {
    let mut registry = Registry::builtin();
    registry.add::<Probe>("Probe");
    load(yaml, &registry).unwrap_or_else(|error| panic!("{error}"))
}

/// Every evaluation in the order that it ends. What is still out then is abandoned.
fn run(engine: &Arc<Engine>, trace: &Trace) -> Vec<Evaluation> {
    finish(engine.score(trace), trace)
}

fn finish(scoring: Scoring, trace: &Trace) -> Vec<Evaluation> {
    let mut evaluations = scoring.evaluations;
    if let Some(mut pending) = scoring.pending {
        while let Some(Some(more)) = pending.next(trace).now_or_never() {
            evaluations.extend(more);
        }
        evaluations.extend(pending.abandon(trace, Reason::Shutdown));
    }
    evaluations
}

/// Each evaluation as `name@span outcome`.
fn outcomes(yaml: &str, trace: &Trace) -> String {
    lines(&run(&engine(yaml), trace))
}

fn lines(evaluations: &[Evaluation]) -> String {
    let line = |evaluation: &Evaluation| {
        let outcome = describe(evaluation);
        let outcome = outcome.split([':', ' ']).next().unwrap();
        format!("{}@{} {outcome}", evaluation.spec.name, evaluation.span_id.number())
    };
    evaluations.iter().map(line).collect::<Vec<_>>().join(", ")
}

#[test]
fn when_and_scope_choose_what_is_scored() {
    for (config, want) in [
        ("Probe: {act: pass, when: {name_equals: search}}", "Probe@1 pass"),
        ("Probe: {act: pass, when: {name_equals: refund}}", "Probe@1 filtered"),
        ("Probe: {act: pass, when: {name_equals: refund}, scope: span}", "Probe@1 filtered"),
        (
            "MaxDuration: {seconds: 10ms, scope: span, when: {name_equals: search}}",
            "MaxDuration@2 pass, MaxDuration@3 fail",
        ),
        (
            "NoMatchingSpan: {query: {has_status: error, max_depth: 0}, scope: span}",
            "NoMatchingSpan@1 pass, NoMatchingSpan@2 pass, NoMatchingSpan@3 pass, NoMatchingSpan@4 fail",
        ),
        (
            "{when: {has_role: genai}, evaluators: [Probe: pass, Probe: panic]}",
            "Probe@1 filtered, Probe_2@1 filtered",
        ),
        (
            "{when: {name_equals: search}, evaluators: [Probe: {act: pass, scope: span}, \
             Probe: {act: pass, scope: span, when: {name_equals: answer}}]}",
            "Probe@2 pass, Probe@3 pass, Probe_2@4 pass",
        ),
    ] {
        assert_eq!(outcomes(config, &agent_run()), want, "{config}");
    }
}

#[test]
fn subtrees_that_add_up_to_too_much_are_one_error() {
    let chain = crate::testing::trace((1..=12_000).map(|id| crate::testing::span(id, id - 1)));
    assert_eq!(outcomes("Equals: {value: 1, scope: span}", &chain), "Equals@1 invalid_input");
    let few = "Probe: {act: pass, scope: span, when: {max_depth: 1}}";
    assert_eq!(outcomes(few, &chain), "Probe@1 pass, Probe@2 pass");
    assert_eq!(run(&engine("MaxDuration: {seconds: 1, scope: span}"), &chain).len(), 12_000);
}

#[test]
fn requires_waits_for_its_score_and_passes_only_on_a_pass() {
    let leaves = "scope: span, when: {min_depth: 1, min_duration: 20ms}";
    for (gate, gated, want) in [
        ("act: pass", "", "gate@1 pass, Probe@1 pass"),
        ("act: pass, direction: minimize", "", "gate@1 fail, Probe@1 requirement_failed"),
        ("act: panic", "", "gate@1 evaluator_error, Probe@1 requirement_failed"),
        ("act: pass, when: {min_depth: 5}", "", "gate@1 filtered, Probe@1 requirement_failed"),
        ("act: later", "", "gate@1 pass, Probe@1 pass"),
        ("act: never", "", "gate@1 shutdown, Probe@1 shutdown"),
        ("act: never", "sample: 0", "Probe@1 sampled_out, gate@1 shutdown"),
        ("act: later", leaves, "gate@1 pass, Probe@3 pass, Probe@4 pass"),
        (
            &format!("act: later, {leaves}"),
            "",
            "gate@3 pass, gate@4 fail, Probe@1 requirement_failed",
        ),
        (
            &format!("act: later, {leaves}"),
            leaves,
            "gate@3 pass, gate@4 fail, Probe@3 pass, Probe@4 requirement_failed",
        ),
    ] {
        let config = format!(
            "[Probe: {{act: pass, requires: [gate], {gated}}}, Probe: {{evaluation_name: gate, {gate}}}]"
        );
        assert_eq!(outcomes(&config, &agent_run()), want, "{config}");
    }
}

#[test]
fn a_chain_of_later_results_runs_link_by_link() {
    let config = "
- Probe: {act: later, evaluation_name: a}
- Probe: {act: later, evaluation_name: b, requires: [a]}
- Probe: {act: pass, evaluation_name: c, requires: [b]}
- Probe: {act: pass, evaluation_name: free}";
    assert_eq!(outcomes(config, &agent_run()), "free@1 pass, a@1 pass, b@1 pass, c@1 pass");
}

#[test]
fn a_partial_trace_is_scored_only_from_its_root() {
    let mut trace = agent_run();
    trace.complete = false;
    for (config, want) in [
        ("MaxDuration: 1s", "pass"),
        ("MaxDuration: {seconds: 1s, when: {name_equals: search}}", "pass"),
        ("MaxDuration: {seconds: 1s, when: {name_equals: refund}}", "partial_trace"),
        ("MaxDuration: {seconds: 1s, scope: span}", "partial_trace"),
        ("NoMatchingSpan: {query: {name_equals: refund}}", "partial_trace"),
        ("Equals: 1", "partial_trace"),
        ("{when: {has_role: genai}, evaluators: [MaxDuration: 1s]}", "partial_trace"),
    ] {
        assert_eq!(outcomes(config, &trace).split_once(' ').unwrap().1, want, "{config}");
    }
}

#[test]
fn a_broken_evaluator_is_its_own_error() {
    for act in ["panic", "not_a_number", "two_results", "later_panic"] {
        let got = outcomes(&format!("[Probe: pass, Probe: {act}, Probe: later]"), &agent_run());
        assert_eq!(got, "Probe@1 pass, Probe_2@1 evaluator_error, Probe_3@1 pass", "{act}");
    }
}

#[test]
fn samples_nest_and_their_weights_add_up_to_the_traffic() {
    const TRACES: u32 = 4000;
    let engine = engine(
        "
- Probe: {act: pass, sample: 0.5, evaluation_name: half}
- Probe: {act: pass, sample: 0.2, evaluation_name: fifth}
- Probe: {act: pass, sample: 0.5, requires: [fifth]}
- Probe: {act: later_half, sample: 0.5, evaluation_name: quarter}
- Probe: {act: pass, requires: [quarter]}",
    );
    let mut passes = [0; 5];
    // Counting ids, as an upstream sampler that looks at the low bits would leave them.
    for id in 1..=TRACES {
        let evaluations = run(&engine, &trace([span(1, 0).trace(id.into())]));
        let weights = std::array::from_fn::<_, 5, _>(|at| {
            let evaluation = evaluations.iter().find(|one| one.spec == engine.specs()[at]).unwrap();
            assert_eq!(evaluation.weight > 0.0, evaluation.outcome() == Outcome::Pass);
            passes[at] += u32::from(evaluation.weight > 0.0);
            evaluation.weight as u8
        });
        let nested = [[0; 5], [2, 0, 0, 0, 0], [2, 0, 0, 4, 4], [2, 5, 5, 4, 4]];
        assert!(nested.contains(&weights), "trace {id}: {weights:?}");
    }
    for (count, weight) in passes.into_iter().zip([2, 5, 5, 4, 4]) {
        assert!((count * weight).abs_diff(TRACES) < TRACES / 10, "{passes:?}");
    }
}

#[test]
fn the_draw_never_changes() {
    let id = span(1, 0).trace(0x4bf9_2f35_77b3_4da6_a3ce_929d_0e0e_4736).build().trace_id();
    assert_eq!(draw(id), 0.1682654499981786);
}
