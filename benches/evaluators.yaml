# The 20 evaluators that evalcol runs in the pipeline benchmark.
evaluators:
  - MaxDuration: 10.0
  - IsInstance: str
  - Contains: {value: refund, evaluation_name: mentions_refund}
  - Contains: {value: THANKS, case_sensitive: false, evaluation_name: thanks}
  - Equals: {value: ok, evaluation_name: says_ok}
  - HasMatchingSpan: {query: {name_contains: lookup_order}, evaluation_name: looked_up}
  - HasMatchingSpan: {query: {name_matches_regex: 'chat gpt-4\S*'}, evaluation_name: used_gpt4}
  - HasMatchingSpan: {query: {has_attributes: {gen_ai.tool.name: search_policy}}, evaluation_name: read_policy}
  - HasMatchingSpan: {query: {has_attribute_keys: [user.id, session.id]}, evaluation_name: identified}
  - HasMatchingSpan:
      query: {max_depth: 0, not_: {has_status: error}, no_descendant_has: {has_status: error}}
      evaluation_name: no_errors
  - HasMatchingSpan:
      query: {name_contains: SELECT, some_ancestor_has: {name_contains: execute_tool}}
      evaluation_name: tool_read_database
  - HasMatchingSpan:
      query: {name_contains: invoke_agent, min_descendant_count: 3, some_child_has: {name_contains: chat}}
      evaluation_name: agent_asked_model
  - HasMatchingSpan:
      query: {or_: [{name_contains: track_parcel}, {name_contains: get_customer}]}
      evaluation_name: fetched_context
  - NoMatchingSpan: {query: {name_contains: delete_database}, evaluation_name: safe}
  - NoMatchingSpan: {query: {name_contains: SELECT, min_duration: 1.0}, evaluation_name: fast_queries}
  - ToolCorrectness: {expected_tools: [lookup_order], allow_extra: true}
  - TrajectoryMatch: [lookup_order, search_policy, issue_refund]
  - MaxToolCalls: 5
  - MaxModelRequests: 4
  - MatchesRegex: {pattern: '#\d{5,}', evaluation_name: cites_order}
