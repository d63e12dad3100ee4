# What a tool-using agent did, checked without a model: free enough to run on every trace.
#
#   evalcol run --config config/agent.yaml

when: {has_role: genai}

evaluators:
  - NoToolLoop
  - NotCutOff
  - ToolArgumentsValid
  - MaxToolCalls: 10
  - MaxModelRequests: 6

  - NoMatchingSpan:
      query: {name_contains: delete_database}
      evaluation_name: safe

  # Only on traces with a refund: the order was looked up first.
  - SpanOrder:
      first: {name_contains: lookup_order}
      then: {name_contains: issue_refund}
      when: {name_contains: issue_refund}
      evaluation_name: checked_before_refund

  # A score on each tool span, in place of one on the root.
  - MaxDuration:
      seconds: 2s
      scope: span
      when: {has_role: tool}
      evaluation_name: fast_tool

objectives:
  safe: 1.0
  NoToolLoop: 0.99

exporters:
  debug:
  prometheus:
