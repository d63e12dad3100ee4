//! A config with any number of evaluators.
//!
//! Invariant: no two are alike, so that none can borrow another's result.

use serde_json::{Value, json};

/// `count` evaluators of the kinds in `benches/evaluators.yaml`.
pub fn config(count: usize) -> Value {
    json!({"evaluators": (0..count).map(entry).collect::<Vec<_>>()})
}

fn entry(n: usize) -> Value {
    let tool = format!("tool_{n}");
    let has = |query| ("HasMatchingSpan", json!({"query": query}));
    let (kind, mut settings) = match n % 10 {
        0 => ("MaxDuration", json!({"seconds": n + 1})),
        1 => ("Contains", json!({"value": format!("refund {n}")})),
        2 => ("Contains", json!({"value": format!("ORDER #{n}"), "case_sensitive": false})),
        3 => ("MatchesRegex", json!({"pattern": format!(r"#{n}\d+")})),
        4 => has(json!({"name_matches_regex": format!(r"chat gpt-{n}\S*")})),
        5 => has(json!({"has_attributes": {"gen_ai.tool.name": tool}})),
        6 => has(json!({"name_contains": "SELECT", "some_ancestor_has": {"name_contains": tool}})),
        7 => ("NoMatchingSpan", json!({"query": {"name_contains": tool}})),
        8 => ("TrajectoryMatch", json!({"expected_trajectory": ["lookup_order", tool]})),
        _ => ("MaxToolCalls", json!({"max_calls": n})),
    };
    settings["evaluation_name"] = format!("check_{n}").into();
    json!({kind: settings})
}
