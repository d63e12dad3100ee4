//! Copies OTLP messages field by field, as the schema describes them, and applies a [`Policy`].
//!
//! Invariant: text is masked in every field. A field that the schema does not know is dropped,
//! since it could hold anything.
//! Invariant: ids, times, kinds and status codes never change, so a tree keeps its shape.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::policy::Policy;
use crate::model::trace::{Expectation, Trace};
use crate::otlp::schema::{self, FieldType, Message};
use crate::otlp::wire::{Payload, Reader, put_bytes, put_field, put_message, single};
use crate::otlp::{Attribute, LogRecord, Request, Signal, Span};

/// The field of `AnyValue` that holds text.
const STRING_VALUE: u32 = 1;

/// The limits on the number of cached attributes and keys, and on the size of a cached attribute.
const MAX_CACHED: usize = 4096;
const MAX_CACHED_BYTES: usize = 160;

pub(super) fn request(policy: &Policy, signal: Signal, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(body.len());
    Redactor::new(policy).copy(schema::request(signal), body, "", &mut out);
    out
}

/// A redacted trace of `spans` and their logs. The spans must be a subtree of `trace`.
pub(super) fn trace(policy: &Policy, trace: &Trace, spans: &[Span]) -> Trace {
    let mut body = Vec::new();
    for spans in spans.chunk_by(|a, b| a.origin().id() == b.origin().id()) {
        put_message(&mut body, 1, |out| {
            out.extend_from_slice(spans[0].origin().resource_fields());
            put_message(out, 2, |out| {
                out.extend_from_slice(spans[0].origin().scope_fields());
                spans.iter().for_each(|span| put_bytes(out, 2, span.bytes()));
            });
        });
    }
    let redacted = Request::decode(Signal::Traces, request(policy, Signal::Traces, &body).into());
    let redacted = redacted.ok().and_then(|request| Trace::from_spans(request.spans().collect()));
    let mut redacted = redacted.expect("redaction keeps a request valid and a tree whole");
    redacted.complete = trace.complete;
    let is_whole = spans.len() == trace.spans().len();
    if let Some(expected) = trace.expectation().filter(|_| is_whole) {
        let redact = |value: &Option<Value>| {
            let mut value = value.clone().filter(|_| policy.keeps_free_text())?;
            policy.masker.value("", &mut value);
            Some(value)
        };
        redacted.set_expectation(&Arc::new(Expectation {
            index: expected.index,
            name: policy.masker.text("", &expected.name).into(),
            expected_output: redact(&expected.expected_output),
            metadata: redact(&expected.metadata),
        }));
    }
    let ids: HashSet<_> = spans.iter().map(|span| span.id().number()).collect();
    let belongs_to_spans =
        |log: &&LogRecord| is_whole || log.span_id().is_some_and(|id| ids.contains(&id.number()));
    redacted.logs.extend(trace.logs.iter().filter(belongs_to_spans).map(|log| {
        let mut out = Vec::new();
        Redactor::new(policy).copy(schema::scope_entry(Signal::Logs), log.bytes(), "", &mut out);
        LogRecord(out.into())
    }));
    redacted
}

/// Copies one message. Short attributes and keys repeat often, so the decisions on them are cached.
struct Redactor<'a> {
    policy: &'a Policy,
    /// Maps an owner's name and an encoded attribute to `true` if it is copied unchanged, or to
    /// `false` if it is dropped. Attributes that change are not cached.
    attributes: HashMap<(&'static str, &'a [u8]), bool>,
    keys_without_mask: HashSet<&'a str>,
}

impl<'a> Redactor<'a> {
    fn new(policy: &'a Policy) -> Self {
        Self { policy, attributes: HashMap::default(), keys_without_mask: HashSet::default() }
    }

