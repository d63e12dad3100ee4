//! One measurement: a fresh subject under a paced load, from its start until every span is out.
//!
//! Invariant: a round that lost, repeated or failed to score a span gives an error and no figures.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Options;
use crate::common::workload::Stream;
use crate::common::{Result, quantile};
use crate::sender::Sender;
use crate::sink::Sink;
use crate::subject::{Process, Subject};
use crate::usage::{self, Cpu, MIB};

const REQUESTS_IN_FLIGHT: usize = 8;
/// Long enough for a subject to finish starting before its idle memory is read.
const STARTUP_WAIT: Duration = Duration::from_millis(300);

/// What one round measured. Times are microseconds of CPU a span.
pub struct Figures {
    pub user: f64,
    pub system: f64,
    pub spans_per_second: f64,
    pub idle_mib: f64,
    pub peak_mib: f64,
    /// The peak size, as protobuf, of the spans that were acknowledged and had not yet reached the sink.
    pub held_mib: f64,
    pub exported_span_size: f64,
    pub scores_per_root: f64,
    /// The 99th percentile of the time from a trace's last request until the sink has it, less `quiet`.
    pub delay_millis: f64,
}

impl Figures {
    pub fn cpu(&self) -> f64 {
        self.user + self.system
    }
}

/// A moment during the load.
struct Snapshot {
    time: Instant,
    cpu: Cpu,
    acknowledged: usize,
}

/// The two ends of the steady state, and the most spans that were inside the subject at once.
struct Load {
    first: Snapshot,
    last: Snapshot,
    peak_held: usize,
    logs: usize,
    /// Each trace that was completed after the warm-up, and when its last request was sent.
    completed: Vec<(usize, Instant)>,
}

pub async fn run(
    options: &Options,
    subject: Subject,
    stream: &mut Stream,
    pace: u32,
) -> Result<Figures> {
    let sink = Sink::start(stream, options.protocol).await?;
    let process =
        options.programs.start(subject, stream.workload, options.protocol, sink.address).await?;
    match measure(options, subject, &process, &sink, stream, pace).await {
        Ok(figures) => Ok(figures),
        Err(error) => Err(format!("{subject}: {error}\n{}", process.log()?).into()),
    }
}

async fn measure(
    options: &Options,
    subject: Subject,
    process: &Process,
    sink: &Sink,
    stream: &mut Stream,
    pace: u32,
) -> Result<Figures> {
    sleep(STARTUP_WAIT).await;
    let idle_mib = usage::peak_mib(process.id())?;
    let Load { first, last, peak_held, logs, completed } =
        load(options, process, sink, stream, pace).await?;

    let sent = stream.spans();
    let counts = sink.drain(sent, logs).await;
    counts.check(stream, subject)?;
    if counts.logs != logs {
        return Err(format!("of {logs} log records {} came", counts.logs).into());
    }

    if let Some(judge) = &process.judge {
        // The stream repeats itself, so the cache answers a few.
        let (answered, refused) = judge.calls();
        eprintln!("  the judge answered {answered} calls for {} traces", stream.traces);
        if answered < stream.traces / 200 || refused > 0 {
            return Err(format!(
                "the judge was asked too little, or too much at once ({refused} refused)"
            )
            .into());
        }
    }

    let root_times = sink.root_times();
    let delays = completed.into_iter().filter_map(|(trace, sent)| {
        let wait = root_times[trace]? - sent.into_std();
        Some((wait.as_secs_f64() - f64::from(options.programs.quiet)) * 1e3)
    });
    let spans = (last.acknowledged - first.acknowledged) as f64;
    Ok(Figures {
        user: (last.cpu.user - first.cpu.user) * 1e6 / spans,
        system: (last.cpu.system - first.cpu.system) * 1e6 / spans,
        spans_per_second: spans / (last.time - first.time).as_secs_f64(),
        idle_mib,
        peak_mib: usage::peak_mib(process.id())?,
        held_mib: peak_held as f64 * stream.span_size() / MIB,
        exported_span_size: counts.bytes as f64 / sent as f64,
        scores_per_root: counts.scores as f64 / stream.traces as f64,
        delay_millis: quantile(delays, 0.99),
    })
}

async fn load(
    options: &Options,
    process: &Process,
    sink: &Sink,
    stream: &mut Stream,
    pace: u32,
) -> Result<Load> {
    let sender = Sender::new(process.address, options.protocol)?;
    let read = |acknowledged| -> Result<Snapshot> {
        Ok(Snapshot { time: Instant::now(), cpu: usage::cpu(process.id())?, acknowledged })
    };
    let warm_after = options.warmup as usize * pace as usize;
    let (mut sent, mut acknowledged, mut peak_held) = (0, 0, 0);
    let (mut first, mut logs, mut completed) = (None, 0, Vec::new());
    let mut in_flight = JoinSet::<Result<usize>>::new();
    let start = Instant::now();

    for request in stream.requests() {
        sleep_until(start + Duration::from_secs_f64(sent as f64 / f64::from(pace))).await;
        while let Some(done) = match in_flight.len() {
            REQUESTS_IN_FLIGHT => in_flight.join_next().await,
            _ => in_flight.try_join_next(),
        } {
            acknowledged += done??;
        }
        peak_held = peak_held.max(acknowledged.saturating_sub(sink.counts().spans));
        if first.is_none() && sent >= warm_after {
            first = Some(read(acknowledged)?);
        }
        if first.is_some() {
            let now = Instant::now();
            completed.extend(request.completes.iter().map(|&trace| (trace, now)));
        }
        let (sender, spans) = (sender.clone(), request.spans);
        (sent, logs) = (sent + spans, logs + request.logs);
        in_flight.spawn(async move { sender.send(request).await.map(|()| spans) });
    }
    while let Some(done) = in_flight.join_next().await {
        acknowledged += done??;
    }
    let first = first.ok_or("the load ended during the warm-up: raise --seconds")?;
    Ok(Load { first, last: read(acknowledged)?, peak_held, logs, completed })
}
