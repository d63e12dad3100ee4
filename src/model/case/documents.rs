//! The texts that retrievers found or, without a retriever, that search tools found.
//!
//! Invariant: the list is whole or unknown, since a judge would take a missing document for a missing fact.

use std::sync::LazyLock;

use regex::Regex;

use super::Case;
use super::content::Missing;
use super::convention::Side;
use super::envelope::document_texts;
use super::kind::GenAiKind;
use crate::otlp::Status;

pub(super) fn retrieved(case: &Case<'_>) -> Option<Vec<String>> {
    let retrievers: Vec<_> = case
        .complete_outline()?
        .all(GenAiKind::Retriever)
        .map(|index| case.tree.node(index))
        .collect();
    if retrievers.is_empty() {
        return found_by_tools(case);
    }
    let (mut found, mut covered_until) = (Vec::new(), 0);
    for (position, &node) in retrievers.iter().enumerate() {
        if node.index() < covered_until {
            continue;
        }
        let source = case.span_with_logs(node.index());
        let documents = match source.documents() {
            Err(Missing::Absent) => {
                source.value(Side::Output).and_then(|value| document_texts(&value))
            }
            documents => documents,
        };
        let has_inner = retrievers.get(position + 1).is_some_and(|&next| node.is_ancestor_of(next));
        match documents {
            Ok(documents) => {
                // What a retriever returns includes what the retrievers inside it found.
                covered_until = node.index() + node.descendant_count() + 1;
                found.push((node.start(), documents));
            }
            Err(Missing::Absent) if has_inner || node.status() == Status::Error => {}
            Err(_) => return None,
        }
    }
    found.sort_by_key(|&(start, _)| start);
    (!found.is_empty()).then(|| found.into_iter().flat_map(|(_, texts)| texts).collect())
}

/// The results of the tool calls, if every call is a search for documents. Any other tool might add
/// facts that the list would lack.
fn found_by_tools(case: &Case<'_>) -> Option<Vec<String>> {
    let calls = case.tool_calls()?.filter(|call| !call.failed);
    if calls.clone().next().is_none() || !calls.clone().all(|call| is_search(call.name)) {
        return None;
    }
    let found =
        calls.map(|call| document_texts(call.result()?).ok()).collect::<Option<Vec<_>>>()?;
    Some(found.into_iter().flatten().filter(|text| !text.is_empty()).collect())
}

/// Whether a tool's name says that it searches documents, as `retrieve` and `searchDocs` do.
fn is_search(tool: &str) -> bool {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let verb = "(search|retrieve|retriever|retrieval|query|lookup)";
        let noun = "(docs|documents|documentation|knowledge(base)?|kb|passages|articles|faqs?)";
        Regex::new(&format!("^(retriev(e|er|al)(context)?|{verb}{noun}|{noun}{verb})(tool)?$")).ok()
    });
    let letters = tool.replace(['_', '-', ' '], "").to_ascii_lowercase();
    NAME.as_ref().is_some_and(|name| name.is_match(&letters))
}
