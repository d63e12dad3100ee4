//! Tests the query engine against a naive implementation, and tests evalcol's additions.

use fastrand::Rng;
use serde_json::{Value, json};

use super::Query;
use crate::config;
use crate::model::trace::{Node, Trace};
use crate::otlp::{SpanKind, Status};
use crate::testing::{span, trace};

const RELATIVES: [&str; 9] = [
    "some_child_has",
    "all_children_have",
    "no_child_has",
    "some_descendant_has",
    "all_descendants_have",
    "no_descendant_has",
    "some_ancestor_has",
    "all_ancestors_have",
    "no_ancestor_has",
];
const BOUNDS: [&str; 6] = [
    "min_depth",
    "max_depth",
    "min_child_count",
    "max_child_count",
    "min_descendant_count",
    "max_descendant_count",
];

fn random_trace(rng: &mut Rng) -> Trace {
    // Now and then a tree spills over several words of a span set.
    let size = if rng.u8(..20) == 0 { rng.u64(60..140) } else { rng.u64(1..12) };
    trace((1..=size).map(|id| {
        let parent = if id == 1 { 0 } else { rng.u64(id / 3 + 1..id) };
        let status = if rng.bool() { Status::Error } else { Status::Unset };
        span(id, parent).name(["a", "b", "ab"][rng.usize(..3)]).status(status)
    }))
}

fn random_query(rng: &mut Rng, depth: u8) -> Value {
    let list = |rng: &mut Rng| (0..rng.u8(..3)).map(|_| random_query(rng, depth - 1)).collect();
    if depth > 0 && rng.u8(..8) == 0 {
        return Value::from_iter([("or_", Value::Array(list(rng)))]);
    }
    let keys = (0..[0, 1, 1, 1, 2, 2, 3][rng.usize(..7)]).map(|_| {
        match rng.u8(..if depth == 0 { 4 } else { 11 }) {
            0 => ("name_equals", json!(["a", "b", ""][rng.usize(..3)])),
            1 => ("name_contains", json!(["a", "b"][rng.usize(..2)])),
            2 => ("has_status", json!("error")),
            3 => (BOUNDS[rng.usize(..6)], json!(rng.u8(..4))),
            4 => ("not_", random_query(rng, depth - 1)),
            5 => ("and_", Value::Array(list(rng))),
            6 => ("stop_recursing_when", random_query(rng, depth - 1)),
            _ => (RELATIVES[rng.usize(..9)], random_query(rng, depth - 1)),
        }
    });
    keys.collect()
}

/// A reference implementation, which is slow but obviously correct.
fn naive(query: &Value, node: Node<'_>) -> bool {
    let is_off = |value: &Value| [json!(""), json!([]), json!({})].contains(value);
    let stop = query.get("stop_recursing_when").filter(|stop| !is_off(stop));
    let mut keys = query.as_object().unwrap().iter().filter(|(_, value)| !is_off(value));
    keys.all(|(key, value)| match (key.as_str(), key.split_once('_').unwrap()) {
        ("name_equals", _) => value == node.name(),
        ("name_contains", _) => node.name().contains(value.as_str().unwrap()),
        ("has_status", _) => node.status() == Status::Error,
        ("stop_recursing_when", _) => true,
        ("not_", _) => !naive(value, node),
        ("and_", _) => value.as_array().unwrap().iter().all(|inner| naive(inner, node)),
        ("or_", _) => value.as_array().unwrap().iter().any(|inner| naive(inner, node)),
        (_, ("min", of)) => relatives(of, node, None).len() as u64 >= value.as_u64().unwrap(),
        (_, ("max", of)) => relatives(of, node, None).len() as u64 <= value.as_u64().unwrap(),
        (_, ("some", of)) => relatives(of, node, stop).iter().any(|&other| naive(value, other)),
        (_, ("all", of)) => relatives(of, node, stop).iter().all(|&other| naive(value, other)),
        (_, (_, of)) => !relatives(of, node, stop).iter().any(|&other| naive(value, other)),
    })
}

fn relatives<'a>(of: &str, node: Node<'a>, stop: Option<&Value>) -> Vec<Node<'a>> {
    let goes_down = of.starts_with("child") || of.starts_with("descendant");
    let nearest: Vec<_> =
        if goes_down { node.children().collect() } else { node.parent().into_iter().collect() };
    let is_last = |other| of.starts_with("child") || stop.is_some_and(|stop| naive(stop, other));
    let further = nearest.iter().filter(|&&other| !is_last(other));
    further.flat_map(|&other| relatives(of, other, stop)).chain(nearest.clone()).collect()
}

#[test]
fn random_queries_agree_with_the_naive_reading() {
    let (mut partial_matches, mut certain) = (0, 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let (trace, written) = (random_trace(&mut rng), random_query(&mut rng, 2));
        let query: Query = config::Node::from(&written).deserialize().unwrap();
        let inner = trace.tree().node(rng.usize(..trace.spans().len())).subtree();
        for tree in [trace.tree(), inner] {
            let want: Vec<_> =
                tree.nodes().filter(|&node| naive(&written, node)).map(Node::index).collect();
            let context = format!("seed {seed}: {written}");
            assert_eq!(query.matches(tree).iter().collect::<Vec<_>>(), want, "{context}");
            assert_eq!(query.first(tree).ok().map(Node::index), want.first().copied(), "{context}");
            assert_eq!(query.unmet(tree, tree.root()).is_none(), want.contains(&0), "{context}");
            assert!(!query.always_matches() || !want.is_empty(), "{context}");
            partial_matches += usize::from((1..tree.spans().len()).contains(&want.len()));
            certain += usize::from(query.always_matches());
        }
    }
    assert!(partial_matches > 300 && certain > 300, "{partial_matches} and {certain}");
}

