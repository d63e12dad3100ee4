//! The memory check: evalcol under load with its sink down and the worst traffic beside it.
//!
//! Invariant: it is an error if the limit is passed, a span is lost, or evalcol does not recover by itself.

use std::io::{self, Read};
use std::time::Duration;

use bytes::Bytes;
use evalcol::otlp::Signal;
use fastrand::Rng;
use flate2::read::GzEncoder;
use opentelemetry_proto::tonic::trace::v1::{Span, TracesData};
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::common::Result;
use crate::common::spans::text;
use crate::common::workload::{self, Request, Stream, Workload};
use crate::protocol::{Compression, Protocol, Transport};
use crate::sender::Sender;
use crate::sink::Sink;
use crate::subject::{Process, Subject};
use crate::{Options, usage};

const IDLE_CONNECTIONS: usize = 1000;
const LARGE_SPAN_BYTES: usize = 10_000_000;
const BOMB_MIB: usize = 1024;
/// Each of these traces is one span whose root never comes.
const ROOTLESS_PER_SECOND: usize = 5000;
const REQUESTS_IN_FLIGHT: usize = 16;
/// Shorter than `max_wait`, so a trace that arrives within it was complete.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(240);

/// Counts the spans that were acknowledged and refused. A refused request is not retried, which
/// leaves gaps in more traces.
#[derive(Default)]
struct Responses {
    in_flight: JoinSet<(usize, bool)>,
    acknowledged: usize,
    refused: usize,
}

impl Responses {
    async fn send(&mut self, sender: &Sender, request: Request) -> Result<()> {
        self.wait_until_at_most(REQUESTS_IN_FLIGHT - 1).await?;
        let (sender, spans) = (sender.clone(), request.spans);
        self.in_flight.spawn(async move { (spans, sender.send(request).await.is_ok()) });
        Ok(())
    }

    async fn wait_until_at_most(&mut self, requests: usize) -> Result<()> {
        while self.in_flight.len() > requests
            && let Some(answer) = self.in_flight.join_next().await
        {
            let (spans, is_accepted) = answer?;
            *(if is_accepted { &mut self.acknowledged } else { &mut self.refused }) += spans;
        }
        Ok(())
    }
}

pub async fn run(options: &Options, workload: Workload, limit_mib: u32) -> Result<()> {
    let pace = options.pace.unwrap_or(workload.pace()) as usize;
    let traces = (2 * options.seconds as usize * pace).div_ceil(options.shape.spans_per_trace());
    // The last trace has a request to itself, and shows the recovery.
    let traces = traces.next_multiple_of(options.shape.traces_per_cycle()) + 1;
    let mut stream = Stream::new(workload, options.shape, traces);
    let sink = Sink::start(&stream, options.protocol).await?;
    let mut process =
        options.programs.start(Subject::Evalcol, workload, options.protocol, sink.address).await?;
    let report = check(options.protocol, &mut process, &sink, &mut stream, pace, limit_mib).await;
    let report =
        report.map_err(|error| format!("{error}\n{}", process.log().unwrap_or_default()))?;
    println!("{workload}: {report}");
    Ok(())
}

async fn check(
    protocol: Protocol,
    process: &mut Process,
    sink: &Sink,
    stream: &mut Stream,
    pace: usize,
    limit_mib: u32,
) -> Result<String> {
    let _idle = idle_connections(process, protocol.transport).await?;
    let sender = Sender::new(process.address, protocol)?;
    let bomber =
        Sender::new(process.address, Protocol { compression: Compression::Gzip, ..protocol })?;
    let mut member = Vec::new();
    GzEncoder::new(io::repeat(0).take(1 << 20), flate2::Compression::best())
        .read_to_end(&mut member)?;
    let bomb = Bytes::from(member.repeat(BOMB_MIB));
    let (spans, mut rng) = (stream.spans() - stream.shape.spans_per_trace(), Rng::with_seed(1));
    let (mut responses, mut bombs, mut requests) =
        (Responses::default(), JoinSet::new(), stream.requests());
    let (start, mut sent, mut peak_in_outage) = (Instant::now(), 0, None);
    sink.set_down(true);
    while sent < spans
        && let Some(request) = requests.next()
    {
        sleep_until(start + Duration::from_secs_f64(sent as f64 / pace as f64)).await;
        if sent >= spans / 2 && peak_in_outage.is_none() {
            peak_in_outage = Some(usage::peak_mib(process.id())?);
            sink.set_down(false);
        }
        if sent % pace < request.spans {
            responses.send(&sender, rootless_request(&mut rng, ROOTLESS_PER_SECOND, 300)).await?;
            responses.send(&sender, rootless_request(&mut rng, 1, LARGE_SPAN_BYTES)).await?;
            let (bomber, bomb) = (bomber.clone(), bomb.clone());
            bombs.spawn(async move { bomber.send_compressed(Signal::Traces, bomb).await });
        }
        sent += request.spans;
        responses.send(&sender, request).await?;
    }
    responses.wait_until_at_most(0).await?;
    let (ended, offered) = (Instant::now(), sent as f64 / start.elapsed().as_secs_f64());
    if bombs.join_all().await.iter().any(Result::is_ok) {
        return Err("a gzip bomb was accepted".into());
    }

    let (last, mut is_accepted) = (requests.next().ok_or("the stream is short")?, false);
    while !sink.counts().is_last_trace_scored {
        if ended.elapsed() > RECOVERY_TIMEOUT {
            return Err("evalcol did not recover".into());
        }
        is_accepted = is_accepted || sender.send(last.clone()).await.is_ok();
        sleep(Duration::from_millis(200)).await;
    }
    let (recovery, peak) = (ended.elapsed(), usage::peak_mib(process.id())?);
    process.stop().await?;
    let (counts, acknowledged) = (sink.counts(), responses.acknowledged + last.spans);
    let report = format!(
        "peak {peak:.1} MiB of {limit_mib} ({:.1} by the end of the outage); {offered:.0} spans offered a second; \
         {acknowledged} acknowledged, {} delivered, {} refused; scoring again {recovery:.0?} after the load",
        peak_in_outage.unwrap_or_default(),
        counts.spans + counts.extra,
        responses.refused,
    );
    let has_passed = peak <= f64::from(limit_mib) && counts.spans + counts.extra == acknowledged;
    if has_passed { Ok(report) } else { Err(report.into()) }
}

/// Opens connections that each make one request, so that evalcol keeps their buffers.
async fn idle_connections(process: &Process, transport: Transport) -> Result<Vec<TcpStream>> {
    rlimit::increase_nofile_limit(4 * IDLE_CONNECTIONS as u64)?;
    let greeting: &[u8] = match transport {
        Transport::Http => {
            b"POST /v1/traces HTTP/1.1\r\ncontent-type: application/x-protobuf\r\n\r\n"
        }
        Transport::Grpc => b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
    };
    let mut connections = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        let mut connection = TcpStream::connect(process.address).await?;
        connection.write_all(greeting).await?;
        connections.push(connection);
    }
    Ok(connections)
}

/// A request with spans of `count` traces whose roots never come.
fn rootless_request(rng: &mut Rng, count: usize, bytes: usize) -> Request {
    let span = |_| Span {
        trace_id: rng.u128(1..).to_be_bytes().into(),
        span_id: vec![2; 8],
        parent_span_id: vec![1; 8],
        attributes: vec![text("input.value", "x".repeat(bytes))],
        ..Span::default()
    };
    let resource_spans = vec![workload::resource_spans("stranger", (0..count).map(span).collect())];
    Request::new(Signal::Traces, TracesData { resource_spans }.encode_to_vec().into())
}
