//! The evaluators that ship with evalcol, in the order of the reference.

use super::Registry;

impl Registry {
    /// Every evaluator that ships with evalcol.
    pub fn builtin() -> Self {
        let mut registry = Self::default();

        registry.group("Span trees");

        registry.group("Comparisons");

        registry.group("Agents");

        registry.group("Text and structure");

        registry.group("LLM judges");
        super::judges::register(&mut registry);

        registry.group("Your own code");

        registry.group("Custom");
        registry
    }
}
