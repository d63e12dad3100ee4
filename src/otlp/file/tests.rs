use std::io::Write as _;

use super::*;
use crate::otlp::compression::Compression;
use crate::otlp::json::to_wire;

const SPANS: &str = r#"{"resourceSpans":[{"scopeSpans":[{"spans":[{"name":"a \"}{\" b","startTimeUnixNano":"1"}]}]}]}"#;
const LOGS: &str =
    r#"{"resourceLogs":[{"scopeLogs":[{"logRecords":[{"body":{"stringValue":"hi"}}]}]}]}"#;
const METRICS: &str = r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"sixteen.letters!","description":"8 bytes.","gauge":{"dataPoints":[{"asDouble":1}]}}]}]}]}"#;
const SAMPLES: [(Signal, &str); 3] =
    [(Signal::Traces, SPANS), (Signal::Logs, LOGS), (Signal::Metrics, METRICS)];

fn read(file: &[u8]) -> Vec<Result<(Signal, Bytes), RecordError>> {
    Records::new(file).map(|record| record?.decode()).collect()
}

/// Each record's signal, or its error.
fn outline(file: &[u8]) -> Vec<String> {
    let describe = |result: Result<(Signal, Bytes), RecordError>| match result {
        Ok((signal, _)) => signal.to_string(),
        Err(error) => error.to_string(),
    };
    read(file).into_iter().map(describe).collect()
}

fn pretty(json: &str) -> String {
    format!("{:#}", serde_json::from_str::<serde_json::Value>(json).unwrap())
}

fn compress(how: Compression, bytes: &[u8]) -> Vec<u8> {
    how.compress(bytes).unwrap().into_owned()
}

fn prefixed(record: &[u8]) -> Vec<u8> {
    [&(record.len() as u32).to_be_bytes(), record].concat()
}

#[test]
fn every_layout_gives_the_same_requests() {
    type Save = fn(&str, &[u8]) -> Vec<u8>;
    let layouts: [(&str, Save); 11] = [
        ("JSON lines", |json, _| format!("{json}\n").into()),
        ("run together", |json, _| json.into()),
        ("BOM, CRLF, blanks", |json, _| format!("\u{feff}\r\n {json} \r\n\r\n").into()),
        ("blank line first", |json, _| format!("\n{}\n", pretty(json)).into()),
        ("pretty", |json, _| pretty(json).into()),
        ("pretty, CRLF", |json, _| pretty(json).replace('\n', "\r\n").into()),
        ("not indented", |json, _| pretty(json).replace("  ", "").into()),
        ("bodies", |_, wire| wire.into()),
        ("prefixed", |_, wire| prefixed(wire)),
        ("prefixed zstd", |_, wire| prefixed(&compress(Compression::Zstd, wire))),
        ("prefixed zstd JSON", |json, _| prefixed(&compress(Compression::Zstd, json.as_bytes()))),
    ];
    let wire = |(signal, json): (Signal, &str)| to_wire(signal, json.as_bytes()).unwrap();
    let want = SAMPLES.map(|sample| Ok((sample.0, Bytes::from(wire(sample)))));
    for (layout, save) in layouts {
        let file = SAMPLES.map(|sample| save(sample.1, &wire(sample))).concat();
        for how in [Compression::None, Compression::Gzip, Compression::Zstd] {
            assert_eq!(read(&compress(how, &file)), want, "{layout}, {how:?}");
        }
    }
}

