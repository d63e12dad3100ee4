// Sends a passing and a failing trace with the JavaScript SDK, which `OTEL_*` variables configure.

import { trace } from "@opentelemetry/api";
import { startNodeSdk } from "@opentelemetry/sdk-node";

const sdk = startNodeSdk();
const tracer = trace.getTracer("support");

const messages = (role, content) => JSON.stringify([{ role, parts: [{ type: "text", content }] }]);

function run(tool, answer, tokens) {
  const call = { "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool };
  const chat = {
    "gen_ai.operation.name": "chat",
    "gen_ai.input.messages": messages("user", "Where is my money?"),
    "gen_ai.output.messages": messages("assistant", answer),
    "gen_ai.usage.input_tokens": tokens,
    "gen_ai.usage.output_tokens": 10,
    "gen_ai.request.temperature": 0.5,
    "gen_ai.request.stream": false,
    "gen_ai.response.finish_reasons": ["stop"],
  };
  const attributes = { "gen_ai.operation.name": "invoke_agent" };
  tracer.startActiveSpan("invoke_agent support", { attributes }, (root) => {
    tracer.startSpan(`execute_tool ${tool}`, { attributes: call }).end();
    tracer.startSpan("chat", { attributes: chat }).end();
    root.end();
  });
}

run("lookup_order", "Your refund of 5 € is on its way 📦", 90);
run("delete_database", "No.", 91);
await sdk.shutdown();
