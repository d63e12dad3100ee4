# LLM judges on a retrieval service. The question, answer and documents are found in the spans.
#
#   OPENAI_API_KEY=... evalcol run --config config/rag.yaml

judge:
  model: openai:gpt-5.2
  budget: {calls_per_hour: 500}

when: {has_role: genai}

evaluators:
  - Expression: {expression: size(documents) > 0, evaluation_name: retrieved}
  - NotCutOff

  # The cheap check gates the judges. Samples nest, so the 5% are among the 10%.
  - Faithfulness: {sample: 0.1, requires: [retrieved]}
  - RetrievalRelevance: {sample: 0.05, requires: [retrieved]}
  - LLMJudge:
      rubric: The answer is polite, and says so when it does not know.
      include_input: true
      sample: 0.05
      evaluation_name: tone

objectives:
  Faithfulness: {default: 0.95, by_service: {support-bot: 0.98}}

exporters:
  debug:
  prometheus:
