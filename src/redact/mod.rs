//! Redaction: hides data from one destination, which is an exporter, a judge or a remote evaluator.
//!
//! Invariant: redaction makes copies, so local checks and other destinations see the raw text.
//! Invariant: when it is off, nothing is read or copied.

mod content;
mod masker;
pub(crate) mod pii;
mod policy;
#[cfg(test)]
mod tests;
mod unescaped;
mod wire;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

use self::masker::Masker;
use self::pii::PiiKind;
use self::policy::Policy;
use crate::config::{ConfigError, Node};
use crate::model::case::Case;
use crate::model::score::{Evaluation, ScoreValue};
use crate::model::shipment::ScoredCase;
use crate::otlp::Signal;
use crate::query::Pattern;
use crate::util::text::shorten;

/// The start of a `message` from a server, fit for the log. The message may quote what the server
/// was sent, so every kind is masked, and only then is it cut.
pub(crate) fn server_message(message: &str, max_bytes: usize) -> String {
    let masker = Masker::new(PiiKind::ALL.to_vec(), Vec::new());
    shorten(masker.text("", message).trim(), max_bytes).into_owned()
}

/// The masks of what has no `redact` setting: metrics, analyses and the reports of `eval`.
pub(crate) static SECRETS_AND_CARDS: LazyLock<Redaction> =
    LazyLock::new(Redaction::secrets_and_cards);

/// What is hidden from a destination. Secrets, such as API keys and tokens, are masked by any such block.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct RedactionConfig {
    /// Kinds of personal data to mask.
    mask: Vec<PiiKind>,
    /// Regular expressions whose matches are masked.
    patterns: Vec<Pattern>,
    /// Remove messages, documents, tool arguments and results, explanations, error messages and log bodies.
    drop_content: bool,
    /// Remove error messages, log bodies, and every attribute but these, `service.name` and the scores.
    /// A `*` stands for any text.
    keep_attributes: Option<Vec<String>>,
}

/// One destination's `redact` setting. The default is off, and cloning is cheap.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "Node")]
pub struct Redaction(Option<Arc<Policy>>);

impl TryFrom<Node> for Redaction {
    type Error = ConfigError;

    fn try_from(node: Node) -> Result<Self, ConfigError> {
        Self::read(&node, None)
    }
}

impl Redaction {
    /// Reads a `redact` setting. Unless it is `none`, it also masks the kind `implied`.
    fn read(node: &Node, implied: Option<PiiKind>) -> Result<Self, ConfigError> {
        if node.as_str() == Some("none") {
            return Ok(Self::default());
        }
        if node.as_map().is_none() {
            return Err(node.error("expected `none`, or a map such as `{mask: [email, phone]}`"));
        }
        let RedactionConfig { mask, patterns, drop_content, keep_attributes } =
            node.deserialize()?;
        let keep_attributes = keep_attributes.map(|globs| {
            let patterns = globs.iter().map(|glob| regex::escape(glob).replace(r"\*", ".*"));
            regex::Regex::new(&format!("^(?s:{})$", patterns.collect::<Vec<_>>().join("|")))
        });
        let keep_attributes = keep_attributes.transpose().map_err(|error| node.error(error))?;
        let masker = Masker::new(mask.into_iter().chain(implied).collect(), patterns);
        Ok(Self(Some(Arc::new(Policy { masker, drop_content, keep_attributes }))))
    }

    /// The default of judges, remote evaluators, the console and the page.
    pub(crate) fn secrets_and_cards() -> Self {
        let masker = Masker::new(vec![PiiKind::Card], Vec::new());
        Self(Some(Arc::new(Policy { masker, drop_content: false, keep_attributes: None })))
    }

    /// Reads a setting that adds to [`Self::secrets_and_cards`], so that asking for one more mask
    /// does not take another away.
    pub(crate) fn with_secrets_and_cards<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Self, D::Error> {
        Self::read(&<Node as Deserialize>::deserialize(deserializer)?, Some(PiiKind::Card))
            .map_err(de::Error::custom)
    }

    /// Whether everything passes unchanged.
    pub(crate) fn is_off(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it removes anything, rather than only masking.
    pub(crate) fn drops_data(&self) -> bool {
        self.0.as_ref().is_some_and(|policy| !policy.keeps_free_text())
    }

    /// Masks `text`. If it is JSON, it stays valid.
    pub(crate) fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.mask_under("", text)
    }

