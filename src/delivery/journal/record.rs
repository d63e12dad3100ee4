//! The bodies of records, as protobuf messages. The field numbers and stored names are part of the format.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use prost::{Message, Oneof};

use super::Position;
use super::pending::Progress;
use crate::model::score::{Evaluation, Rank, Score, ScoreSpec, ScoreValue, Unscored};
use crate::model::shipment::{ScoredCase, Shipment, Stage};
use crate::model::trace::Trace;
use crate::otlp::wire::{Payload, put_bytes, put_field, put_message};
use crate::otlp::{Request, Signal, Span, SpanId};
use crate::util::clock::Time;

/// The field of [`StoredShipment::cases`].
const CASES: u32 = 4;
/// The field of [`StoredCase::evaluations`].
const EVALUATIONS: u32 = 7;
const USUAL_EVALUATION_BYTES: usize = 48;

/// Items of earlier records: the n-th is item `items[n]` of the record at `records[slots[n]]`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct References {
    #[prost(uint64, repeated, tag = "1")]
    pub records: Vec<u64>,
    #[prost(uint32, repeated, tag = "2")]
    pub slots: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub items: Vec<u32>,
    /// Each n whose item an earlier shipment has exported, in ascending order.
    #[prost(uint32, repeated, tag = "4")]
    pub sent: Vec<u32>,
    /// How many of the first items go on waiting, marked as sent.
    #[prost(uint32, tag = "5")]
    pub kept: u32,
}

impl References {
    pub(super) fn iter(&self) -> impl Iterator<Item = (Position, usize)> {
        let record =
            |slot: u32| Position(self.records.get(slot as usize).copied().unwrap_or_default());
        self.slots.iter().zip(&self.items).map(move |(&slot, &item)| (record(slot), item as usize))
    }
}

/// Spans that still wait, moved out of an old segment so that it can be reused. Without a request,
/// it ends the wait of spans that were sent and will never be scored.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Carried {
    #[prost(message, required, tag = "1")]
    pub from: References,
    /// A trace request with those spans, in order.
    #[prost(bytes = "bytes", tag = "2")]
    pub request: Bytes,
}

/// What open traces and pending cases still need besides spans, moved out of an old segment.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Evidence {
    #[prost(bytes = "vec", repeated, tag = "1")]
    pub logs: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "2")]
    pub progress: Vec<Progress>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct StoredShipment {
    /// The unscored spans, then those of each case, then the requests that pass through. Any spans
    /// after those were kept for a case that is now done.
    #[prost(message, required, tag = "1")]
    pub items: References,
    #[prost(uint32, tag = "2")]
    unscored: u32,
    #[prost(message, repeated, tag = "3")]
    specs: Vec<StoredSpec>,
    #[prost(message, repeated, tag = "4")]
    pub cases: Vec<StoredCase>,
    #[prost(message, optional, tag = "5")]
    pub progress: Option<Progress>,
}

