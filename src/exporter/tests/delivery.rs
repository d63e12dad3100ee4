//! Lanes against a scripted destination, on a paused clock.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::*;
use crate::exporter::Context;
use crate::exporter::helper::content::Content;
use crate::exporter::helper::counters::Counters;
use crate::exporter::helper::lane::{Lane, Sink};
use crate::exporter::helper::ordering::LaneOrdering;
use crate::net::retry::{Failure, Fault};
use crate::otlp::response::ExportResponse;
use crate::otlp::wire::Payload;
use crate::redact::Redaction;

type Answer = Result<ExportResponse, Failure>;
type Script = Arc<dyn Fn(&Request) -> Answer + Send + Sync>;
type Taken = Arc<Mutex<Vec<Request>>>;

const HOUR: Duration = Duration::from_secs(3600);

struct ScriptedSink(Signal, Script, Taken);

impl Sink for ScriptedSink {
    fn send(&self, body: Bytes) -> BoxFuture<'_, Answer> {
        let request = Request::decode(self.0, body).unwrap();
        Box::pin(std::future::ready((self.1)(&request).inspect(|_| self.2.lock().push(request))))
    }
}

struct Rig {
    dispatcher: Dispatcher,
    shared: ServiceHandles,
    taken: Taken,
    _lanes: JoinSet<()>,
}

impl Rig {
    /// A lane for each signal, with these `sending_queue` and `retry_on_failure` blocks.
    fn new(
        queue: &str,
        retry: &str,
        script: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let (shared, taken, script) =
            (ServiceHandles::default(), Taken::default(), Arc::new(script));
        let (mut dispatcher, mut lanes) = (dispatcher(&shared), JoinSet::new());
        let mut tasks = Vec::new();
        let mut context = Context {
            id: &"test".parse().unwrap(),
            redaction: Redaction::default(),
            dispatcher: &mut dispatcher,
            shared: &shared,
            counters: &Counters::new(&shared.telemetry),
            set_aside: None,
            lanes: &mut lanes,
            tasks: &mut tasks,
            server: None,
        };
        for signal in [Signal::Traces, Signal::Logs, Signal::Metrics] {
            let sink = Arc::new(ScriptedSink(signal, script.clone(), taken.clone()));
            context.open(Lane {
                queue: crate::config::from_str(queue).unwrap(),
                retry: crate::config::from_str(retry).unwrap(),
                ..Lane::local(Content::Traffic(signal), sink)
            });
        }
        for task in tasks {
            lanes.spawn(task.run(LaneOrdering::default(), false));
        }
        Self { dispatcher, shared, taken, _lanes: lanes }
    }

    /// Ships, lets an hour pass, and gives the number of items in each request that was taken.
    async fn deliver(&self, shipments: impl IntoIterator<Item = Shipment>) -> Vec<usize> {
        shipments.into_iter().for_each(|shipment| self.dispatcher.ship(shipment));
        sleep(HOUR).await;
        self.taken.lock().iter().map(Request::items).collect()
    }
}

fn accept_if(is_fine: bool, fault: Fault) -> Answer {
    if is_fine { Ok(ExportResponse::default()) } else { Err(fault.because("scripted")) }
}

fn cases(count: u128, spans: u64, bytes: usize) -> impl Iterator<Item = Shipment> {
    (1..=count).map(move |id| of_cases([sized_case(id, spans, bytes)]))
}

