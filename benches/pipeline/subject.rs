//! Configures and starts the programs that are measured.
//!
//! Invariant: a subject listens and sends on loopback only, and leaves no process or file behind.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};

use crate::common::workload::Workload;
use crate::common::{Result, evaluators, peer};
use crate::mock_judge::MockJudge;
use crate::protocol::{self, Compression, Protocol, Transport};

const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Subject {
    /// evalcol, scoring every trace.
    Evalcol,
    /// evalcol with a judge too, which samples 1% of the traces and has no budget.
    Judged,
    /// The OpenTelemetry Collector, only forwarding.
    Collector,
    /// The Collector with a tail sampler that waits as long as evalcol and keeps everything.
    TailSampling,
    /// Rotel, only forwarding.
    Rotel,
}

impl Subject {
    pub fn is_evalcol(self) -> bool {
        matches!(self, Self::Evalcol | Self::Judged)
    }
}

/// Where the programs are, and what is added to their configs.
#[derive(clap::Args)]
pub struct Programs {
    /// The evalcol binary.
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_evalcol"))]
    evalcol: PathBuf,
    /// The evaluators that evalcol runs.
    #[arg(long, value_name = "FILE")]
    #[arg(default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/evaluators.yaml"))]
    evaluators: PathBuf,
    /// Run this many generated evaluators instead.
    #[arg(long, value_name = "COUNT")]
    many_evaluators: Option<usize>,
    /// evalcol's `quiet`, and the tail sampler's `decision_wait`.
    #[arg(long, value_name = "SECONDS", default_value_t = 1)]
    pub quiet: u32,
    /// A config to merge over evalcol's; may be repeated.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The Collector binary [default: the one from tests/peers/install].
    #[arg(long, value_name = "PATH")]
    collector: Option<PathBuf>,
    /// The batch size of the Collector or Rotel [default: its best for the workload].
    #[arg(long, value_name = "SPANS")]
    batch_size: Option<u32>,
    /// Compare nothing: check that evalcol stays within this memory limit through an outage of
    /// `--seconds`, and as long again after it.
    #[arg(long, value_name = "MIB")]
    pub outage: Option<u32>,
}

impl Programs {
    fn collector(&self, settings: &Value, directory: &Path) -> Result<Command> {
        let program = self.collector.clone().map_or_else(|| peer("bin/otelcol"), Ok)?;
        let mut command = Command::new(program);
        command.arg("--config").arg(save(settings, directory, "config.yaml")?);
        Ok(command)
    }

    fn evalcol(
        &self,
        settings: &Value,
        judge: Option<&MockJudge>,
        directory: &Path,
    ) -> Result<Command> {
        let mut files = vec![save(settings, directory, "config.yaml")?, self.evaluators.clone()];
        files.extend(self.config.iter().cloned());
        if let Some(count) = self.many_evaluators {
            files.push(save(&evaluators::config(count), directory, "evaluators.yaml")?);
        }
        if let Some(judge) = judge {
            files.push(save(&self.with_judge(judge)?, directory, "judge.yaml")?);
        }
        let mut command = Command::new(&self.evalcol);
        command.arg("run");
        for file in files {
            command.arg("--config").arg(file);
        }
        Ok(command)
    }

    /// An empty environment keeps Rotel's own telemetry off. No batch size was cheaper than its default.
    fn rotel(&self, protocol: Protocol, receiver: SocketAddr, sink: SocketAddr) -> Result<Command> {
        if protocol.export_compression != Compression::Gzip || protocol.tls {
            return Err(
                "Rotel always sends gzip and takes no TLS: use --export-compression gzip".into()
            );
        }
        let transport = protocol.transport;
        let unused = if transport == Transport::Http { Transport::Grpc } else { Transport::Http };
        let mut command = Command::new(peer("rotel/rotel/rotel-agent")?);
        command.env_clear().args([
            "start".to_owned(),
            format!("--otlp-{transport}-endpoint={receiver}"),
            format!("--otlp-{unused}-endpoint=127.0.0.1:0"),
            format!("--otlp-exporter-endpoint=http://{sink}"),
            format!("--otlp-exporter-protocol={transport}"),
        ]);
        command.args(self.batch_size.map(|spans| format!("--batch-max-size={spans}")));
        Ok(command)
    }

    /// What to merge over evalcol's config to add a judge. Lists are replaced, so it repeats the evaluators.
    fn with_judge(&self, judge: &MockJudge) -> Result<Value> {
        let mut config: Value =
            evalcol::config::load(std::slice::from_ref(&self.evaluators))?.deserialize()?;
        let rubric = "The answer addresses the question.";
        let entry = json!({"LLMJudge": {"rubric": rubric, "include_input": true, "sample": 0.01}});
        config["evaluators"].as_array_mut().ok_or("--evaluators lists no evaluators")?.push(entry);
        config["judge"] = judge.config();
        Ok(config)
    }

    /// The configs of evalcol and the Collector share their receiver and exporter, word for word.
    fn settings(
        &self,
        subject: Subject,
        workload: Workload,
        protocol: Protocol,
        receiver: SocketAddr,
        sink: SocketAddr,
    ) -> Value {
        let exporter = format!("otlp_{}", protocol.transport);
        let mut receive = json!({"endpoint": receiver});
        let mut export = json!({
            "endpoint": format!("{}://{sink}", protocol.scheme()),
            "compression": protocol.export_compression.to_string(),
            "tls": {"insecure": true},
        });
        if protocol.tls {
            (receive["tls"], export["tls"]) = (protocol::server_tls(), protocol::client_tls());
        }
        let protocols = json!({protocol.transport.to_string(): receive});
        let mut config = json!({"receivers": {"otlp": {"protocols": protocols}}, "exporters": {&exporter: export}});
        let quiet = format!("{}s", self.quiet);

        let processors: &[&str] = match subject {
            Subject::Evalcol | Subject::Judged => {
                config["assembler"] = json!({"quiet": quiet});
                config["exporters"]["prometheus"] = json!({"endpoint": "127.0.0.1:0"});
                if let Some(mib) = self.outage {
                    config["limits"] = json!({"memory_mib": mib});
                }
                return config;
            }
            Subject::Collector | Subject::Rotel => &["batch"],
            Subject::TailSampling => &["tail_sampling", "batch"],
        };
        config["processors"] = json!({
            "batch": {"send_batch_size": self.batch_size.unwrap_or(workload.best_batch_size())},
            "tail_sampling": {
                "decision_wait": quiet,
                "policies": [{"name": "all", "type": "always_sample"}],
            },
        });
        config["service"] = json!({
            "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "warn"}},
            "pipelines": {
                "traces": {"receivers": ["otlp"], "processors": processors, "exporters": [exporter]},
                "logs": {"receivers": ["otlp"], "processors": ["batch"], "exporters": [exporter]},
            },
        });
        config
    }

    /// Starts `subject`, exporting to `sink`, and waits until it listens.
    pub async fn start(
        &self,
        subject: Subject,
        workload: Workload,
        protocol: Protocol,
        sink: SocketAddr,
    ) -> Result<Process> {
        self.start_with(subject, workload, protocol, sink, |_, _| {}).await
    }

    /// Like [`Self::start`], but `change` edits the config first. The subject must still listen at
    /// the address that `change` is given.
    pub async fn start_with(
        &self,
        subject: Subject,
        workload: Workload,
        protocol: Protocol,
        sink: SocketAddr,
        change: impl FnOnce(&mut Value, SocketAddr),
    ) -> Result<Process> {
        let reservation = reserve_port()?;
        let address = reservation.local_addr()?;

        let directory = tempfile::tempdir()?;
        let mut settings = self.settings(subject, workload, protocol, address, sink);
        change(&mut settings, address);
        let judge = if subject == Subject::Judged { Some(MockJudge::start().await?) } else { None };
        let mut command = match subject {
            Subject::Evalcol | Subject::Judged => {
                self.evalcol(&settings, judge.as_ref(), directory.path())?
            }
            Subject::Collector | Subject::TailSampling => {
                self.collector(&settings, directory.path())?
            }
            Subject::Rotel => self.rotel(protocol, address, sink)?,
        };
        let log = File::create(directory.path().join("log"))?;
        let child = command
            .env("XDG_STATE_HOME", directory.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|error| format!("{}: {error}", command.get_program().display()))?;
        let mut process = Process { address, judge, command, child, directory };
        process.wait_until_listening().await?;
        Ok(process)
    }
}

/// Binds a free port without listening, so that a subject can take it and no other program is given it.
pub fn reserve_port() -> io::Result<TcpSocket> {
    let reservation = TcpSocket::new_v4()?;
    reservation.set_reuseaddr(true)?;
    reservation.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    Ok(reservation)
}

fn save(config: &Value, directory: &Path, name: &str) -> io::Result<PathBuf> {
    let path = directory.join(name);
    fs::write(&path, format!("{config:#}")).map(|()| path)
}

/// A running subject, killed when dropped.
pub struct Process {
    pub address: SocketAddr,
    pub judge: Option<MockJudge>,
    command: Command,
    child: Child,
    directory: TempDir,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    async fn wait_until_listening(&mut self) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while TcpStream::connect(self.address).await.is_err() {
            if self.child.try_wait()?.is_some() || Instant::now() > deadline {
                let program = self.command.get_program().display();
                return Err(format!("{program} did not start:\n{}", self.log()?).into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub async fn stop(&mut self) -> Result<()> {
        Command::new("/bin/sh").args(["-c", &format!("kill {}", self.id())]).status()?;
        loop {
            match self.child.try_wait()? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(format!("it stopped with {status}").into()),
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    pub fn kill(&mut self) -> io::Result<()> {
        self.child.kill()?;
        self.child.wait().map(drop)
    }

    /// Starts it again on the same state, and waits until it listens.
    pub async fn start_again(&mut self) -> Result<()> {
        self.child = self.command.spawn()?;
        self.wait_until_listening().await
    }

    /// All that it has printed.
    pub fn log(&self) -> io::Result<String> {
        fs::read_to_string(self.directory.path().join("log"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
