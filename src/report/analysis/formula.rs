//! The `Scalar` and `Table` report evaluators, which aggregate a formula over cases.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Analysis, Finding, Group, Observations, ReportEvaluator, Subject};
use crate::config::{ConfigError, Node};
use crate::expression::Program;
use crate::model::case::Field;
use crate::model::score::{Outcome, Reason, Unscored};
use crate::model::value;
use crate::report::dimensions;
use crate::report::format::count;

/// The dimensions that an expression can name, besides `model`, which is a field of the case.
const DIMENSIONS: [&str; 3] = ["service", "version", "environment"];

/// A case whose expression gave an error is counted under the key `[ERROR_KEY, message]`. The keys
/// of ordinary groups have at most one part.
const ERROR_KEY: &str = "broken";

/// What is worked out from the values of many cases.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(inline)]
enum Statistic {
    #[default]
    Mean,
    Sum,
    Count,
    Min,
    Max,
    Median,
    P90,
    P95,
    P99,
}

impl Statistic {
    fn quantile(self) -> Option<f64> {
        match self {
            Self::Median => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P95 => Some(0.95),
            Self::P99 => Some(0.99),
            _ => None,
        }
    }

    fn apply(self, Group { count, values, .. }: &Group) -> Option<f64> {
        match self {
            Self::Mean => values.mean(),
            Self::Sum => Some(values.sum()),
            Self::Count => Some(*count as f64),
            Self::Min => values.range().map(|(min, _)| min),
            Self::Max => values.range().map(|(_, max)| max),
            quantile => values.quantile(quantile.quantile()?),
        }
    }
}

/// One statistic or a list of them.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(inline, !try_from, untagged)]
enum Statistics {
    One(Statistic),
    Several(Vec<Statistic>),
}

impl TryFrom<Node> for Statistics {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        match node.as_list() {
            Some([]) => Err(node.error("name at least one aggregate, such as `mean`")),
            Some(_) => node.deserialize().map(Self::Several),
            None => node.deserialize().map(Self::One),
        }
    }
}

/// An expression that can name dimensions and scores as well as the fields of the case.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline)]
struct Formula {
    source: String,
    program: Program,
}

impl TryFrom<String> for Formula {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        Ok(Self { program: Program::compile(&source)?, source })
    }
}

impl Formula {
    fn scores(&self) -> impl Iterator<Item = &str> {
        let names = self.program.variables().iter().map(String::as_str);
        names.filter(|name| Field::named(name).is_none() && !DIMENSIONS.contains(name))
    }

    /// Returns `None` if the case lacks something that the expression needs.
    fn evaluate(&self, subject: &Subject<'_>) -> Result<Option<Value>, Unscored> {
        let case = subject.case();
        let result = self.program.evaluate_with(case, |name| {
            let found = match name {
                _ if Field::named(name).is_some() => return case.require(name),
                _ if DIMENSIONS.contains(&name) => dimensions::value(name, case).map(Value::from),
                _ => subject.score(name).map(|score| json!(score.value)),
            };
            found.map(Cow::Owned).ok_or_else(|| Reason::MissingInput.into())
        });
        match result {
            Err(unscored) if unscored.reason.outcome() == Outcome::Error => Err(unscored),
            result => Ok(result.ok().filter(|value| !value.is_null())),
        }
    }
}

/// Adds a case to its group, or counts why that could not be done.
fn observe(
    measure: &Formula,
    by: Option<&Formula>,
    subject: &Subject<'_>,
    seen: &mut Observations,
) {
    let mut add = || {
        let number = match measure.evaluate(subject)? {
            None => return Ok(()),
            Some(Value::Bool(boolean)) => boolean.into(),
            Some(other) => other.as_f64().ok_or_else(|| {
                Reason::InvalidInput.because("the expression gives no number or boolean")
            })?,
        };
        let group = by.map(|by| by.evaluate(subject)).transpose()?.flatten();
        let name = group.as_ref().map(value::text);
        if let Some(mut group) = seen.count(name.as_deref().as_slice()) {
            group.measure(number, subject.weight());
        }
        Ok(())
    };
    if let Err(Unscored { detail, .. }) = add() {
        seen.count(&[ERROR_KEY, detail.as_deref().unwrap_or_default()]);
    }
}

