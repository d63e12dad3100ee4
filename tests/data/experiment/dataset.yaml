name: support
cases:
- name: tracking
  inputs:
    question: Where is order 7?
  metadata:
    intent: tracking
  expected_output: Your order has shipped.
  evaluators:
  - ToolCorrectness:
    - find_order
  - ArgumentCorrectness:
      tool_name: find_order
      expected_arguments:
        order_id: 8
  - TrajectoryMatch:
    - find_order
    - refund
  - MaxModelRequests: 2
  - Contains: shipped
  - Contains: refund
- name: text
  inputs: text
  metadata: null
  expected_output: 42
  evaluators:
  - Equals: '42'
- name: number
  inputs: number
  metadata: null
  expected_output: 42
  evaluators:
  - Equals: 42
- name: float
  inputs: float
  metadata: null
  expected_output: 42
  evaluators:
  - Equals: 42.0
- name: nothing
  inputs: nothing
  metadata: null
  expected_output: 42
  evaluators:
  - Equals: null
- name: json text
  inputs: json text
  metadata: null
  expected_output: 42
  evaluators:
  - Equals: '{"id": 7}'
- name: list
  inputs: list
  metadata: null
  expected_output: 42
  evaluators:
  - Equals:
    - a
    - 1
- name: null text
  inputs: null text
  metadata: null
  expected_output: 42
  evaluators:
  - Equals: 'null'
- name: date
  inputs: date
  metadata: null
  expected_output: null
  evaluators:
  - Contains:
      value: 2027-01
      as_strings: true
- name: pair
  inputs: pair
  metadata: null
  expected_output: null
  evaluators:
  - Contains: 2
- name: flag
  inputs: flag
  metadata: null
  expected_output: null
  evaluators:
  - IsInstance: bool
- name: model
  inputs: model
  metadata: null
  expected_output: null
  evaluators:
  - Contains: no such key
- name: null
  inputs: slow
  metadata: null
  expected_output: slow
  evaluators:
  - MaxDuration: 0.25
- name: no spans
  inputs: no spans
  metadata: null
  expected_output: null
  evaluators: []
- name: crash
  inputs: crash
  metadata: null
  expected_output: null
  evaluators: []
evaluators:
- EqualsExpected
- IsInstance: float
- Contains: order
- MaxDuration: 60
- HasMatchingSpan:
    query:
      max_duration: 60
    evaluation_name: any_span
- HasMatchingSpan:
    query:
      name_contains: chat
    evaluation_name: used_model
- HasMatchingSpan:
    query:
      or_:
      - name_contains: case
      - name_contains: evaluator
    evaluation_name: saw_harness
- HasMatchingSpan:
    query:
      name_contains: execute {task}
    evaluation_name: saw_task_span
- HasMatchingSpan:
    query:
      name_equals: look up
      max_depth: 0
    evaluation_name: top_lookup
- HasMatchingSpan:
    query:
      name_equals: read cache
      min_depth: 2
    evaluation_name: nested_read
report_evaluators: []
