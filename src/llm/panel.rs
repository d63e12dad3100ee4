//! All the judges of one config, as the commands see them.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use foldhash::HashSet;
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::budget::Spend;
use super::endpoint::Endpoint;
use super::model::Model;
use super::provider::Environment;
use super::seat::Started;
use super::session::{Forecast, Plan, Session};
use super::{Brief, Judge, JudgeConfig, Resources};
use crate::config::{ConfigError, Located};
use crate::net::limiter::Queue;

/// The model of evaluators that name none, where a person is there to see the bill.
const FALLBACK_MODEL: &str = "openai:gpt-5.2";
const LIVE_LIMIT: Spend = Spend { calls: 1000.0, ..Spend::UNLIMITED };

/// The judges of one config.
pub(crate) struct Judges {
    config: JudgeConfig,
    environment: Box<Environment>,
    members: Mutex<Members>,
    session: OnceLock<Arc<Session>>,
}

#[derive(Default)]
struct Members {
    models: IndexMap<String, Arc<Model>>,
    judges: Vec<Arc<Judge>>,
    uses_fallback: bool,
}

impl Default for Judges {
    fn default() -> Self {
        Self::with_environment(JudgeConfig::default(), |_| None)
    }
}

impl Judges {
    /// Judges whose keys and addresses come from `config`, or else from the process's environment.
    pub(crate) fn new(config: JudgeConfig) -> Self {
        Self::with_environment(config, crate::config::process_environment)
    }

    pub(crate) fn with_environment(
        config: JudgeConfig,
        lookup: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        let environment = move |name: &str| {
            Some(lookup(name)?.trim().to_owned()).filter(|value| !value.is_empty())
        };
        Self {
            config,
            environment: Box::new(environment),
            members: Mutex::default(),
            session: OnceLock::new(),
        }
    }

    /// Whether no evaluator uses a judge.
    pub(crate) fn is_empty(&self) -> bool {
        self.members.lock().judges.is_empty()
    }

    /// Makes the judge of one evaluator.
    pub(crate) fn appoint(&self, brief: Brief) -> Result<Arc<Judge>, ConfigError> {
        let mut members = self.members.lock();
        let named = brief.model.as_ref().or(self.config.model.as_ref()).cloned();
        members.uses_fallback |= named.is_none();
        let name = named.unwrap_or_else(|| FALLBACK_MODEL.to_owned().into());
        let model = match members.models.entry(name.value.clone()) {
            indexmap::map::Entry::Occupied(known) => Arc::clone(known.get()),
            indexmap::map::Entry::Vacant(new) => {
                Arc::clone(new.insert(Arc::new(self.model(name)?)))
            }
        };
        let judge = Arc::new(Judge::new(model, brief, &self.config)?);
        members.judges.push(Arc::clone(&judge));
        Ok(judge)
    }

    fn model(&self, name: Located<String>) -> Result<Model, ConfigError> {
        let endpoint = Endpoint::resolve(&name, &self.config, &self.environment)?;
        let model = Model::new(name, endpoint, &self.config);
        match &self.config.budget {
            Some(budget) if model.price.is_none() && self.limit(false).cost.is_finite() => Err(budget.error(format!(
                "`cost_per_day` needs the price of a million tokens; add `prices: {{\"{}\": {{input: .., output: ..}}}}`",
                model.name.value
            ))),
            _ => Ok(model),
        }
    }

    /// A `budget` that names no amount counts as unsaid.
    fn limit(&self, is_live: bool) -> Spend {
        let unsaid = if is_live { LIVE_LIMIT } else { Spend::UNLIMITED };
        let Some(written) = &self.config.budget else { return unsaid };
        // `budget: none`.
        let Some(budget) = &written.0 else { return Spend::UNLIMITED };
        match budget.limit() {
            Spend::UNLIMITED => unsaid,
            limit => limit,
        }
    }

    /// What would stop [`Self::start`]: a missing key or address, or for live traffic an unnamed model.
    pub(crate) fn missing_requirements(&self, is_live: bool) -> Vec<ConfigError> {
        let members = self.members.lock();
        let fix = format!("add `judge: {{model: {FALLBACK_MODEL}}}`, or the model of your choice");
        let unnamed = (members.uses_fallback && is_live).then(|| {
            ConfigError::new(format!(
                "live traffic goes to no judge that the config does not name; {fix}"
            ))
        });
        let lacking = members.models.values().filter_map(|model| {
            let lacking = model.endpoint.lacking.as_ref()?;
            Some(model.name.error(format!("the judge `{}` needs {lacking}", model.name.value)))
        });
        unnamed.into_iter().chain(lacking).collect()
    }

    /// Lets the judges call, once every evaluator is loaded.
    pub(crate) fn start(&self, resources: &Resources) -> Result<(), ConfigError> {
        if let Some(missing_requirement) =
            self.missing_requirements(resources.is_live).into_iter().next()
        {
            return Err(missing_requirement);
        }
        let members = self.members.lock();
        if members.judges.is_empty() {
            return Ok(());
        }
        let session = Arc::new(Session {
            resources: resources.clone(),
            limit: self.limit(resources.is_live),
            queue: Queue::new(
                resources.queue_ceiling.min(usize::from(self.config.queue_mib.get()) << 20),
            ),
            plan: Mutex::new(Plan::Share(1.0)),
        });
        let session = self.session.get_or_init(|| session);
        for judge in &members.judges {
            let metrics = resources.metrics.of(judge.model());
            metrics.concurrency.set(judge.model.executor.concurrency() as i64);
            judge.started.get_or_init(|| Started { session: Arc::clone(session), metrics });
        }
        Ok(())
    }

    /// The most that live traffic can make this instance spend, in a sentence; none without judges.
    pub(crate) fn worst_case(&self) -> Option<String> {
        let (members, limit) = (self.members.lock(), self.limit(true));
        let largest: Vec<_> = members
            .judges
            .iter()
            .map(|judge| judge.model.estimate(judge.composer.longest(), judge.max_tokens))
            .collect();
        let most = |of: fn(&Spend) -> f64| largest.iter().map(of).reduce(f64::max);
        if limit == Spend::UNLIMITED {
            return most(|call| call.calls)
                .map(|_| "judges have no budget: nothing limits what they spend".to_owned());
        }
        let tokens = limit.tokens.min(limit.calls * most(|call| call.tokens)?);
        let hourly_cost = (limit.calls * most(|call| call.cost)?)
            .min(tokens * most(|call| call.cost / call.tokens)?);
        let is_priced = members.models.values().all(|model| model.price.is_some());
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
        Some(format!("in the worst case, the judges of this instance spend {limits}{hint}"))
    }

    /// Counts the calls that `score_everything` would cause, making none, and fits them to the budget.
    pub(crate) fn rehearse<E>(
        &self,
        score_everything: impl FnOnce() -> Result<(), E>,
    ) -> Result<Forecast, E> {
        let Some(session) = self.session.get() else { return Ok(Forecast::default()) };
        *session.plan.lock() = Plan::Rehearsal(Box::default());
        let result = score_everything();
        let mut plan = session.plan.lock();
        let Plan::Rehearsal(rehearsal) = &*plan else {
            return result.map(|()| Forecast::default());
        };
        let is_priced = self.members.lock().models.values().all(|model| model.price.is_some());
        let forecast = rehearsal.forecast(session.limit, is_priced);
        *plan = Plan::Share(forecast.share);
        result.map(|()| forecast)
    }

    /// Blocks the thread while the queue is full. Recorded traces are never shed, so their reader must call this.
    pub(crate) fn wait_for_room(&self) {
        if let Some(session) = self.session.get() {
            session.queue.wait_for_room();
        }
    }

    /// What the started judges have used so far, in a sentence for each model.
    pub(crate) fn usage(&self) -> Vec<String> {
        let describe = |judge: &Judge| {
            let metrics = &judge.started.get()?.metrics;
            let cost = judge
                .model
                .price
                .map(|_| format!(", cost {:.4}", metrics.cost.get()))
                .unwrap_or_default();
            let (calls, cached) = (metrics.calls.get(), metrics.cache_hits.get());
            let (input, output) = (metrics.input_tokens.get(), metrics.output_tokens.get());
            let plural = if calls == 1 { "" } else { "s" };
            Some(format!(
                "{}: {calls} call{plural}, {cached} from the cache, {input} tokens in, {output} out{cost}",
                judge.model()
            ))
        };
        self.distinct(|judge| judge.model().to_owned())
            .iter()
            .filter_map(|judge| describe(judge))
            .collect()
    }

    /// Obtains one verdict, on made-up text, from each model with each of its settings.
    /// Gives its destination, and how it answered or why it did not.
    pub(crate) async fn try_out(&self) -> Vec<(String, Result<String, String>)> {
        let try_out = async |judge: Arc<Judge>| {
            let sample = serde_json::Value::from("The capital of France is Paris.");
            let fields: Vec<_> =
                judge.fields().iter().map(|name| (name.as_str(), Cow::Borrowed(&sample))).collect();
            let start = std::time::Instant::now();
            let result = async { judge.submit(judge.composer.compose(&fields), 0.0)?.await }.await;
            let (format, seconds) =
                (judge.model.proven_format().unwrap_or_default(), start.elapsed().as_secs_f64());
            let result = result.map(|_| format!("gave a verdict as {format} in {seconds:.1} s"));
            (
                judge.destination(),
                result.map_err(|unscored| unscored.detail.unwrap_or_default().into_owned()),
            )
        };
        let judges =
            self.distinct(|judge| format!("{} {}", judge.endpoint.route(), judge.settings));
        futures_util::future::join_all(judges.into_iter().map(try_out)).await
    }

    fn distinct(&self, by: impl Fn(&Judge) -> String) -> Vec<Arc<Judge>> {
        let mut seen = HashSet::default();
        self.members.lock().judges.iter().filter(|judge| seen.insert(by(judge))).cloned().collect()
    }
}
