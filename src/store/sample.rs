//! A sampled case in the form that is stored.
//!
//! Invariant: spans stay in wire form, so no message is parsed until somebody looks at it.

use std::borrow::Cow;
use std::sync::Arc;

use indexmap::IndexMap;

use crate::model::case::Case;
use crate::model::score::{Evaluation, Outcome, Reason, Score, ScoreSpec, Unscored};
use crate::model::shipment::{ScoredCase, Stage};
use crate::model::trace::Trace;
use crate::otlp::wire::{Payload, Reader};
use crate::otlp::{LogRecord, Request, Signal, Span, SpanId, TraceId, wire};
use crate::redact::Redaction;
use crate::report::Dimensions;
use crate::util::clock::Time;

/// Only the root is kept of a trace that is larger than this, and no more than this of the root.
const MAX_TRACE_BYTES: usize = 4 << 20;

// The protobuf field numbers of a stored body.
const SPANS: u32 = 1;
const LOG: u32 = 2;
const METADATA: u32 = 3;

/// A case's name, its time, whether it is complete, whether it is late, and its evaluations.
type Metadata = (Option<Arc<str>>, u64, bool, bool, Vec<StoredEvaluation>);
type StoredEvaluation = (&'static ScoreSpec, SpanId, f64, Result<Score, Unscored>);

/// Why an evaluation is worth sampling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    /// It failed.
    Fail,
    /// It was skipped, or ended in an error.
    Unscored(Reason),
}

impl Cause {
    /// The cause of `evaluation`, unless it passed or only measured.
    pub(crate) fn of(evaluation: &Evaluation) -> Option<Self> {
        match &evaluation.result {
            Err(unscored) => Some(Self::Unscored(unscored.reason)),
            Ok(_) => (evaluation.outcome() == Outcome::Fail).then_some(Self::Fail),
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Unscored(reason) => reason.into(),
        }
    }
}

pub(super) struct Sample {
    pub trace_id: TraceId,
    pub time: Time,
    /// A JSON object, which always has `service`.
    pub dimensions: String,
    pub causes: Vec<(&'static ScoreSpec, Cause)>,
    pub body: Vec<u8>,
}

impl Sample {
    /// The sample of `scored`, after `redaction`. Its dimensions are those of the case that was `counted`.
    pub(super) fn of(
        scored: &ScoredCase,
        redaction: &Redaction,
        counted: &ScoredCase,
        dimensions: &Dimensions,
    ) -> Self {
        let case = Case::new(&counted.trace);
        let mut values: IndexMap<_, _> = dimensions.known(&case).collect();
        values.insert("service", case.root().origin().service().into());
        let causes = scored.evaluations.iter();
        Self {
            trace_id: scored.trace.id(),
            time: scored.time,
            dimensions: serde_json::json!(values).to_string(),
            causes: causes.filter_map(|it| Some((it.spec, Cause::of(it)?))).collect(),
            body: encode(&redaction.case(&abridged(scored))),
        }
    }
}

/// What is kept of a case. This comes before redacting and storing, which copy it several times.
fn abridged(scored: &ScoredCase) -> Cow<'_, ScoredCase> {
    let is_large = scored.trace.footprint() > MAX_TRACE_BYTES;
    let Some(mut trace) = is_large.then(|| abridged_root(scored.trace.root())).flatten() else {
        return Cow::Borrowed(scored);
    };
    trace.complete = false;
    let (name, evaluations) = (scored.name.clone(), scored.evaluations.clone());
    Cow::Owned(ScoredCase { trace, name, evaluations, ..*scored })
}

/// `root` without the attributes and events that would take it past [`MAX_TRACE_BYTES`].
fn abridged_root(root: &Span) -> Option<Trace> {
    const ATTRIBUTES_AND_EVENTS: [u32; 2] = [9, 11];
    let (mut span, mut request) = (Vec::new(), Vec::new());
    for (number, payload) in Reader::new(root.bytes()) {
        let is_too_long =
            matches!(payload, Payload::Bytes(it) if span.len() + it.len() > MAX_TRACE_BYTES);
        if !(is_too_long && ATTRIBUTES_AND_EVENTS.contains(&number)) {
            wire::put_field(&mut span, number, payload);
        }
    }
    wire::put_message(&mut request, 1, |out| {
        out.extend_from_slice(root.origin().resource_fields());
        wire::put_message(out, 2, |out| {
            out.extend_from_slice(root.origin().scope_fields());
            wire::put_bytes(out, 2, &span);
        });
    });
    Trace::from_spans(Request::decode(Signal::Traces, request.into()).ok()?.spans().collect())
}

fn encode(scored: &ScoredCase) -> Vec<u8> {
    let (trace, mut body) = (&scored.trace, Vec::new());
    wire::put_bytes(&mut body, SPANS, &Span::request_of(trace.spans()));
    trace.logs.iter().for_each(|log| wire::put_bytes(&mut body, LOG, log.bytes()));
    let evaluations = scored.evaluations.iter();
    let metadata: Metadata = (
        scored.name.clone(),
        scored.time.0,
        trace.complete,
        scored.stage == Stage::Late,
        evaluations.map(|it| (it.spec, it.span_id, it.weight, it.result.clone())).collect(),
    );
    wire::put_bytes(&mut body, METADATA, &serde_json::to_vec(&metadata).unwrap_or_default());
    body
}

pub(super) fn decode(body: &[u8]) -> Option<ScoredCase> {
    let (name, time, complete, is_late, evaluations): Metadata =
        serde_json::from_slice(wire::single(body, METADATA)).ok()?;
    let request =
        Request::decode(Signal::Traces, wire::single(body, SPANS).to_vec().into()).ok()?;
    let mut trace = Trace::from_spans(request.spans().collect())?;
    trace.logs = wire::repeated(body, LOG).map(|log| LogRecord(log.into())).collect();
    trace.complete = complete;
    let evaluation = |(spec, span_id, weight, result)| Evaluation { spec, span_id, weight, result };
    Some(ScoredCase {
        trace,
        name,
        evaluations: evaluations.into_iter().map(evaluation).collect(),
        stage: if is_late { Stage::Late } else { Stage::Final },
        time: Time(time),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{span, trace};

    #[test]
    fn a_huge_root_is_stored_without_its_huge_attribute() {
        let root = span(1, 0)
            .attribute("output.value", "a".repeat(MAX_TRACE_BYTES))
            .attribute("input.value", "Which rows?");
        let trace = trace([root, span(2, 1)]);
        let scored = ScoredCase {
            trace,
            name: None,
            evaluations: vec![],
            stage: Stage::Final,
            time: Time(1),
        };
        let sample = Sample::of(&scored, &Redaction::default(), &scored, &Dimensions::none());
        let stored = decode(&sample.body).unwrap().trace;
        assert_eq!((stored.spans().len(), stored.complete), (1, false));
        let texts = ["input.value", "output.value"].map(|key| stored.root().str(key));
        assert_eq!(texts, [Some("Which rows?"), None]);
    }
}
