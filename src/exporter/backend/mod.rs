//! Exporters that make scores appear as a tracing backend's own, and what they share.
//!
//! Invariant: what identifies a record depends on the trace and the score's name alone, so sending
//! it again, from the journal or in a backfill, replaces it.
//! Invariant: a skip or an error is no record, so it neither counts as a verdict nor replaces one.

/// Declares an exporter's config: its own keys, then those common to all backends. It must be a [`Backend`].
macro_rules! backend_config {
    ($(#[$meta:meta])* struct $name:ident { $($own:tt)* }) => {
        crate::exporter::config::sender_config! {
            $(#[$meta])*
            struct $name {
                $($own)*
                /// Where the scores of a whole case are shown.
                #[serde(default)]
                level: super::Level,
                /// Longest wait for one attempt.
                #[serde(default = "super::api::default_timeout")]
                timeout: crate::config::Duration,
                /// What is masked or removed first. By default what an `otlp_http` exporter hides from the same server. It is required if spans are redacted and may take another route.
                #[serde(default, deserialize_with = "crate::config::present")]
                redact: Option<crate::redact::Redaction>,
            }
        }

        impl $name {
            /// A lane whose requests hold at most `max_bytes` of records.
            fn lane(
                &self,
                records: super::Records,
                sink: impl crate::exporter::helper::lane::Sink,
                max_bytes: usize,
            ) -> Result<crate::exporter::Lane, String> {
                self.retry_on_failure.check()?;
                self.sending_queue.check()?;
                let content = crate::exporter::helper::content::Content::Records(std::sync::Arc::new(records));
                Ok(crate::exporter::Lane {
                    when_full: crate::delivery::WhenFull::SpillThenDrop,
                    queue: self.sending_queue.limited_to(max_bytes),
                    retry: self.retry_on_failure,
                    ..crate::exporter::Lane::local(content, std::sync::Arc::new(sink))
                })
            }
        }

        impl crate::exporter::Exporter for $name {
            fn check(&self) -> Result<(), String> {
                self.lanes(&crate::config::process_environment).map(drop)
            }

            fn missing_requirement(&self) -> Option<String> {
                self.missing_key(&crate::config::process_environment).map(Into::into)
            }

            fn redaction(&self) -> Option<&crate::redact::Redaction> {
                self.redact.as_ref()
            }

            fn borrows_redaction(&self) -> bool {
                self.redact.is_none()
            }

            fn destinations(&self) -> Vec<crate::exporter::Destination> {
                self.base(&crate::config::process_environment).iter().map(super::destination).collect()
            }

            fn credentials(&self) -> Vec<crate::config::Secret> {
                let headers = self.all_headers(&crate::config::process_environment);
                let base = self.base(&crate::config::process_environment);
                let in_url = base.iter().flat_map(crate::net::credentials::in_url).map(Into::into);
                headers.unwrap_or_default().into_values().chain(in_url).collect()
            }

            fn remote_lanes(&self) -> Result<Vec<crate::exporter::Lane>, String> {
                self.lanes(&crate::config::process_environment)
            }

            fn start(&self, context: &mut crate::exporter::Context<'_>) -> Result<(), String> {
                self.remote_lanes()?.into_iter().for_each(|lane| context.open(lane));
                Ok(())
            }
        }
    };
}

mod api;
mod langfuse;
mod phoenix;

use std::borrow::Cow;
use std::sync::Arc;

use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub(super) use self::langfuse::Langfuse;
pub(super) use self::phoenix::Phoenix;
use super::helper::content::RecordWriter;
use super::{Destination, Lane};
use crate::config::Environment;
use crate::model::case::feedback;
use crate::model::score::{Evaluation, Score};
use crate::model::shipment::ScoredCase;
use crate::net::client::without_credentials;
use crate::otlp::{Span, SpanId, TraceId};
use crate::redact::Redaction;
use crate::util::clock::Time;
use crate::util::text::shorten;

/// With this, a record fits the smallest limit on a request even if every character is escaped.
const MAX_EXPLANATION: usize = 100_000;

/// What differs between backends. Each reads the variables that its own client reads.
trait Backend {
    /// The server's base URL.
    fn base(&self, environment: Environment<'_>) -> Result<Url, String>;

    /// The headers of each request, including those that are made of keys.
    fn all_headers(&self, environment: Environment<'_>) -> Result<api::Headers, String>;

    /// A lane for each address that takes records.
    fn lanes(&self, environment: Environment<'_>) -> Result<Vec<Lane>, String>;

    /// The error message if the server certainly needs a key and there is none.
    fn missing_key(&self, _: Environment<'_>) -> Option<&'static str> {
        None
    }
}

/// What `validate` says of the backend at `base`.
fn destination(base: &Url) -> Destination {
    let receives = "scores and feedback, with their explanations, metadata and ids".into();
    Destination { address: without_credentials(base), receives }
}

/// Where the scores of a whole case are shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Level {
    /// On its root span.
    #[default]
    Span,
    /// On its trace. The scores of other spans stay on those.
    Trace,
}

/// What a score is to be shown on. Feedback may name only one of the two, or neither.
#[derive(Debug, Clone, Copy)]
struct Target {
    trace: Option<TraceId>,
    span: Option<SpanId>,
}

impl Target {
    fn of(case: &ScoredCase, evaluation: &Evaluation, level: Level) -> Self {
        let root = case.trace.root();
        let (trace, span) = if feedback::is_event(root) {
            feedback::named_ids(root)
        } else {
            (Some(case.trace.id()), Some(evaluation.span_id))
        };
        let is_for_trace = level == Level::Trace && trace.is_some() && span == Some(root.id());
        Self { trace, span: span.filter(|_| !is_for_trace) }
    }
}

/// One score, redacted, from which a backend's record is made.
struct Annotation<'a> {
    target: Target,
    /// When the root ended or the feedback was given, which a second scoring does not change.
    time: Time,
    /// For feedback, a fingerprint of the event, so that each person's feedback is a separate record.
    event: Option<String>,
    root: &'a Span,
    evaluation: &'a Evaluation,
    score: &'a Score,
}

impl Annotation<'_> {
    fn explanation(&self) -> Option<Cow<'_, str>> {
        self.score.explanation.as_deref().map(|text| shorten(text, MAX_EXPLANATION))
    }

    /// The evaluator's own metadata, plus the facts that neither backend has a field for.
    fn metadata(&self) -> Map<String, Value> {
        let Self { evaluation, score, .. } = self;
        let mut metadata = score.metadata.as_deref().cloned().unwrap_or_default();
        let text = |text: &str| Some(Value::from(text));
        let more = [
            ("outcome", text(evaluation.outcome().into())),
            ("direction", text(evaluation.spec.direction.into())),
            ("threshold", evaluation.spec.threshold.map(Value::from)),
            ("culprit_span_id", score.culprit.map(|span| span.to_string().into())),
        ];
        metadata.extend(more.into_iter().filter_map(|(key, value)| Some((key.into(), value?))));
        metadata
    }
}

/// 128 bits of a hash of `parts`, in hex.
fn fingerprint(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    let digest = hash.finalize();
    format!("{:032x}", u128::from_be_bytes(std::array::from_fn(|index| digest[index])))
}

/// Which scores go to one address of a backend, and in what form.
struct Records {
    lane_name: &'static str,
    level: Level,
    takes: fn(Target) -> bool,
    record: Arc<dyn Fn(&Annotation<'_>) -> Value + Send + Sync>,
}

impl Records {
    /// The index and the target of each evaluation of `case` that becomes a record.
    fn targets(&self, case: &ScoredCase) -> impl Iterator<Item = (usize, Target)> {
        let scored = case.evaluations.iter().enumerate().filter(|(_, it)| it.result.is_ok());
        scored
            .map(|(index, evaluation)| (index, Target::of(case, evaluation, self.level)))
            .filter(|(_, target)| (self.takes)(*target))
    }
}

impl RecordWriter for Records {
    fn lane_name(&self) -> &'static str {
        self.lane_name
    }

    fn count(&self, case: &ScoredCase) -> usize {
        self.targets(case).count()
    }

    fn write(&self, case: &ScoredCase, redaction: &Redaction, lines: &mut Vec<u8>) {
        let (root, redacted) = (case.trace.root(), redaction.case(case));
        let time = if root.end() == Time(0) { case.time } else { root.end() };
        let event =
            feedback::is_event(root).then(|| fingerprint(&[root.bytes(), &time.0.to_be_bytes()]));
        for (index, target) in self.targets(case) {
            let (root, evaluation) = (redacted.trace.root(), &redacted.evaluations[index]);
            let Ok(score) = &evaluation.result else { continue };
            let annotation =
                Annotation { target, time, event: event.clone(), root, evaluation, score };
            let mut record = (self.record)(&annotation);
            if let Value::Object(fields) = &mut record {
                fields.retain(|_, value| !value.is_null());
            }
            let _never_fails = serde_json::to_writer(&mut *lines, &record);
            lines.push(b'\n');
        }
    }
}

/// Turns lines of JSON into a JSON array, between `before` and `after`.
fn as_array(before: &str, lines: &[u8], after: &str) -> Vec<u8> {
    let items = lines.trim_ascii_end().iter().map(|&byte| if byte == b'\n' { b',' } else { byte });
    before.bytes().chain(*b"[").chain(items).chain(*b"]").chain(after.bytes()).collect()
}
