//! A span in its wire form, with accessors that borrow from it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::indexed_body::{ByteFilter, Extent, HeaderFlags, IndexedBody, SpanHeader};
use super::value::text;
use super::wire::{self, Payload, Reader};
use super::{AnyValue, Attribute, Attributes, Origin, SpanId, TraceId};
use crate::util::clock::Time;
use crate::util::text::shorten;

/// The field of `Span` that holds its attributes.
pub(crate) const SPAN_ATTRIBUTES: u32 = 9;
/// The field of `InstrumentationScope` that holds its attributes.
pub(crate) const SCOPE_ATTRIBUTES: u32 = 3;
/// How the keys of evalcol's own attributes start.
pub(crate) const EVAL_PREFIX: &str = "eval.";

/// A span's role in a call.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    schemars::JsonSchema,
    strum::FromRepr,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs)]
pub enum SpanKind {
    #[default]
    Unspecified,
    Internal,
    Server,
    Client,
    Producer,
    Consumer,
}

/// How a span ended.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    schemars::JsonSchema,
    strum::FromRepr,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs)]
pub enum Status {
    #[default]
    Unset,
    Ok,
    Error,
}

/// One span. Cloning is cheap, and keeps the request that it came in allocated.
#[derive(Clone)]
pub struct Span {
    pub(super) indexed: Arc<IndexedBody>,
    pub(super) index: u32,
    /// Whether it was exported before a restart, and is here only to be read.
    pub(crate) is_sent: bool,
}

impl Span {
    #[inline]
    pub(super) fn new(indexed: &Arc<IndexedBody>, index: u32) -> Self {
        Self { indexed: Arc::clone(indexed), index, is_sent: false }
    }

    #[inline]
    fn header(&self) -> &SpanHeader {
        &self.indexed.headers[self.index as usize]
    }

    #[inline]
    fn has(&self, flags: HeaderFlags) -> bool {
        self.header().flags.contains(flags)
    }

