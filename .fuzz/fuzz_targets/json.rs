//! OTLP/JSON bodies, and recordings in any layout and compression.

#![no_main]

use evalcol::otlp::compression::Compression;
use evalcol::otlp::file::Records;
use evalcol::otlp::{Request, Signal, json};
use evalcol_fuzz::{recordings, write_seeds};

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| check(input));

fn seed() {
    for (index, request) in recordings().into_iter().flatten().enumerate() {
        let line = [&as_json(&request)[..], b"\n"].concat();
        let length = (request.body().len() as u32).to_be_bytes();
        let other_form = match index % 3 {
            0 => Compression::Gzip.compress(&line).unwrap().into_owned(),
            1 => Compression::Zstd.compress(&line).unwrap().into_owned(),
            _ => [&length[..], request.body()].concat(),
        };
        write_seeds("json", [line, other_form]);
    }
}

fn check(input: &[u8]) {
    let signal = [Signal::Traces, Signal::Logs, Signal::Metrics][input.len() % 3];
    if let Ok(wire) = json::to_wire(signal, input) {
        round_trip(&Request::decode(signal, wire.into()).expect("JSON gave an invalid request"));
    }
    let records = Records::new(input).take(64).filter_map(|record| record.ok()?.decode().ok());
    records
        .filter_map(|(signal, body)| Request::decode(signal, body).ok())
        .for_each(|request| round_trip(&request));
}

/// What is written as JSON is JSON to others too, and reads back as the same items.
fn round_trip(request: &Request) {
    let text = as_json(request);
    serde_json::from_slice::<&serde_json::value::RawValue>(&text).unwrap();
    let wire = json::to_wire(request.signal(), &text).unwrap();
    let again = Request::decode(request.signal(), wire.into()).unwrap();
    assert_eq!(again.repaired(), 0);
    assert_eq!(again.spans().len(), request.spans().len());
}

fn as_json(request: &Request) -> Vec<u8> {
    let mut text = Vec::new();
    json::from_wire(request.signal(), request.body(), &mut text);
    text
}
