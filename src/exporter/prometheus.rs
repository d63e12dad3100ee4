//! The `prometheus` exporter: metrics and health.

use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, Destination, Exporter};
use crate::listener::Endpoint;
use crate::redact::Redaction;
use crate::telemetry::Telemetry;
use crate::tls::ServerTls;

/// Serves evalcol's metrics at `/metrics`, and its health at `/healthz` and `/readyz`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Prometheus {
    /// Where to listen.
    #[serde(default = "default_endpoint")]
    endpoint: Endpoint,
    /// Serve TLS.
    tls: Option<ServerTls>,
}

fn default_endpoint() -> Endpoint {
    Endpoint::localhost(9464)
}

type Probe = dyn Fn() -> Result<(), String> + Send + Sync;

/// What `/readyz` asks. Until it is given a probe, the answer is that evalcol is starting.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<Option<Box<Probe>>>>);

impl Readiness {
    /// From now on, `probe` says whether senders would be accepted, or why not.
    pub fn follow(&self, probe: impl Fn() -> Result<(), String> + Send + Sync + 'static) {
        *self.0.lock() = Some(Box::new(probe));
    }

    fn answer(&self) -> (StatusCode, String) {
        match self.0.lock().as_ref().map_or(Err("evalcol is starting".into()), |probe| probe()) {
            Ok(()) => (StatusCode::OK, "ready\n".into()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
        }
    }
}

impl Exporter for Prometheus {
    fn check(&self) -> Result<(), String> {
        self.tls
            .iter()
            .try_for_each(|tls| tls.acceptor().map(drop).map_err(|error| error.to_string()))
    }

    fn redaction(&self) -> Option<&Redaction> {
        None
    }

    fn destinations(&self) -> Vec<Destination> {
        let address = format!("whoever connects to {}", self.endpoint);
        let receives = "metrics, labelled with the names of services, scores and classes".into();
        vec![Destination { address, receives }]
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        let telemetry = Arc::clone(&context.shared.telemetry);
        let readiness = context.shared.readiness.clone();
        let metrics = move || async move { ([(CONTENT_TYPE, TEXT_FORMAT)], render(&telemetry)) };
        let router = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(move || async move { readiness.answer() }));
        context.serve(&self.endpoint, self.tls.as_ref(), router)
    }
}

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

fn render(telemetry: &Telemetry) -> String {
    let version = concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}");
    let mut text = telemetry.render();
    for (name, kind, help, labels, value) in [
        ("evalcol_build_info", "gauge", "Always 1.", version, Some(1.0)),
        ("process_cpu_seconds_total", "counter", "User and system CPU time.", "", cpu_seconds()),
        ("process_resident_memory_bytes", "gauge", "Resident memory.", "", resident_bytes()),
    ] {
        if let Some(value) = value {
            let _ = writeln!(
                text,
                "# HELP {name} {help}\n# TYPE {name} {kind}\n{name}{labels} {value}"
            );
        }
    }
    text
}

/// Fields 14 and 15 of proc_pid_stat(5), which follow a name that may hold spaces. Linux only.
fn cpu_seconds() -> Option<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(ticks.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<f64>>()? / TICKS_A_SECOND)
}

fn resident_bytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: f64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0)
}
