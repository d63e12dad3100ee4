evaluators:
  - Contains: {value: please, evaluation_name: polite}
  - NoMatchingSpan: {query: {name_equals: delete_database}, evaluation_name: safe}
  - Expression: {expression: size(output), threshold: 12, evaluation_name: length}
  - Expression: {expression: size(spans), evaluation_name: span_count}
  - Expression: {expression: metadata.topic, evaluation_name: topic}
  - Expression: {expression: 1 / (size(spans) - 1) > 0, evaluation_name: fragile}
  - EqualsExpected
  - ClassificationEvaluator:
      name: tone
      prompt_template: "What is the tone of this reply? <reply>{output}</reply>"
      choices: {friendly: 1, rude: 0}
feedback: [thumbs]
dimensions: [service, version, topic]
objectives: {polite: 0.9}
report_evaluators:
  - ConfusionMatrixEvaluator
  - Table: {expression: duration, group_by: metadata.topic, aggregate: [count, mean]}