#[test]
fn a_list_of_requests_and_empty_keys_of_other_signals_change_nothing() {
    let requests = SAMPLES.map(|(_, json)| json);
    let list = format!("[{}]", requests.join(","));
    let padded = |json: &str| {
        let members = &json[1..json.len() - 1];
        format!(r#"{{"resource_logs":[],"resource_spans":[],{members},"resource_metrics":null}}"#)
    };
    let in_lines = format!("[\n{}\n]\n", requests.join(",\n"));
    for file in [pretty(&list), list, in_lines, requests.map(padded).concat()] {
        assert_eq!(read(file.as_bytes()), read(requests.join("\n").as_bytes()), "{file}");
    }
}

#[test]
fn a_body_that_starts_like_json_is_protobuf() {
    let padded = |length| SPANS.replace(" b", &"b".repeat(length));
    let mut bodies =
        (0..128).map(|length| to_wire(Signal::Traces, padded(length).as_bytes()).unwrap());
    let wire = bodies.find(|wire| wire.starts_with(b"\n{")).unwrap();
    assert_eq!(outline(&wire), ["traces"]);
}

#[test]
fn damage_is_named_and_costs_nothing_else() {
    let pretty_spans = pretty(SPANS);
    let wire = to_wire(Signal::Traces, SPANS.as_bytes()).unwrap();
    let between = |damage: &str| format!("{LOGS}\n{damage}\n{LOGS}\n").into_bytes();
    let around = |error| vec!["logs", error, "logs"];
    let utf16 = "\u{feff}{}\n{}\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, want) in [
        (between(&SPANS[..18]), around("line 2: the JSON object is never closed")),
        (between(&SPANS[..10]), around("line 2: the line ends inside a string")),
        (between("oops"), around("line 2: expected an OTLP/JSON object")),
        (between(r#"{"name":"chat"}"#), around("line 2: not valid OTLP/JSON: the object has no")),
        (between(&pretty("[1,[2]]")), around("line 3: expected an OTLP/JSON object")),
        (between("[INFO] started"), around("line 2: expected an OTLP/JSON object")),
        (
            between(r#"{"resourceSpans":[{}],"resourceLogs":[{}]}"#),
            around("line 2: not valid OTLP/JSON: the object holds traces and logs"),
        ),
        (between(&SPANS.replace("\"1\"", "[]")), around("line 2: not valid OTLP/JSON: resourceS")),
        (between(&pretty_spans.replace("\"1\"", "-1")), around("line 10: not valid OTLP/JSON")),
        (between(&pretty_spans.replace("\"1\"", "\"1")), around("line 10: the line ends inside")),
        (format!("{LOGS}\n{}", &SPANS[..18]).into(), vec!["logs", "line 2: the JSON object is"]),
        (
            [prefixed(&wire), prefixed(&wire)[..9].into()].concat(),
            vec!["traces", "record 2: the file ends in the middle"],
        ),
        (
            [prefixed(b"\x28\xb5\x2f\xfdxxxx"), prefixed(&wire)].concat(),
            vec!["record 1: the body is not valid zstd", "traces"],
        ),
        ([&wire[..], &wire[..9]].concat(), vec!["traces", "record 2: the file ends in the middle"]),
        (
            [prefixed(&wire), vec![0xff; 9]].concat(),
            vec!["traces", "record 2: the record is larger"],
        ),
        (utf16, vec!["line 1: the file is UTF-16"]),
        (b"PK\x03\x04\n\0\0\nmore".into(), vec!["line 1: not an OTLP recording"]),
        (
            b"\x1b[32mstarted\x1b[0m\n{\"resourceSpans\": []}\nstopped".into(),
            vec!["line 1: not an OTLP recording", "traces", "line 3: expected an OTLP/JSON object"],
        ),
        (b"{}".into(), vec!["traces"]),
        (b"\n \r\n".into(), vec![]),
    ] {
        let got = outline(&file);
        let matches = got.iter().zip(&want).all(|(got, want)| got.starts_with(want));
        assert!(matches && got.len() == want.len(), "got {got:?}, want {want:?}");
    }
}

#[test]
fn a_cut_gzip_file_gives_what_it_has() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    writeln!(encoder, "{SPANS}\n{LOGS}").unwrap();
    encoder.flush().unwrap();
    let got = outline(encoder.get_ref());
    assert_eq!(got[..2], ["traces", "logs"]);
    assert!(got.len() == 3 && got[2].starts_with("line 2: cannot read further"), "{got:?}");
}

#[test]
fn reading_streams() {
    let endless = Cursor::new(format!("{SPANS}\n")).chain(io::repeat(b'\n'));
    assert!(Records::new(endless).next().unwrap().is_ok());
}
