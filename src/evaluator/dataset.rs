//! The `cases` of a dataset file, and which of them a trace is a run of.
//!
//! Invariant: finding a trace's case takes the same time however many cases there are.
//! Invariant: an input that several cases share matches none of them.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::Engine;
use crate::config::{ConfigError, Entry, Located};
use crate::model::case::Case;
use crate::model::trace::Expectation;
use crate::model::value;

/// One case of a dataset. Its text is taken as written, with no `${...}` expanded.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct DatasetCase {
    /// Matches the traces that have this in `eval.case`. By default `Case 1`, `Case 2` and so on.
    pub name: Option<Located<String>>,
    /// Matches the other traces whose input equals this.
    #[serde(default)]
    pub inputs: Value,
    /// Becomes the `metadata` of the traces that match.
    #[serde(default)]
    pub metadata: Value,
    /// Becomes the `expected_output` of the traces that match.
    #[serde(default)]
    pub expected_output: Value,
    /// What is checked on this case alone, beside the top-level `evaluators`.
    #[serde(default)]
    pub evaluators: Vec<Entry>,
}

/// A dataset's cases, ready to be looked up.
#[derive(Default)]
pub(crate) struct Dataset {
    cases: Vec<LoadedCase>,
    by_name: HashMap<Arc<str>, usize>,
    /// The value is `None` where several cases have the same inputs.
    by_inputs: HashMap<Inputs<'static>, Option<usize>>,
}

pub(crate) struct LoadedCase {
    pub expectation: Arc<Expectation>,
    /// Whether another case has the same inputs, so that only its name can match.
    pub shares_inputs: bool,
    /// Its own evaluators with the shared ones, if it has any.
    pub(super) engine: Option<Arc<Engine>>,
}

impl Dataset {
    pub(super) fn add(
        &mut self,
        case: &DatasetCase,
        engine: Option<Engine>,
    ) -> Result<(), ConfigError> {
        let index = self.cases.len();
        let numbered = || format!("Case {}", index + 1).into();
        let written = case.name.as_ref().filter(|name| !name.is_empty());
        let name: Arc<str> = written.map_or_else(numbered, |name| name.as_str().into());
        let is_taken = *self.by_name.entry(Arc::clone(&name)).or_insert(index) != index;
        if let (true, Some(written)) = (is_taken, written) {
            return Err(written.error(format!("an earlier case is also named `{name}`")));
        }
        let mut shares_inputs = false;
        if !case.inputs.is_null() {
            let owner = self.by_inputs.entry(Inputs(Cow::Owned(case.inputs.clone())));
            let owner = owner.or_insert(Some(index));
            shares_inputs = *owner != Some(index);
            if let Some(earlier) = owner.take_if(|_| shares_inputs) {
                self.cases[earlier].shares_inputs = true;
            }
        }
        let given = |value: &Value| (!value.is_null()).then(|| value.clone());
        let (expected_output, metadata) = (given(&case.expected_output), given(&case.metadata));
        let expectation = Arc::new(Expectation { index, name, expected_output, metadata });
        self.cases.push(LoadedCase { expectation, shares_inputs, engine: engine.map(Arc::new) });
        Ok(())
    }

    /// Every case, in the file's order.
    pub(crate) fn cases(&self) -> &[LoadedCase] {
        &self.cases
    }

    /// The listed case that `case` is a run of.
    pub(super) fn find(&self, case: &Case<'_>) -> Option<&LoadedCase> {
        if self.cases.is_empty() {
            return None;
        }
        let by_inputs = |input: Option<&Value>| {
            let known: &HashMap<Inputs<'_>, _> = &self.by_inputs;
            known.get(&Inputs(Cow::Borrowed(input?))).copied()?
        };
        let index = case
            .name()
            .and_then(|name| self.by_name.get(name))
            .copied()
            .or_else(|| by_inputs(case.input()))
            .or_else(|| by_inputs(case.raw_input()))?;
        Some(&self.cases[index])
    }
}

/// A value as a key, under the equality of evaluators.
struct Inputs<'a>(Cow<'a, Value>);

impl PartialEq for Inputs<'_> {
    fn eq(&self, other: &Self) -> bool {
        value::equal(&self.0, &other.0)
    }
}

