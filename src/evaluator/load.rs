//! Turns the items of `evaluators` into an [`Engine`].
//!
//! Invariant: every score has its name when the config loads, and no two of one case share one.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use super::engine::ConfiguredEvaluator;
use super::mapping::{self, Mapping};
use super::{Context, DatasetCase, Engine, Profile, Registry, ResultNames, Scope};
use crate::config::{self, ConfigError, Entry, Located};
use crate::model::score::{Direction, ScoreSpec};
use crate::query::Query;

/// Every evaluator takes these, beside its own arguments.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CommonKeys {
    /// The score's name; by default the evaluator's. A name that is taken gets `_2`, `_3` and so on.
    evaluation_name: Option<Located<String>>,
    /// `trace` scores each root with its tree. `span` scores each span that `when` (its own, or else the top-level one) matches, with its subtree.
    #[schemars(extend("default" = "trace"))]
    scope: Scope,
    /// Runs only where some span matches this.
    when: Option<Query>,
    /// The share of traces to score. A hash of the trace id decides, so smaller shares nest in larger.
    #[schemars(range(min = 0, max = 1), extend("default" = 1))]
    sample: Option<Located<f64>>,
    /// Scores that must have passed first, so that cheap checks can gate a judge.
    requires: Vec<Located<String>>,
    /// For a field that the evaluator reads, a path from the case (`output.items[-1]`) or `{expression: ...}`; see [expressions](expressions.md).
    input_mapping: mapping::MappingConfig,
    /// With `minimize`, `true` fails and lower is better; `neutral` neither passes nor fails. By default the evaluator's own.
    direction: Option<Direction>,
    /// The number at which a score passes, on the side that `direction` prefers. Without it a number is only measured.
    threshold: Option<Located<f64>>,
}

impl Engine {
    /// Builds the evaluators that `entries` ask for, and those of a dataset's `cases`.
    /// They run only on traces where `when` matches.
    pub(crate) fn load(
        entries: &[Entry],
        cases: &[DatasetCase],
        when: Option<Query>,
        registry: &Registry,
        context: &Context,
    ) -> Result<Self, ConfigError> {
        let (schemas, specs) = Default::default();
        let mut loader = Loader { registry, context, when: when.clone(), schemas, specs };
        let (mut engine, shared) = loader.engine(entries, when, &Built::default())?;
        for case in cases {
            let own = (!case.evaluators.is_empty())
                .then(|| loader.engine(&case.evaluators, None, &shared));
            engine.dataset.add(case, own.transpose()?.map(|(own, _)| own))?;
        }
        engine.specs = loader.specs.into_values().collect();
        engine.queues = context.queues();
        Ok(engine)
    }

    /// Why the score called `name` can only be measured, if that is so.
    pub(crate) fn never_passes(&self, name: &str) -> Option<String> {
        let reasons = self.evaluators().filter_map(|(configured, specs)| {
            let spec = specs.iter().find(|spec| spec.name == name)?;
            Some(never_passes(spec, configured.profile.numeric))
        });
        reasons.reduce(Option::and)?
    }

    /// Likely mistakes in the evaluators' settings, each with its file and line.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = ConfigError> {
        self.evaluators().flat_map(|(configured, _)| {
            configured.profile.warnings.iter().map(|text| configured.name.error(text))
        })
    }
}

struct Loader<'a> {
    registry: &'a Registry,
    context: &'a Context,
    /// The top-level `when`.
    when: Option<Query>,
    schemas: HashMap<&'a str, Schema>,
    /// The first score of each name.
    specs: IndexMap<&'static str, &'static ScoreSpec>,
}

/// Evaluators in the config's order, and their scores under the names that they would like.
#[derive(Default, Clone)]
struct Built {
    evaluators: Vec<Arc<ConfiguredEvaluator>>,
    wanted: Vec<NamedScore>,
}

