//! Scores as span attributes.
//!
//! Invariant: no key appears twice on a span, so a score that was made again replaces the earlier one.

use foldhash::{HashMap, HashSet};

use super::{Value, put_attribute};
use crate::model::score::{
    Evaluation, FAILED, FIELDS, Outcome, ScoreSpec, ScoreValue, name_and_field,
};
use crate::model::shipment::ScoredCase;
use crate::otlp::wire::{Payload, Reader};
use crate::otlp::{AnyValue, Attribute, EVAL_PREFIX, SPAN_ATTRIBUTES, Span};

const PENDING: &str = "eval.pending";

/// The bytes that the attributes of every score with one name have in common.
struct Template {
    /// The `score` attribute without its last eight bytes, which are the number.
    score: Vec<u8>,
    pass: Vec<u8>,
    fail: Vec<u8>,
    label_key: String,
    explanation_key: String,
    error_key: String,
}

impl Template {
    fn new(spec: &'static ScoreSpec) -> Self {
        let [score_key, label_key, explanation_key, error_key] =
            FIELDS.map(|field| format!("{EVAL_PREFIX}{}.{field}", spec.name));
        let encoded = |key, value| {
            let mut out = Vec::new();
            put_attribute(&mut out, SPAN_ATTRIBUTES, key, value);
            out
        };
        let mut score = encoded(&score_key, Value::Double(0.0));
        score.truncate(score.len() - size_of::<f64>());
        let [pass, fail] = [Outcome::Pass, Outcome::Fail]
            .map(|verdict| encoded(&label_key, Value::Text(verdict.into())));
        Self { score, pass, fail, label_key, explanation_key, error_key }
    }
}

/// Writes evaluations as fields of a `Span` message.
#[derive(Default)]
pub(super) struct ScoreWriter {
    /// The key is the address of the spec.
    templates: HashMap<usize, Template>,
}

impl ScoreWriter {
    /// Appends the attributes of `evaluation`, which is not a skip.
    #[inline]
    pub(super) fn write(&mut self, evaluation: &Evaluation, out: &mut Vec<u8>) {
        let spec = evaluation.spec;
        let template = self
            .templates
            .entry(std::ptr::from_ref(spec).addr())
            .or_insert_with(|| Template::new(spec));
        let put_text = |out: &mut Vec<u8>, key, text: &str| {
            put_attribute(out, SPAN_ATTRIBUTES, key, Value::Text(text));
        };
        let score = match &evaluation.result {
            Ok(score) => score,
            Err(error) => {
                let (reason, key) = (error.reason, &template.error_key);
                return match &error.detail {
                    Some(detail) => put_text(out, key, &format!("{reason}: {detail}")),
                    None => put_text(out, key, reason.into()),
                };
            }
        };
        if let Some(number) = score.number() {
            out.extend_from_slice(&template.score);
            out.extend_from_slice(&number.to_le_bytes());
        }
        match (&score.value, spec.grade(score)) {
            (ScoreValue::Label(label), _) => put_text(out, &template.label_key, label),
            (_, Outcome::Pass) => out.extend_from_slice(&template.pass),
            (_, Outcome::Fail) => out.extend_from_slice(&template.fail),
            _ => {}
        }
        if let Some(explanation) = &score.explanation {
            put_text(out, &template.explanation_key, explanation);
        }
    }
}

/// What a scored root says about its whole case, for tail samplers.
#[derive(Clone, Copy)]
pub(super) struct RootFlags {
    pub failed: bool,
    pub pending: bool,
}

impl RootFlags {
    pub(super) fn write(self, out: &mut Vec<u8>) {
        put_attribute(out, SPAN_ATTRIBUTES, FAILED, Value::Bool(self.failed));
        if self.pending {
            put_attribute(out, SPAN_ATTRIBUTES, PENDING, Value::Bool(true));
        }
    }

    fn replaces(self, key: &str) -> bool {
        key == FAILED || (self.pending && key == PENDING)
    }
}

/// Appends the fields of `span`, except the attributes that `evaluations` and `flags` replace.
pub(super) fn write_without_stale<'a>(
    span: &Span,
    evaluations: impl Iterator<Item = &'a Evaluation>,
    flags: Option<RootFlags>,
    out: &mut Vec<u8>,
) {
    let names: HashSet<&str> = evaluations.map(|evaluation| &evaluation.spec.name[..]).collect();
    let is_stale = |key| {
        name_and_field(key).is_some_and(|(name, _)| names.contains(name))
            || flags.is_some_and(|flags| flags.replaces(key))
    };
    let mut reader = Reader::new(span.bytes());
    let mut from_field = reader.rest();
    while let Some(field) = reader.next() {
        if !matches!(field, (SPAN_ATTRIBUTES, Payload::Bytes(pair)) if is_stale(Attribute::read(pair).key()))
        {
            out.extend_from_slice(&from_field[..from_field.len() - reader.rest().len()]);
        }
        from_field = reader.rest();
    }
}

/// The spans that came with `eval.` attributes.
fn marked(case: &ScoredCase) -> impl Iterator<Item = &Span> {
    case.trace.spans().iter().filter(|span| span.has_eval_attributes())
}

/// The value that `flag` arrived with, if any. It is on the root, or on the root of an earlier hop's case.
fn came_with(flag: &str, case: &ScoredCase) -> Option<bool> {
    let value = |span: &Span| match span.attribute(flag)? {
        AnyValue::Bool(is_set) => Some(is_set),
        _ => None,
    };
    marked(case).filter_map(value).max()
}

/// Whether an earlier hop exported the case while a verdict was still pending.
pub(super) fn pending_upstream(case: &ScoredCase) -> bool {
    came_with(PENDING, case) == Some(true)
}

/// Whether the case came as failed, and our scores do not replace all that may have caused that.
pub(super) fn failed_upstream(case: &ScoredCase) -> bool {
    let is_flagged = match came_with(FAILED, case) {
        Some(false) => return false,
        flag => flag.is_some(),
    };
    // If `eval.failed` is set, any label but `pass` may be the cause, since a classifier's label is
    // its class.
    // An application that scores its own spans sets no flag.
    let is_cause = |label| if is_flagged { label != Some("pass") } else { label == Some("fail") };
    let causes = marked(case).flat_map(|span| {
        span.attributes().iter().filter_map(move |attribute| {
            let (name, field) = name_and_field(attribute.key())?;
            let may_have_failed = field == "label" && is_cause(attribute.value().as_str());
            may_have_failed.then_some((span.id().number(), name))
        })
    });
    let mut causes = causes.peekable();
    if causes.peek().is_none() {
        return is_flagged;
    }
    let redone: HashSet<_> = case
        .results()
        .map(|evaluation| (evaluation.span_id.number(), &evaluation.spec.name[..]))
        .collect();
    causes.any(|cause| !redone.contains(&cause))
}