impl Eq for Inputs<'_> {}

impl Hash for Inputs<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let inner = |value| Inputs(Cow::Borrowed(value));
        match &*self.0 {
            // Adding zero turns -0 into 0.
            Value::Number(number) => number.as_f64().map(|it| (it + 0.0).to_bits()).hash(state),
            Value::Array(items) => items.iter().for_each(|item| inner(item).hash(state)),
            // A sum, since the order of keys does not count.
            Value::Object(entries) => entries
                .iter()
                .map(|(key, value)| FixedState::default().hash_one((key, inner(value))))
                .fold(0, u64::wrapping_add)
                .hash(state),
            other => other.hash(state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluator::Registry;
    use crate::service::Config;
    use crate::testing::{span, trace};

    fn load(text: &str) -> Result<Arc<Engine>, ConfigError> {
        Config::parse("d.yaml", text)?.engine(&Registry::builtin()).map(Arc::new)
    }

    fn run(name: &str, input: &str) -> crate::model::trace::Trace {
        let root = span(1, 0).attribute("input.value", input).attribute("output.value", "yes");
        let root =
            root.attribute("input.mime_type", "application/json").attribute("eval.metadata.a", 1);
        trace([if name.is_empty() { root } else { root.attribute("eval.case", name) }])
    }

    #[test]
    fn a_trace_is_matched_by_name_and_else_by_equal_input() {
        let engine = load(
            "cases: [{name: a, inputs: x}, {inputs: {n: 1, m: [0]}}, {name: b, inputs: y}, {name: c, inputs: y}]",
        );
        for (name, input, want) in [
            ("a", r#""y""#, Some("a")),
            ("", r#""x""#, Some("a")),
            ("other", r#""x""#, Some("a")),
            ("", r#"{"m": [-0.0], "n": 1.0}"#, Some("Case 2")),
            ("Case 2", "0", Some("Case 2")),
            ("", r#"{"m": [0], "n": true}"#, None),
            ("", r#""y""#, None),
            ("c", r#""y""#, Some("c")),
            ("other", "0", Some("other")),
        ] {
            let scoring = engine.as_ref().unwrap().score(&run(name, input));
            assert_eq!(scoring.name.as_deref(), want, "{name} {input}");
        }
    }

    #[test]
    fn a_case_brings_its_expectations_and_its_evaluators_are_named_first() {
        let engine = load(
            "
evaluators: [Contains: y, Contains: z, EqualsExpected: {requires: [Contains]}]
cases:
  - name: a
    expected_output: 'yes'
    metadata: {b: 2}
    evaluators: [Contains: q, Equals: {value: 'yes', requires: [Contains_3]}]
  - name: b",
        )
        .unwrap();
        let outcomes = |trace| {
            let evaluations = engine.score(trace).evaluations;
            let each = evaluations.iter().map(|it| format!("{} {}", it.spec.name, it.outcome()));
            each.collect::<Vec<_>>().join(", ")
        };
        let (a, b) = (run("a", "0"), run("b", "0"));
        assert_eq!(
            outcomes(&a),
            "Contains_2 pass, Contains_3 fail, EqualsExpected pass, Contains fail, Equals skipped"
        );
        assert_eq!(outcomes(&b), "Contains pass, Contains_2 fail, EqualsExpected skipped");
        assert_eq!(*Case::new(&a).metadata(), serde_json::json!({"a": 1, "b": 2}));
        let names: Vec<_> = engine.specs().iter().map(|spec| spec.name.as_str()).collect();
        assert_eq!(names, ["Contains", "Contains_2", "EqualsExpected", "Contains_3", "Equals"]);
    }

    #[test]
    fn a_mistake_in_a_case_is_named_with_its_line() {
        for (case, want) in [
            ("{name: a}", "an earlier case is also named `a`"),
            ("{input: a}", "did you mean `inputs`?"),
            ("{evaluators: [Equal: 1]}", "did you mean `Equals`?"),
        ] {
            let error = load(&format!("cases:\n- name: a\n- {case}")).err().unwrap().to_string();
            assert!(error.starts_with("d.yaml:3: ") && error.contains(want), "{error}");
        }
    }
}
