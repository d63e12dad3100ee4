//! The evaluators that ship with evalcol, in the order of the reference.

use super::Registry;
use super::agent::{
    ArgumentCorrectness, MaxModelRequests, MaxTokens, MaxToolCalls, NoToolLoop, NotCutOff,
    ToolArgumentsValid, ToolCorrectness, TrajectoryMatch,
};
use super::compare::{Contains, Equals, EqualsExpected, IsInstance, MaxDuration};
use super::expression::Expression;
use super::spans::{AllSpansMatch, HasMatchingSpan, NoMatchingSpan, SpanCount, SpanOrder};
use super::text::{
    ExactMatch, IsJson, Levenshtein, MatchesRegex, MatchesSchema, NoPii, PrecisionRecallFScore,
};

impl Registry {
    /// Every evaluator that ships with evalcol.
    pub fn builtin() -> Self {
        let mut registry = Self::default();

        registry.group("Span trees");
        registry
            .add::<HasMatchingSpan>("HasMatchingSpan")
            .example("{query: {name_contains: lookup_order}}");
        registry.add::<NoMatchingSpan>("NoMatchingSpan").example("{query: {has_status: error}}");
        registry
            .add::<AllSpansMatch>("AllSpansMatch")
            .example("{where: {has_role: tool}, query: {max_duration: 2s}}");
        registry
            .add_with("SpanCount", SpanCount::checked)
            .example("{query: {has_role: tool}, max: 10}");
        registry
            .add::<SpanOrder>("SpanOrder")
            .example("{first: {name_contains: verify}, then: {name_contains: refund}}");

        registry.group("Comparisons");
        registry.add_with("Equals", |arguments, _| Ok(Equals::new(arguments))).example("approved");
        registry.add::<EqualsExpected>("EqualsExpected");
        registry
            .add_with("Contains", |arguments, _| Ok(Contains::new(arguments)))
            .example("{value: refund, case_sensitive: false}");
        registry
            .add_with("IsInstance", |arguments, context| Ok(IsInstance::new(arguments, context)))
            .example("str");
        registry.add::<MaxDuration>("MaxDuration").example("2s");

        registry.group("Agents");
        registry.add::<ToolCorrectness>("ToolCorrectness").example("[lookup_order, issue_refund]");
        registry
            .add::<TrajectoryMatch>("TrajectoryMatch")
            .example("{expected_trajectory: [lookup_order, issue_refund], threshold: 0.8}");
        registry
            .add::<ArgumentCorrectness>("ArgumentCorrectness")
            .example("{tool_name: issue_refund, expected_arguments: {currency: EUR}}");
        registry.add::<ToolArgumentsValid>("ToolArgumentsValid");
        registry.add::<NoToolLoop>("NoToolLoop");
        registry.add::<MaxToolCalls>("MaxToolCalls").example("10");
        registry.add::<MaxModelRequests>("MaxModelRequests").example("5");
        registry.add_with("MaxTokens", MaxTokens::checked).example("20000");
        registry.add::<NotCutOff>("NotCutOff");

        registry.group("Text and structure");
        registry.add::<ExactMatch>("ExactMatch");
        registry.add::<MatchesRegex>("MatchesRegex").example(r"'#\d{5,}'");
        registry.add::<Levenshtein>("Levenshtein").example("{normalize: true, threshold: 0.2}");
        registry.add::<IsJson>("IsJson");
        registry
            .add_with("MatchesSchema", MatchesSchema::new)
            .example("{schema: {type: object, required: [answer]}}");
        registry.add_with("PrecisionRecallFScore", PrecisionRecallFScore::checked);
        registry.add_with("NoPii", NoPii::checked);

        registry.group("LLM judges");
        super::judges::register(&mut registry);

        registry.group("Your own code");
        registry
            .add_with("Expression", |arguments, _| Expression::new(arguments))
            .example("spans.count(s, s.role == 'tool') <= 5");
        super::remote::register(&mut registry);

        registry.group("Custom");
        registry
    }
}
