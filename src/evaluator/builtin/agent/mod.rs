//! Evaluators of what an agent did: its tool calls, model requests and tokens, in every convention.
//!
//! Invariant: a trace with no GenAI span is skipped, and so is one that does not say what was called.
//! Invariant: an explanation quotes the config, span names and schemas, never an argument.

mod argument_correctness;
mod max_model_requests;
mod max_tokens;
mod max_tool_calls;
mod no_tool_loop;
mod not_cut_off;
mod tool_arguments_valid;
mod tool_correctness;
mod trajectory_match;

use super::spans;
use crate::evaluator::{Input, Profile, Registry, Reply, failure};
use crate::model::case::{ToolCall, ToolCallData};
use crate::model::score::{Reason, Unscored};

pub(super) fn register(registry: &mut Registry) {
    registry
        .add::<tool_correctness::ToolCorrectness>("ToolCorrectness")
        .example("[lookup_order, issue_refund]");
    registry
        .add::<trajectory_match::TrajectoryMatch>("TrajectoryMatch")
        .example("{expected_trajectory: [lookup_order, issue_refund], threshold: 0.8}");
    registry
        .add::<argument_correctness::ArgumentCorrectness>("ArgumentCorrectness")
        .example("{tool_name: issue_refund, expected_arguments: {currency: EUR}}");
    registry.add::<tool_arguments_valid::ToolArgumentsValid>("ToolArgumentsValid");
    registry.add::<no_tool_loop::NoToolLoop>("NoToolLoop");
    registry.add::<max_tool_calls::MaxToolCalls>("MaxToolCalls").example("10");
    registry.add::<max_model_requests::MaxModelRequests>("MaxModelRequests").example("5");
    registry.add_with("MaxTokens", max_tokens::MaxTokens::validated).example("20000");
    registry.add::<not_cut_off::NotCutOff>("NotCutOff");
}

/// The case's tool calls, in order.
fn calls<'a>(
    input: &'a Input<'a>,
    include_failed: bool,
) -> Result<impl DoubleEndedIterator<Item = ToolCall<'a>> + Clone + use<'a>, Unscored> {
    let case = input.case();
    let calls = match input.mapped("tool_calls").transpose()? {
        None => case.calls().ok_or_else(|| missing(input, "tool_calls"))?,
        Some(mapped) => {
            // A path with a single match gives the item itself, not a list.
            let items = mapped.as_array().map_or(std::slice::from_ref(&*mapped), Vec::as_slice);
            let given =
                items.iter().map(ToolCallData::from_json).collect::<Option<_>>().ok_or_else(
                    || {
                        Reason::InvalidInput
                            .because("`tool_calls` must be names, or objects with a `name`")
                    },
                )?;
            input.mapped_calls.get_or_init(|| given)
        }
    };
    Ok(calls.iter().map(|call| call.view(case)).filter(move |call| include_failed || !call.failed))
}

/// Reads a field that must be a count.
fn count(input: &Input<'_>, field: &str) -> Result<u64, Unscored> {
    let own = || input.case().field(field).ok_or_else(|| missing(input, field));
    let value = input.mapped(field).unwrap_or_else(own)?;
    value.as_u64().ok_or_else(|| Reason::InvalidInput.because(format!("`{field}` is not a count")))
}

/// The profile of an evaluator that needs a complete trace, and whose `fields` have this JSON Schema type.
fn profile(input_type: &'static str, fields: &[&'static str]) -> Profile {
    Profile { input_type: Some(input_type), runs_on_partial: false, ..Profile::of_fields(fields) }
}

/// The skip for a case that lacks `field`.
fn missing(input: &Input<'_>, field: &str) -> Unscored {
    if input.case().is_genai() {
        input.missing(field)
    } else {
        Reason::MissingInput.because("the trace has no GenAI span")
    }
}

/// A failure whose explanation names `call`, followed by `what` and `detail`.
fn blame(call: ToolCall<'_>, what: &str, detail: &str) -> Reply {
    match call.span {
        Some(span) => spans::blame(&span, what, detail),
        // The name is left out. It may come from a log record, whose content must not be copied to
        // a span.
        None => failure(["a call that the model asked for ", what, detail].concat()),
    }
}

/// Spans for the tests of these evaluators.
#[cfg(test)]
mod testing {
    use crate::model::trace::Trace;
    use crate::otlp::Status;
    use crate::testing::{SpanBuilder, span, trace};

    pub(crate) fn agent() -> SpanBuilder {
        span(1, 0).attribute("gen_ai.operation.name", "invoke_agent")
    }

    pub(crate) fn chat(id: u64) -> SpanBuilder {
        span(id, 1)
            .attribute("gen_ai.operation.name", "chat")
            .attribute("gen_ai.request.model", "m")
    }

    /// `call` is a tool's name, then `!` if it failed, then perhaps a space and its arguments.
    pub(crate) fn tool(id: u64, call: &str) -> SpanBuilder {
        let (written, arguments) = call.split_once(' ').unzip();
        let written = written.unwrap_or(call);
        let name = written.trim_end_matches('!');
        let tool = span(id, 1)
            .name(name)
            .attribute("gen_ai.operation.name", "execute_tool")
            .attribute("gen_ai.tool.name", name)
            .status(if name == written { Status::Ok } else { Status::Error });
        arguments
            .into_iter()
            .fold(tool, |it, json| it.attribute("gen_ai.tool.call.arguments", json))
    }

    /// An agent over these calls, whose spans have the ids 2, 3 and so on.
    pub(crate) fn run(calls: &[&str]) -> Trace {
        trace([agent()].into_iter().chain(calls.iter().zip(2..).map(|(call, id)| tool(id, call))))
    }
}

#[cfg(test)]
mod tests {
    use super::testing::{chat, run};
    use crate::evaluator::testing::{agent_run, verdict};
    use crate::testing::{span, trace};

    const ALL: [&str; 9] = [
        "ToolCorrectness: []",
        "TrajectoryMatch: []",
        "ArgumentCorrectness: {tool_name: a, expected_arguments: {}}",
        "MaxToolCalls: 1",
        "NoToolLoop",
        "ToolArgumentsValid",
        "MaxModelRequests: 1",
        "MaxTokens: 1",
        "NotCutOff",
    ];

    #[test]
    fn nothing_is_scored_when_the_trace_does_not_record_it() {
        let mut partial = run(&["a {}"]);
        partial.complete = false;
        let unrecorded =
            trace([span(1, 0), chat(2).attribute("gen_ai.response.finish_reasons", "tool_calls")]);
        for evaluator in ALL {
            let plain = verdict(evaluator, &agent_run());
            assert_eq!(plain, "missing_input: the trace has no GenAI span", "{evaluator}");
            assert_eq!(verdict(evaluator, &partial), "partial_trace", "{evaluator}");
        }
        for evaluator in &ALL[..6] {
            assert!(verdict(evaluator, &unrecorded).starts_with("missing_input"), "{evaluator}");
        }
    }
}
