//! Seeded comparisons of validation and the JSON conversions with prost, on random requests.

use fastrand::Rng;
use opentelemetry_proto::tonic::{
    logs::v1::LogsData, metrics::v1::MetricsData, trace::v1::TracesData,
};
use prost::Message as _;
use strum::VariantArray as _;

use super::Signal;
use super::file::Records;
use super::json::{from_wire, to_wire};
use super::schema::{self, FieldType, Label, Message};
use super::validate::validate;
use super::wire::{self, Payload};

const SEEDS: u64 = 300;

/// Fields in any order, some several times and some unknown, as protobuf allows.
fn random_message(message: &Message, depth: usize, rng: &mut Rng, out: &mut Vec<u8>) {
    for _ in 0..rng.usize(0..=(message.fields.len() + 2).min(14 - depth)) {
        let field = &message.fields[rng.usize(..message.fields.len())];
        let bits = rng.u64(..) >> rng.u32(..64) >> rng.u32(..2);
        let bits = if rng.bool() { bits } else { bits.wrapping_neg() };
        let text: String = (0..rng.usize(..5).pow(3)).map(|_| random_char(rng)).collect();
        let payload = match field.kind {
            _ if rng.u8(..16) == 0 => {
                wire::put_field(out, rng.u32(17..999), Payload::Varint(bits));
                continue;
            }
            FieldType::Nested(nested) => {
                wire::put_message(out, field.number, |out| {
                    random_message(nested, depth + 1, rng, out)
                });
                continue;
            }
            FieldType::Text | FieldType::Bytes | FieldType::Id => Payload::Bytes(text.as_bytes()),
            FieldType::Fixed64 if field.label == Label::Repeated && rng.bool() => {
                Payload::Bytes(&[7; 16])
            }
            FieldType::Uint64 if rng.bool() => Payload::Bytes(&[0, 0x80, 1]),
            // JSON has one NaN, and prost takes a negative zero for an absent field.
            FieldType::Double if f64::from_bits(bits).is_nan() || bits == 1 << 63 => continue,
            FieldType::Fixed64 | FieldType::Sfixed64 | FieldType::Double => Payload::Fixed64(bits),
            FieldType::Fixed32 => Payload::Fixed32(bits as u32),
            _ => Payload::Varint(bits),
        };
        wire::put_field(out, field.number, payload);
    }
}

fn random_char(rng: &mut Rng) -> char {
    if rng.u8(..8) == 0 { rng.char(..) } else { rng.char('\0'..='~') }
}

/// Calls `check` with a random request of each signal for each seed.
fn for_each_request(mut check: impl FnMut(Signal, Vec<u8>, &mut Rng, &str)) {
    for (seed, &signal) in (0..SEEDS).flat_map(|seed| std::iter::repeat(seed).zip(Signal::VARIANTS))
    {
        let (mut rng, mut body) = (Rng::with_seed(seed), Vec::new());
        random_message(schema::request(signal), 0, &mut rng, &mut body);
        check(signal, body, &mut rng, &format!("{signal}, seed {seed}"));
    }
}

/// What prost makes of `body`, written out again, and how many items it finds.
fn through_prost(signal: Signal, body: &[u8]) -> Option<(Vec<u8>, Option<usize>)> {
    Some(match signal {
        Signal::Traces => {
            let data = TracesData::decode(body).ok()?;
            let scopes = data.resource_spans.iter().flat_map(|resource| &resource.scope_spans);
            (data.encode_to_vec(), Some(scopes.map(|scope| scope.spans.len()).sum()))
        }
        Signal::Logs => {
            let data = LogsData::decode(body).ok()?;
            let scopes = data.resource_logs.iter().flat_map(|resource| &resource.scope_logs);
            (data.encode_to_vec(), Some(scopes.map(|scope| scope.log_records.len()).sum()))
        }
        Signal::Metrics => (MetricsData::decode(body).ok()?.encode_to_vec(), None),
    })
}

fn as_json(signal: Signal, body: &[u8]) -> Vec<u8> {
    let mut json = Vec::new();
    from_wire(signal, body, &mut json);
    json
}

fn damage(bytes: &mut [u8], rng: &mut Rng) {
    for _ in 0..rng.usize(1..4).min(bytes.len()) {
        bytes[rng.usize(..bytes.len())] = rng.u8(..);
    }
}

#[test]
fn json_keeps_all_that_prost_sees() {
    for_each_request(|signal, body, _, case| {
        let want = through_prost(signal, &body).expect(case);
        let json = as_json(signal, &body);
        let tree: serde_json::Value = serde_json::from_slice(&json).expect(case);
        assert_eq!(tree.to_string().as_bytes(), json, "a key is repeated: {case}");
        for json in [json, format!("{tree:#}").into_bytes()] {
            let back = to_wire(signal, &json).expect(case);
            assert_eq!(through_prost(signal, &back).as_ref(), Some(&want), "{case}");
        }
    });
}

#[test]
fn validation_agrees_with_prost_on_damaged_requests() {
    let (mut repaired, mut refused) = (0, 0);
    for_each_request(|signal, mut body, rng, case| {
        damage(&mut body, rng);
        match (validate(signal, body.clone().into()), through_prost(signal, &body)) {
            (Ok(validated), strict) => {
                assert_eq!(validated.repaired == 0, strict.is_some(), "{case}");
                let (_, items) = through_prost(signal, &validated.body).expect(case);
                assert!(items.is_none_or(|items| items == validated.items), "{case}");
                repaired += validated.repaired;
            }
            // prost passes over groups, which proto3 does not have.
            (Err(error), Some(_)) => assert!(error.0.contains("impossible tag"), "{case}: {error}"),
            (Err(_), None) => refused += 1,
        }
    });
    assert!(repaired > 20 && refused > 20, "{repaired} repaired, {refused} refused");
}

#[test]
fn damaged_json_is_refused_or_gives_a_valid_request() {
    let mut accepted = 0;
    for_each_request(|signal, body, rng, case| {
        let mut json = as_json(signal, &body);
        damage(&mut json, rng);
        let from_file = Records::new(&json[..]).filter_map(|record| record.ok()?.decode().ok());
        let from_file = from_file.filter(|_| json.starts_with(b"{"));
        let direct = to_wire(signal, &json).map(|wire| (signal, wire.into()));
        for (signal, wire) in from_file.chain(direct) {
            validate(signal, wire).expect(case);
            accepted += 1;
        }
    });
    assert!(accepted > 20, "{accepted}");
}
