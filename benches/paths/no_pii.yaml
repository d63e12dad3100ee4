# Looks for every kind of personal data in the question and the answer.
evaluators:
  - NoPii
  - NoPii: {input_mapping: {output: input}, evaluation_name: question_without_pii}
