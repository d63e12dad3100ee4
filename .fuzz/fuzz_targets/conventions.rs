//! Every field of a case, in every convention.
//!
//! The input is lines, so that a mutation changes what a library wrote and leaves the OTLP valid:
//! `#` starts a span (then a byte that says how far back its parent is), `@` an event and `!` a log
//! record, each followed by its name; `key=text` and `key:JSON` are attributes of the last of those.

#![no_main]

use evalcol::case::Case;
use evalcol::otlp::wire::{Payload, put_bytes, put_field, put_message};
use evalcol::otlp::{Attributes, Request, Signal};
use evalcol::trace::Trace;
use evalcol_fuzz::{assemble, read_fields, recordings, write_seeds};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| check(input));

fn seed() {
    for requests in recordings() {
        write_seeds("conventions", assemble(&requests).traces.iter().take(4).map(as_lines));
    }
}

fn as_lines(trace: &Trace) -> Vec<u8> {
    let lines = |attributes: Attributes<'_>| -> String {
        let line = |(key, value): (String, Value)| match value.as_str() {
            Some(text) => format!("{key}={}\n", text.replace('\n', " ")),
            None => format!("{key}:{value}\n"),
        };
        attributes.to_json().into_iter().map(line).collect()
    };
    let mut text = String::new();
    for node in trace.tree().nodes() {
        let back = node.parent().map_or(1, |parent| node.index() - parent.index()).min(60) as u8;
        text +=
            &format!("#{}{}\n{}", char::from(b'0' + back), node.name(), lines(node.attributes()));
        for event in node.span().events() {
            text += &format!("@{}\n{}", event.name(), lines(event.attributes()));
        }
        for log in trace.logs_of(node.id()) {
            let body = log.body().to_json();
            text += &format!("!{}\nbody:{body}\n{}", log.event_name(), lines(log.attributes()));
        }
    }
    text.into_bytes()
}

fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (mut spans, mut logs) = (Vec::<Vec<u8>>::new(), Vec::new());
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let Some((start, name)) = line.split_at_checked(1) else { continue };
        let (mut fields, id) = (Vec::new(), spans.len() as u64);
        while let Some(line) = lines.next_if(|line| !line.starts_with(['#', '@', '!'])) {
            let Some((key, value)) = attribute(line) else { continue };
            match (start, key) {
                ("!", "body") => put_value(&mut fields, 5, &value, 0),
                ("!", _) => put_attribute(&mut fields, 6, key, &value, 0),
                ("@", _) => put_attribute(&mut fields, 3, key, &value, 0),
                _ => put_attribute(&mut fields, 9, key, &value, 0),
            }
        }
        match (start, spans.last_mut()) {
            ("@", Some(span)) => {
                put_bytes(&mut fields, 2, name.as_bytes());
                put_bytes(span, 11, &fields);
            }
            ("!", _) => {
                put_bytes(&mut fields, 9, &[1; 16]);
                put_bytes(&mut fields, 10, &id.to_be_bytes());
                put_bytes(&mut fields, 12, name.as_bytes());
                logs.push(fields);
            }
            ("#", _) => {
                let Some((back, name)) = name.split_at_checked(1) else { continue };
                let back = u64::from(back.as_bytes()[0].wrapping_sub(b'1'));
                put_bytes(&mut fields, 1, &[1; 16]);
                put_bytes(&mut fields, 2, &(id + 1).to_be_bytes());
                if id > 0 {
                    put_bytes(&mut fields, 4, &(id - back % id).to_be_bytes());
                }
                put_bytes(&mut fields, 5, name.as_bytes());
                put_field(&mut fields, 7, Payload::Fixed64(id));
                put_field(&mut fields, 8, Payload::Fixed64(id + 1));
                spans.push(fields);
            }
            _ => {}
        }
    }
    let requests = [request(Signal::Logs, &logs), request(Signal::Traces, &spans)];
    for trace in assemble(&requests).traces {
        let case = Case::new(&trace);
        read_fields(&case);
        trace.tree().nodes().skip(1).take(3).for_each(|node| read_fields(&case.of_span(node)));
    }
}

fn attribute(line: &str) -> Option<(&str, Value)> {
    let (key, value) = line.split_at(line.find(['=', ':'])?);
    let json = value.strip_prefix(':').and_then(|json| serde_json::from_str(json).ok());
    Some((key, json.unwrap_or_else(|| value[1..].into())))
}

fn request(signal: Signal, items: &[Vec<u8>]) -> Request {
    let mut body = Vec::new();
    put_message(&mut body, 1, |out| {
        put_message(out, 2, |out| items.iter().for_each(|item| put_bytes(out, 2, item)));
    });
    Request::decode(signal, body.into()).unwrap()
}

fn put_attribute(out: &mut Vec<u8>, number: u32, key: &str, value: &Value, depth: usize) {
    put_message(out, number, |out| {
        put_bytes(out, 1, key.as_bytes());
        put_value(out, 2, value, depth);
    });
}

fn put_value(out: &mut Vec<u8>, number: u32, value: &Value, depth: usize) {
    /// Within the limit on nesting, where a map takes three levels.
    const MAX_DEPTH: usize = 24;
    put_message(out, number, |out| match value {
        Value::String(text) => put_bytes(out, 1, text.as_bytes()),
        Value::Bool(boolean) => put_field(out, 2, Payload::Varint((*boolean).into())),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => put_field(out, 3, Payload::Varint(integer as u64)),
            None => put_field(out, 4, Payload::Fixed64(number.as_f64().unwrap().to_bits())),
        },
        Value::Array(items) if depth < MAX_DEPTH => {
            put_message(out, 5, |out| {
                items.iter().for_each(|item| put_value(out, 1, item, depth + 1))
            });
        }
        Value::Object(map) if depth < MAX_DEPTH => put_message(out, 6, |out| {
            map.iter().for_each(|(key, item)| put_attribute(out, 1, key, item, depth + 1));
        }),
        _ => {}
    });
}
