//! Measures reading a topic that a Collector filled beforehand, keyed by trace id.
//!
//! Invariant: it is an error if a span is lost or repeated, or if evalcol left a root unscored.

use std::fs::File;
use std::net::SocketAddr;
use std::process::{Child, Command};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until};

use crate::common::workload::Stream;
use crate::common::{Result, peer, quantile, yes_or_no};
use crate::sender::Sender;
use crate::sink::Sink;
use crate::subject::{Subject, reserve_port};
use crate::{Options, usage};

const SUBJECTS: [Subject; 2] = [Subject::Evalcol, Subject::Collector];

/// Prints a row for each workload.
pub async fn run(options: &Options) -> Result<()> {
    let broker = Broker::start().await?;
    println!(
        "| Workload | Spans | CPU µs/span | Peak MiB | Collector's CPU | Its MiB | Ratio | Met |\n\
         |---|--:|--:|--:|--:|--:|--:|---|"
    );
    for &workload in &options.workload {
        let pace = options.pace.unwrap_or(workload.pace());
        let traces = options.seconds as usize * pace as usize / options.shape.spans_per_trace();
        let mut stream = Stream::new(workload, options.shape, traces);
        fill(options, &broker, &mut stream, pace).await?;
        let mut rounds = SUBJECTS.map(|_| Vec::new());
        for number in 1..=options.rounds {
            for (subject, rounds) in SUBJECTS.into_iter().zip(&mut rounds) {
                let group = format!("{workload}-{subject}-{number}");
                let [cpu, mib] = read(options, &broker, &stream, subject, &group).await?;
                eprintln!("  round {number}, {subject}: {cpu:.2} µs a span");
                rounds.push([cpu, mib]);
            }
        }
        let [[cpu, mib], [its_cpu, its_mib]] =
            rounds.map(|all| [0, 1].map(|figure| quantile(all.iter().map(|it| it[figure]), 0.5)));
        println!(
            "| `{workload}` | {} | {cpu:.2} | {mib:.0} | {its_cpu:.2} | {its_mib:.0} | {:.2} | {} |",
            stream.spans(),
            cpu / its_cpu,
            yes_or_no(cpu < its_cpu),
        );
    }
    Ok(())
}

async fn fill(options: &Options, broker: &Broker, stream: &mut Stream, pace: u32) -> Result<()> {
    let (workload, protocol) = (stream.workload, options.protocol);
    let into_kafka = |config: &mut Value, _| {
        config["exporters"] = json!({"kafka": {
            "brokers": [broker.address],
            "traces": {"topic": workload.to_string()},
            "partition_traces_by_id": true,
            "sending_queue": {"enabled": false},
        }});
        config["service"]["pipelines"] =
            json!({"traces": {"receivers": ["otlp"], "exporters": ["kafka"]}});
    };
    let programs = &options.programs;
    let collector =
        programs.start_with(Subject::Collector, workload, protocol, broker.address, into_kafka);
    let (collector, mut start, mut sent) = (collector.await?, None, 0);
    let sender = Sender::new(collector.address, protocol)?;
    for request in stream.requests() {
        sent += request.spans;
        sender.send(request).await?;
        // The first request waits for the topic to be made.
        let start = *start.get_or_insert_with(Instant::now);
        sleep_until(start + Duration::from_secs_f64(sent as f64 / f64::from(pace))).await;
    }
    eprintln!(
        "{workload}: {sent} spans written in {:.1?}",
        start.unwrap_or(Instant::now()).elapsed()
    );
    Ok(())
}

/// Runs `subject` until the sink has every span. Returns its CPU time for each span and its peak memory.
async fn read(
    options: &Options,
    broker: &Broker,
    stream: &Stream,
    subject: Subject,
    group: &str,
) -> Result<[f64; 2]> {
    let (workload, sink) = (stream.workload, Sink::start(stream, options.protocol).await?);
    let from_kafka = |config: &mut Value, address: SocketAddr| {
        let kafka = json!({
            "brokers": [broker.address],
            "group_id": group,
            "initial_offset": "earliest",
            "traces": {"topics": [workload.to_string()]},
        });
        if subject.is_evalcol() {
            config["receivers"] = json!({"kafka": kafka});
            config["exporters"]["prometheus"]["endpoint"] = json!(address);
        } else {
            config["receivers"]["kafka"] = kafka;
            config["service"]["pipelines"]["traces"]["receivers"] = json!(["kafka"]);
            // Otherwise the Collector would read faster than it can send, and drop the difference.
            let exporter = format!("otlp_{}", options.protocol.transport);
            config["exporters"][exporter]["sending_queue"] = json!({"block_on_overflow": true});
        }
    };
    let process =
        options.programs.start_with(subject, workload, options.protocol, sink.address, from_kafka);
    let process = process.await?;
    let counts = sink.drain(stream.spans(), 0).await;
    let (cpu, peak) = (usage::cpu(process.id())?, usage::peak_mib(process.id())?);
    if let Err(error) = counts.check(stream, subject) {
        return Err(format!("{subject}: {error}\n{}", process.log()?).into());
    }
    Ok([(cpu.user + cpu.system) * 1e6 / stream.spans() as f64, peak])
}

/// A Kafka broker, killed when dropped.
struct Broker {
    address: SocketAddr,
    child: Child,
    _directory: TempDir,
}

impl Broker {
    async fn start() -> Result<Self> {
        let (directory, ports) = (tempfile::tempdir()?, [reserve_port()?, reserve_port()?]);
        let (address, log) = (ports[0].local_addr()?, directory.path().join("log"));
        let child = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/peers/kafka/broker"))
            .arg(peer("kafka")?)
            .args([address.to_string(), ports[1].local_addr()?.to_string()])
            .current_dir(&directory)
            .stdout(File::create(&log)?)
            .stderr(File::options().append(true).open(&log)?)
            .spawn()?;
        let mut broker = Self { address, child, _directory: directory };
        while TcpStream::connect(address).await.is_err() {
            if broker.child.try_wait()?.is_some() {
                let log = std::fs::read_to_string(log)?;
                return Err(format!("the broker did not start:\n{log}").into());
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(broker)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
