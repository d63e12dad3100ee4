// A support agent, traced with OpenTelemetry. Its model is scripted, so it needs no key.
//
// With `--broken`, the model makes up its answer instead of looking the order up.

import { OpenTelemetry } from "@ai-sdk/otel";
import { startNodeSdk } from "@opentelemetry/sdk-node";
import { generateText, registerTelemetry, stepCountIs, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { z } from "zod";

const sdk = startNodeSdk();
registerTelemetry(new OpenTelemetry());

type Reply = Awaited<ReturnType<MockLanguageModelV4["doGenerate"]>>;

function reply(part: Reply["content"][number]): Reply {
  return {
    content: [part],
    finishReason: { unified: part.type === "text" ? "stop" : "tool-calls", raw: undefined },
    usage: {
      inputTokens: { total: 50, noCache: 50, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 8, text: 8, reasoning: 0 },
    },
    warnings: [],
  };
}

const script = process.argv.includes("--broken")
  ? [reply({ type: "text", text: "It should arrive tomorrow." })]
  : [
      reply({ type: "tool-call", toolCallId: "1", toolName: "lookup_order", input: '{"order_id": 7}' }),
      reply({ type: "text", text: "Your order has shipped." }),
    ];

const { text } = await generateText({
  model: new MockLanguageModelV4({ doGenerate: script }),
  tools: {
    lookup_order: tool({
      description: "Returns the state of an order.",
      inputSchema: z.object({ order_id: z.number().int() }),
      execute: async () => "shipped",
    }),
  },
  stopWhen: stepCountIs(5),
  prompt: "Where is order 7?",
});
console.log(text);
await sdk.shutdown();
