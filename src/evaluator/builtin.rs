//! The evaluators that ship with evalcol, in the order of the reference.
//!
//! A new one is a file in one of these groups, and a line in that group's `register`.

use super::Registry;
use super::expression::Expression;

impl Registry {
    /// Every evaluator that ships with evalcol.
    pub fn builtin() -> Self {
        let mut registry = Self::default();
        registry.reports = crate::report::ReportRegistry::builtin();

        registry.group("Span trees");
        super::spans::register(&mut registry);
        registry.group("Comparisons");
        super::compare::register(&mut registry);
        registry.group("Agents");
        super::agent::register(&mut registry);
        registry.group("Text and structure");
        super::text::register(&mut registry);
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