#[test]
fn a_nested_query_over_a_chain_of_100_000_spans_needs_little_stack() {
    let query: Query = config::from_str(
        "some_descendant_has:
           some_ancestor_has: {all_descendants_have: {no_ancestor_has: {name_equals: absent}}}
           some_descendant_has: {name_equals: span 100000, min_depth: 99999}",
    )
    .unwrap();
    let count = move || {
        let chain = trace((1..=100_000).map(|id| span(id, id - 1)));
        query.matches(chain.tree()).len()
    };
    let thread = std::thread::Builder::new().stack_size(128 << 10).spawn(count).unwrap();
    assert_eq!(thread.join().unwrap(), 99_998);
}

#[test]
fn the_additions_select_the_right_spans() {
    let operation = |id, name| span(id, 1).attribute("gen_ai.operation.name", name);
    let trace = trace([
        span(1, 0).kind(SpanKind::Server).attribute("http.response.status_code", 503),
        operation(2, "invoke_agent").attribute("http.response.status_code", " 200"),
        operation(3, "chat").attribute("gen_ai.request.model", "openai/gpt-5").service("llm"),
        operation(4, "execute_tool").event("exception", json!({})),
        operation(5, "retrieval").attribute("tags", json!(["a", ["b"]])),
        operation(6, "embeddings").kind(SpanKind::Client),
        operation(7, "chat").attribute("reasons", json!(["stop", "length"])),
    ]);
    for (query, want) in [
        ("has_role: genai", vec![2, 3, 4, 5, 6, 7]),
        ("has_role: agent", vec![2]),
        ("has_role: llm", vec![3, 7]),
        ("has_role: tool", vec![4]),
        ("has_role: retriever", vec![5]),
        ("has_kind: server", vec![1]),
        ("has_kind: CLIENT", vec![6]),
        ("has_event: exception", vec![4]),
        ("attribute_matches: {gen_ai.request.model: ^openai/}", vec![3]),
        ("attribute_matches: {reasons: {regex: ^length$}}", vec![7]),
        ("attribute_matches: {reasons: {regex: ^error$}}", vec![]),
        ("has_resource_attributes: {service.name: llm}", vec![3]),
        ("has_attributes: {service.name: llm}", vec![]),
        ("{has_attributes: {tags: ~, reasons: null}, has_role: llm}", vec![3]),
        ("has_attributes: {tags: [a, [b]]}", vec![5]),
        ("attribute_matches: {gen_ai.request.model: {regex: 'gpt-\\d'}}", vec![3]),
        ("attribute_matches: {http.response.status_code: {regex: '^5'}}", vec![1]),
        ("attribute_matches: {http.response.status_code: {min: 200, max: 503}}", vec![1, 2]),
        ("attribute_matches: {http.response.status_code: {max: 502.5}}", vec![2]),
        ("attribute_matches: {gen_ai.operation.name: {min: 0}}", vec![]),
    ] {
        let compiled: Query = config::from_str(query).unwrap();
        // Warnings print a query for users to paste, so its text must mean the same.
        for compiled in [config::from_str(compiled.text()).unwrap(), compiled] {
            let spans = compiled.matches(trace.tree());
            let ids: Vec<_> = spans.iter().map(|at| trace.spans()[at].id().number()).collect();
            assert_eq!(ids, want, "{query}");
        }
    }
}

#[test]
fn a_mistake_is_refused_when_the_config_loads() {
    for (query, want) in [
        ("name_equal: a", "did you mean `name_equals`?"),
        ("has_status: failed", "`error`"),
        ("has_role: model", "`llm`"),
        ("has_kind: sever", "did you mean `server`?"),
        ("attribute_matches: {a: 500}", "a map with `regex`, `min` or `max`"),
        ("attribute_matches: {a: {mn: 1}}", "did you mean `min`?"),
        ("{or_: [{min_depth: 1}], name_equals: a}", "cannot stand beside other keys"),
        ("not_: {name_matches_regex: '(a)\\1'}", "backreferences"),
        ("not_:\nname_equals: a", "not_: no value; indent"),
        ("name_contains: #general", "name_contains: no value"),
        ("has_attributes: {code}", "has_attributes.code: no value"),
        ("has_attributes: {code:500}", "`code` needs a colon and a space"),
        (r#"name_matches_regex: "\bchat\b""#, "backspace"),
        ("min_duration: soon", "not a duration"),
        ("attribute_matches: {a: {}}", "needs `regex`, `min` or `max`"),
        ("attribute_matches: {a: {min: 2, max: 1}}", "greater than `max`"),
    ] {
        let error = config::from_str::<Query>(query).unwrap_err().to_string();
        assert!(error.starts_with("config:1: ") && error.contains(want), "{query}: {error}");
    }
}