#[derive(Clone, PartialEq, Message)]
struct StoredSpec {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    kind: String,
    #[prost(string, tag = "3")]
    direction: String,
    #[prost(double, optional, tag = "4")]
    threshold: Option<f64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct StoredCase {
    #[prost(uint32, tag = "1")]
    spans: u32,
    #[prost(bool, tag = "2")]
    partial: bool,
    #[prost(bool, tag = "3")]
    pending: bool,
    /// For late results: a trace request that holds the root, in place of references.
    #[prost(bytes = "bytes", optional, tag = "4")]
    late_root: Option<Bytes>,
    #[prost(string, optional, tag = "5")]
    name: Option<String>,
    #[prost(fixed64, tag = "6")]
    time: u64,
    #[prost(message, repeated, tag = "7")]
    evaluations: Vec<StoredEvaluation>,
    /// The [`evidence_key`] of each log record that was shipped as the case's evidence.
    #[prost(fixed64, repeated, tag = "8")]
    pub evidence: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
struct StoredEvaluation {
    #[prost(uint32, tag = "1")]
    spec: u32,
    #[prost(oneof = "StoredResult", tags = "2, 3, 4, 5")]
    result: Option<StoredResult>,
    #[prost(string, optional, tag = "6")]
    explanation: Option<String>,
    /// Absent for the root.
    #[prost(fixed64, optional, tag = "7")]
    span_id: Option<u64>,
    /// Absent for 1.
    #[prost(double, optional, tag = "8")]
    weight: Option<f64>,
    #[prost(fixed64, optional, tag = "9")]
    culprit: Option<u64>,
    #[prost(message, optional, boxed, tag = "10")]
    rank: Option<Box<StoredRank>>,
    /// A JSON object.
    #[prost(string, optional, tag = "11")]
    metadata: Option<String>,
}

#[derive(Clone, PartialEq, Oneof)]
enum StoredResult {
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(double, tag = "3")]
    Number(f64),
    #[prost(string, tag = "4")]
    Label(String),
    #[prost(string, tag = "5")]
    Reason(String),
}

#[derive(Clone, PartialEq, Message)]
struct StoredRank {
    #[prost(double, tag = "1")]
    score: f64,
    #[prost(bool, tag = "2")]
    highest: bool,
    #[prost(bool, tag = "3")]
    lowest: bool,
}

/// Identifies a log record within the journal by its trace id and the checksum of its bytes.
pub(super) fn evidence_key(log: &crate::otlp::LogRecord) -> u64 {
    let trace = log.trace_id().unwrap_or_default().number();
    ((trace >> 64) as u64 ^ trace as u64) ^ u64::from(crc32fast::hash(log.bytes()))
}

/// An item that a shipment refers to, read back.
pub(super) enum LoadedItem {
    Span(Span),
    Whole(Request),
}

impl StoredShipment {
    /// Encodes the cases, and returns the other fields without the references, which only the index
    /// knows. Appending those fields completes the message.
    pub(super) fn begin(shipment: &Shipment) -> (Vec<u8>, Self) {
        let (mut specs, mut known) = (Vec::new(), HashMap::default());
        let mut slot_of = |spec: &'static ScoreSpec| {
            *known.entry(std::ptr::from_ref(spec)).or_insert_with(|| {
                let ScoreSpec { name, kind, direction, threshold } = spec.clone();
                specs.push(StoredSpec {
                    name,
                    kind: kind.to_string(),
                    direction: direction.to_string(),
                    threshold,
                });
                specs.len() as u32 - 1
            })
        };
        let mut body = Vec::with_capacity(USUAL_EVALUATION_BYTES * shipment.evaluation_count());
        for case in &shipment.cases {
            let (root, is_late) = (case.trace.root(), case.stage == Stage::Late);
            let stored = StoredCase {
                spans: if is_late { 0 } else { case.trace.spans().len() as u32 },
                partial: !case.trace.complete,
                pending: case.stage == Stage::Pending,
                late_root: is_late.then(|| Span::request_of([root]).into()),
                name: case.name.as_deref().map(str::to_owned),
                time: case.time.0,
                evaluations: Vec::new(),
                evidence: case.trace.logs.iter().map(evidence_key).collect(),
            };
            put_message(&mut body, CASES, |out| {
                stored.encode_raw(out);
                for one in &case.evaluations {
                    let (spec, root) = (slot_of(one.spec), root.id());
                    put_message(out, EVALUATIONS, |out| {
                        StoredEvaluation::write(one, spec, root, out)
                    });
                }
            });
        }
        (body, Self { unscored: shipment.unscored.len() as u32, specs, ..Self::default() })
    }

    /// Rebuilds the shipment. If a case lost a span to damage, its other spans are exported unscored.
    pub(super) fn restore(
        self,
        mut load: impl FnMut(Position, usize) -> Option<LoadedItem>,
    ) -> Shipment {
        let specs: Vec<_> = self.specs.into_iter().map(|spec| spec.restore().intern()).collect();
        let mut shipment = Shipment::default();
        let mut references = self.items.iter().zip(0..);
        let mut spans_of = |count: usize, passthrough: &mut Vec<Request>| {
            let mut spans = Vec::new();
            for ((position, index), n) in references.by_ref().take(count) {
                match load(position, index) {
                    Some(LoadedItem::Span(mut span)) => {
                        span.is_sent = self.items.sent.binary_search(&n).is_ok();
                        spans.push(span);
                    }
                    Some(LoadedItem::Whole(request)) => passthrough.push(request),
                    None => {}
                }
            }
            spans
        };
        shipment.unscored = spans_of(self.unscored as usize, &mut shipment.passthrough);
        for case in self.cases {
            let spans = spans_of(case.spans as usize, &mut shipment.passthrough);
            if spans.len() == case.spans as usize {
                shipment.cases.extend(case.restore(spans, &specs));
            } else {
                shipment.unscored.extend(spans.into_iter().filter(|span| !span.is_sent));
            }
        }
        spans_of(usize::MAX, &mut shipment.passthrough);
        shipment
    }
}

