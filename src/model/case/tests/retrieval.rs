//! Documents that tools found, where no span is a retriever's.

use super::*;

/// An agent over calls of these tools, with these results. The result `!` is a failure.
fn agent_calling(calls: &[(&str, &str)]) -> Trace {
    let calls = calls.iter().zip(2..).map(|(&(name, result), id)| match result {
        "!" => tool(id, 1, name).status(Status::Error),
        _ => tool(id, 1, name).attribute("gen_ai.tool.call.result", result),
    });
    trace([agent(1, 0)].into_iter().chain(calls))
}

#[test]
fn search_tools_give_the_documents_if_they_are_the_only_tools() {
    for (calls, want) in [
        (&[("retrieve", "a")][..], json!(["a"])),
        (&[("searchDocs", r#"["a"]"#), ("kb-search", r#"[{"text": "b"}]"#)], json!(["a", "b"])),
        (&[("query_knowledge_base", "[]")], json!([])),
        (&[("search_docs", "!"), ("get_order", "!"), ("search_docs", "a")], json!(["a"])),
        (&[("search_docs", "a"), ("get_order", "shipped")], Value::Null),
        (&[("search_docs", "a"), ("search_docs", "[REDACTED]")], Value::Null),
        (&[("search_docs", r#"[{"id": 7}]"#)], Value::Null),
        (&[("search_docs", "!")], Value::Null),
        (&[("retrieve_order", "a")], Value::Null),
        (&[("search", "a")], Value::Null),
        (&[], Value::Null),
    ] {
        assert_eq!(field(&agent_calling(calls), "documents"), want, "{calls:?}");
    }
}

#[test]
fn for_any_other_tool_the_search_gives_a_mapping_that_works() {
    let trace = agent_calling(&[("ask_wiki", r#"["a"]"#), ("get_order", "shipped")]);
    let search = Case::new(&trace).search(Field::Documents).to_string();
    let mapping = search.lines().find(|line| line.starts_with("input_mapping: ")).unwrap();
    let check = format!("Expression: {{expression: \"context == ['a']\", {mapping}}}");
    assert_eq!(verdict(&check, &trace), "pass", "{search}");
}
