//! Objectives: target pass rates, which decide the exit code of `eval` and generate alerts.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Aggregate, Figures, Summary};
use crate::config::{self, ConfigError, Located, Node};
use crate::model::score::{Direction, ScoreSpec};

/// The `objectives` block: an objective for each score that has one.
pub(crate) type Objectives = IndexMap<String, Located<Objective>>;

/// A promised pass rate from 0 to 1, or one for each service.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Node")]
pub(crate) struct Objective {
    /// The target for all services that `by_service` does not name, taken together.
    pub default: Option<f64>,
    /// The target for each named service.
    pub by_service: IndexMap<String, f64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline, !try_from)]
struct Rate(#[schemars(range(min = 0, max = 1))] f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, &'static str> {
        (0.0..=1.0).contains(&rate).then_some(Self(rate)).ok_or(RATE_HINT)
    }
}

const RATE_HINT: &str = "a pass rate is a number from 0 to 1; write `0.95` for 95%";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(inline)]
struct ByService {
    /// The pass rate promised for all services that `by_service` does not name, taken together.
    default: Option<Rate>,
    /// The pass rate promised for a service, by its name.
    #[serde(default)]
    by_service: IndexMap<String, Rate>,
}

impl JsonSchema for Objective {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Objective".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let forms = [generator.subschema_for::<Rate>(), generator.subschema_for::<ByService>()];
        schemars::json_schema!({"anyOf": forms})
    }
}

impl TryFrom<Node> for Objective {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        if node.as_map().is_none() {
            let is_quoted = node.as_str().is_some_and(|text| text.parse::<f64>().is_ok());
            let explain = |error| if is_quoted { error } else { node.error(RATE_HINT) };
            let Rate(rate) = node.deserialize().map_err(explain)?;
            return Ok(Self { default: Some(rate), by_service: IndexMap::new() });
        }
        let ByService { default, by_service } = node.deserialize()?;
        if default.is_none() && by_service.is_empty() {
            return Err(node.error("this promises nothing; give `default` or `by_service`"));
        }
        Ok(Self {
            default: default.map(|Rate(rate)| rate),
            by_service: by_service.into_iter().map(|(name, Rate(rate))| (name, rate)).collect(),
        })
    }
}

/// Refuses an objective for a score that does not exist or never passes.
pub(super) fn validate(
    objectives: &Objectives,
    specs: &[&'static ScoreSpec],
) -> Result<(), ConfigError> {
    for (name, objective) in objectives {
        let Some(spec) = specs.iter().find(|spec| spec.name == *name) else {
            return Err(objective.error(no_such_score(name, specs)));
        };
        if spec.direction == Direction::Neutral {
            let problem = format!("`{name}` is neutral, so it never passes; give it a `direction`");
            return Err(objective.error(problem));
        }
    }
    Ok(())
}

pub(super) fn no_such_score(name: &str, specs: &[&'static ScoreSpec]) -> String {
    let fix = config::suggest(name, specs.iter().map(|spec| &spec.name));
    format!("no score is named `{name}`; {fix}")
}

/// How a pass rate compares with its objective, ordered from best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ObjectiveStatus {
    /// The services that this target covers had no cases, while those of another target did.
    NoTraffic,
    /// The pass rate is at least the target.
    Met,
    /// Nothing passed or failed.
    NoVerdicts,
    /// The pass rate is under the target.
    Missed,
}

/// Whether a pass rate reaches its target.
pub(super) fn meets(rate: f64, target: f64) -> bool {
    // Weights such as 1/0.3 leave a rounding error in a rate that is exactly on target.
    rate >= target - 1e-13
}

/// One target of an objective, compared with the observed pass rate.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct ObjectiveCheck {
    /// The score's name.
    pub name: String,
    /// The service, or `None` for all that have no objective of their own.
    pub service: Option<String>,
    /// The target pass rate.
    pub target: f64,
    /// Whether the target was met.
    pub status: ObjectiveStatus,
    /// The observed figures.
    #[serde(flatten)]
    pub figures: Figures,
}

impl Objective {
    /// The target pass rate of `service`.
    pub(crate) fn target(&self, service: &str) -> Option<f64> {
        self.by_service.get(service).copied().or(self.default)
    }

    /// Checks the score called `name` against each target of this objective.
    pub(super) fn check(&self, name: &str, summary: &Summary) -> Vec<ObjectiveCheck> {
        let mut by_service = vec![Aggregate::default(); self.by_service.len()];
        let mut rest = Aggregate::default();
        for (service, aggregate) in summary.breakdown(name, "service") {
            let index = service.and_then(|service| self.by_service.get_index_of(service));
            index.map_or(&mut rest, |index| &mut by_service[index]).merge(&aggregate);
        }
        let by_service = self.by_service.iter().zip(&by_service);
        let parts = self
            .default
            .map(|target| (None, target, &rest))
            .into_iter()
            .chain(by_service.map(|((service, &target), part)| (Some(service), target, part)));
        let had_traffic = parts.clone().any(|(.., part)| part.counts.total() > 0);
        let check = |(service, target, part): (Option<&String>, f64, &Aggregate)| {
            let figures = Figures::of(part);
            let status = match figures.pass_rate {
                Some(rate) if meets(rate, target) => ObjectiveStatus::Met,
                Some(_) => ObjectiveStatus::Missed,
                None if had_traffic && part.counts.total() == 0 => ObjectiveStatus::NoTraffic,
                None => ObjectiveStatus::NoVerdicts,
            };
            ObjectiveCheck { name: name.into(), service: service.cloned(), target, status, figures }
        };
        parts.map(check).collect()
    }
}
