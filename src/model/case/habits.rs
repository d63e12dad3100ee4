//! Habits of frameworks that show only across spans, so that no convention can read them.

use serde_json::Value;

use super::Case;
use super::convention::{self, Side};
use super::reading::opened;
use super::repeats::CLOCK_STEP;
use super::role::Kind;
use crate::otlp::Status;

/// What a run of smolagents returned. Its own span has that as Python prints it, or a stream's events.
pub(super) fn returned(case: &Case<'_>, run: usize) -> Option<Value> {
    let run = case.tree.node(run);
    if run.origin().scope_name() != "openinference.instrumentation.smolagents"
        || run.status() == Status::Error
    {
        return None;
    }
    let last_step = run.children().max_by_key(|step| step.end())?;
    let call = last_step.children().find(|call| call.is_named("FinalAnswerTool"))?;
    let source = case.is_complete().then(|| case.source(call.index()))?;
    source.value(Side::Input).ok()?.get_mut("answer").map(Value::take).map(opened)
}

/// Whether an agent is one of smolagents, which call `final_answer` to end, and its tools get no spans.
pub(super) fn ends_by_call(case: &Case<'_>) -> bool {
    let mut agents = case.outline().all(Kind::Agent).map(|index| case.tree.node(index));
    agents.any(|it| it.origin().scope_name() == "opentelemetry.instrumentation.genai.smolagents")
}

/// The answer in a reply to LlamaIndex's ReAct prompt, or any other reply as it is.
pub(super) fn without_thoughts(case: &Case<'_>, reply: Value) -> Option<Value> {
    let Some(steps) = reply.as_str().and_then(|text| text.strip_prefix("Thought:")) else {
        return Some(reply);
    };
    let mut request = case.outline().final_request(case.tree)?.spans();
    let scope = "openinference.instrumentation.llama_index";
    if !request.any(|index| case.tree.node(index).origin().scope_name() == scope) {
        return Some(reply);
    }
    Some(opened(steps.split_once("Answer:")?.1.trim().into()))
}

/// The longest chain that ran during every request, where chains are not the parents of their work.
pub(super) fn unnested_run(case: &Case<'_>) -> Option<usize> {
    let (outline, tree) = (case.outline(), case.tree);
    let chains = outline.all(Kind::Step).map(|index| tree.node(index));
    let chain =
        chains.filter(|it| convention::is_of_langchain_js(it)).max_by_key(|it| it.duration())?;
    let during = chain.start().0.saturating_sub(CLOCK_STEP)..=chain.end().0;
    let mut starts = outline.outer_requests().map(|request| tree.node(request.span()).start().0);
    starts.all(|start| during.contains(&start)).then_some(chain.index())
}
