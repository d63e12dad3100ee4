//! `evalcol explain`: why each evaluator passed, failed or was skipped, trace by trace.
//!
//! Invariant: calls no judge and no remote evaluator, and needs no key.
//! Invariant: nothing from a trace reaches the terminal as a control character.

use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::Arc;

use console::Style;

use super::config_files::ConfigFiles;
use super::inputs::Inputs;
use super::streams::{print_message, print_result_with};
use super::{CommandError, Exit, inspect};
use crate::assembler::Released;
use crate::evaluator::{Disposition, Engine, Registry, ScoreExplanation};
use crate::model::score::{Direction, Evaluation, Outcome, ScoreValue};
use crate::model::trace::Trace;
use crate::report::format::number;
use crate::util::text::{printable, shorten};

/// The most bytes of one note. What would be sent outside is never cut.
const MAX_NOTE: usize = 400;
const INDENT: &str = "            ";

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: ConfigFiles,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    only: inspect::TraceFilter,
    /// Only the case of this name
    #[arg(long, value_name = "NAME")]
    case: Option<String>,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    let config = arguments.config.load()?;
    config.limits.apply_to_recordings()?;
    let engine = Arc::new(config.engine(registry)?);
    let recording = arguments.inputs.read(&arguments.inputs.sources()?)?;
    let is_wanted = |trace: &&Trace| {
        let is_named = |name: &str| engine.name_of(trace).is_some_and(|own| *own == *name);
        arguments.only.matches(trace) && arguments.case.as_deref().is_none_or(is_named)
    };
    let colour = console::colors_enabled();
    let show = |released: Released| {
        let mut shown = String::new();
        for trace in released.traces.iter().filter(is_wanted) {
            // Writing to a string cannot fail.
            _ = view(&mut shown, trace, &engine, colour);
        }
        shown
    };
    let mut is_empty = true;
    print_result_with(|stdout| {
        recording.map(&config.assembler.roots, show, |shown| {
            is_empty &= shown.is_empty();
            stdout.write_all(shown.as_bytes())
        })
    })?;
    if recording.contents().problem_count > 0 {
        return Ok(Exit::Invalid);
    }
    match (is_empty, arguments.only.trace.is_some() || arguments.case.is_some()) {
        (true, true) => {
            Err("the input has no such trace or case; `evalcol inspect` lists them".into())
        }
        (true, false) => {
            print_message("error: the input holds no trace to explain");
            Ok(Exit::Inconclusive)
        }
        (false, _) => Ok(Exit::Success),
    }
}

fn view(out: &mut String, trace: &Trace, engine: &Arc<Engine>, colour: bool) -> fmt::Result {
    // First, so that the case is shown with what its dataset adds.
    let explanations = engine.explain(trace);
    inspect::view(out, trace)?;
    if explanations.is_empty() {
        writeln!(out, "  The config has no evaluator for this trace.")?;
    }
    for explanation in &explanations {
        entry(out, explanation, &Style::new().force_styling(colour))?;
    }
    writeln!(out)
}

fn entry(out: &mut String, explanation: &ScoreExplanation, plain: &Style) -> fmt::Result {
    let ScoreExplanation { evaluator, span, disposition, notes } = explanation;
    let (word, style, headline) = match disposition {
        Disposition::NotSent { names, .. } => ("not sent", plain.clone().cyan(), names.clone()),
        Disposition::Evaluated(done) => {
            let style = match done.outcome() {
                Outcome::Pass => plain.clone().green(),
                Outcome::Fail | Outcome::Error => plain.clone().red(),
                Outcome::Skipped => plain.clone().yellow(),
                Outcome::Measured => plain.clone(),
            };
            (done.outcome().into(), style, done.spec.name.clone() + &result(done))
        }
    };
    let place = span.as_ref().map(|span| format!(" on span {span}")).unwrap_or_default();
    let is_named_after = headline.starts_with(&evaluator.value);
    let kind = if is_named_after { String::new() } else { format!("{}, ", evaluator.value) };
    let dim = plain.clone().dim();
    writeln!(
        out,
        "  {}  {}  {}",
        style.bold().apply_to(format!("{word:<8}")),
        printable(&(headline + &place)),
        dim.apply_to(printable(&format!("({kind}{})", evaluator.location))),
    )?;
    match disposition {
        Disposition::Evaluated(done) => {
            for line in done.explanation().into_iter().chain(notes.iter().map(String::as_str)) {
                writeln!(out, "{INDENT}{}", printable(&shorten(line, MAX_NOTE)))?;
            }
        }
        Disposition::NotSent { message: None, .. } => {
            writeln!(out, "{INDENT}its result comes later, and `explain` waits for none")?;
        }
        Disposition::NotSent { message: Some(message), destination, .. } => {
            let destination = printable(destination.as_deref().unwrap_or("outside"));
            writeln!(out, "{INDENT}this would go to {destination}")?;
            for line in message.lines() {
                writeln!(out, "{INDENT}{} {}", dim.apply_to("│"), printable(line))?;
            }
        }
    }
    Ok(())
}

