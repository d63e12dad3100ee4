//! Expressions from their source to their value.

use serde_json::{Value, json};

use super::Program;
use super::compile::MAX_DEPTH;
use crate::model::case::Case;
use crate::model::trace::Trace;
use crate::otlp::{SpanKind, Status};
use crate::testing::{span, trace};

fn sample() -> Trace {
    let operation = |id, parent, name| {
        span(id, parent)
            .name(name)
            .attribute("gen_ai.operation.name", name)
            .attribute("gen_ai.request.model", "m")
    };
    trace([
        (span(1, 0).name("agent").kind(SpanKind::Server).millis(1000, 4000))
            .attribute("input.value", "Héllo secret")
            .attribute(
                "output.value",
                r#"{"items": [1, 2.5], "note": "[\"a\"]", "none": null, "attributes": {}}"#,
            )
            .attribute("output.mime_type", "application/json"),
        operation(2, 1, "chat").millis(1000, 1500).attribute("gen_ai.usage.input_tokens", 7),
        (operation(3, 1, "execute_tool").millis(1500, 2000).status(Status::Error))
            .attribute("gen_ai.tool.name", "search")
            .event("exception", json!({"exception.type": "Timeout"})),
        span(4, 3).name("SELECT").millis(1600, 1700).service("db").attribute("rows", json!([1, 2])),
        operation(5, 1, "chat").millis(2000, 3000).attribute("gen_ai.usage.input_tokens", 9),
    ])
}

fn evaluate(source: &str, trace: &Trace) -> Result<Value, String> {
    let program =
        Program::try_from(source.to_owned()).unwrap_or_else(|error| panic!("{source}: {error}"));
    let value = program.evaluate(&Case::new(trace));
    value
        .map_err(|unscored| format!("{}: {}", unscored.reason, unscored.detail.unwrap_or_default()))
}

#[test]
fn expressions_see_the_case_and_its_tree() {
    let trace = sample();
    for (source, want) in [
        (
            "[input.lower(), output.items, duration, input_tokens]",
            json!(["héllo secret", [1, 2.5], 3.0, 16]),
        ),
        ("[known(output), known(expected), has(output.other)]", json!([true, false, false])),
        ("true || expected_output == 1", json!(true)),
        ("spans.count(s, s.role == 'llm')", json!(2)),
        ("spans.find(s, s.role == 'llm').map(s, s.duration).sum()", json!(1.5)),
        ("spans.map(s, s.role == 'llm', s.input_tokens).max()", json!(9)),
        ("[spans.any(s, s.status == 'error'), spans.all(s, s.depth < 2)]", json!([true, false])),
        ("spans.first(s, s.role == 'llm')", json!({"span_id": "0000000000000002", "name": "chat"})),
        ("spans.first(s, s.name == 'absent')", json!(null)),
        (
            "spans.first(s, s.service == 'db').ancestors.map(s, s.name)",
            json!(["execute_tool", "agent"]),
        ),
        ("[size(root.children), size(root.descendants), root.parent]", json!([3, 4, null])),
        ("[spans.count(s, s.parent == root), spans[3] in root.children]", json!([3, false])),
        (
            "[root.kind, root.start, root.end, root.resource['service.name']]",
            json!(["server", 1.0, 4.0, "app"]),
        ),
        ("spans[2].events.map(e, e.attributes['exception.type'])", json!(["Timeout"])),
        ("spans.count(s, s.attributes['gen_ai.tool.name'] == 'search')", json!(1)),
        ("spans.count(s, s.attributes.rows in [[1, 2]])", json!(1)),
        ("spans.count(s, 'rows' in s.attributes && has(s.attributes.rows))", json!(1)),
        ("spans.map(s, s.attributes[?'gen_ai.usage.input_tokens'].orValue(0)).sum()", json!(16)),
        (
            "[spans[3].attributes, spans[3].attributes.map(key, key)]",
            json!([{"rows": [1, 2]}, ["rows"]]),
        ),
        (
            "[spans[3].attributes == {'rows': [1, 2]}, {'rows': [1, 2]} == spans[3].attributes]",
            json!([true, true]),
        ),
        ("spans.map(s, s.name).distinct().sort().slice(1, 3).join('+')", json!("agent+chat")),
        (
            "[json(output.note), text(output.items), [].min(), [1, 2.5].sum()]",
            json!([["a"], "[1,2.5]", null, 3.5]),
        ),
        (
            r"[input.matches('^H\\w+ '), input.replace('l', 'L').split(' ')]",
            json!([true, ["HéLLo", "secret"]]),
        ),
        (
            "[duration * 1000, 1 + duration, input_tokens / 2.5, 4 - 0.5]",
            json!([3000.0, 4.0, 6.4, 3.5]),
        ),
        ("[[3, 2.5, 1].sort(), [1, 1.0, '1'].distinct()]", json!([[1, 2.5, 3], [1, "1"]])),
        ("output.items.map(n, math.floor(n))", json!([1.0, 2.0])),
        (
            "{'f': 0, 'c': 0, 'h': 0, 'a': 0, 'e': 0, 'g': 0, 'b': 0, 'd': 0}.map(k, k).join()",
            json!("abcdefgh"),
        ),
        (r"[input.matches(r'\bsecret\b'), input.matches('[[:upper:]]')]", json!([true, true])),
        ("[7 / 2, 'a' + 'b', [1] + [2]]", json!([3, "ab", [1, 2]])),
        ("[duration < duration('2s'), duration('1m30s')]", json!([false, 90.0])),
        ("[output.items[-1], root.children[-3].name]", json!([2.5, "chat"])),
        ("cel.bind(n, size(spans), math.abs(-n) * 2)", json!(10)),
        ("[1].map(root, root + 1)[0] == 2 && type(input) == string", json!(true)),
    ] {
        assert_eq!(evaluate(source, &trace), Ok(want), "{source}");
    }
}

