use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::otlp::SpanKind::{Consumer, Server};
use crate::otlp::wire::{Payload, put_bytes};
use crate::testing::{SpanBuilder, request, span};

const LARGE_LIMITS: AssemblerLimits =
    AssemblerLimits { spans_per_trace: 1000, bytes_per_trace: 1 << 30, history_bytes: 1 << 20 };
const REMOTE: u32 = 0x300;
const LOCAL: u32 = 0x100;

enum Step {
    Send(Vec<SpanBuilder>),
    Log { span: u64 },
    Refuse,
    Evict,
}
use Step::{Evict, Log, Refuse, Send};

/// Plays each step at its second, and lists what is released: `6s [1 2]` is a complete trace.
fn play(config: &str, limits: AssemblerLimits, steps: Vec<(u64, Step)>) -> Vec<String> {
    let mut assembler =
        Assembler::new(crate::config::from_str(config).unwrap(), limits, Arc::default());
    let (mut steps, mut lines) = (steps.into_iter().peekable(), Vec::new());
    for second in 0..2000 {
        let (now, mut out) = (Time(second * 1_000_000_000), Released::default());
        assembler.release_due(now, &mut out);
        while let Some((_, step)) = steps.next_if(|(at, _)| *at == second) {
            match step {
                Send(spans) => assembler.admit(request(spans).spans(), now, &mut out),
                Log { span } => assembler.admit_content_log(log(span), now, &mut out),
                Refuse => assembler.wait_for_retries_after(now),
                Evict => assembler.evict_to(0, &mut out),
            }
        }
        for (reason, count) in
            <UnscoredReason as strum::VariantArray>::VARIANTS.iter().zip(out.unscored_counts())
        {
            lines
                .extend((count > 0).then(|| format!("{second}s {count} {}", <&str>::from(reason))));
        }
        for trace in out.traces {
            let ids: Vec<_> =
                trace.spans().iter().map(|span| span.id().number().to_string()).collect();
            let partial = if trace.complete { "" } else { " partial" };
            lines.push(format!(
                "{second}s [{}]{}{partial}",
                ids.join(" "),
                " log".repeat(trace.logs.len())
            ));
        }
    }
    assert_eq!((assembler.open_traces(), assembler.open_bytes()), (0, 0));
    lines
}

fn log(span: u64) -> LogRecord {
    let mut record = Vec::new();
    put_bytes(&mut record, 9, &1_u128.to_be_bytes());
    put_bytes(&mut record, 10, &span.to_be_bytes());
    LogRecord(record.into())
}

macro_rules! at {
    ($($second:literal => $step:expr),* $(,)?) => { vec![$(($second, $step.into())),*] };
}

impl<const N: usize> From<[SpanBuilder; N]> for Step {
    fn from(spans: [SpanBuilder; N]) -> Self {
        Send(spans.into())
    }
}

