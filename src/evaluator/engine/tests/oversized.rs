//! A value that is too large to parse is read in parts, or ends in a skip that says so.

use crate::evaluator::testing::{answer, verdict};
use crate::model::trace::Trace;
use crate::otlp::{COLLECTION_BYTES, ITEM_BYTES};
use crate::testing::{span, trace};
use crate::util::memory::allowance;

/// A list that ends in `last`, and is just too large to parse.
fn oversized(last: &str) -> String {
    let item = "[[[[[[[[]]]]]]]],";
    let count = allowance::limit() / (8 * COLLECTION_BYTES + ITEM_BYTES) + 1;
    format!("[{}{last}]", item.repeat(count))
}

fn check(trace: &Trace, rows: &[(&str, &str)]) {
    for (entry, want) in rows {
        let got = verdict(&format!("[{{{entry}}}]"), trace);
        assert!(got.starts_with(want), "{entry}: {got}");
    }
}

#[test]
fn checks_that_need_no_tree_read_a_stated_output_in_parts() {
    let list = oversized(r#"{"to": "jane\u0040example.com"}, 7"#);
    check(
        &answer(&list),
        &[
            ("IsJson: {}", "pass"),
            ("NoPii: {}", "fail: found: email"),
            ("NoPii: {kinds: [card]}", "pass"),
            ("Contains: 7", "pass"),
            ("Contains: 8", "fail"),
            ("Contains: {value: jane@, as_strings: true}", "pass"),
            (r#"MatchesRegex: '"to":"jane'"#, "pass"),
            ("Equals: 7", "too_large"),
            ("IsJson: {input_mapping: {output: 'output[0]'}}", "too_large"),
            ("Expression: 'size(output) > 0'", "too_large"),
            ("MaxDuration: 1h", "pass"),
        ],
    );
    check(
        &answer(&format!(r#"{{"rows": {list}, "count": 2}}"#)),
        &[
            ("NoPii: {}", "fail: found: email"),
            ("Contains: rows", "pass"),
            ("Contains: {value: {count: 2}}", "pass"),
            ("Contains: {value: {rows: 2}}", "fail"),
            ("Contains: {value: {rows: []}}", "too_large"),
        ],
    );
    check(&answer(&list[..list.len() - 1]), &[("IsJson: {}", "missing_input")]);
}

#[test]
fn an_oversized_value_is_never_taken_for_an_absent_one() {
    let list = oversized("1");
    // Without the chain's output, the model's reply would be the answer.
    let chain = span(1, 0)
        .attribute("openinference.span.kind", "CHAIN")
        .attribute("input.value", "Which rows are there?")
        .attribute("output.value", &*list)
        .attribute("output.mime_type", "application/json");
    let request = span(2, 1)
        .attribute("openinference.span.kind", "LLM")
        .attribute("llm.output_messages.0.message.role", "assistant")
        .attribute("llm.output_messages.0.message.content", "done");
    let run = trace([chain, request]);
    check(&run, &[("Expression: '!known(output)'", "too_large")]);
    let in_turn = "[{Equals: done}, {Contains: done}, {Expression: 'size(input) > 0'}]";
    let verdicts = verdict(in_turn, &run);
    assert_eq!((verdicts.matches("too_large").count(), verdicts.ends_with("pass")), (2, true));

    // JSON within text is opened by the evaluator, not by the case.
    check(
        &trace([span(1, 0).attribute("output.value", &*list)]),
        &[
            ("MatchesSchema: {schema: {type: array}}", "too_large"),
            ("Expression: 'size(json(output)) > 0'", "too_large"),
            ("NoMatchingSpan: {query: {has_attributes: {output.value: [1]}}}", "pass"),
        ],
    );
}

#[test]
fn a_few_mebibytes_of_messages_are_scored() {
    let message = format!(r#"{{"role":"user","parts":[{{"type":"text","content":"{:300}"}}]}}"#, 1);
    let request = span(1, 0)
        .attribute("gen_ai.operation.name", "chat")
        .attribute("gen_ai.input.messages", format!("[{}]", vec![&*message; 12_000].join(",")))
        .attribute("gen_ai.output.messages", r#"[{"role":"assistant","content":"done"}]"#);
    check(&trace([request]), &[("Expression: 'size(conversation) == 12001'", "pass")]);
}
