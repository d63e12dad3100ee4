//! Copies OTLP messages through the rules, field by field as the schema describes them.
//!
//! Invariant: all text is masked wherever it stands, and a field that the schema does not know is
//! left out, since nothing can be said of what it holds.
//! Invariant: ids, times, kinds and status codes never change, so a tree keeps its shape.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;

use super::{Rules, content};
use crate::otlp::schema::{self, Kind, Message};
use crate::otlp::wire::{Payload, Reader, put_bytes, put_field, put_message, single};
use crate::otlp::{AnyValue, Attribute, LogRecord, Request, Signal, Span};
use crate::trace::{Expectation, Trace};

/// The field of `AnyValue` that holds text.
const STRING_VALUE: u32 = 1;

pub(super) fn request(rules: &Rules, signal: Signal, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(body.len());
    rules.copy(schema::request(signal), body, "", &mut out);
    out
}

/// The part of `trace` that is `spans`, which form a tree, with their logs.
pub(super) fn trace(rules: &Rules, trace: &Trace, spans: &[Span]) -> Trace {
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
    let redacted = Request::decode(Signal::Traces, request(rules, Signal::Traces, &body).into());
    let redacted = redacted.ok().and_then(|request| Trace::from_spans(request.spans().collect()));
    let mut redacted = redacted.expect("redaction keeps a request valid and a tree whole");
    redacted.complete = trace.complete;
    let is_whole = spans.len() == trace.spans().len();
    if let Some(expected) = trace.expectation().filter(|_| is_whole) {
        let redact = |value: &Option<Value>| {
            let mut value = value.clone().filter(|_| rules.keeps_free_text())?;
            rules.masker.value("", &mut value);
            Some(value)
        };
        redacted.set_expectation(&Arc::new(Expectation {
            index: expected.index,
            name: rules.masker.text("", &expected.name).into(),
            expected_output: redact(&expected.expected_output),
            metadata: redact(&expected.metadata),
        }));
    }
    let ids: HashSet<_> = spans.iter().map(|span| span.id().number()).collect();
    let is_theirs =
        |log: &&LogRecord| is_whole || log.span_id().is_some_and(|id| ids.contains(&id.number()));
    redacted.logs.extend(trace.logs.iter().filter(is_theirs).map(|log| {
        let mut out = Vec::new();
        rules.copy(schema::scope_entry(Signal::Logs), log.bytes(), "", &mut out);
        LogRecord(out.into())
    }));
    redacted
}

impl Rules {
    /// Appends the fields of a `message`, which lies within the value of `key`, if any.
    ///
    /// Validation has bounded the nesting.
    fn copy(&self, message: &Message, bytes: &[u8], key: &str, out: &mut Vec<u8>) {
        let mut masked_keys = HashSet::default();
        for (number, payload) in Reader::new(bytes) {
            let Some(field) = message.field(number) else { continue };
            if matches!((message.name, field.name), ("Status", "message") | ("LogRecord", "body"))
                && !self.keeps_free_text()
            {
                continue;
            }
            match (field.kind, payload) {
                (Kind::Nested(pair), Payload::Bytes(bytes)) if pair.name == "KeyValue" => {
                    let attribute = Attribute::read(bytes);
                    let name = self.masker.text("", attribute.key());
                    // Two keys may get one mask.
                    let is_repeat =
                        matches!(&name, Cow::Owned(name) if !masked_keys.insert(name.clone()));
                    if self.keeps(message, attribute) && !is_repeat {
                        put_message(out, number, |out| {
                            put_bytes(out, 1, name.as_bytes());
                            put_message(out, 2, |out| self.copy_value(attribute, bytes, out));
                        });
                    }
                }
                (Kind::Nested(inner), Payload::Bytes(bytes)) => {
                    put_message(out, number, |out| self.copy(inner, bytes, key, out));
                }
                (Kind::Text | Kind::Bytes, Payload::Bytes(bytes)) => {
                    put_message(out, number, |out| {
                        for chunk in bytes.utf8_chunks() {
                            out.extend_from_slice(self.masker.text(key, chunk.valid()).as_bytes());
                            out.extend_from_slice(chunk.invalid());
                        }
                    });
                }
                (_, Payload::Varint(integer)) if field.name == "intValue" => {
                    match self.masker.number(key, &integer.cast_signed().to_string()) {
                        Some(mask) => put_bytes(out, STRING_VALUE, mask.as_bytes()),
                        None => put_field(out, number, payload),
                    }
                }
                _ => put_field(out, number, payload),
            }
        }
    }

    /// Whether an attribute of an `owner` stays.
    fn keeps(&self, owner: &Message, attribute: Attribute<'_>) -> bool {
        let key = attribute.key();
        // The entries of a map go or stay with the attribute that holds it.
        if self.keeps_free_text() || owner.name == "KeyValueList" || content::is_score(key) {
            return true;
        }
        let describes_sender = matches!(owner.name, "Resource" | "InstrumentationScope");
        let is_content =
            self.drop_content && !describes_sender && content::is_content(key, attribute.value());
        !is_content && (key == "service.name" || self.lists(key))
    }

    fn lists(&self, key: &str) -> bool {
        self.keep_attributes.as_ref().is_none_or(|listed| listed.is_match(key))
    }

    /// Appends the fields of the value of `attribute`, whose encoding is `pair`.
    fn copy_value(&self, attribute: Attribute<'_>, pair: &[u8], out: &mut Vec<u8>) {
        let key = attribute.key();
        let is_error = key.ends_with(".error") && content::is_score(key);
        let shortened = match attribute.value() {
            // An error's reason stays, and its particulars go as an explanation does.
            AnyValue::Str(text) if is_error && (self.drop_content || !self.lists(key)) => {
                text.split(':').next()
            }
            AnyValue::Str(url) if self.drop_content && content::is_url(key) => {
                url.split(['?', '#']).next()
            }
            _ => None,
        };
        match shortened {
            Some(start) => put_bytes(out, STRING_VALUE, self.masker.text(key, start).as_bytes()),
            None => self.copy(&schema::ANY_VALUE, single(pair, 2), key, out),
        }
    }
}
