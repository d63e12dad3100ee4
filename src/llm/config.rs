//! The `judge:` block.

use std::num::{NonZeroU16, NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::budget::Spend;
use super::provider::Usage;
use crate::config::{ConfigError, Duration, Located, Node, Secret};
use crate::net::limiter::TrafficSource;
use crate::net::tls::ClientTls;
use crate::redact::Redaction;

/// How LLM judges are reached, and what they may spend.
#[derive(Debug, Clone, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct JudgeConfig {
    /// The model, as `provider:model`, for evaluators that name none. `eval` falls back to
    /// `openai:gpt-5.2`; `run` needs it said.
    pub model: Option<Located<String>>,
    /// How long the spans of a case wait for its verdict. A later one leaves as an event.
    pub hold: Duration,
    /// Limits on spend, or `none`. Without this key `run` allows 1000 calls an hour, and `eval` has no limit.
    pub budget: Option<Located<OrNone<BudgetConfig>>>,
    /// The price of each model in use, by `provider:model`.
    pub prices: IndexMap<String, Price>,
    /// Settings by provider. A name that is not built in is a server that speaks OpenAI's Chat Completions.
    pub providers: IndexMap<String, Located<ProviderConfig>>,
    /// If set, the only places that a judge may be: hosts, `host:port`, or the beginnings of URLs.
    pub allowed_endpoints: Option<Vec<Located<String>>>,
    /// What is hidden from judges. Secrets and payment cards always are, unless this is `none`.
    #[serde(deserialize_with = "Redaction::with_secrets_and_cards")]
    pub redact: Redaction,
    /// How long one request may take.
    pub timeout: Duration,
    /// Further attempts after a rate limit, a timeout or a server error.
    pub max_retries: u8,
    /// Most requests at once to one model, and where calls start. Without it they start at 16 and
    /// may rise to 256. Either way, rate limits and slow answers lower the number.
    pub max_concurrency: Option<NonZeroU16>,
    /// Most trace text in one prompt. Longer fields lose their middle, and the score says so.
    pub max_input_kib: NonZeroU16,
    /// Most prompts waiting or in flight. Beyond it `run` skips cases as `overload`, and `eval` waits.
    pub queue_mib: NonZeroU16,
    /// Where `eval` keeps verdicts between runs, or `none`.
    pub cache: OrNone<CacheConfig>,
}

impl Default for JudgeConfig {
    fn default() -> Self {
        Self {
            model: None,
            hold: Duration::from_secs(30),
            budget: None,
            prices: IndexMap::new(),
            providers: IndexMap::new(),
            allowed_endpoints: None,
            redact: Redaction::secrets_and_cards(),
            timeout: Duration::from_secs(60),
            max_retries: 4,
            max_concurrency: None,
            max_input_kib: const { NonZeroU16::new(128).unwrap() },
            queue_mib: const { NonZeroU16::new(16).unwrap() },
            cache: OrNone(Some(CacheConfig::default())),
        }
    }
}

impl JudgeConfig {
    /// The most that judges may spend. A `budget` that names no amount counts as absent.
    pub(super) fn limit(&self, traffic: TrafficSource) -> Spend {
        let default = match traffic {
            TrafficSource::Live => Spend { calls: 1000.0, ..Spend::UNLIMITED },
            TrafficSource::Recorded => Spend::UNLIMITED,
        };
        match self.budget.as_deref() {
            Some(OrNone(None)) => Spend::UNLIMITED,
            Some(OrNone(Some(budget))) if budget.limit() != Spend::UNLIMITED => budget.limit(),
            _ => default,
        }
    }

    /// Whether the limits are those of a whole consumer group.
    pub(crate) fn is_budget_shared(&self) -> bool {
        matches!(self.budget.as_deref(), Some(OrNone(Some(budget))) if budget.shared)
    }
}

/// What may be spent on all judges together, retries included. Only the limits given apply.
#[derive(Debug, Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct BudgetConfig {
    /// Most requests in any hour.
    pub calls_per_hour: Option<NonZeroU32>,
    /// Most input and output tokens in any hour.
    pub tokens_per_hour: Option<NonZeroU64>,
    /// Most cost in any 24 hours, in the currency of `prices`.
    pub cost_per_day: Option<Amount>,
    /// The limits are for the whole group of a `kafka` receiver, not for this instance. Each instance
    /// takes the share of the span partitions that it reads.
    pub shared: bool,
}

impl BudgetConfig {
    fn limit(&self) -> Spend {
        Spend {
            calls: self.calls_per_hour.map_or(f64::INFINITY, |calls| calls.get().into()),
            tokens: self.tokens_per_hour.map_or(f64::INFINITY, |tokens| tokens.get() as f64),
            cost: self.cost_per_day.map_or(f64::INFINITY, |cost| cost.0),
        }
    }
}

/// What a million tokens cost.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Price {
    /// A million input tokens.
    pub input: Amount,
    /// A million output tokens, reasoning included.
    pub output: Amount,
    /// A million input tokens read from the provider's cache; by default as `input`.
    pub cached_input: Option<Amount>,
}

impl Price {
    pub(super) fn of(&self, usage: Usage) -> f64 {
        let cached = usage.cached_input.min(usage.input);
        let input = (usage.input - cached) as f64 * self.input.0
            + cached as f64 * self.cached_input.unwrap_or(self.input).0;
        (input + usage.output as f64 * self.output.0) / 1e6
    }
}

/// An amount of money, in any one currency.
#[derive(Debug, Clone, Copy, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "f64")]
#[schemars(inline)]
pub(crate) struct Amount(f64);

impl TryFrom<f64> for Amount {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        (0.0..f64::INFINITY)
            .contains(&amount)
            .then_some(Self(amount))
            .ok_or("an amount must be a number, 0 or more")
    }
}

/// How to reach one provider.
#[derive(Debug, Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ProviderConfig {
    /// The API's base URL, such as `http://localhost:8080/v1`.
    pub base_url: Option<String>,
    /// The key, in place of the provider's environment variable.
    pub api_key: Option<Secret>,
    /// Headers for every request. One that carries the key stands in for `api_key`.
    pub headers: IndexMap<String, Secret>,
    /// For a server with a private authority, or one that asks for a client certificate.
    pub tls: ClientTls,
}

/// The verdicts that `eval` keeps, each for 30 days.
#[derive(Debug, Clone, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CacheConfig {
    /// By default `evalcol` under `$XDG_CACHE_HOME` or `~/.cache`.
    pub directory: Option<PathBuf>,
}

impl CacheConfig {
    pub(super) fn directory(&self) -> Option<PathBuf> {
        let base =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let default =
            || Some(base.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("evalcol"));
        self.directory.clone().or_else(default)
    }
}

/// A block, or the word `none` to switch it off.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Node", bound = "T: DeserializeOwned")]
pub(crate) struct OrNone<T>(pub Option<T>);

impl<T: DeserializeOwned> TryFrom<Node> for OrNone<T> {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        if node.as_str() == Some("none") {
            Ok(Self(None))
        } else {
            node.deserialize().map(|block| Self(Some(block)))
        }
    }
}

impl<T: Serialize> Serialize for OrNone<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(block) => block.serialize(serializer),
            None => serializer.serialize_str("none"),
        }
    }
}

impl<T: JsonSchema> JsonSchema for OrNone<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        format!("{}OrNone", T::schema_name()).into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [generator.subschema_for::<T>(), {"const": "none"}]})
    }
}