    /// Masks `text`, which is the value of `key`.
    pub(crate) fn mask_under<'a>(&self, key: &str, text: &'a str) -> Cow<'a, str> {
        self.0.as_ref().map_or(text.into(), |policy| policy.masker.text(key, text))
    }

    /// Whether anything is masked in `text`, which is the value of `key`.
    pub(crate) fn masks(&self, key: &str, text: &str) -> bool {
        self.mask_under(key, text) != text
    }

    /// Masks the strings, keys and numbers of `value`.
    pub(crate) fn mask_value(&self, value: &mut Value) {
        if let Some(policy) = &self.0 {
            policy.masker.value("", value);
        }
    }

    /// Redacts an export request in wire form, which must be valid.
    pub(crate) fn request<'a>(&self, signal: Signal, body: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.as_ref().map_or(body.into(), |policy| wire::request(policy, signal, body).into())
    }

    /// Calls `read` with a case that is rebuilt from the redacted spans and logs of `case`.
    pub(crate) fn with_case<T>(&self, case: &Case<'_>, read: impl FnOnce(&Case<'_>) -> T) -> T {
        let Some(policy) = &self.0 else { return read(case) };
        let trace = case.trace();
        let spans =
            if case.root().id() == trace.root().id() { trace.spans() } else { case.tree().spans() };
        read(&Case::new(&wire::trace(policy, trace, spans)))
    }

    /// Redacts `case`, including its trace, so that anything derived from the result is redacted
    /// too.
    pub(crate) fn case<'a>(&self, case: &'a ScoredCase) -> Cow<'a, ScoredCase> {
        let Some(policy) = &self.0 else { return Cow::Borrowed(case) };
        let trace = wire::trace(policy, &case.trace, case.trace.spans());
        let name = match policy.keep_attributes {
            Some(_) => Case::new(&trace).name().map(Arc::from),
            None => case.name.as_deref().map(|name| self.mask(name).into()),
        };
        let mut evaluations = case.evaluations.clone();
        evaluations.iter_mut().for_each(|evaluation| self.evaluation(policy, evaluation));
        Cow::Owned(ScoredCase { trace, name, evaluations, ..*case })
    }

    fn evaluation(&self, policy: &Policy, evaluation: &mut Evaluation) {
        let is_listed = |keys: &regex::Regex| {
            keys.is_match(&format!("eval.{}.explanation", evaluation.spec.name))
        };
        let keeps_explanation =
            !policy.drop_content && policy.keep_attributes.as_ref().is_none_or(is_listed);
        let explain = |text: Option<&str>| {
            let text = text.filter(|_| keeps_explanation)?;
            Some(policy.masker.text(content::EXPLANATION, text).into_owned())
        };
        match &mut evaluation.result {
            Err(unscored) => unscored.detail = explain(unscored.detail.as_deref()).map(Cow::Owned),
            Ok(score) => {
                score.explanation = explain(score.explanation.as_deref()).map(Into::into);
                score.metadata.take_if(|_| !policy.keeps_free_text());
                score.metadata.iter_mut().for_each(|metadata| policy.masker.map(metadata));
                if let ScoreValue::Label(label) = &mut score.value {
                    *label = self.mask(label).into();
                }
            }
        }
    }
}

/// Says what is hidden, as `validate` shows it.
impl std::fmt::Display for Redaction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(policy) = &self.0 else { return f.write_str("nothing is redacted") };
        if policy.drop_content {
            f.write_str("message content and explanations are removed; ")?;
        }
        if policy.keep_attributes.is_some() {
            f.write_str("only the listed attributes are kept; ")?;
        }
        write!(f, "masked: {}", policy.masker)
    }
}

/// Only the generated reference uses this, to show default values.
impl Serialize for Redaction {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            None => serializer.serialize_str("none"),
            Some(policy) => serializer.collect_map([("mask", policy.masker.kinds())]),
        }
    }
}

impl JsonSchema for Redaction {
    fn schema_name() -> Cow<'static, str> {
        "Redaction".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"anyOf": [RedactionConfig::json_schema(generator), {"const": "none"}]})
    }
}