impl Loader<'_> {
    /// The engine that runs `shared` and `entries`, and all that is built for it.
    fn engine(
        &mut self,
        entries: &[Entry],
        when: Option<Query>,
        shared: &Built,
    ) -> Result<(Engine, Built), ConfigError> {
        let (mut built, mut own) = (shared.clone(), Vec::new());
        for entry in entries {
            let definition = self.registry.find(entry)?;
            let keys = self
                .schemas
                .entry(definition.name())
                .or_insert_with(|| definition.all_keys(&mut SchemaGenerator::default()));
            let (evaluator, mut keys) = definition.build(entry, keys, self.context)?;
            let profile = evaluator.profile();
            let (first, owner) = (built.wanted.len(), shared.evaluators.len() + own.len());
            for spec in keys.specs(&entry.name, &profile)? {
                built.wanted.push(NamedScore { spec, owner, is_numeric: profile.numeric });
            }
            let configured = ConfiguredEvaluator {
                name: entry.name.clone(),
                evaluator,
                mapping: Mapping::new(std::mem::take(&mut keys.input_mapping), &profile)?,
                profile,
                specs: first..built.wanted.len(),
                scope: keys.scope,
                sample: keys.sample()?,
                when: keys.when.or_else(|| self.when.clone().filter(|_| keys.scope == Scope::Span)),
                requires: Vec::new(),
            };
            own.push((configured, keys.requires));
        }
        let scores = Scores::named(&built.wanted, shared.wanted.len());
        for (mut configured, names) in own {
            configured.requires =
                names.iter().map(|name| scores.required(name)).collect::<Result<_, _>>()?;
            built.evaluators.push(Arc::new(configured));
        }
        let evaluators = in_running_order(built.evaluators.clone(), &scores)?;
        let specs = Vec::from_iter(scores.by_name.into_values().map(|score| score.spec.intern()));
        for spec in &specs {
            self.specs.entry(&spec.name).or_insert(spec);
        }
        Ok((Engine::new(when, specs, evaluators), built))
    }
}

impl CommonKeys {
    fn sample(&self) -> Result<f64, ConfigError> {
        match &self.sample {
            None => Ok(1.0),
            Some(share) if (0.0..=1.0).contains(&share.value) => Ok(share.value),
            Some(share) => Err(share.error("a share is from 0 to 1; write `0.1` for 10%")),
        }
    }

    /// The evaluator's scores, under the names that they would like.
    fn specs(
        &self,
        evaluator: &Located<String>,
        profile: &Profile,
    ) -> Result<Vec<ScoreSpec>, ConfigError> {
        let base = self.evaluation_name.as_ref().unwrap_or(evaluator);
        let names = match &profile.results {
            ResultNames::One => vec![base.value.clone()],
            ResultNames::Suffixed(endings) => {
                endings.iter().map(|ending| base.value.clone() + ending).collect()
            }
            ResultNames::Prefixed(names) if self.evaluation_name.is_some() => {
                names.iter().map(|name| format!("{}_{name}", base.value)).collect()
            }
            ResultNames::Prefixed(names) | ResultNames::Exact(names) => names.clone(),
        };
        if names.is_empty() {
            return Err(evaluator.error("this evaluator is set to give no result"));
        }
        if !names.iter().all(|name| is_score_name(name)) {
            return Err(base.error(SCORE_NAME_RULE));
        }
        let direction = self.direction.unwrap_or(profile.direction);
        if let (Direction::Neutral, Some(threshold)) = (direction, &self.threshold) {
            return Err(threshold
                .error("a neutral score never passes; add `direction: maximize` or `minimize`"));
        }
        let threshold = self.threshold.as_deref().copied();
        Ok(names
            .into_iter()
            .map(|name| ScoreSpec { name, kind: profile.kind, direction, threshold })
            .collect())
    }
}

pub(super) const SCORE_NAME_RULE: &str = "a score's name must be one line of text, and not empty";

pub(super) fn is_score_name(name: &str) -> bool {
    !name.trim().is_empty() && !name.contains(char::is_control)
}

/// The scores named so far, in the config's order.
#[derive(Default)]
struct Scores {
    by_name: IndexMap<String, NamedScore>,
    /// For each name that was taken, the last suffix tried.
    suffixes: HashMap<String, usize>,
}

#[derive(Clone)]
struct NamedScore {
    spec: ScoreSpec,
    /// The index of its evaluator in the config.
    owner: usize,
    is_numeric: bool,
}

impl Scores {
    /// Names `wanted` and keeps its order. As in Pydantic Evals, a case's own scores, which start at
    /// `first_own`, choose before the shared ones.
    fn named(wanted: &[NamedScore], first_own: usize) -> Self {
        let (mut scores, (shared, own)) = (Self::default(), wanted.split_at(first_own));
        own.iter().chain(shared).cloned().for_each(|score| scores.add(score));
        let own: Vec<_> = scores.by_name.drain(..own.len()).collect();
        scores.by_name.extend(own);
        scores
    }

    fn add(&mut self, mut score: NamedScore) {
        let spec = &mut score.spec;
        let wanted = spec.name.clone();
        while self.by_name.contains_key(&spec.name) {
            let suffix = self.suffixes.entry(wanted.clone()).or_insert(1);
            *suffix += 1;
            spec.name = format!("{wanted}_{suffix}");
        }
        self.by_name.insert(spec.name.clone(), score);
    }

    /// The index of the score that `requires` names.
    fn required(&self, name: &Located<String>) -> Result<usize, ConfigError> {
        let Some((index, _, score)) = self.by_name.get_full(&name.value) else {
            let fix = config::suggest(name, self.by_name.keys());
            return Err(name.error(format!("no score is named `{}`; {fix}", name.value)));
        };
        never_passes(&score.spec, score.is_numeric)
            .map_or(Ok(index), |problem| Err(name.error(problem)))
    }
}

/// Why a score can only be measured, with the fix.
fn never_passes(spec: &ScoreSpec, is_numeric: bool) -> Option<String> {
    let key = match spec.direction {
        Direction::Neutral => "direction",
        _ if is_numeric && spec.threshold.is_none() => "threshold",
        _ => return None,
    };
    Some(format!("`{}` is only measured, so it never passes; give it a `{key}`", spec.name))
}

/// The config's order, except that an evaluator follows those that it requires.
fn in_running_order(
    evaluators: Vec<Arc<ConfiguredEvaluator>>,
    scores: &Scores,
) -> Result<Vec<Arc<ConfiguredEvaluator>>, ConfigError> {
    let mut dependents = vec![Vec::new(); evaluators.len()];
    for (index, configured) in evaluators.iter().enumerate() {
        configured
            .requires
            .iter()
            .for_each(|&score| dependents[scores.by_name[score].owner].push(index));
    }
    let mut unmet: Vec<usize> =
        evaluators.iter().map(|configured| configured.requires.len()).collect();
    let mut ready: BinaryHeap<_> =
        (0..evaluators.len()).filter(|&index| unmet[index] == 0).map(Reverse).collect();
    let mut waiting: Vec<_> = evaluators.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while let Some(Reverse(index)) = ready.pop() {
        ordered.extend(waiting[index].take());
        for &dependent in &dependents[index] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.push(Reverse(dependent));
            }
        }
    }
    cycle(&waiting, scores).map_or(Ok(ordered), Err)
}

/// Follows `requires` among the evaluators that could not be ordered, until one comes up again.
fn cycle(waiting: &[Option<Arc<ConfiguredEvaluator>>], scores: &Scores) -> Option<ConfigError> {
    let mut path = IndexMap::new();
    let mut index = waiting.iter().position(Option::is_some)?;
    while !path.contains_key(&index) {
        let mut required =
            waiting[index].as_ref()?.requires.iter().map(|&score| &scores.by_name[score]);
        let next = required.find(|score| waiting[score.owner].is_some())?;
        path.insert(index, next.spec.name.as_str());
        index = next.owner;
    }
    let names: Vec<_> = path.values().skip(path.get_index_of(&index)?).copied().collect();
    let message =
        format!("`requires` goes in a circle: {} -> {}", names.last()?, names.join(" -> "));
    Some(waiting[index].as_ref()?.name.error(message))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evaluator::{Evaluator, Input, Reply};
    use crate::model::score::{Outcome, Unscored};
    use crate::testing::{span, trace};

    /// Gives `value`.
    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Always {
        value: bool,
        #[serde(default)]
        numeric: bool,
        #[serde(default)]
        endings: Vec<String>,
    }

    impl Evaluator for Always {
        fn evaluate(&self, _: &Input<'_>) -> Result<Reply, Unscored> {
            Ok(self.value.into())
        }

        fn profile(&self) -> Profile {
            let results = if self.endings.is_empty() {
                ResultNames::One
            } else {
                ResultNames::Suffixed(self.endings.clone())
            };
            Profile { results, numeric: self.numeric, ..Profile::default() }
        }
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct NoArguments {}

    fn load(entries: &str) -> Result<Arc<Engine>, ConfigError> {
        let mut registry = Registry::default();
        registry.add::<Always>("Always");
        registry.add_with("Yes", |NoArguments {}, _| {
            Ok(Always { value: true, numeric: false, endings: vec![] })
        });
        registry
            .add_with("Broken", |NoArguments {}, _| Err::<Always, _>(ConfigError::new("no key")));
        Engine::load(
            &config::from_str::<Vec<Entry>>(entries)?,
            &[],
            None,
            &registry,
            &Context::default(),
        )
        .map(Arc::new)
    }

    #[test]
    fn a_taken_name_gets_the_first_free_suffix() {
        for (entries, want) in [
            ("[Yes, Yes: null, Yes: {}, Yes: {evaluation_name: null}]", "Yes Yes_2 Yes_3 Yes_4"),
            ("[Yes: x, Yes: x, Yes: x_2, Yes: x]", "x x_2 x_2_2 x_3"),
            ("[Yes: x_2, Yes: x, Yes: x]", "x_2 x x_3"),
            (
                "[Yes: Always_a, Always: {value: true, endings: [_a, _b]}]",
                "Always_a Always_a_2 Always_b",
            ),
        ] {
            let names: Vec<_> =
                load(entries).unwrap().specs().iter().map(|spec| spec.name.clone()).collect();
            assert_eq!(names.join(" "), want, "{entries}");
        }
    }

    #[test]
    fn an_evaluator_runs_after_what_it_requires_wherever_that_is_written() {
        let engine =
            load("[Yes: {requires: [gate]}, Yes: {requires: [Always]}, Yes: gate, Always: false]")
                .unwrap();
        let evaluations = engine.score(&trace([span(1, 0)])).evaluations;
        let outcomes: Vec<_> =
            evaluations.iter().map(|done| (done.spec.name.as_str(), done.outcome())).collect();
        let want = [
            ("gate", Outcome::Pass),
            ("Yes", Outcome::Pass),
            ("Always", Outcome::Fail),
            ("Yes_2", Outcome::Skipped),
        ];
        assert_eq!(outcomes, want);
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_fix() {
        for (entry, want) in [
            ("always", "[1]: unknown evaluator `always`; did you mean `Always`?"),
            ("Always", "[1]: the key `value` is required"),
            (
                "Always: {valu: true}",
                "[1].Always.valu: `Always` has no key `valu`; did you mean `value`?",
            ),
            ("Always: {zip: 1}", "to compare with a map, write `Always: {value: {zip: ...}}`"),
            ("Yes: {sampel: 1}", "did you mean `sample`?"),
            ("Yes: {sample: 10}", "[1].Yes.sample: a share is from 0 to 1"),
            ("Yes: {scope: spans}", "did you mean `span`?"),
            ("Yes: {when: {name_equal: a}}", "[1].Yes.when.name_equal: unknown key"),
            ("Yes: ''", "not empty"),
            ("Yes: {direction: neutral, threshold: 1}", "a neutral score never passes"),
            (
                "Yes: {requires: [frist]}",
                "[1].Yes.requires[0]: no score is named `frist`; did you mean `first`?",
            ),
            ("Yes: {requires: [Yes]}", "goes in a circle: Yes -> Yes"),
            (
                "Yes: {requires: [b]}\n- Yes: {evaluation_name: b, requires: [first, Yes]}",
                "Yes -> b -> Yes",
            ),
            (
                "Yes: {requires: [Always]}\n- Always: {value: true, numeric: true}",
                "give it a `threshold`",
            ),
            ("Broken", "[1]: no key"),
        ] {
            let error = load(&format!("- Yes: first\n- {entry}")).err().unwrap().to_string();
            assert!(error.starts_with("config:2: ") && error.contains(want), "{entry}: {error}");
        }
    }

    #[test]
    fn the_example_of_every_builtin_evaluator_loads() {
        for definition in Registry::builtin().definitions() {
            let profile = definition
                .profile()
                .unwrap_or_else(|error| panic!("{}: {error}", definition.name()));
            assert_eq!(profile.warnings, [""; 0], "{}", definition.name());
        }
    }
}