impl StoredSpec {
    fn restore(self) -> ScoreSpec {
        let (kind, direction) =
            (self.kind.parse().unwrap_or_default(), self.direction.parse().unwrap_or_default());
        ScoreSpec { name: self.name, kind, direction, threshold: self.threshold }
    }
}

impl StoredCase {
    fn restore(self, spans: Vec<Span>, specs: &[&'static ScoreSpec]) -> Option<ScoredCase> {
        let (spans, stage) = match self.late_root {
            Some(root) => {
                (Request::decode(Signal::Traces, root).ok()?.spans().collect(), Stage::Late)
            }
            None => (spans, if self.pending { Stage::Pending } else { Stage::Final }),
        };
        let mut trace = Trace::from_spans(spans)?;
        trace.complete = !self.partial && stage != Stage::Late;
        let evaluations = self
            .evaluations
            .into_iter()
            .filter_map(|one| one.restore(specs, trace.root().id()))
            .collect();
        Some(ScoredCase {
            trace,
            name: self.name.map(Arc::from),
            evaluations,
            stage,
            time: Time(self.time),
        })
    }
}

impl StoredEvaluation {
    /// Appends the fields of the message for `evaluation`. Building the message first would copy every text.
    fn write(evaluation: &Evaluation, spec: u32, root: SpanId, out: &mut Vec<u8>) {
        use Payload::{Fixed64, Varint};
        put_field(out, 1, Varint(spec.into()));
        match evaluation.result.as_ref().map(|score| &score.value) {
            Ok(ScoreValue::Bool(boolean)) => put_field(out, 2, Varint((*boolean).into())),
            Ok(ScoreValue::Number(number)) => put_field(out, 3, Fixed64(number.to_bits())),
            Ok(ScoreValue::Label(label)) => put_bytes(out, 4, label.as_bytes()),
            Err(unscored) => put_bytes(out, 5, <&str>::from(unscored.reason).as_bytes()),
        }
        if let Some(explanation) = evaluation.explanation() {
            put_bytes(out, 6, explanation.as_bytes());
        }
        if evaluation.span_id != root {
            put_field(out, 7, Fixed64(evaluation.span_id.number()));
        }
        if evaluation.weight != 1.0 {
            put_field(out, 8, Fixed64(evaluation.weight.to_bits()));
        }
        let Ok(Score { culprit, rank, metadata, .. }) = &evaluation.result else { return };
        if let Some(culprit) = culprit {
            put_field(out, 9, Fixed64(culprit.number()));
        }
        if let Some(Rank { score, highest, lowest }) = *rank {
            put_message(out, 10, |out| StoredRank { score, highest, lowest }.encode_raw(out));
        }
        if let Some(json) = metadata.as_ref().and_then(|it| serde_json::to_vec(it).ok()) {
            put_bytes(out, 11, &json);
        }
    }

    fn restore(self, specs: &[&'static ScoreSpec], root: SpanId) -> Option<Evaluation> {
        let value = match self.result? {
            StoredResult::Bool(boolean) => Ok(ScoreValue::Bool(boolean)),
            StoredResult::Number(number) => Ok(ScoreValue::Number(number)),
            StoredResult::Label(label) => Ok(ScoreValue::Label(label.into())),
            StoredResult::Reason(reason) => Err(reason.parse().ok()?),
        };
        let result = match value {
            Ok(value) => Ok(Score {
                value,
                rank: self.rank.map(|rank| Rank {
                    score: rank.score,
                    highest: rank.highest,
                    lowest: rank.lowest,
                }),
                explanation: self.explanation.map(Into::into),
                culprit: self.culprit.map(SpanId::from),
                metadata: self.metadata.and_then(|json| serde_json::from_str(&json).ok()),
            }),
            Err(reason) => Err(Unscored { reason, detail: self.explanation.map(Into::into) }),
        };
        let spec = *specs.get(self.spec as usize)?;
        Some(Evaluation {
            spec,
            span_id: self.span_id.map_or(root, SpanId::from),
            weight: self.weight.unwrap_or(1.0),
            result,
        })
    }
}