    /// The encoded `Span` message, unknown fields included.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.header().message.within(&self.indexed.body)
    }

    /// The bytes that holding this span costs, its index entry included.
    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        self.bytes().len() + size_of::<SpanHeader>() + size_of::<Self>()
    }

    /// The trace that the span belongs to.
    #[inline]
    pub fn trace_id(&self) -> TraceId {
        self.header().trace_id
    }

    /// The span's own id.
    #[inline]
    pub fn id(&self) -> SpanId {
        self.header().span_id
    }

    /// The id of the span's parent, whether or not that span is here.
    #[inline]
    pub fn parent_id(&self) -> Option<SpanId> {
        Some(self.header().parent_id).filter(|id| !id.is_none())
    }

    /// Whether an id has a length that strict receivers refuse.
    #[inline]
    pub(crate) fn has_malformed_id(&self) -> bool {
        self.has(HeaderFlags::HAS_MALFORMED_ID)
    }

    /// Whether the ids can place the span in a tree.
    #[inline]
    pub fn has_usable_ids(&self) -> bool {
        !(self.has_malformed_id() || self.trace_id().is_none() || self.id().is_none())
    }

    /// Whether the parent is in another process: the flags say so or, without them, the kind suggests it.
    #[inline]
    pub(crate) fn claims_remote_parent(&self) -> bool {
        if self.has(HeaderFlags::KNOWS_IF_PARENT_IS_REMOTE) {
            self.has(HeaderFlags::HAS_REMOTE_PARENT)
        } else {
            matches!(self.kind(), SpanKind::Server | SpanKind::Consumer)
        }
    }

    /// The name.
    #[inline]
    pub fn name(&self) -> &str {
        text(self.name_bytes())
    }

    /// The name as bytes, which is cheaper to search.
    #[inline]
    pub fn name_bytes(&self) -> &[u8] {
        self.header().name.within(self.bytes())
    }

    /// Whether the name begins with `prefix`. Most spans are ruled out without being read.
    #[inline(always)]
    pub(crate) fn name_starts_with(&self, prefix: &str) -> bool {
        self.name_may_contain(ByteFilter::of(prefix.as_bytes()))
            && self.name_bytes().starts_with(prefix.as_bytes())
    }

    /// Whether the name is `name`. Most spans are ruled out by its length, without being read.
    #[inline(always)]
    pub(crate) fn is_named(&self, name: &str) -> bool {
        let Extent { start, end } = self.header().name;
        (end - start) as usize == name.len() && self.name_bytes() == name.as_bytes()
    }

    /// Returns false if the name cannot contain a text that has these bytes.
    #[inline(always)]
    pub(crate) fn name_may_contain(&self, letters: ByteFilter) -> bool {
        self.header().name_filter.contains_all(letters)
    }

    /// The kind.
    #[inline]
    pub fn kind(&self) -> SpanKind {
        self.header().kind
    }

    /// The status code.
    #[inline]
    pub fn status(&self) -> Status {
        self.header().status
    }

    /// The text beside the status code; empty if there is none.
    pub fn status_message(&self) -> &str {
        text(wire::single(wire::single(self.bytes(), 15), 2))
    }

    /// When the span began, by its sender's clock.
    #[inline]
    pub fn start(&self) -> Time {
        Time(self.header().start)
    }

    /// When the span ended, by its sender's clock.
    #[inline]
    pub fn end(&self) -> Time {
        Time(self.header().end)
    }

    /// End minus start, each rounded to the microsecond as Pydantic Evals does.
    #[inline]
    pub fn duration(&self) -> Duration {
        let micros = |time: Time| time.0.saturating_add(500) / 1000;
        Duration::from_micros(micros(self.end()).saturating_sub(micros(self.start())))
    }

    /// Whether the sender gave a start, and an end that is not before it. A missing time reads as 0.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        /// A synthetic trace may start at time 0, but none of its spans lasts this long.
        const YEAR: u64 = 365 * 24 * 3600 * 1_000_000_000;
        match (self.start().0, self.end().0) {
            (0, end) => (1..YEAR).contains(&end),
            (start, end) => start <= end,
        }
    }

    /// All attributes. To look one up, [`Span::attribute`] is faster.
    #[inline]
    pub fn attributes(&self) -> Attributes<'_> {
        let fields = self.bytes().get(self.header().first_attribute as usize..);
        Attributes::new(fields.unwrap_or_default(), SPAN_ATTRIBUTES)
    }

    #[inline(always)]
    fn find(&self, key: &str) -> Option<Attribute<'_>> {
        if self.header().keys.may_contain(key.as_bytes()) { self.scan_for(key) } else { None }
    }

    fn scan_for(&self, key: &str) -> Option<Attribute<'_>> {
        self.attributes().find(key)
    }

    /// Whether there is an attribute with this key.
    #[inline(always)]
    pub fn has_attribute(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// The value of an attribute.
    #[inline(always)]
    pub fn attribute(&self, key: &str) -> Option<AnyValue<'_>> {
        self.find(key).map(Attribute::value)
    }

    /// The value of an attribute, if it is a string.
    #[inline(always)]
    pub fn str(&self, key: &str) -> Option<&str> {
        self.attribute(key)?.as_str()
    }

    /// Whether any key starts with [`EVAL_PREFIX`], as those of scores do. This does not read the span.
    #[inline]
    pub(crate) fn has_eval_attributes(&self) -> bool {
        self.has(HeaderFlags::HAS_EVAL_ATTRIBUTES)
    }

    /// Whether the sender left attributes out, because the span had more than its limit.
    pub fn has_dropped_attributes(&self) -> bool {
        Reader::new(self.bytes()).any(|field| matches!(field, (10, Payload::Varint(1..))))
    }

    /// The span's events, in the order sent.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        wire::repeated(if self.has(HeaderFlags::HAS_EVENTS) { self.bytes() } else { &[] }, 11)
            .map(Event)
    }

    /// The resource and scope that the span was sent under.
    #[inline]
    pub fn origin(&self) -> Origin<'_> {
        Origin {
            envelopes: &self.indexed.envelopes,
            header: &self.indexed.origins[self.header().origin as usize],
        }
    }

    /// Prefetches the start of each span, which may have left the CPU's cache while it waited.
    /// These reads are independent, so their cache misses overlap; later reads would miss one by one.
    pub(crate) fn preload(spans: &[Span]) {
        const CACHE_LINE: usize = 64;
        const SPANS: usize = 64;
        let lines = spans
            .iter()
            .take(SPANS)
            .flat_map(|span| span.bytes().iter().step_by(CACHE_LINE).take(6));
        std::hint::black_box(lines.fold(0, |all, byte| all ^ byte));
    }

    /// The number by which the journal knows the span, wherever its bytes have been copied to.
    #[inline]
    pub(crate) fn serial(&self) -> u64 {
        let copied = self.indexed.copied_serials.get(self.index as usize).copied();
        copied.unwrap_or_else(|| self.indexed.first_serial.load(Relaxed) + u64::from(self.index))
    }

    /// An encoded trace request with `spans` as they are, in this order.
    pub(crate) fn request_of<'a>(spans: impl IntoIterator<Item = &'a Span>) -> Vec<u8> {
        let (spans, mut out) = (Vec::from_iter(spans), Vec::new());
        for run in spans.chunk_by(|a, b| a.origin().resource_id() == b.origin().resource_id()) {
            wire::put_message(&mut out, 1, |out| {
                out.extend_from_slice(run[0].origin().resource_fields());
                for run in run.chunk_by(|a, b| a.origin().id() == b.origin().id()) {
                    wire::put_message(out, 2, |out| {
                        out.extend_from_slice(run[0].origin().scope_fields());
                        run.iter().for_each(|span| wire::put_bytes(out, 2, span.bytes()));
                    });
                }
            });
        }
        out
    }

    /// Copies `spans` to storage of their own, so that they no longer keep their requests allocated.
    ///
    /// Returns how many bytes this takes beyond their footprints, such as for copies of their resources.
    pub(crate) fn detach(spans: &mut [Span]) -> usize {
        let mut spans: Vec<&mut Span> =
            spans.iter_mut().filter(|span| span.indexed.copied_serials.is_empty()).collect();
        let mut body = Vec::with_capacity(spans.iter().map(|span| span.bytes().len()).sum());
        let mut indexed = IndexedBody {
            headers: Vec::with_capacity(spans.len()),
            copied_serials: spans.iter().map(|span| span.serial()).collect(),
            ..IndexedBody::default()
        };
        let mut origins = HashMap::default();
        for span in &spans {
            let origin = *origins
                .entry(span.origin().id())
                .or_insert_with(|| span.origin().copy_into(&mut indexed));
            let message = Extent::appended(&mut body, |body| body.extend_from_slice(span.bytes()));
            indexed.headers.push(SpanHeader { message, origin, ..*span.header() });
        }
        indexed.body = body.into();
        if let Some(charge) = spans.first().and_then(|span| span.indexed.charge.get()) {
            indexed.charge = charge.memory().charge(indexed.footprint()).into();
        }
        let indexed = Arc::new(indexed);
        for (span, index) in spans.iter_mut().zip(0..) {
            (span.indexed, span.index) = (Arc::clone(&indexed), index);
        }
        let counted = indexed.body.len() + spans.len() * size_of::<SpanHeader>();
        if spans.is_empty() { 0 } else { indexed.footprint() - counted }
    }
}

/// Names the span as explanations do: `"chat gpt-4o" (00f067aa0ba902b7)`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_NAME: usize = 120;
        write!(f, "\"{}\" ({})", shorten(self.name(), MAX_NAME), self.id())
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Something that happened during a span.
#[derive(Debug, Clone, Copy)]
pub struct Event<'a>(&'a [u8]);

impl<'a> Event<'a> {
    /// The name.
    pub fn name(self) -> &'a str {
        text(wire::single(self.0, 2))
    }

    /// When it happened.
    pub fn time(self) -> Time {
        time_field(self.0, 1)
    }

    /// The attributes.
    pub fn attributes(self) -> Attributes<'a> {
        Attributes::new(self.0, 3)
    }
}

pub(super) fn time_field(message: &[u8], wanted: u32) -> Time {
    Reader::new(message).fold(Time(0), |before, field| match field {
        (number, Payload::Fixed64(nanos)) if number == wanted => Time(nanos),
        _ => before,
    })
}
