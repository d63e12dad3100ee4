//! The `agent` workload: a support agent traced with the GenAI conventions, 1.6 KB a span.

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};
use serde_json::json;

use super::prose::Prose;
use super::spans::{Tracer, int, text, weighted};
use super::workload::WorkloadShape;

pub const SERVICES: &[&str] = &["support-agent"];

const MODELS: [(u32, &str); 3] = [(6, "gpt-4o"), (2, "gpt-4.1-mini"), (2, "gpt-5.2")];
const PLANS: [(u32, [&str; 3]); 6] = [
    (55, ["lookup_order", "search_policy", "issue_refund"]),
    (15, ["get_customer", "lookup_order", "issue_refund"]),
    (12, ["lookup_order", "track_parcel", "search_policy"]),
    (10, ["get_customer", "track_parcel", "send_email"]),
    (7, ["search_policy", "search_policy", "send_email"]),
    (1, ["get_customer", "delete_database", "send_email"]),
];

/// An agent run in steps, each a model request and a tool that calls a backend.
pub fn trace(rng: &mut Rng, prose: &Prose, shape: WorkloadShape) -> Vec<Span> {
    let order = rng.u32(10_000..10_000_000);
    let model = weighted(rng, &MODELS);
    let plan = weighted(rng, &PLANS);
    let root = agent_attributes(rng, prose, order, shape.prompt_bytes);

    let mut tracer = Tracer::new(rng);
    tracer.start("invoke_agent support", SpanKind::Internal, root);
    for tool in plan.into_iter().cycle().take(shape.steps) {
        let chat = chat_attributes(tracer.rng, prose, model, shape.prompt_bytes);
        tracer.start(format!("chat {model}"), SpanKind::Client, chat);
        tracer.end(1500.0);

        let call = tool_attributes(tracer.rng, prose, tool, order);
        tracer.start(format!("execute_tool {tool}"), SpanKind::Internal, call);
        let (name, backend) = backend_call(tool, order);
        tracer.start(name, SpanKind::Client, backend);
        tracer.end(40.0);
        if !shape.nested {
            tracer.end(2.0);
        }
    }
    tracer.finish()
}

fn agent_attributes(rng: &mut Rng, prose: &Prose, order: u32, bytes: usize) -> Vec<KeyValue> {
    let mut answer = answer(rng, prose, bytes);
    let mentions = [
        (70, "Your refund is on its way. ".to_owned()),
        (80, format!("This concerns order #{order}. ")),
        (60, "Thanks for your patience.".to_owned()),
    ];
    answer.extend(mentions.into_iter().filter(|(share, _)| rng.u8(..100) < *share).map(|m| m.1));
    if rng.u8(..50) == 0 {
        answer = "ok".into();
    }

    let mut attributes = vec![
        text("gen_ai.operation.name", "invoke_agent"),
        text("gen_ai.agent.name", "support"),
        text("gen_ai.provider.name", "openai"),
        text("session.id", format!("{:016x}", rng.u64(..))),
    ];
    if rng.u8(..10) > 0 {
        attributes.push(text("user.id", format!("user-{}", rng.u32(..1_000_000))));
    }
    attributes.extend(messages(rng, prose, &answer, bytes));
    attributes
}

fn chat_attributes(rng: &mut Rng, prose: &Prose, model: &str, bytes: usize) -> Vec<KeyValue> {
    let mut attributes = vec![
        text("gen_ai.operation.name", "chat"),
        text("gen_ai.provider.name", "openai"),
        text("gen_ai.request.model", model),
        text("gen_ai.response.model", model),
        text("gen_ai.response.id", format!("chatcmpl-{:024x}", rng.u128(..1 << 96))),
        int("gen_ai.usage.input_tokens", rng.i64(200..1000)),
        int("gen_ai.usage.output_tokens", rng.i64(40..200)),
    ];
    let answer = answer(rng, prose, bytes);
    attributes.extend(messages(rng, prose, &answer, bytes));
    attributes
}

/// About a fifth of a conversation of `bytes`.
fn answer(rng: &mut Rng, prose: &Prose, bytes: usize) -> String {
    let length = rng.usize(bytes * 2 / 25..bytes * 8 / 25);
    prose.text(rng, length)
}

/// A conversation that ends in `answer`, with `bytes` of text in all, give or take 60%.
fn messages(rng: &mut Rng, prose: &Prose, answer: &str, bytes: usize) -> [KeyValue; 2] {
    let each = rng.usize(bytes * 2 / 5..bytes * 8 / 5).saturating_sub(answer.len()) / 4;
    let input = ["system", "user", "assistant", "user"].map(
        |role| json!({"role": role, "parts": [{"type": "text", "content": prose.text(rng, each)}]}),
    );
    let output = json!([{
        "role": "assistant",
        "parts": [{"type": "text", "content": answer}],
        "finish_reason": "stop",
    }]);
    [
        text("gen_ai.input.messages", json!(input).to_string()),
        text("gen_ai.output.messages", output.to_string()),
    ]
}

fn tool_attributes(rng: &mut Rng, prose: &Prose, tool: &str, order: u32) -> Vec<KeyValue> {
    let length = rng.usize(200..700);
    vec![
        text("gen_ai.operation.name", "execute_tool"),
        text("gen_ai.tool.name", tool),
        text("gen_ai.tool.call.id", format!("call_{:016x}", rng.u64(..))),
        text("gen_ai.tool.call.arguments", json!({"order_id": order}).to_string()),
        text("gen_ai.tool.call.result", json!({"summary": prose.text(rng, length)}).to_string()),
    ]
}

fn backend_call(tool: &str, order: u32) -> (&'static str, Vec<KeyValue>) {
    if matches!(tool, "lookup_order" | "get_customer") {
        let attributes = vec![
            text("db.system.name", "postgresql"),
            text("db.namespace", "shop"),
            text("db.query.text", "SELECT * FROM orders JOIN customers USING (id) WHERE id = $1"),
            text("server.address", "db.shop.example"),
            int("server.port", 5432),
        ];
        return ("SELECT orders", attributes);
    }
    let attributes = vec![
        text("http.request.method", "POST"),
        text("url.full", format!("https://api.shop.example/v1/{tool}/{order}")),
        int("http.response.status_code", 200),
        text("server.address", "api.shop.example"),
        int("server.port", 443),
    ];
    ("POST", attributes)
}