/// Adds notes on rounding and on the cases that errors left out.
fn with_caveats(
    analysis: Analysis,
    statistics: &[Statistic],
    seen: &Observations,
) -> Vec<Analysis> {
    let is_rounded = statistics.iter().any(|statistic| statistic.quantile().is_some())
        && seen.iter().any(|(_, group)| !group.values.is_exact());
    let rounded =
        is_rounded.then(|| "Close values were joined, so quantiles are approximate.".into());
    let errors = seen.iter().filter_map(|(key, group)| match key {
        [_, why] => Some(format!("Left out {}: {why}.", count(group.count, "case"))),
        _ => None,
    });
    vec![errors.take(3).map(Some).fold(analysis.noting(rounded), Analysis::noting)]
}

/// One number: an expression, aggregated over the cases that have a value for it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Scalar {
    /// An expression that gives a number, or a boolean for 1 or 0. It can also name `service`, `version`, `environment` and any score.
    expression: Formula,
    /// What is worked out from the values.
    #[serde(default)]
    #[schemars(extend("default" = "mean"))]
    aggregate: Statistic,
    /// What the number counts, such as `s`.
    unit: Option<String>,
    /// The heading; by default the aggregate and the expression.
    title: Option<String>,
}

impl ReportEvaluator for Scalar {
    fn scores(&self) -> Vec<&str> {
        self.expression.scores().collect()
    }

    fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
        observe(&self.expression, None, subject, seen);
    }

    fn analyse(&self, seen: &Observations) -> Vec<Analysis> {
        let Self { expression, aggregate, unit, title } = self;
        let title =
            title.clone().unwrap_or_else(|| format!("{aggregate} of {}", expression.source));
        let value = aggregate.apply(seen.get(&[]).unwrap_or(&Group::default()));
        let finding = Finding::Scalar { value, unit: unit.clone() };
        with_caveats(Analysis::new(title, finding), &[*aggregate], seen)
    }
}

/// A table: an expression, aggregated over each group of cases.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    /// An expression that gives a number, as for `Scalar`.
    expression: Formula,
    /// An expression that gives a case's group. Without it there is one row.
    group_by: Option<Formula>,
    /// What is worked out from the values, in a column each.
    #[schemars(extend("default" = ["count", "mean"]))]
    aggregate: Option<Statistics>,
    /// The heading; by default the two expressions.
    title: Option<String>,
}

impl ReportEvaluator for Table {
    fn scores(&self) -> Vec<&str> {
        self.expression.scores().chain(self.group_by.iter().flat_map(Formula::scores)).collect()
    }

    fn observe(&self, subject: &Subject<'_>, seen: &mut Observations) {
        observe(&self.expression, self.group_by.as_ref(), subject, seen);
    }

    fn analyse(&self, seen: &Observations) -> Vec<Analysis> {
        let statistics = match &self.aggregate {
            None => &[Statistic::Count, Statistic::Mean],
            Some(Statistics::One(statistic)) => std::slice::from_ref(statistic),
            Some(Statistics::Several(statistics)) => statistics,
        };
        let by = self.group_by.as_ref().map(|by| by.source.clone());
        let mut groups: Vec<_> = seen.iter().filter(|(key, _)| key.len() < 2).collect();
        groups.sort_by_key(|&(key, _)| (key.is_empty(), key));
        let row = |(key, group): (&[String], &Group)| {
            let figures = statistics.iter().map(|statistic| match statistic {
                Statistic::Count => json!(group.count),
                other => json!(other.apply(group)),
            });
            by.iter().map(|_| json!(key.first())).chain(figures).collect()
        };
        let rows = groups.into_iter().map(row).collect();
        let columns =
            by.iter().cloned().chain(statistics.iter().map(Statistic::to_string)).collect();
        let suffix = by.map_or(String::new(), |by| format!(" by {by}"));
        let title = self.title.clone().unwrap_or_else(|| self.expression.source.clone() + &suffix);
        with_caveats(Analysis::new(title, Finding::Table { columns, rows }), statistics, seen)
    }
}