#[tokio::test(start_paused = true)]
async fn small_shipments_share_a_request_and_a_case_is_divided_only_if_it_must_be() {
    for (spans, want) in
        [(1, &[4][..]), (4, &[8, 8]), (7, &[7; 4]), (12, &[9, 3, 9, 3, 9, 3, 9, 3])]
    {
        let rig = Rig::new("batch: {max_size: 10000, sizer: bytes}", "{}", |request| {
            accept_if(request.body().len() <= 10_000, Fault::Rejected)
        });
        assert_eq!(rig.deliver(cases(4, spans, 1000)).await, want, "cases of {spans} spans");
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_refused_as_too_large_is_split_until_it_fits() {
    let rig =
        Rig::new("{}", "{}", |request| accept_if(request.body().len() < 4000, Fault::Unsupported));
    assert_eq!(rig.deliver(cases(5, 3, 1000)).await, [3; 5]);

    let (text, giant) = ("x".repeat(1000), "x".repeat(5000));
    let texts = [&text[..], &text, &giant, &text, &text, &text];
    rig.deliver([passthrough(Signal::Logs, &texts), passthrough(Signal::Metrics, &texts)]).await;
    for items in ["log_records", "metric_points"] {
        assert_eq!(metric(&rig.shared, &format!("{items}_exported")), 5);
        assert_eq!(metric(&rig.shared, &format!("{items}_dropped")), 1);
    }
    assert_eq!(metric(&rig.shared, "too_large"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_the_receiver_made_small_does_not_wait_to_grow() {
    let rig = Rig::new("batch: {flush_timeout: 25m}", "{}", |request| {
        accept_if(request.body().len() < 40_000, Fault::Unsupported)
    });
    assert_eq!(rig.deliver(cases(2, 1, 20_000)).await, [1; 2]);
    assert_eq!(rig.deliver(cases(8, 1, 20_000)).await, [1; 10]);
}

#[tokio::test(start_paused = true)]
async fn every_span_is_counted_once_whatever_the_answer() {
    let partial = |rejected| Ok(ExportResponse { rejected, message: "old".into() });
    for (answer, reason, dropped) in [
        (partial(0), "rejected", 0),
        (partial(2), "rejected", 2),
        (partial(99), "rejected", 6),
        (accept_if(false, Fault::Rejected), "refused", 6),
        (accept_if(false, Fault::Unsupported), "too_large", 6),
        (accept_if(false, Fault::Unavailable), "retries_exhausted", 6),
    ] {
        let rig = Rig::new("{}", "max_elapsed_time: 1m", move |_| answer.clone());
        rig.deliver(cases(2, 3, 10)).await;
        let counts =
            [reason, "spans_dropped", "spans_exported"].map(|name| metric(&rig.shared, name));
        assert_eq!(counts, [dropped, dropped, 6 - dropped], "{reason}");
        assert_eq!(rig.dispatcher.memory().used(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_loses_nothing_and_only_what_can_be_sent_is_taken() {
    let recovery = Time::now() + HOUR * 3 / 2;
    let queue = "{num_consumers: 2, batch: {max_size: 3000, sizer: bytes}}";
    let rig = Rig::new(queue, "randomization_factor: 0", move |request| {
        let is_up = Time::now() > recovery;
        assert!(is_up || request.spans().all(|span| span.trace_id().number() <= 2));
        accept_if(is_up, Fault::Unavailable).map_err(|it| it.with_retry_after(Some(HOUR * 7 / 60)))
    });
    assert!(rig.deliver(cases(50, 2, 1000)).await.is_empty());
    assert_eq!(metric(&rig.shared, "export_retries"), 2 * 9, "two requests, every 7 minutes");
    assert_eq!(rig.deliver([]).await, [2; 50]);
}

#[tokio::test(start_paused = true)]
async fn a_denial_is_retried_unless_retries_are_off() {
    for (retry, exported, refused) in [("{}", 150, 0), ("enabled: false", 0, 150)] {
        let recovery = Time::now() + HOUR / 2;
        let rig = Rig::new("{}", retry, move |_| accept_if(Time::now() > recovery, Fault::Denied));
        let requests = rig.deliver(cases(50, 3, 10)).await.len();
        let counts =
            ["spans_exported", "refused", "spans_dropped"].map(|it| metric(&rig.shared, it));
        assert_eq!(counts, [exported, refused, refused], "{retry}");
        assert!(requests <= 1, "an outage splits nothing");
    }
}

#[tokio::test(start_paused = true)]
async fn an_item_that_keeps_failing_costs_nothing_beside_it() {
    let is_bad = |id: u128| id.is_multiple_of(50);
    let alone = "{num_consumers: 1, batch: {max_size: 1, sizer: bytes}}";
    for (fault, queue, reason) in [
        (Fault::Rejected, "{}", "refused"),
        (Fault::Denied, "{}", "keeps_failing"),
        (Fault::Denied, alone, "keeps_failing"),
        (Fault::Unavailable, "{}", "keeps_failing"),
        (Fault::Unavailable, &alone.replace("consumers: 1", "consumers: 2"), "keeps_failing"),
    ] {
        let rig = Rig::new(queue, "{}", move |request| {
            accept_if(!request.spans().any(|span| is_bad(span.trace_id().number())), fault)
        });
        cases(420, 1, 10).for_each(|shipment| rig.dispatcher.ship(shipment));
        for id in 421..450 {
            rig.deliver([of_cases([sized_case(id, 1, 10)])]).await;
        }
        let counts = ["spans_exported", reason].map(|name| metric(&rig.shared, name));
        assert_eq!(counts, [441, 8], "{fault:?} with {queue}");
        assert_eq!(rig.dispatcher.memory().used(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn bad_luck_is_not_blamed_on_the_data() {
    for fault in [Fault::Denied, Fault::Unavailable, Fault::Throttled] {
        let rng = Mutex::new(fastrand::Rng::with_seed(1));
        let queue = "batch: {max_size: 2000, sizer: bytes}";
        let retry = "{max_interval: 1s, randomization_factor: 0}";
        let rig = Rig::new(queue, retry, move |_| accept_if(rng.lock().bool(), fault));
        rig.deliver(cases(2000, 1, 500)).await;
        assert_eq!(metric(&rig.shared, "spans_exported"), 2000, "{fault:?}");
        assert!(metric(&rig.shared, "export_retries") > 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_others_crowd_out_of_a_rate_limit_is_not_blamed() {
    for fault in [Fault::Throttled, Fault::Unavailable] {
        let (start, window) = (Time::now(), Mutex::new((0, 0)));
        let rig = Rig::new("batch: {max_size: 1, sizer: bytes}", "{}", move |_| {
            let (minute, mut window) = ((Time::now() - start).as_secs() / 60, window.lock());
            *window = (minute, if window.0 == minute { window.1 + 1 } else { 1 });
            accept_if(window.1 <= 100, fault)
        });
        rig.deliver(cases(4000, 1, 10)).await;
        assert_eq!(metric(&rig.shared, "spans_exported"), 4000, "{fault:?}");
        assert!(metric(&rig.shared, "export_retries") > 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_item_outwaits_a_rate_limit_that_lets_small_ones_pass() {
    for (limited_for, want) in [(HOUR / 15, [121, 0]), (HOUR * 2, [120, 1])] {
        let lifted = Time::now() + limited_for;
        let rig = Rig::new("{}", "randomization_factor: 0", move |request| {
            accept_if(request.body().len() < 5000 || Time::now() > lifted, Fault::Throttled)
        });
        for id in 1..=121 {
            rig.dispatcher.ship(of_cases([sized_case(id, 1, if id == 1 { 9000 } else { 10 })]));
            sleep(Duration::from_secs(2)).await;
        }
        rig.deliver([]).await;
        assert_eq!(["spans_exported", "keeps_failing"].map(|it| metric(&rig.shared, it)), want);
    }
}

#[tokio::test(start_paused = true)]
async fn a_destination_that_refuses_everything_gets_few_more_requests() {
    let requests = Arc::new(Mutex::new(0));
    let seen = Arc::clone(&requests);
    let rig = Rig::new("{}", "{}", move |_| {
        *seen.lock() += 1;
        accept_if(false, Fault::Rejected)
    });
    rig.deliver(cases(1000, 1, 10)).await;
    assert_eq!(metric(&rig.shared, "refused"), 1000);
    assert!(*requests.lock() < 60);
}

#[tokio::test(start_paused = true)]
async fn batches_grow_back_after_a_refusal_for_size() {
    let lifted = Time::now() + HOUR / 2;
    let rig = Rig::new("{}", "{}", move |request| {
        accept_if(request.body().len() < 40_000 || Time::now() > lifted, Fault::Unsupported)
    });
    assert_eq!(rig.deliver(cases(8, 1, 20_000)).await, [1; 8]);
    assert_eq!(rig.deliver(cases(8, 1, 20_000)).await[8..], [8]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_signal_holds_up_no_other() {
    let script =
        |request: &Request| accept_if(request.signal() != Signal::Logs, Fault::Unavailable);
    let rig = Rig::new("num_consumers: 1", "{}", script);
    let mixed =
        |id| Shipment { cases: vec![sized_case(id, 2, 10)], ..passthrough(Signal::Logs, &["a"]) };
    rig.deliver([mixed(1)]).await;
    assert_eq!(rig.deliver([mixed(2)]).await, [2, 2]);
    assert_eq!(metric(&rig.shared, "_dropped"), 0);
}

#[tokio::test(start_paused = true)]
async fn bad_data_costs_nothing_that_came_beside_it() {
    let rig = Rig::new("{}", "{}", |request| {
        let is_bad = request.spans().any(|span| span.has_malformed_id())
            || request.log_records().any(|(_, log)| log.attributes().str("text") == Some("bad"));
        accept_if(!is_bad, Fault::Rejected)
    });
    let unscored = [span(2, 9), span(3, 9).field(2, Payload::Bytes(b"short")), span(4, 9)];
    let unscored = unscored.map(SpanBuilder::build).into();
    let logs = ["fine", "bad", "fine"].map(|text| passthrough(Signal::Logs, &[text]));
    rig.deliver(
        [Shipment { unscored, ..of_cases([sized_case(7, 2, 10)]) }].into_iter().chain(logs),
    )
    .await;
    let names = ["spans_exported", "spans_dropped", "log_records_exported", "log_records_dropped"];
    assert_eq!(names.map(|name| metric(&rig.shared, name)), [4, 1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_malformed_link_costs_only_its_span() {
    let rig = Rig::new("{}", "{}", |request| {
        accept_if(request.spans().all(|span| span.name() != "bad"), Fault::Rejected)
    });
    let link_to_short_trace_id = Payload::Bytes(b"\x0a\x02ab");
    let spans = [span(1, 0), span(2, 1).name("bad").field(13, link_to_short_trace_id), span(3, 1)];
    assert_eq!(rig.deliver([of_cases([case(spans, []), sized_case(7, 2, 10)])]).await, [4]);
    assert_eq!(metric(&rig.shared, "refused"), 1);
}
