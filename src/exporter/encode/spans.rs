//! Writes spans and their scores as export requests. Every exported span passes through here.
//!
//! Invariant: lengths are known before anything is written, so a span's bytes are copied once.
//! Invariant: a span changes only by its `eval.*` attributes, which are appended as further fields.

use std::ops::Range;

use bytes::Bytes;
use foldhash::HashMap;

use super::attributes::{
    RootFlags, ScoreWriter, failed_upstream, pending_upstream, write_without_stale,
};
use crate::model::score::{Evaluation, Outcome};
use crate::model::shipment::{ScoredCase, Stage};
use crate::otlp::wire::{bytes_field_len, put_header};
use crate::otlp::{Origin, Span};

const RESOURCE_SPANS: u32 = 1;
const SCOPE_SPANS: u32 = 2;
const SPANS: u32 = 2;
/// The most that the tags and lengths of a resource and a scope take.
const ENVELOPE_FRAMING: usize = 12;

/// Encodes the span requests of one lane.
#[derive(Default)]
pub(in crate::exporter) struct SpanEncoder {
    scores: ScoreWriter,
}

impl SpanEncoder {
    /// Requests of about `limit` bytes at most, each with how many spans it has.
    pub(crate) fn encode<'a>(
        &mut self,
        unscored: impl Iterator<Item = &'a Span>,
        cases: impl Iterator<Item = &'a ScoredCase>,
        limit: usize,
    ) -> Vec<(Bytes, usize)> {
        let mut layout = RequestLayout { limit, ..RequestLayout::default() };
        unscored.for_each(|span| layout.place(span, span.bytes(), 0..0));
        cases.for_each(|case| self.place_case(case, &mut layout));
        layout.end_request();
        layout.requests
    }

    fn place_case<'a>(&mut self, case: &'a ScoredCase, layout: &mut RequestLayout<'a>) {
        let (root, below) = (case.trace.root(), &case.trace.spans()[1..]);
        let (root_id, pending) = (root.id(), case.stage == Stage::Pending);
        let (mut is_scored, mut failed, mut elsewhere) = (pending, false, Vec::new());
        for evaluation in case.results() {
            is_scored = true;
            failed |= evaluation.outcome() == Outcome::Fail;
            if evaluation.span_id != root_id {
                elsewhere.push(evaluation);
            }
        }
        if is_scored {
            let flags = RootFlags {
                failed: failed || failed_upstream(case),
                pending: pending || pending_upstream(case),
            };
            let own = case.results().filter(|evaluation| evaluation.span_id == root_id);
            self.place_scored(root, own, Some(flags), layout);
        } else {
            layout.place(root, root.bytes(), 0..0);
        }
        elsewhere.sort_by_key(|evaluation| evaluation.span_id.number());
        for span in below {
            let id = span.id().number();
            let first = elsewhere.partition_point(|evaluation| evaluation.span_id.number() < id);
            let own = elsewhere[first..].iter().copied();
            let own = own.take_while(|evaluation| evaluation.span_id.number() == id);
            match own.clone().next() {
                Some(_) => self.place_scored(span, own, None, layout),
                None => layout.place(span, span.bytes(), 0..0),
            }
        }
    }

    fn place_scored<'a>(
        &mut self,
        span: &'a Span,
        evaluations: impl Iterator<Item = &'a Evaluation> + Clone,
        flags: Option<RootFlags>,
        layout: &mut RequestLayout<'a>,
    ) {
        let (out, mut kept) = (&mut layout.additions, span.bytes());
        let start = out.len();
        if span.has_eval_attributes() {
            write_without_stale(span, evaluations.clone(), flags, out);
            kept = &[];
        }
        evaluations.for_each(|evaluation| self.scores.write(evaluation, out));
        if let Some(flags) = flags {
            flags.write(out);
        }
        let added = start..out.len();
        layout.place(span, kept, added);
    }
}

/// The spans of one resource and scope.
struct ScopeGroup<'a> {
    origin: Origin<'a>,
    /// The length of its `ScopeSpans` message.
    length: usize,
    /// Each span's own bytes, and where in `additions` the rest is.
    spans: Vec<(&'a [u8], Range<usize>)>,
}

/// Where each span will go in the request.
#[derive(Default)]
struct RequestLayout<'a> {
    scopes: Vec<ScopeGroup<'a>>,
    by_origin: HashMap<u64, usize>,
    /// The scope of the last span. The next span usually has the same one.
    current: usize,
    additions: Vec<u8>,
    /// Roughly the size of the request so far.
    bytes: usize,
    limit: usize,
    /// The finished requests, each with its number of spans.
    requests: Vec<(Bytes, usize)>,
}

impl<'a> RequestLayout<'a> {
    #[inline]
    fn place(&mut self, span: &'a Span, kept: &'a [u8], added: Range<usize>) {
        if span.is_sent {
            return;
        }
        let (origin, length) = (span.origin(), bytes_field_len(SPANS, kept.len() + added.len()));
        if self.bytes > 0 && self.bytes + length > self.limit {
            self.end_request();
        }
        self.bytes += length;
        if self.scopes.get(self.current).is_none_or(|scope| scope.origin.id() != origin.id()) {
            self.current = *self.by_origin.entry(origin.id()).or_insert_with(|| {
                let length = origin.scope_fields().len();
                self.bytes += ENVELOPE_FRAMING + origin.resource_fields().len() + length;
                self.scopes.push(ScopeGroup { origin, length, spans: Vec::new() });
                self.scopes.len() - 1
            });
        }
        let scope = &mut self.scopes[self.current];
        scope.length += length;
        scope.spans.push((kept, added));
    }

    fn end_request(&mut self) {
        let spans = self.scopes.iter().map(|scope| scope.spans.len()).sum();
        let body = self.write();
        self.requests.push((body.into(), spans));
        self.scopes.clear();
        self.by_origin.clear();
        self.bytes = 0;
    }

    fn write(&mut self) -> Vec<u8> {
        // Resources keep the order in which they first appear.
        let mut ranks = HashMap::default();
        self.scopes.sort_by_cached_key(|scope| {
            let next = ranks.len();
            *ranks.entry(scope.origin.resource_id()).or_insert(next)
        });
        let resources =
            self.scopes.chunk_by(|a, b| a.origin.resource_id() == b.origin.resource_id());
        let length_of = |scopes: &[ScopeGroup<'_>]| {
            let lengths = scopes.iter().map(|scope| bytes_field_len(SCOPE_SPANS, scope.length));
            scopes[0].origin.resource_fields().len() + lengths.sum::<usize>()
        };
        let total =
            resources.clone().map(|of| bytes_field_len(RESOURCE_SPANS, length_of(of))).sum();
        let mut out = Vec::with_capacity(total);
        for scopes in resources {
            put_header(&mut out, RESOURCE_SPANS, length_of(scopes));
            out.extend_from_slice(scopes[0].origin.resource_fields());
            for scope in scopes {
                put_header(&mut out, SCOPE_SPANS, scope.length);
                out.extend_from_slice(scope.origin.scope_fields());
                for (kept, added) in &scope.spans {
                    put_header(&mut out, SPANS, kept.len() + added.len());
                    out.extend_from_slice(kept);
                    if !added.is_empty() {
                        out.extend_from_slice(&self.additions[added.clone()]);
                    }
                }
            }
        }
        debug_assert_eq!(out.len(), total);
        out
    }
}
