//! Copies OTLP messages through the rules, field by field as the schema describes them.
//!
//! Invariant: all text is masked wherever it stands, and a field that the schema does not know is
//! left out, since nothing can be said of what it holds.
//! Invariant: ids, times, kinds and status codes never change, so a tree keeps its shape.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::{Rules, content};
use crate::model::trace::{Expectation, Trace};
use crate::otlp::schema::{self, Kind, Message};
use crate::otlp::wire::{Payload, Reader, put_bytes, put_field, put_message, single};
use crate::otlp::{Attribute, LogRecord, Request, Signal, Span};

/// The field of `AnyValue` that holds text.
const STRING_VALUE: u32 = 1;

/// How many attributes and keys are remembered, and how long they may be.
const MAX_REMEMBERED: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 160;

pub(super) fn request(rules: &Rules, signal: Signal, body: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(body.len());
    Copier::new(rules).copy(schema::request(signal), body, "", &mut out);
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
        Copier::new(rules).copy(schema::scope_entry(Signal::Logs), log.bytes(), "", &mut out);
        LogRecord(out.into())
    }));
    redacted
}

/// Copies one message. Most short attributes and keys come again and again, and are examined once.
struct Copier<'a> {
    rules: &'a Rules,
    /// By the name of its owner: whether an encoded attribute stays as it is, or else goes.
    attributes: HashMap<(&'static str, &'a [u8]), bool>,
    keys_without_mask: HashSet<&'a str>,
}

impl<'a> Copier<'a> {
    fn new(rules: &'a Rules) -> Self {
        Self { rules, attributes: HashMap::default(), keys_without_mask: HashSet::default() }
    }

    /// Appends the fields of a `message`, which lies within the value of `key`, if any.
    ///
    /// Validation has bounded the nesting.
    fn copy(&mut self, message: &Message, bytes: &'a [u8], key: &str, out: &mut Vec<u8>) {
        let (masker, mut masked_keys) = (&self.rules.masker, HashSet::default());
        for (number, payload) in Reader::new(bytes) {
            let Some(field) = message.field(number) else { continue };
            if matches!((message.name, field.name), ("Status", "message") | ("LogRecord", "body"))
                && !self.rules.keeps_free_text()
            {
                continue;
            }
            match (field.kind, payload) {
                (Kind::Nested(pair), Payload::Bytes(bytes)) if pair.name == "KeyValue" => {
                    self.copy_attribute(message, number, bytes, &mut masked_keys, out);
                }
                (Kind::Nested(inner), Payload::Bytes(bytes)) => {
                    put_message(out, number, |out| self.copy(inner, bytes, key, out));
                }
                (Kind::Text, Payload::Bytes(bytes))
                    if let Ok(text) = simdutf8::basic::from_utf8(bytes) =>
                {
                    put_bytes(out, number, masker.text(key, text).as_bytes());
                }
                (Kind::Text | Kind::Bytes, Payload::Bytes(bytes)) => {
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

    /// Appends the attribute `pair` of an `owner` as its field `number`, unless that is to go.
    fn copy_attribute(
        &mut self,
        owner: &Message,
        number: u32,
        pair: &'a [u8],
        masked_keys: &mut HashSet<String>,
        out: &mut Vec<u8>,
    ) {
        let is_short = pair.len() <= MAX_REMEMBERED_BYTES;
        match is_short.then(|| self.attributes.get(&(owner.name, pair))).flatten() {
            Some(true) => return put_bytes(out, number, pair),
            Some(false) => return,
            None => {}
        }
        let attribute = Attribute::read(pair);
        let stays = self.rules.keeps(owner, attribute);
        if stays {
            let name = self.name(attribute.key());
            // Two keys may get one mask.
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
        if is_short && self.attributes.len() < MAX_REMEMBERED {
            self.attributes.insert((owner.name, pair), stays);
        }
    }

    /// `key` with its masks.
    fn name(&mut self, key: &'a str) -> Cow<'a, str> {
        if self.keys_without_mask.contains(key) {
            return key.into();
        }
        let name = self.rules.masker.text("", key);
        if matches!(name, Cow::Borrowed(_)) && self.keys_without_mask.len() < MAX_REMEMBERED {
            self.keys_without_mask.insert(key);
        }
        name
    }

    /// Appends the fields of the value of `attribute`, whose encoding is `pair`.
    fn copy_value(&mut self, attribute: Attribute<'_>, pair: &'a [u8], out: &mut Vec<u8>) {
        let key = attribute.key();
        match self.rules.shortened(attribute) {
            Some(start) => {
                put_bytes(out, STRING_VALUE, self.rules.masker.text(key, start).as_bytes())
            }
            None => self.copy(&schema::ANY_VALUE, single(pair, 2), key, out),
        }
    }
}

impl Rules {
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

    /// The part of a value that stays, if only its start does.
    fn shortened<'a>(&self, attribute: Attribute<'a>) -> Option<&'a str> {
        let (key, text) = (attribute.key(), || attribute.value().as_str());
        let is_error = key.ends_with(".error") && content::is_score(key);
        // An error's reason stays, and its particulars go as an explanation does.
        if is_error && (self.drop_content || !self.lists(key)) {
            text()?.split(':').next()
        } else if self.drop_content && content::is_url(key) {
            text()?.split(['?', '#']).next()
        } else {
            None
        }
    }
}
