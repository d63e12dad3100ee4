//! Configures and starts the programs that are measured.
//!
//! Invariant: a subject listens and sends on loopback only, and leaves no process or file behind.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};

use crate::Result;
use crate::mock_judge::MockJudge;
use crate::protocol::{Protocol, Transport};
use crate::workload::Workload;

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
    /// The Collector with a tail sampler that waits 1 s and keeps everything.
    TailSampling,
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
    /// A config to merge over evalcol's; may be repeated.
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The Collector binary [default: the one from tests/peers/install].
    #[arg(long, value_name = "PATH")]
    collector: Option<PathBuf>,
    /// The Collector's `send_batch_size` [default: its best for the workload].
    #[arg(long, value_name = "SPANS")]
    batch_size: Option<u32>,
    /// Compare nothing: check that evalcol stays within this memory limit through an outage of
    /// `--seconds`, and as long again after it.
    #[arg(long, value_name = "MIB")]
    pub outage: Option<u32>,
}

impl Programs {
    fn collector(&self) -> Result<PathBuf> {
        if let Some(path) = &self.collector {
            return Ok(path.clone());
        }
        let variable = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        variable("EVALCOL_PEERS")
            .or_else(|| Some(cache?.join("evalcol-peers")))
            .map(|peers| peers.join("bin/otelcol"))
            .filter(|path| path.exists())
            .ok_or_else(|| "no Collector is installed: run tests/peers/install".into())
    }

    fn command(&self, subject: Subject, config: &Path) -> Result<Command> {
        if !subject.is_evalcol() {
            let mut command = Command::new(self.collector()?);
            command.arg("--config").arg(config);
            return Ok(command);
        }
        let mut command = Command::new(&self.evalcol);
        command.arg("run").arg("--config").arg(config);
        for file in std::iter::once(&self.evaluators).chain(&self.config) {
            command.arg("--config").arg(file);
        }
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

    /// The subjects' configs share their receiver and exporter, word for word.
    fn settings(
        &self,
        subject: Subject,
        workload: Workload,
        protocol: Protocol,
        receiver: SocketAddr,
        sink: SocketAddr,
    ) -> Value {
        let (exporter, mut export) = match protocol.transport {
            Transport::Http => ("otlp_http", json!({"endpoint": format!("http://{sink}")})),
            Transport::Grpc => ("otlp_grpc", json!({"endpoint": sink, "tls": {"insecure": true}})),
        };
        export["compression"] = protocol.export_compression.to_string().into();
        let protocols = json!({protocol.transport.to_string(): {"endpoint": receiver}});
        let mut config = json!({"receivers": {"otlp": {"protocols": protocols}}, "exporters": {exporter: export}});

        let processors: &[&str] = match subject {
            Subject::Evalcol | Subject::Judged => {
                config["assembler"] = json!({"quiet": "1s"});
                config["exporters"]["prometheus"] = json!({"endpoint": "127.0.0.1:0"});
                if let Some(mib) = self.outage {
                    config["limits"] = json!({"memory_mib": mib});
                }
                return config;
            }
            Subject::Collector => &["batch"],
            Subject::TailSampling => &["tail_sampling", "batch"],
        };
        config["processors"] = json!({
            "batch": {"send_batch_size": self.batch_size.unwrap_or(workload.best_batch_size())},
            "tail_sampling": {
                "decision_wait": "1s",
                "policies": [{"name": "all", "type": "always_sample"}],
            },
        });
        config["service"] = json!({
            "telemetry": {"metrics": {"level": "none"}, "logs": {"level": "warn"}},
            "pipelines": {
                "traces": {"receivers": ["otlp"], "processors": processors, "exporters": [exporter]},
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
        // Bound but not listening: the subject can take the port, and nobody else is given it.
        let reservation = TcpSocket::new_v4()?;
        reservation.set_reuseaddr(true)?;
        reservation.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = reservation.local_addr()?;

        let directory = tempfile::tempdir()?;
        let config = directory.path().join("config.yaml");
        let settings = self.settings(subject, workload, protocol, address, sink);
        fs::write(&config, format!("{settings:#}"))?;
        let log = File::create(directory.path().join("log"))?;
        let mut command = self.command(subject, &config)?;
        let judge = if subject == Subject::Judged { Some(MockJudge::start().await?) } else { None };
        if let Some(judge) = &judge {
            let path = directory.path().join("judge.yaml");
            fs::write(&path, self.with_judge(judge)?.to_string())?;
            command.arg("--config").arg(path);
        }
        let child = command
            .env("XDG_STATE_HOME", directory.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .map_err(|error| format!("{}: {error}", command.get_program().display()))?;
        let mut process = Process { address, judge, child, directory };

        let deadline = Instant::now() + START_TIMEOUT;
        while TcpStream::connect(address).await.is_err() {
            if process.child.try_wait()?.is_some() || Instant::now() > deadline {
                return Err(format!("{subject} did not start:\n{}", process.log()?).into());
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(process)
    }
}

/// A running subject, killed when dropped.
pub struct Process {
    pub address: SocketAddr,
    pub judge: Option<MockJudge>,
    child: Child,
    directory: TempDir,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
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

    /// All that it has printed.
    pub fn log(&self) -> io::Result<String> {
        fs::read_to_string(self.directory.path().join("log"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