#[test]
#[rustfmt::skip]
fn traces_are_released_by_the_rules() {
    let remote = |id, parent| span(id, parent).flags(REMOTE);
    let cases: Vec<(_, _, &[&str])> = vec![
        ("quiet", at![0 => [span(2, 1), span(1, 0)]], &["6s [1 2]"]),
        ("a later span extends the wait", at![0 => [span(1, 0)], 5 => [span(2, 1)]], &["11s [1 2]"]),
        ("a long pause before the root", at![0 => [span(2, 1)], 200 => [span(1, 0)]], &["206s [1 2]"]),
        ("a remote parent", at![0 => [remote(1, 99), span(2, 1)]], &["6s [1 2]"]),
        ("a server span without flags", at![0 => [span(1, 99).kind(Server)]], &["6s [1]"]),
        ("flags outrank the kind", at![0 => [span(1, 99).kind(Server).flags(LOCAL)]], &["300s 1 rootless"]),
        ("a consumer in its producer's process", at![0 => [span(1, 0), span(2, 1).kind(Consumer)]], &["6s [1 2]"]),
        ("two services", at![0 => [span(1, 0), span(2, 1), remote(3, 2).service("b")]], &["6s [1 2]", "6s [3]"]),
        ("a gap", at![0 => [span(1, 0), span(3, 2)]], &["300s 1 rootless", "300s [1] partial"]),
        ("a gap that closes", at![0 => [span(1, 0), span(3, 2)], 60 => [span(2, 1)]], &["66s [1 2 3]"]),
        (
            "two requests under one trace id",
            at![0 => [remote(1, 99)], 20 => [span(4, 3)], 40 => [remote(3, 99)]],
            &["6s [1]", "46s [3 4]"],
        ),
        ("a root after its children left", at![0 => [span(2, 1)], 400 => [span(1, 0)]], &["300s 1 rootless", "406s [1] partial"]),
        ("a late child", at![0 => [span(1, 0)], 10 => [span(2, 1)]], &["6s [1]", "10s 1 late"]),
        (
            "a late child takes its children along",
            at![0 => [span(1, 0)], 8 => [span(3, 2)], 10 => [span(4, 3), span(2, 1)], 11 => [span(5, 4)]],
            &["6s [1]", "10s 3 late", "11s 1 late"],
        ),
        ("a late consumer is no case", at![0 => [span(1, 0)], 10 => [span(2, 1).kind(Consumer)]], &["6s [1]", "10s 1 late"]),
        ("another service is never late", at![0 => [span(1, 0)], 10 => [remote(2, 1).service("b")]], &["6s [1]", "16s [2]"]),
        (
            "a root whose consumer left first",
            at![0 => [span(2, 1).kind(Consumer)], 10 => [span(1, 0)]],
            &["6s [2]", "16s [1] partial"],
        ),
        ("a caller after its callee", at![0 => [remote(2, 1).service("b")], 10 => [span(1, 0)]], &["6s [2]", "16s [1]"]),
        (
            "lateness lengthens the wait of that root alone",
            at![
                0 => [span(1, 0)], 10 => [span(2, 1)],
                20 => [span(1, 0).trace(2), span(7, 0).trace(3)], 30 => [span(2, 1).trace(2)],
            ],
            &["6s [1]", "10s 1 late", "26s [7]", "45s [1 2]"],
        ),
        ("sent twice", at![0 => [span(1, 0)], 1 => [span(1, 0)]], &["7s 1 repeated", "7s [1]"]),
        ("sent again after leaving", at![0 => [span(1, 0), span(2, 1)], 9 => [span(2, 1), span(1, 0)]], &["6s [1 2]", "9s 2 repeated"]),
        ("a cycle", at![0 => [span(1, 0), span(2, 3), span(3, 2), span(4, 4)]], &["6s 3 rootless", "6s [1]"]),
        (
            "unusable ids",
            at![0 => [span(0, 0), span(1, 0).trace(0), span(1, 0).field(4, Payload::Bytes(b"short"))]],
            &["0s 3 unusable_id"],
        ),
        ("senders are retrying", at![0 => [span(1, 0)], 1 => Refuse, 20 => [span(2, 1)]], &["31s [1 2]"]),
        ("memory is short", at![0 => [span(1, 0)], 1 => Evict], &["1s [1] partial"]),
        ("logs either side of the span", at![0 => Log { span: 1 }, 100 => [span(1, 0), span(2, 1)], 103 => Log { span: 2 }], &["109s [1 2] log log"]),
        ("a log sent twice", at![0 => Log { span: 1 }, 1 => Log { span: 1 }, 2 => [span(1, 0)]], &["8s [1] log"]),
        ("a log of the next request", at![0 => [span(1, 0)], 1 => Log { span: 2 }, 20 => [span(2, 0)]], &["7s [1]", "26s [2] log"]),
        ("a root after its log was let go", at![0 => Log { span: 1 }, 400 => [span(1, 0)]], &["406s [1] partial"]),
    ];
    for (case, steps, want) in cases {
        assert_eq!(play("{}", LARGE_LIMITS, steps), want, "{case}");
    }
}

#[test]
fn settings_change_the_rules() {
    let two_services =
        || at![0 => [span(1, 0), span(2, 1).flags(REMOTE).service("b"), span(3, 2).service("b")]];
    let endless = at![0 => [span(1, 0)], 5 => [span(2, 1)], 10 => [span(3, 1)]];
    let cases: Vec<(_, _, &[&str])> = vec![
        ("roots: global", two_services(), &["6s [1 2 3]"]),
        ("roots: global", at![0 => [span(1, 99).flags(REMOTE)]], &["300s 1 rootless"]),
        ("roots: {name_equals: span 2}", two_services(), &["6s 1 rootless", "6s [2 3]"]),
        (
            "roots: {name_equals: span 2}",
            at![0 => [span(2, 1)], 9 => [span(3, 2)]],
            &["6s [2]", "9s 1 late"],
        ),
        ("roots: {name_equals: other}", at![0 => [span(1, 99).flags(REMOTE)]], &["6s 1 rootless"]),
        ("max_hold: 12s", endless, &["12s [1 2 3] partial"]),
    ];
    for (config, steps, want) in cases {
        assert_eq!(play(config, LARGE_LIMITS, steps), want, "{config}");
    }
}

#[test]
fn a_trace_past_its_limit_is_released_at_once_and_its_root_is_partial() {
    let steps = at![0 => [span(2, 1), span(3, 1), span(4, 1)], 1 => [span(1, 0)]];
    assert_eq!(
        play("{}", AssemblerLimits { spans_per_trace: 2, ..LARGE_LIMITS }, steps),
        ["0s 3 rootless", "7s [1] partial"]
    );
}

#[test]
fn healthy_traffic_does_not_push_out_the_memory_of_lost_spans() {
    let healthy = Send((2..2000).map(|trace| span(9, 0).trace(trace)).collect());
    let steps = at![0 => [span(2, 1)], 1 => Evict, 2 => healthy, 20 => [span(1, 0)]];
    assert_eq!(
        play("{}", AssemblerLimits { history_bytes: 1000, ..LARGE_LIMITS }, steps).last().unwrap(),
        "26s [1] partial"
    );
}

