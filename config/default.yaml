# What `evalcol run` uses without --config: OTLP on loopback, checks that suit any agent, and
# scores on the console and at http://localhost:9464/metrics. Spans are not passed on.
when: {has_role: genai}
evaluators:
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
  - MaxDuration: {seconds: 30s, evaluation_name: answered_in_time}
  - SpanCount: {query: {has_role: llm}, max: 20, evaluation_name: few_model_requests}
  - NoToolLoop
  - NotCutOff
  - Expression: # only where documents were searched for
      expression: "known(documents) ? size(documents) > 0 : null"
      evaluation_name: found_documents
exporters:
  debug:
  prometheus: {endpoint: "localhost:9464"}
