//! Replay of a full journal: evalcol is filled with its sink down, killed, and started again.
//!
//! Invariant: it is an error if an acknowledged span is lost, or evalcol refused before it was full.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::Options;
use crate::common::Result;
use crate::common::workload::{Stream, Workload};
use crate::sender::Sender;
use crate::sink::Sink;
use crate::subject::Subject;
use crate::usage::{self, MIB};

/// This is more than the default journal holds.
const TRACES: usize = 100_000;
/// evalcol must accept at least this much before it refuses a request.
const FULL_MIB: f64 = 700.0;

/// Measures the replay, and describes its cost in a sentence.
pub async fn run(options: &Options) -> Result<String> {
    let (workload, protocol) = (Workload::Agent, options.protocol);
    let pace = f64::from(options.pace.unwrap_or(workload.pace()));
    let mut stream = Stream::new(workload, options.shape, TRACES);
    let sink = Sink::start(&stream, protocol).await?;
    sink.set_down(true);
    let mut process =
        options.programs.start(Subject::Evalcol, workload, protocol, sink.address).await?;

    let sender = Sender::new(process.address, protocol)?;
    let (start, mut spans, mut mib) = (Instant::now(), 0, 0.0);
    for request in stream.requests() {
        sleep_until(start + Duration::from_secs_f64(spans as f64 / pace)).await;
        let (count, bytes) = (request.spans, request.body.len());
        match sender.send(request).await {
            Ok(()) => (spans, mib) = (spans + count, mib + bytes as f64 / MIB),
            Err(error) if mib < FULL_MIB => return Err(format!("at {mib:.0} MiB, {error}").into()),
            Err(_) => break,
        }
    }

    process.kill()?;
    sink.set_down(false);
    let start = Instant::now();
    process.start_again().await?;
    let listening = start.elapsed();
    let delivered = sink.drain(spans, 0).await.spans;
    if delivered < spans {
        return Err(format!("of {spans} spans {delivered} came\n{}", process.log()?).into());
    }
    let cpu = usage::cpu(process.id())?;
    Ok(format!(
        "After a kill with a full journal ({spans} spans, {mib:.0} MiB), evalcol has its port open in \
         {listening:.2?} and has delivered it all in {:.2?}: {:.2} µs of CPU a span, peak {:.0} MiB.",
        start.elapsed(),
        (cpu.user + cpu.system) * 1e6 / spans as f64,
        usage::peak_mib(process.id())?,
    ))
}