#[test]
fn a_waiting_span_stops_keeping_its_request_allocated() {
    let memory = crate::util::memory::Memory::new(1 << 20);
    let sent = request([span(2, 1), span(1, 0).trace(2).attribute("prompt", "x".repeat(100_000))]);
    assert!(sent.try_charge(&memory));
    let mut assembler = Assembler::new(AssemblerConfig::default(), LARGE_LIMITS, Arc::default());
    assembler.admit(sent.spans(), Time(0), &mut Released::default());
    drop(sent);
    assembler.release_due(Time(6_000_000_000), &mut Released::default());
    assert_eq!(assembler.open_traces(), 1);
    assert!((1..1000).contains(&memory.used()), "{} bytes", memory.used());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..<_>::default() })]

    /// The model: children arrive no later than their root, so a complete trace is the whole tree.
    #[test]
    fn every_span_is_released_once_and_no_fragment_passes_for_whole(
        children in prop::collection::vec((any::<prop::sample::Index>(), 0..700_u64, 1..3_usize), 0..12),
        pressure in prop::option::of(0..700_u64),
        root_delay in 0..400_u64,
    ) {
        let root_at = children.iter().map(|&(_, at, _)| at).max().unwrap_or(0) + root_delay;
        let mut steps: Vec<_> = children.iter().zip(2_u64..).map(|(&(parent, at, copies), id)| {
            (at, Send(vec![span(id, parent.index(id as usize - 1) as u64 + 1); copies]))
        }).collect();
        steps.push((root_at, [span(1, 0)].into()));
        steps.extend(pressure.map(|at| (at, Evict)));
        steps.sort_by_key(|(at, _)| *at);
        let lines = play("{}", LARGE_LIMITS, steps);

        let size = |line: &String| match line.split_once('[') {
            Some((_, ids)) => ids.split(']').next().unwrap().split(' ').count(),
            None => line.split(' ').nth(1).unwrap().parse().unwrap(),
        };
        let sent = 1 + children.iter().map(|&(.., copies)| copies).sum::<usize>();
        prop_assert_eq!(lines.iter().map(size).sum::<usize>(), sent);
        let cases: Vec<_> = lines.iter().filter(|line| line.contains('[')).collect();
        prop_assert_eq!(cases.len(), 1);
        let lost_spans = lines.iter().any(|line| line.ends_with("rootless"));
        let cut_short = pressure.is_some_and(|at| (root_at..root_at + 6).contains(&at));
        prop_assert_eq!(cases[0].ends_with("partial"), lost_spans || cut_short);
        prop_assert!(lost_spans || size(cases[0]) == children.len() + 1);
    }
}

#[test]
fn a_resumed_trace_goes_on_with_its_wait_unless_it_has_changed() {
    let second = |seconds: u64| Time(0) + Duration::from_secs(10_000 + seconds);
    let resume = |spans: Vec<SpanBuilder>| {
        let mut assembler = Assembler::new(<_>::default(), LARGE_LIMITS, Arc::default());
        assembler.restart_at(second(0));
        assembler.admit(request(spans).spans(), second(0), &mut Released::default());
        assembler
    };
    let (root, leaf) = (|| span(1, 0), || span(2, 1));
    for (case, before, waited, after, want) in [
        ("unchanged", vec![root()], 18, vec![root()], 12),
        ("it has grown", vec![root()], 18, vec![root(), leaf()], 30),
        ("rootless", vec![leaf()], 200, vec![leaf()], 100),
        ("it has grown, and is old", vec![root()], 1790, vec![root(), leaf()], 10),
        ("another request under its id", vec![root()], 1790, vec![span(3, 0)], 30),
    ] {
        let mut assembler = resume(after);
        resume(before).waited(second(waited)).for_each(|it| assembler.backdate(&it, second(0)));
        let released = (0..2000).find(|&seconds| {
            assembler.release_due(second(seconds), &mut Released::default());
            assembler.open_traces() == 0
        });
        assert_eq!(released, Some(want), "{case}");
    }
}

#[test]
fn evicted_traces_leave_no_timers_to_pile_up() {
    let limits =
        AssemblerLimits { spans_per_trace: 10, bytes_per_trace: 1 << 20, history_bytes: 1 << 10 };
    let mut assembler = Assembler::new(AssemblerConfig::default(), limits, <_>::default());
    let (mut out, reviewed) = (Released::default(), Time(0) + Duration::from_secs(10));
    for trace in 1..=3000 {
        assembler.admit([span(2, 1).trace(trace).build()], Time(0), &mut out);
        assembler.release_due(reviewed, &mut out);
        assembler.evict_to(0, &mut out);
    }
    assert!(assembler.timers.values().map(Vec::len).sum::<usize>() < 1100);
}