/// What the outcome alone does not say.
fn result(done: &Evaluation) -> String {
    let score = match &done.result {
        Ok(score) => score,
        Err(unscored) => return format!(": {}", unscored.reason),
    };
    let side = if done.spec.direction == Direction::Minimize { "at most" } else { "at least" };
    let bar = done.spec.threshold.map(|it| format!(", and must be {side} {}", number(it)));
    match &score.value {
        ScoreValue::Bool(_) if done.spec.direction == Direction::Maximize => String::new(),
        ScoreValue::Bool(boolean) => {
            format!(" is {boolean}, with direction {}", done.spec.direction)
        }
        ScoreValue::Number(value) => format!(" is {}{}", number(*value), bar.unwrap_or_default()),
        ScoreValue::Label(label) => format!(" is {label}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::service::Config;
    use crate::testing::{span, trace};

    fn explained(config: &str) -> String {
        let root = span(1, 0).name("ask").attribute("input.value", "Hi\u{1b}[2J\nthere");
        let chat = span(2, 1).name("chat small").attribute("gen_ai.operation.name", "chat");
        let trace = trace([root, chat.attribute("gen_ai.request.model", "small")]);
        let engine = Config::parse("c.yaml", config).unwrap().engine(&Registry::builtin());
        let mut shown = String::new();
        view(&mut shown, &trace, &Arc::new(engine.unwrap()), false).unwrap();
        assert!(!shown.contains(|char: char| char.is_control() && char != '\n'), "{shown:?}");
        shown
    }

    #[test]
    fn each_outcome_comes_with_its_cause() {
        let judge = "ClassificationEvaluator: {name: j, prompt_template: 'Rate {input}', choices: {a: 1, b: 0}}";
        let remote = "Remote: {endpoint: 'http://127.0.0.1:1', fields: [input], requires: [j]}";
        for (entries, want) in [
            (
                "HasMatchingSpan: {query: {name_contains: chat}}",
                &["pass", "span \"chat small\""][..],
            ),
            (
                "HasMatchingSpan: {query: {name_equals: chat smal}}",
                &["fail", "closest: \"chat small\""],
            ),
            (
                "HasMatchingSpan: {query: {has_role: llm, has_attributes: {gen_ai.request.model: big}}}",
                &["does not meet has_attributes", "gen_ai.request.model: \"small\""],
            ),
            (
                "Contains: x",
                &["Contains: missing_input", "gen_ai.output.messages", "to record content"],
            ),
            (
                "Contains: {value: Hi, input_mapping: {output: input}}",
                &["output: \"Hi\\u001b[2J\\nthere\""],
            ),
            (
                "MaxDuration: {seconds: 1, when: {has_role: tool}}",
                &["its `when` matches no span: none gets past has_role: tool"],
            ),
            ("MaxDuration: {seconds: 1, sample: 0}", &["sampled_out", "draw under 0"]),
            (
                "MaxDuration: 0, Equals: {value: 1, requires: [MaxDuration]}",
                &["MaxDuration did not pass"],
            ),
            (
                "MaxDuration: {seconds: 1, scope: span, when: {min_depth: 1}}",
                &["on span \"chat small\""],
            ),
            (
                &format!("{judge}, {remote}"),
                &["not sent  j ", "Rate ", "not sent  Remote", "\"case\": {"],
            ),
        ] {
            let shown = explained(&format!("evaluators: [{entries}]"));
            assert!(want.iter().all(|words| shown.contains(words)), "{entries}\n{shown}");
        }
        let shown = explained("when: {has_role: tool}\nevaluators: [Equals: 1]");
        assert!(shown.contains("the top-level `when`") && shown.contains("c.yaml:2"), "{shown}");
    }
}
