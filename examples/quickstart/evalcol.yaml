receivers:
  otlp:
    protocols:
      http: {endpoint: "localhost:4318"}

when: {has_role: genai}   # leave health checks alone
evaluators:
  - ToolCorrectness: {expected_tools: [lookup_order], evaluation_name: looked_up}
  - MaxDuration: {seconds: 10s, evaluation_name: fast}
  - NoPii

objectives: {looked_up: 1.0, fast: 0.95}

exporters:
  debug:                                     # scores on the console
  prometheus: {endpoint: "localhost:9464"}
  report: {endpoint: "localhost:9465"}       # the live page
