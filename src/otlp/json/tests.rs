use super::*;
use crate::otlp::validate::{MAX_NESTING, validate};

/// Reads, validates and writes back.
fn normalize(signal: Signal, json: &[u8]) -> Result<String, DecodeError> {
    let validated = validate(signal, to_wire(signal, json)?.into())?;
    let mut out = Vec::new();
    from_wire(signal, &validated.body, &mut out);
    Ok(String::from_utf8(out).unwrap())
}

fn with_span(span: &str) -> String {
    format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{{{span}}}]}}]}}]}}"#)
}

fn with_value(value: &str) -> String {
    with_span(&format!(r#""attributes":[{{"key":"k","value":{{{value}}}}}]"#))
}

fn with_metric(metric: &str) -> String {
    format!(r#"{{"resourceMetrics":[{{"scopeMetrics":[{{"metrics":[{{{metric}}}]}}]}}]}}"#)
}

/// Each row is what a sender writes and what is written back; `=` means the same.
fn assert_rows(signal: Signal, wrap: fn(&str) -> String, rows: &[(&str, &str)]) {
    for &(sent, want) in rows {
        let want = if want == "=" { sent } else { want };
        assert_eq!(normalize(signal, wrap(sent).as_bytes()), Ok(wrap(want)), "{sent}");
    }
}

#[test]
fn values_are_read_as_senders_write_them() {
    let rows = [
        ("", "="),
        (r#""arrayValue":{}"#, "="),
        (r#""kvlistValue":{}"#, "="),
        (r#""kvlistValue":{"values":[{"value":{}}]}"#, "="),
        (r#""arrayValue":{"values":[null,{}]}"#, r#""arrayValue":{"values":[{},{}]}"#),
        (r#""stringValue":"""#, "="),
        (r#""stringValue":null,"boolValue":false"#, r#""boolValue":false"#),
        (r#""doubleValue":"NaN""#, "="),
        (r#""doubleValue":"-Infinity""#, "="),
        (r#""doubleValue":Infinity"#, r#""doubleValue":"Infinity""#),
        (r#""doubleValue":"0.5""#, r#""doubleValue":0.5"#),
        (r#""doubleValue":0.9856906946328695"#, "="),
        (r#""intValue":"-9223372036854775808""#, "="),
        (r#""intValue":9007199254740993"#, r#""intValue":"9007199254740993""#),
        (r#""intValue":1.0"#, r#""intValue":"1""#),
        (r#""intValue":1e21"#, r#""doubleValue":1e+21"#),
        (r#""intValue":-9223372036854775809"#, r#""intValue":"-9223372036854775808""#),
        (r#""bytesValue":"+/8=""#, "="),
        (r#""bytesValue":"-_8""#, r#""bytesValue":"+/8=""#),
        (r#""string_value":"\"\\\/\b\f\n\r\t\u00e9""#, r#""stringValue":"\"\\/\b\f\n\r\té""#),
        (r#""stringValue":"\ud83d\ude00""#, r#""stringValue":"😀""#),
        (r#""stringValue":"a\ud83d""#, "\"stringValue\":\"a\u{fffd}\""),
        (r#""stringValue":"\ude00\ud83d\u0041""#, "\"stringValue\":\"\u{fffd}\u{fffd}A\""),
    ];
    assert_rows(Signal::Traces, with_value, &rows);
}

#[test]
fn spans_are_read_as_senders_write_them() {
    let rows = [
        (r#""spanId":"00F067AA0BA902B7""#, r#""spanId":"00f067aa0ba902b7""#),
        (r#""span_id":"0x00f067aa0ba902b7""#, r#""spanId":"00f067aa0ba902b7""#),
        (r#""spanId":"00f0""#, "="),
        (r#""parentSpanId":null,"name":null,"events":null,"status":null"#, ""),
        (r#""parentSpanId":"","kind":0,"events":[],"links":[null]"#, ""),
        (r#""flags":"256""#, r#""flags":256"#),
        (r#""kind":"SPAN_KIND_SERVER""#, r#""kind":2"#),
        (r#""status":{"code":"STATUS_CODE_ERROR"}"#, r#""status":{"code":2}"#),
        (r#""endTimeUnixNano":1.7e18"#, r#""endTimeUnixNano":"1700000000000000000""#),
        (
            r#""end_time_unix_nano":1700000000000000001"#,
            r#""endTimeUnixNano":"1700000000000000001""#,
        ),
        (r#""new":{"a":[1,-2e3,"}",true,null]}, "\u006eame" : "x" "#, r#""name":"x""#),
        (r#""events":[{}],"name":"x","events":[{}]"#, r#""events":[{},{}],"name":"x""#),
    ];
    assert_rows(Signal::Traces, with_span, &rows);
}

#[test]
fn metrics_keep_their_points() {
    let rows = [
        (r#""gauge":{"dataPoints":[{"asDouble":"NaN"},{"asInt":"0"}]}"#, "="),
        (r#""histogram":{"dataPoints":[{"sum":"Infinity","bucketCounts":["1","0"]}]}"#, "="),
        (r#""exponentialHistogram":{"dataPoints":[{"scale":-2,"positive":{"offset":3}}]}"#, "="),
        (
            r#""sum":{"aggregationTemporality":"AGGREGATION_TEMPORALITY_DELTA"}"#,
            r#""sum":{"aggregationTemporality":1}"#,
        ),
    ];
    assert_rows(Signal::Metrics, with_metric, &rows);
}

#[test]
fn envelopes_may_be_empty_marked_or_snake_case() {
    let rows = [
        ("{}", "="),
        ("", "{}"),
        ("\u{feff}\r\n{\"resource_spans\":[{}]}\r\n", r#"{"resourceSpans":[{}]}"#),
        (r#"{"resourceSpans":[{"resource":{"entityRefs":[{"idKeys":["a",""]}]}}]}"#, "="),
    ];
    assert_rows(Signal::Traces, str::to_owned, &rows);
}

#[test]
fn broken_text_is_repaired_and_counted() {
    let mut json = with_span(r#""name":"caf?","traceState":"\ud83d""#).into_bytes();
    *json.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xe9;
    let wire = to_wire(Signal::Traces, &json).unwrap();
    assert_eq!(validate(Signal::Traces, wire.into()).unwrap().repaired, 2);
}

#[test]
fn errors_name_their_cause() {
    let lists = r#""arrayValue":{"values":[{"#.repeat(MAX_NESTING);
    for (json, want) in [
        (with_span(r#""spanId":"APBnqgupArc=""#), "spans[0].spanId: the id is base64"),
        (with_span(r#""traceId":"S_kvNXezTaajzpKdDg5HNg""#), "traceId: the id is base64"),
        (with_span(r#""spanId":"abc""#), "spanId: expected hex"),
        (with_span(r#""kind":"SERVER""#), "kind: expected an integer, or a name like"),
        (with_span(r#""startTimeUnixNano":-1"#), "expected a whole number"),
        (with_span(r#""name":7"#), "name: expected a string"),
        (with_span(r#""name":"\x""#), "expected an escape"),
        (with_span(r#""name":"a","#), "expected a string"),
        (with_span(r#""new":nope"#), "expected a value"),
        (with_span(&format!(r#""new":{}"#, "[".repeat(100_000))), "nested more than 256"),
        (with_value(&lists), "nested more than 96"),
        (with_value(r#""intValue":"seven""#), "value.intValue: expected a whole number"),
        (r#"{"resourceSpans":[{"#.into(), "resourceSpans[0]: the text ends early (at byte 19)"),
        ("{}{}".into(), "more text follows"),
        ("[]".into(), "expected an object"),
        (r#"{"resourceLogs":[{}]}"#.into(), "the request holds logs, not traces"),
        (
            r#"{"resourceSpans":[],"resourceLogs":[{}]}"#.into(),
            "the request holds logs, not traces",
        ),
    ] {
        let error = to_wire(Signal::Traces, json.as_bytes()).unwrap_err().0;
        assert!(error.contains(want), "{error}");
    }
}
