//! The evaluators that ship with evalcol, in the order of the reference.
//!
//! A new one is a file in one of these groups, and a line in that group's `register`.

mod agent;
mod compare;
mod expression;
mod llm;
pub(super) mod remote;
mod spans;
mod text;

use self::expression::Expression;
use super::Registry;

impl Registry {
    /// Every evaluator that ships with evalcol.
    pub fn builtin() -> Self {
        let mut registry = Self::default();
        registry.reports = crate::report::ReportRegistry::builtin();

        registry.group("Span trees");
        spans::register(&mut registry);
        registry.group("Comparisons");
        compare::register(&mut registry);
        registry.group("Agents");
        agent::register(&mut registry);
        registry.group("Text and structure");
        text::register(&mut registry);
        registry.group("LLM judges");
        llm::register(&mut registry);

        registry.group("Your own code");
        registry
            .add_with("Expression", |arguments, _| Expression::new(arguments))
            .example("spans.count(s, s.role == 'tool') <= 5");
        remote::register(&mut registry);

        registry.group("Custom");
        registry
    }
}