    /// Appends the fields of a `message`. `key` is the attribute whose value contains it, or is
    /// empty.
    ///
    /// Validation has limited the nesting, which bounds this recursion.
    fn copy(&mut self, message: &Message, bytes: &'a [u8], key: &str, out: &mut Vec<u8>) {
        let (masker, mut masked_keys) = (&self.policy.masker, HashSet::default());
        for (number, payload) in Reader::new(bytes) {
            let Some(field) = message.field(number) else { continue };
            if matches!((message.name, field.name), ("Status", "message") | ("LogRecord", "body"))
                && !self.policy.keeps_free_text()
            {
                continue;
            }
            match (field.kind, payload) {
                (FieldType::Nested(pair), Payload::Bytes(bytes)) if pair.name == "KeyValue" => {
                    self.copy_attribute(message, number, bytes, &mut masked_keys, out);
                }
                (FieldType::Nested(inner), Payload::Bytes(bytes)) => {
                    put_message(out, number, |out| self.copy(inner, bytes, key, out));
                }
                (FieldType::Text, Payload::Bytes(bytes))
                    if let Ok(text) = simdutf8::basic::from_utf8(bytes) =>
                {
                    put_bytes(out, number, masker.text(key, text).as_bytes());
                }
                (FieldType::Text | FieldType::Bytes, Payload::Bytes(bytes)) => {
                    put_message(out, number, |out| {
                        for chunk in bytes.utf8_chunks() {
                            out.extend_from_slice(masker.text(key, chunk.valid()).as_bytes());
                            out.extend_from_slice(chunk.invalid());
                        }
                    });
                }
                (_, Payload::Varint(integer)) if field.name == "intValue" => {
                    match masker.number(key, &integer.cast_signed().to_string()) {
                        Some(mask) => put_bytes(out, STRING_VALUE, mask.as_bytes()),
                        None => put_field(out, number, payload),
                    }
                }
                _ => put_field(out, number, payload),
            }
        }
    }

    /// Appends the attribute `pair` as field `number` of `owner`, unless the policy drops it.
    fn copy_attribute(
        &mut self,
        owner: &Message,
        number: u32,
        pair: &'a [u8],
        masked_keys: &mut HashSet<String>,
        out: &mut Vec<u8>,
    ) {
        let is_short = pair.len() <= MAX_CACHED_BYTES;
        match is_short.then(|| self.attributes.get(&(owner.name, pair))).flatten() {
            Some(true) => return put_bytes(out, number, pair),
            Some(false) => return,
            None => {}
        }
        let attribute = Attribute::read(pair);
        let is_kept = self.policy.keeps_attribute(owner, attribute);
        if is_kept {
            let name = self.masked_key(attribute.key());
            // Masking can make two keys equal. Only the first of them is kept.
            if matches!(&name, Cow::Owned(name) if !masked_keys.insert(name.clone())) {
                return;
            }
            let is_unchanged = put_message(out, number, |out| {
                let start = out.len();
                put_bytes(out, 1, name.as_bytes());
                put_message(out, 2, |out| self.copy_value(attribute, pair, out));
                is_short && out[start..] == *pair
            });
            if !is_unchanged || matches!(name, Cow::Owned(_)) {
                return;
            }
        }
        if is_short && self.attributes.len() < MAX_CACHED {
            self.attributes.insert((owner.name, pair), is_kept);
        }
    }

    /// Masks an attribute's `key`.
    fn masked_key(&mut self, key: &'a str) -> Cow<'a, str> {
        if self.keys_without_mask.contains(key) {
            return key.into();
        }
        let name = self.policy.masker.text("", key);
        if matches!(name, Cow::Borrowed(_)) && self.keys_without_mask.len() < MAX_CACHED {
            self.keys_without_mask.insert(key);
        }
        name
    }

    /// Appends the fields of the value of `attribute`, whose encoding is `pair`.
    fn copy_value(&mut self, attribute: Attribute<'_>, pair: &'a [u8], out: &mut Vec<u8>) {
        let key = attribute.key();
        match self.policy.kept_prefix(attribute) {
            Some(start) => {
                put_bytes(out, STRING_VALUE, self.policy.masker.text(key, start).as_bytes())
            }
            None => self.copy(&schema::ANY_VALUE, single(pair, 2), key, out),
        }
    }
}
