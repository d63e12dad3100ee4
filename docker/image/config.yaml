# Checks that suit any agent, with scores in the container's log. Spans are not passed on.
# Mount your own config over this file.
when: {has_role: genai}
evaluators:
  - NoMatchingSpan: {query: {has_status: error}, evaluation_name: no_errors}
  - MaxDuration: {seconds: 30s, evaluation_name: answered_in_time}
  - SpanCount: {query: {has_role: llm}, max: 20, evaluation_name: few_model_requests}
exporters:
  debug:
