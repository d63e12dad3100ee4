//! The `assembler` block of the config.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::{ConfigError, Duration, Node};
use crate::query::Query;

/// When a trace is ready to be scored.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AssemblerConfig {
    /// Where a case begins: `local` (at each service's entry span), `global` (only at a span with no
    /// parent, which joins services into whole traces), or at each span that matches a span query.
    #[schemars(extend("default" = "local"))]
    pub(crate) roots: Roots,
    /// How long nothing must arrive for a trace without gaps before it is scored. SDKs send every 5s.
    pub quiet: Duration,
    /// How long nothing must arrive for an unfinished trace before it is released as partial.
    pub(crate) max_wait: Duration,
    /// The age at which a trace is released as partial, even if spans still arrive.
    pub(crate) max_hold: Duration,
    /// How long no trace completes after a sender was told to retry, or after a restart.
    pub recovery: Duration,
}

impl Default for AssemblerConfig {
    fn default() -> Self {
        Self {
            roots: Roots::Local,
            quiet: Duration::from_secs(6),
            max_wait: Duration::from_secs(5 * 60),
            max_hold: Duration::from_secs(30 * 60),
            recovery: Duration::from_secs(30),
        }
    }
}

impl AssemblerConfig {
    /// The longest quiet period that late spans may teach. Waiting longer for every trace of a root
    /// would cost more memory than a straggler is worth.
    pub(crate) fn max_learned_quiet(&self) -> std::time::Duration {
        self.quiet.0.saturating_mul(10).max(Duration::from_secs(60).0).min(self.max_wait.0)
    }
}

/// Which spans begin a case.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(inline, !try_from, rename_all = "snake_case")]
pub(crate) enum Roots {
    /// A span with no parent, or whose parent is in another process.
    #[default]
    Local,
    /// A span with no parent.
    Global,
    /// A span that matches the query.
    #[schemars(untagged)]
    Matching(Query),
}

impl TryFrom<Node> for Roots {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        match node.as_str() {
            Some("local") => Ok(Self::Local),
            Some("global") => Ok(Self::Global),
            Some(_) => Err(node.error("expected `local`, `global` or a span query")),
            None => node.deserialize().map(Self::Matching),
        }
    }
}
