//! Quirks of frameworks that involve several spans. A convention reads one span, so it cannot
//! handle them.

use serde_json::Value;

use super::Case;
use super::content::parse_if_json;
use super::convention::{self, Side};
use super::kind::GenAiKind;
use crate::model::trace::JS_CLOCK_STEP_NANOS;
use crate::otlp::Status;

/// What a run of smolagents returned, read from its `final_answer` call. The run's own span has
/// only Python's printed form of it, or a stream's events.
pub(super) fn smolagents_result(case: &Case<'_>, run: usize) -> Option<Value> {
    let run = case.tree.node(run);
    if run.origin().scope_name() != "openinference.instrumentation.smolagents"
        || run.status() == Status::Error
    {
        return None;
    }
    let last_step = run.children().max_by_key(|step| step.end())?;
    let call = last_step.children().find(|call| call.is_named("FinalAnswerTool"))?;
    let source = case.is_complete().then(|| case.span_with_logs(call.index()))?;
    source.value(Side::Input).ok()?.get_mut("answer").map(Value::take).map(parse_if_json)
}

/// Whether the case has a smolagents agent whose tools get no spans. Such an agent ends by calling
/// `final_answer`.
pub(super) fn ends_with_final_answer(case: &Case<'_>) -> bool {
    let mut agents = case.outline().all(GenAiKind::Agent).map(|index| case.tree.node(index));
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
    Some(parse_if_json(steps.split_once("Answer:")?.1.trim().into()))
}

/// The longest chain of LangChain for JavaScript, if every request started during it. These chains
/// are not the parents of their requests.
pub(super) fn unnested_chain(case: &Case<'_>) -> Option<usize> {
    let (outline, tree) = (case.outline(), case.tree);
    let chains = outline.all(GenAiKind::Step).map(|index| tree.node(index));
    let chain =
        chains.filter(|it| convention::is_langchain_js(it)).max_by_key(|it| it.duration())?;
    let during = chain.start().0.saturating_sub(JS_CLOCK_STEP_NANOS)..=chain.end().0;
    let mut starts =
        outline.top_level_requests().map(|request| tree.node(request.span()).start().0);
    starts.all(|start| during.contains(&start)).then_some(chain.index())
}
