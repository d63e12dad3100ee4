# Start `python my_evaluators.py`, then `evalcol run --config evalcol.yaml`.
custom_evaluators:
  RefundPolicy: {endpoint: "http://localhost:8088", fields: [output]}
  Brief: {endpoint: "http://localhost:8088", fields: [output]}
  ToolUse: {endpoint: "http://localhost:8088", spans: true, results: [used_tools, tool_count]}

when: {has_role: genai}
evaluators:
  - RefundPolicy: 50
  - Brief
  - ToolUse

exporters:
  debug:
