//! All the judges of one config: builds them, and answers the commands' questions about them.

use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexMap;
use indexmap::map::Entry;
use parking_lot::Mutex;

use super::budget::{Limit, Spend};
use super::client::Client;
use super::dry_run::{Forecast, Shares};
use super::endpoint::Endpoint;
use super::model::Model;
use super::provider::Environment;
use super::sampler::{Phase, Sampler};
use super::{Judge, JudgeConfig, JudgeResources, JudgeSpec};
use crate::config::{ConfigError, Located, process_environment};
use crate::net::limiter::{ByteQuota, LimiterPool, TrafficSource};

/// The model of evaluators that name none. Live traffic never falls back to it.
const DEFAULT_MODEL: &str = "openai:gpt-5.2";

/// The judges of one config.
pub(crate) struct Judges {
    config: JudgeConfig,
    environment: Box<Environment>,
    resources: JudgeResources,
    limiters: Arc<LimiterPool>,
    /// The most that they may spend together.
    limit: Limit,
    sampler: Arc<Sampler>,
    queue: Arc<ByteQuota>,
    members: Mutex<Registered>,
}

#[derive(Default)]
struct Registered {
    models: IndexMap<String, Arc<Model>>,
    judges: Vec<Arc<Judge>>,
    uses_default_model: bool,
}

impl Registered {
    fn is_priced(&self) -> bool {
        self.models.values().all(|model| model.price.is_some())
    }
}

/// Judges that read no environment variable, and so have no key.
impl Default for Judges {
    fn default() -> Self {
        let (config, resources, limiters) = Default::default();
        let judges = Self::new(config, TrafficSource::Recorded, resources, limiters);
        Self { environment: Box::new(|_| None), ..judges }
    }
}

impl Judges {
    /// Keys and addresses come from `config`, or else from the process's environment.
    pub(crate) fn new(
        config: JudgeConfig,
        traffic: TrafficSource,
        resources: JudgeResources,
        limiters: Arc<LimiterPool>,
    ) -> Self {
        let environment = |name: &str| {
            Some(process_environment(name)?.trim().to_owned()).filter(|value| !value.is_empty())
        };
        // A recording has no partitions, so it is scored within the whole of a shared budget.
        let is_shared = traffic == TrafficSource::Live && config.is_budget_shared();
        let share = is_shared.then(|| resources.budget_share.clone());
        let limit = Limit { whole: config.limit(traffic), share };
        let sampler = match traffic {
            TrafficSource::Live => Sampler::Paced {
                budget: Arc::clone(&resources.budget),
                limit: limit.clone(),
                probability: resources.metrics.probability.clone(),
            },
            TrafficSource::Recorded => {
                Sampler::Planned(Mutex::new(Phase::Shares(Shares::default())))
            }
        };
        let queue_bytes = resources.max_queue_bytes.min(usize::from(config.queue_mib.get()) << 20);
        Self {
            config,
            environment: Box::new(environment),
            resources,
            limiters,
            limit,
            sampler: Arc::new(sampler),
            queue: ByteQuota::new(queue_bytes, traffic),
            members: Mutex::default(),
        }
    }

    /// Builds the judge of one evaluator. A missing key or address is no error here; see
    /// [`Self::missing_requirements`].
    pub(crate) fn register(&self, spec: JudgeSpec) -> Result<Arc<Judge>, ConfigError> {
        let JudgeSpec { model, settings, template, schema } = spec;
        let mut members = self.members.lock();
        let named = model.or_else(|| self.config.model.clone());
        members.uses_default_model |= named.is_none();
        let name = named.unwrap_or_else(|| DEFAULT_MODEL.to_owned().into());
        let model = match members.models.entry(name.value.clone()) {
            Entry::Occupied(known) => Arc::clone(known.get()),
            Entry::Vacant(new) => Arc::clone(new.insert(Arc::new(self.model(name)?))),
        };
        let (budget, limit) = (Arc::clone(&self.resources.budget), self.limit.clone());
        let client = Client::new(model, &settings, schema, &self.config, budget, limit)?;
        let judge = Arc::new(Judge::new(
            template,
            &self.config,
            Arc::clone(&self.sampler),
            Arc::clone(&self.resources.cache),
            Arc::clone(&self.queue),
            client,
        )?);
        members.judges.push(Arc::clone(&judge));
        Ok(judge)
    }

    fn model(&self, name: Located<String>) -> Result<Model, ConfigError> {
        let endpoint = Endpoint::resolve(&name, &self.config, &self.environment)?;
        if let Some(budget) = &self.config.budget
            && self.limit.whole.cost.is_finite()
            && !self.config.prices.contains_key(&name.value)
        {
            return Err(budget.error(format!(
                "`cost_per_day` needs the price of a million tokens; add `prices: {{\"{}\": {{input: .., output: ..}}}}`",
                name.value
            )));
        }
        Ok(Model::new(name, endpoint, &self.config, &self.limiters, &self.resources.metrics))
    }

    /// Whether no evaluator uses a judge.
    pub(crate) fn is_empty(&self) -> bool {
        self.members.lock().judges.is_empty()
    }

    /// The quota of prompts that are waiting or in flight, unless there is no judge.
    pub(crate) fn queue(&self) -> Option<Arc<ByteQuota>> {
        (!self.is_empty()).then(|| Arc::clone(&self.queue))
    }

    /// What keeps the judges from scoring `traffic`: a missing key or address, or an unnamed model.
    pub(crate) fn missing_requirements(&self, traffic: TrafficSource) -> Vec<ConfigError> {
        let members = self.members.lock();
        let fix = format!("add `judge: {{model: {DEFAULT_MODEL}}}`, or the model of your choice");
        let unnamed = (members.uses_default_model && traffic == TrafficSource::Live).then(|| {
            ConfigError::new(format!(
                "live traffic goes to no judge that the config does not name; {fix}"
            ))
        });
        let missing = members.models.values().filter_map(|model| {
            let setting = model.endpoint.missing_setting.as_ref()?;
            Some(model.name.error(format!("the judge `{}` needs {setting}", model.name.value)))
        });
        unnamed.into_iter().chain(missing).collect()
    }

    /// Fails with the first of [`Self::missing_requirements`].
    pub(crate) fn check_requirements(&self, traffic: TrafficSource) -> Result<(), ConfigError> {
        self.missing_requirements(traffic).into_iter().next().map_or(Ok(()), Err)
    }

    /// Says in a sentence the most that live traffic can make the judges spend, if there are any.
    pub(crate) fn worst_case(&self) -> Option<String> {
        let (members, limit) = (self.members.lock(), self.config.limit(TrafficSource::Live));
        let largest: Vec<_> = members.judges.iter().map(|judge| judge.max_estimate()).collect();
        let max = |of: fn(&Spend) -> f64| largest.iter().map(of).reduce(f64::max);
        if limit == Spend::UNLIMITED {
            return max(|call| call.calls)
                .map(|_| "judges have no budget: nothing limits what they spend".to_owned());
        }
        let tokens = limit.tokens.min(limit.calls * max(|call| call.tokens)?);
        let hourly_cost = (limit.calls * max(|call| call.cost)?)
            .min(tokens * max(|call| call.cost / call.tokens)?);
        let is_priced = members.is_priced();
        let cost = limit.cost.min(24.0 * hourly_cost);
        let about = |amount, limit| if amount < limit { "about " } else { "" };
        let limits = [
            limit
                .calls
                .is_finite()
                .then(|| format!("{} calls an hour ({} a day)", limit.calls, 24.0 * limit.calls)),
            tokens
                .is_finite()
                .then(|| format!("{}{tokens} tokens an hour", about(tokens, limit.tokens))),
            (is_priced && cost.is_finite())
                .then(|| format!("a cost of {}{cost:.2} a day", about(cost, limit.cost))),
        ];
        let hint = if is_priced { "" } else { "; `judge.prices` would put a cost on that" };
        let limits = limits.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let owner =
            if self.config.is_budget_shared() { "the whole group" } else { "this instance" };
        Some(format!("in the worst case, the judges of {owner} spend {limits}{hint}"))
    }

    /// Counts the calls that `score_recording` would cause, making none, and fits them to the budget.
    pub(crate) fn dry_run<E>(
        &self,
        score_recording: impl FnOnce() -> Result<(), E>,
    ) -> Result<Forecast, E> {
        self.sampler.begin_dry_run();
        let result = score_recording();
        let forecast = self.sampler.end_dry_run(self.limit.whole, self.members.lock().is_priced());
        result.map(|()| forecast.unwrap_or_default())
    }

    /// What the judges have used so far, in a sentence for each model.
    pub(crate) fn usage(&self) -> Vec<String> {
        self.members.lock().models.values().map(|model| model.describe_usage()).collect()
    }

    /// Runs [`Judge::probe`] once for each model with each of its settings. Gives each destination
    /// with its result.
    pub(crate) async fn probe(&self) -> Vec<(String, Result<String, String>)> {
        let (mut judges, mut seen) = (self.members.lock().judges.clone(), HashSet::default());
        judges.retain(|judge| seen.insert(judge.client.route_and_settings()));
        let probes = judges.iter().map(async |judge| (judge.destination(), judge.probe().await));
        futures_util::future::join_all(probes).await
    }
}
