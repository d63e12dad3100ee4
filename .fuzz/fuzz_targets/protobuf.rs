//! Protobuf requests, compared with prost and then assembled. The first byte picks the signal.

#![no_main]

use evalcol::case::Case;
use evalcol::otlp::{Request, Signal};
use evalcol_fuzz::{assemble, read_fields, recordings, write_seeds};
use opentelemetry_proto::tonic::logs::v1::LogsData;
use opentelemetry_proto::tonic::metrics::v1::MetricsData;
use opentelemetry_proto::tonic::trace::v1::TracesData;
use prost::Message;

const SIGNALS: [Signal; 3] = [Signal::Traces, Signal::Logs, Signal::Metrics];

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| check(input));

fn seed() {
    let requests = recordings().into_iter().flatten();
    write_seeds("protobuf", requests.map(|one| [&[one.signal() as u8], &one.body()[..]].concat()));
}

fn check(input: &[u8]) {
    let Some((&signal, body)) = input.split_first() else { return };
    let signal = SIGNALS[usize::from(signal) % SIGNALS.len()];
    let request = match Request::decode(signal, body.to_vec().into()) {
        Ok(request) => request,
        Err(error) => {
            // prost passes over groups, which proto3 does not have, and nests a little deeper.
            let is_stricter = error.0.contains("impossible tag") || error.0.contains("nest");
            return assert!(is_stricter || !prost_reads(signal, body), "{error}");
        }
    };
    if signal == Signal::Traces {
        compare_spans(&request);
    } else {
        assert!(prost_reads(signal, request.body()), "a strict receiver would refuse it");
    }
    assemble(&[request]).traces.iter().for_each(|trace| read_fields(&Case::new(trace)));
}

fn prost_reads(signal: Signal, body: &[u8]) -> bool {
    match signal {
        Signal::Traces => TracesData::decode(body).is_ok(),
        Signal::Logs => LogsData::decode(body).is_ok(),
        Signal::Metrics => MetricsData::decode(body).is_ok(),
    }
}

fn compare_spans(request: &Request) {
    let data = TracesData::decode(&request.body()[..]).expect("a strict receiver would refuse it");
    let scopes = data.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
    let theirs: Vec<_> = scopes.flat_map(|scope| &scope.spans).collect();
    assert_eq!(request.items(), theirs.len());
    for (ours, theirs) in request.spans().zip(theirs) {
        assert_eq!(ours.name(), theirs.name);
        assert_eq!(ours.start().0, theirs.start_time_unix_nano);
        assert_eq!(ours.end().0, theirs.end_time_unix_nano);
        assert_eq!(ours.events().count(), theirs.events.len());
        let keys = || theirs.attributes.iter().map(|attribute| attribute.key.as_str());
        assert!(ours.attributes().iter().map(|attribute| attribute.key()).eq(keys()));
        assert!(keys().all(|key| ours.has_attribute(key)));
        if ours.has_usable_ids() {
            assert_eq!(ours.trace_id().0[..], theirs.trace_id);
            assert_eq!(ours.id().number().to_be_bytes()[..], theirs.span_id);
        }
    }
}
