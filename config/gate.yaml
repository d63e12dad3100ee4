# A gate for CI: the exit status is 1 if an objective is missed. The root of each recorded trace
# states `eval.expected_output`.
#
#   evalcol eval --config config/gate.yaml traces.jsonl --report report.md

when: {has_role: genai}

evaluators:
  - EqualsExpected: {evaluation_name: correct}
  - MaxDuration: {seconds: 5s, evaluation_name: fast}

report_evaluators:
  - ConfusionMatrixEvaluator

objectives:
  correct: 0.9
  fast: 0.95
