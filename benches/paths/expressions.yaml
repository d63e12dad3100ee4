# Ten expressions, over the case's fields and over its spans.
evaluators:
  - Expression: {expression: output_tokens < 500, evaluation_name: brief}
  - Expression: {expression: 'output.lower().contains("refund")', evaluation_name: mentions_refund}
  - Expression: {expression: 'output.matches("#[0-9]{5,}")', evaluation_name: cites_order}
  - Expression: {expression: size(output) < 2 * size(input), evaluation_name: proportionate}
  - Expression: {expression: 'tool_calls.all(call, !call.failed)', evaluation_name: tools_worked}
  - Expression:
      results:
        used_llm: spans.any(s, s.role == "llm")
        tool_count: spans.count(s, s.role == "tool")
        llm_fast: spans.find(s, s.role == "llm").map(s, s.duration).sum() < duration("10s")
        no_errors: spans.all(s, s.status != "error")
        read_database: spans.any(s, "db.system.name" in s.attributes && s.parent.role == "tool")