#[test]
fn what_is_absent_is_a_skip_and_no_error_quotes_a_value() {
    let trace = sample();
    for (source, want) in [
        ("output == expected_output", "missing_input: the trace has no expected_output"),
        ("output.total > 1", "missing_input: the trace has no `total` where"),
        ("output[input]", "missing_input: the trace has no item"),
        ("output.items[2]", "missing_input"),
        ("output.items[-3]", "missing_input"),
        ("output.none + 1", "missing_input"),
        ("output.none.lower()", "missing_input"),
        ("output.none.all(item, true)", "missing_input"),
        ("output.none ? 1 : 2", "missing_input"),
        ("output.attributes.color != 'red'", "missing_input"),
        ("output.max()", "invalid_input: the expression needs a list, but got map"),
        ("[1, input].sort()", "invalid_input"),
        ("spans.first(s, s.depth > 5).duration < 1", "missing_input"),
        ("root.attributes['absent'] > 1", "missing_input"),
        ("spans[3].output", "missing_input"),
        ("input > 1", "invalid_input: `>` does not apply to (string, int)"),
        ("input - 1", "invalid_input"),
        ("int(input)", "invalid_input: `int` cannot work"),
        ("json(input)", "invalid_input: `json` cannot work"),
        ("{input: 1, input: 2}", "invalid_input"),
        ("1 / 0", "invalid_input: the expression divides by zero"),
        ("1.0 / 0.0", "invalid_input: the expression needs a finite number"),
    ] {
        let error = evaluate(source, &trace).unwrap_err();
        assert!(error.starts_with(want) && !error.contains("secret"), "{source}: {error}");
    }
}

#[test]
fn only_what_reads_the_root_alone_runs_on_a_partial_trace() {
    let partial = sample().root_alone();
    assert_eq!(evaluate("root.name + input", &partial), Ok(json!("agentHéllo secret")));
    assert_eq!(evaluate("known(input) && has(root.name)", &partial), Ok(json!(true)));
    for source in [
        "size(spans)",
        "size(root.children)",
        "[root].map(s, s.children)",
        "input_tokens",
        "!known(input_tokens) || input_tokens < 3",
        "has(root.tool_calls)",
    ] {
        assert!(evaluate(source, &partial).unwrap_err().starts_with("partial_trace"), "{source}");
    }
}

#[test]
fn a_mistake_is_refused_when_it_is_compiled() {
    for (source, want) in [
        ("outptu == 1", "unknown variable `outptu`; did you mean `output`?"),
        ("spans.any(s, true) && s.depth > 1", "unknown variable `s`"),
        ("input.startswith('a')", "did you mean `startsWith`?"),
        ("math.greatest(1, 2)", "write `[a, b].max()`"),
        ("len(input)", "did you mean `size`?"),
        ("input.contains()", "cannot be called as a method with 0 arguments"),
        ("spans.any(true)", "write `list.any(item, ...)`"),
        ("lists.range(1000000000)", "unknown function `range`"),
        (
            "spans.find(s, true).any(s, s.parent.nmae == 'a')",
            "a span has no `nmae`; did you mean `name`?",
        ),
        ("spans.first(s, true).durtion", "did you mean `duration`?"),
        ("spans.name", "`.map(s, s.name)`"),
        ("spans.any(s, s.status == 'ERROR')", "is never \"ERROR\""),
        ("spans.any(s, 'genai' != s.role)", "`llm`, `tool`"),
        ("spans.any(s, s.role in ['tool', 'LLM'])", "is never \"LLM\""),
        ("spans.any(s, s.?input_token.orValue(0) > 1)", "did you mean `input_tokens`?"),
        ("root['nmae']", "did you mean `name`?"),
        (r"input.matches('\bsecret\b')", "backspace"),
        ("duration('soon')", "`soon` is not a duration"),
        ("duration(input)", "write a duration as"),
        ("input.matches('(')", "not a usable regular expression"),
        ("input.matches(output)", "in quotes"),
        ("known(output.a)", "use `has`"),
        ("input ==\n  and", "unknown variable `and`"),
        ("1 +\n  * 2", "not a CEL expression, at 2:3"),
        ("", "not a CEL expression"),
        (&"(".repeat(300), "not a CEL expression"),
        (&format!("1{}", "+1".repeat(4000)), "expression"),
        (&format!("output{}", ".a".repeat(4000)), "expression"),
        (&" ".repeat(9000), "at most 8 KiB"),
    ] {
        let error = Program::try_from(source.to_owned()).unwrap_err();
        assert!(error.contains(want), "{source:.40}: {error:.200}");
    }
}

#[test]
fn the_deepest_expressions_fit_a_workers_stack() {
    let chain = |link: &str| {
        let sources = (1..=MAX_DEPTH).rev().map(|links| format!("['a']{}", link.repeat(links)));
        sources.map(Program::try_from).find_map(Result::ok).unwrap()
    };
    let programs = [chain(".reverse()"), chain(".map(a, a)")];
    let run = move || programs.map(|program| program.evaluate(&Case::new(&sample())).unwrap());
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap();
    assert_eq!(thread.join().unwrap(), [json!(["a"]), json!(["a"])]);
}

#[test]
fn superlinear_work_hits_the_cost_limit() {
    let root = span(1, 0).attribute("input.value", "ab".repeat(500_000));
    let trace = trace([root].into_iter().chain((2..2000).map(|id| span(id, id - 1))));
    assert_eq!(
        evaluate("spans.count(s, s.name.contains('99')) + size(input)", &trace),
        Ok(json!(1_000_038))
    );
    for source in [
        &format!("[input]{}", ".map(a, a + a)".repeat(15)),
        "spans.all(s, !input.contains('c')) || true",
        "spans.map(s, input).size()",
        &format!("spans.map(s, [0, 1, 2, 3, 4].map(n, '{}'))", "x".repeat(8000)),
        "spans.map(s, size(s.descendants)).sum()",
        "input.replace('a', input)",
        "spans.map(s, '').join(input)",
        "input.split('')",
    ] {
        let error = evaluate(source, &trace).unwrap_err();
        assert!(error.contains("evaluator_error: the expression went over"), "{source}: {error}");
    }
}
