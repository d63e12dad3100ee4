//! Expressions in CEL over a case and its span tree.
//!
//! `compile` checks names and inserts calls to the cost `meter`. `span` and `value` present a case
//! to the interpreter.
//!
//! Invariant: only the fields that an expression names are computed.
//! Invariant: time and memory are bounded by [`meter::COST_LIMIT`]. It counts work rather than
//! elapsed time, so live traffic and files give the same result.
//! Invariant: an error names types and parts of the expression, never a value.

mod compile;
mod functions;
mod macros;
mod meter;
mod span;
mod static_type;
#[cfg(test)]
mod tests;
mod value;

use std::borrow::Cow;
use std::sync::Arc;

use cel::common::types::CelBool;
use cel::{Context, ExecutionError, IdedExpr};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::config::suggest;
use crate::model::case::{Case, Field};
use crate::model::score::{Reason, Unscored};

/// A compiled expression. In a config it is a string that names only the case's own variables.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", inline)]
pub(crate) struct Program {
    source: String,
    tree: IdedExpr,
    uses: compile::Uses,
}

impl TryFrom<String> for Program {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        let program = Self::compile(&source)?;
        let unknown = program.variables().iter().find_map(|name| Self::unknown_variable(name));
        unknown.map_or(Ok(program), Err)
    }
}

impl Program {
    /// Compiles an expression that may name variables of the caller's own.
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        let (tree, uses) = compile::compile(source)?;
        Ok(Self { source: source.to_owned(), tree, uses })
    }

    /// The error message for `name`, if a case has no such variable.
    pub(crate) fn unknown_variable(name: &str) -> Option<String> {
        let known = Case::FIELDS.iter().chain(&["spans", "root"]);
        (Field::named(name).is_none())
            .then(|| format!("unknown variable `{name}`; {}", suggest(name, known)))
    }

    /// The variables that it names, apart from `spans` and `root`.
    pub(crate) fn variables(&self) -> &[String] {
        &self.uses.variables
    }

    /// Whether it looks at spans other than the root, and so needs the whole trace.
    pub(crate) fn reads_tree(&self) -> bool {
        self.uses.tree
    }

    /// The keys of the result, if the expression gives a map literal whose keys are string
    /// literals.
    pub(crate) fn keys(&self) -> Option<&[String]> {
        self.uses.keys.as_deref()
    }

    /// The value for `case`, as JSON. A span becomes its `span_id` and `name`.
    pub(crate) fn evaluate(&self, case: &Case<'_>) -> Result<Value, Unscored> {
        self.evaluate_with(case, |name| case.require(name))
    }

    /// As [`Program::evaluate`], with each of [`Program::variables`] given by `variable`.
    ///
    /// A variable's `Err` is returned only if the evaluation needs that variable.
    pub(crate) fn evaluate_with<'a>(
        &self,
        case: &Case<'_>,
        variable: impl Fn(&str) -> Result<Cow<'a, Value>, Unscored>,
    ) -> Result<Value, Unscored> {
        if self.uses.tree && !case.is_complete() {
            return Err(Reason::PartialTrace.into());
        }
        let variables: Vec<_> =
            self.variables().iter().map(|name| (name, variable(name))).collect();
        let mut context = Context::with_env(Arc::clone(&functions::ENVIRONMENT));
        for (name, value) in &variables {
            if let Ok(value) = value {
                context.add_variable_as_val(*name, value::borrowed(value));
            }
            // What a partial trace lacks may be in the spans that are missing.
            let may_exist = matches!(value, Err(skip) if skip.reason == Reason::PartialTrace);
            if self.uses.known && !may_exist {
                let is_known = Box::new(CelBool::from(value.is_ok()));
                context.add_variable_as_val(compile::known_variable(name), is_known);
            }
        }
        let view = |node| span::SpanView { trace: case.trace(), node };
        if self.uses.root {
            context.add_variable_as_val("root", Box::new(view(case.tree().root())));
        }
        if self.uses.spans {
            context.add_variable_as_val("spans", value::list(case.tree().nodes().map(view)));
        }
        for (name, pattern) in &self.uses.patterns {
            context.add_variable_as_val(name, Box::new(pattern.clone()));
        }
        let run = || value::to_json(&*cel::Value::resolve_val(&self.tree, &context)?);
        meter::within_limit(run).map_err(|error| {
            let unknown = variables.iter().find_map(|(name, value)| match (&error, value) {
                (ExecutionError::UndeclaredReference(needed), Err(skip))
                    if **needed == **name || **needed == compile::known_variable(name) =>
                {
                    Some(skip.clone())
                }
                _ => None,
            });
            unknown.unwrap_or_else(|| self.explain(error, case))
        })
    }

    /// Converts an interpreter error to a skip or an error. The interpreter's messages quote
    /// values, which may be sensitive, so most are replaced.
    fn explain(&self, error: ExecutionError, case: &Case<'_>) -> Unscored {
        let invalid = |detail: String| Reason::InvalidInput.because(detail);
        let mismatch = |operation: &str, types: &[String]| {
            let operation = operation.trim_matches(['_', '@']);
            if types.iter().any(|name| name.starts_with("null")) {
                return case.missing(&format!("value for `{operation}` to work on"));
            }
            invalid(format!("`{operation}` does not apply to ({})", types.join(", ")))
        };
        match error {
            ExecutionError::Interrupted => Reason::EvaluatorError.because(format!(
                "the expression went over its cost limit of {}",
                meter::COST_LIMIT
            )),
            ExecutionError::NoSuchKey(key) if self.source.contains(key.as_str()) => {
                case.missing(&format!("`{key}` where the expression looks for it"))
            }
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => {
                case.missing("item where the expression looks for one")
            }
            ExecutionError::NoSuchOverload(call) => {
                mismatch(call.function(), call.argument_types())
            }
            ExecutionError::UnsupportedBinaryOperator(operator, left, right) => {
                mismatch(operator, &[left, right].map(|value| value.type_of().to_string()))
            }
            ExecutionError::UnexpectedType { got, want } if got.starts_with("null") => {
                case.missing(&format!("value where the expression needs {want}"))
            }
            ExecutionError::UnexpectedType { got, want } => {
                invalid(format!("the expression needs {want}, but got {got}"))
            }
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                invalid("the expression divides by zero".to_owned())
            }
            ExecutionError::Overflow(..) => invalid("a number in the expression overflows".into()),
            ExecutionError::FunctionError { function, .. } => {
                invalid(format!("`{function}` cannot work with its argument"))
            }
            _ => invalid("the expression cannot work with these values".to_owned()),
        }
    }
}
