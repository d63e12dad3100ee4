//! The traces of a made-up support agent, whose canary version is worse than its stable one.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::otlp::{SpanId, TraceId};
use crate::util::clock::Time;

/// A customer's question, the tools that it takes, and a good answer. `{}` stands for an order number.
const CONVERSATIONS: [(&str, &[&str], &str); 4] = [
    (
        "Where is my order {}?",
        &["lookup_order", "track_parcel"],
        "Order {} left our warehouse today and arrives on Friday.",
    ),
    (
        "The lamp in order {} arrived broken. Can I get my money back?",
        &["lookup_order", "search_policy", "issue_refund"],
        "I have refunded order {} in full. The money reaches your card within three days.",
    ),
    (
        "Can I still change the address on order {}?",
        &["lookup_order", "search_policy"],
        "Yes. Order {} has not shipped yet, so send me the new address and I will update it.",
    ),
    (
        "Was I charged twice for order {}?",
        &["lookup_order"],
        "No. Order {} was charged once; the second entry is a hold.",
    ),
];
const EVASIVE_ANSWER: &str = "I am not able to help with that right now. Please try again later.";

/// Whether the next request goes to the canary.
pub(super) fn draws_canary(rng: &mut Rng) -> bool {
    rng.u8(..3) == 0
}

/// One trace, as an OTLP/JSON request.
pub(super) fn request(rng: &mut Rng, now: Time, is_canary: bool) -> Value {
    let (version, model, fault_rate) = if is_canary {
        ("1.5.0-canary", "small-model", 0.3)
    } else {
        ("1.4.2", "large-model", 0.015)
    };
    let order = format!("#{}", rng.u32(10_000..100_000));
    let (question, tools, answer) = CONVERSATIONS[rng.usize(..CONVERSATIONS.len())];
    let [skips_lookup, goes_rogue, is_evasive, is_slow, tool_fails] =
        [1.0, 0.3, 1.0, 0.6, 0.1].map(|share| rng.f64() < fault_rate * share);
    let (question, answer) = (
        question.replace("{}", &order),
        if is_evasive { EVASIVE_ANSWER.into() } else { answer.replace("{}", &order) },
    );

    let mut run = AgentRun {
        trace: rng.u128(1..).into(),
        root: rng.u64(1..).into(),
        spans: Vec::new(),
        elapsed: 5,
        now,
        rng,
    };
    let input = messages("user", json!({"type": "text", "content": question}));
    for (step, tool) in tools[usize::from(skips_lookup)..]
        .iter()
        .chain(goes_rogue.then_some(&"delete_database"))
        .enumerate()
    {
        let arguments = json!({"order": order});
        run.chat(
            model,
            &input,
            json!({"type": "tool_call", "name": tool, "arguments": arguments}),
            500,
        );
        run.tool(tool, &arguments, tool_fails && step == 0);
    }
    let output = json!({"type": "text", "content": answer});
    run.chat(model, &input, output.clone(), if is_slow { 4500 } else { 700 });
    let resource = json!({"service.name": "support-bot", "service.version": version, "deployment.environment.name": "production"});
    let spans = run.finish(&input, &messages("assistant", output));
    json!({"resourceSpans": [{
        "resource": {"attributes": attributes(&resource)},
        "scopeSpans": [{"scope": {"name": "evalcol.demo"}, "spans": spans}],
    }]})
}

/// An agent run that began ten seconds before `now`.
struct AgentRun<'a> {
    trace: TraceId,
    root: SpanId,
    spans: Vec<Value>,
    /// Milliseconds since the start.
    elapsed: u64,
    now: Time,
    rng: &'a mut Rng,
}

impl AgentRun<'_> {
    fn chat(&mut self, model: &str, input: &str, reply: Value, typical_millis: u64) {
        let fields = json!({
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.input.messages": input,
            "gen_ai.output.messages": messages("assistant", reply),
            "gen_ai.usage.input_tokens": self.rng.u32(300..900),
            "gen_ai.usage.output_tokens": self.rng.u32(15..80),
        });
        self.step(&format!("chat {model}"), &fields, typical_millis, json!({}));
    }

    fn tool(&mut self, name: &str, arguments: &Value, fails: bool) {
        let fields = json!({
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.arguments": arguments.to_string(),
            "gen_ai.tool.call.result": if fails { "the order service timed out" } else { r#"{"status":"ok"}"# },
        });
        let status =
            if fails { json!({"code": 2, "message": "deadline exceeded"}) } else { json!({}) };
        self.step(&format!("execute_tool {name}"), &fields, 120, status);
    }

    fn step(&mut self, name: &str, fields: &Value, typical_millis: u64, status: Value) {
        let (id, start) = (SpanId::from(self.rng.u64(1..)), self.elapsed);
        self.elapsed += self.rng.u64(typical_millis / 2..typical_millis * 3 / 2);
        let mut span = self.span(id, name, start, fields);
        (span["parentSpanId"], span["status"]) = (json!(self.root), status);
        self.spans.push(span);
    }

    fn finish(mut self, input: &str, output: &str) -> Vec<Value> {
        let fields = json!({
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "support",
            "gen_ai.input.messages": input,
            "gen_ai.output.messages": output,
        });
        self.spans.push(self.span(self.root, "invoke_agent support", 0, &fields));
        self.spans
    }

    fn span(&self, id: SpanId, name: &str, start: u64, fields: &Value) -> Value {
        let at = |millis| {
            (self.now + Duration::from_millis(millis)).0.saturating_sub(10_000_000_000).to_string()
        };
        json!({
            "traceId": self.trace, "spanId": id, "name": name, "kind": 1,
            "startTimeUnixNano": at(start), "endTimeUnixNano": at(self.elapsed), "attributes": attributes(fields),
        })
    }
}

fn messages(role: &str, part: Value) -> String {
    json!([{"role": role, "parts": [part]}]).to_string()
}

fn attributes(fields: &Value) -> Value {
    let typed = |value: &Value| {
        if value.is_string() { json!({"stringValue": value}) } else { json!({"intValue": value}) }
    };
    fields
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| json!({"key": key, "value": typed(value)}))
        .collect()
}
