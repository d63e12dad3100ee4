//! The `prometheus` exporter: metrics and health.

use std::convert::Infallible;
use std::fmt::Write;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, Destination, Exporter};
use crate::model::case::Case;
use crate::model::trace::Trace;
use crate::net::listener::Endpoint;
use crate::net::tls::ServerTls;
use crate::redact::{Redaction, SECRETS_AND_CARDS};
use crate::report::Dimensions;
use crate::telemetry::{Breakdown, Readiness, Telemetry};

/// Serves evalcol's metrics at `/metrics`, and its health at `/healthz` and `/readyz`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Prometheus {
    /// Where to listen.
    #[serde(default = "default_endpoint")]
    endpoint: Endpoint,
    /// Serve TLS.
    #[serde(default, deserialize_with = "crate::config::present")]
    tls: Option<ServerTls>,
    /// Further labels for the metrics of scores, named as in the top-level `dimensions`.
    #[serde(default = "Dimensions::none")]
    dimensions: Dimensions,
    /// How many combinations of a service and their values get series. The rest count as `_other`.
    #[serde(default = "default_max_combinations")]
    max_combinations: u16,
}

fn default_max_combinations() -> u16 {
    100
}

impl Prometheus {
    /// The dimensions other than `service`, which is always a label, and the label name of each.
    fn labels(&self) -> Result<(Dimensions, Vec<String>), String> {
        const TAKEN: [&str; 7] =
            ["evaluator", "outcome", "reason", "label", "le", "job", "instance"];
        let names = self.dimensions.names().iter().filter(|name| *name != "service");
        let mut labels = Vec::new();
        for name in names.clone() {
            let label = name.replace(|char: char| !char.is_ascii_alphanumeric(), "_");
            if TAKEN.contains(&label.as_str())
                || labels.contains(&label)
                || !label.starts_with(|char: char| char.is_ascii_alphabetic())
            {
                return Err(format!(
                    "the dimension `{name}` would be the label `{label}`, which is taken or does not start with a letter"
                ));
            }
            labels.push(label);
        }
        Ok((names.cloned().collect::<Vec<_>>().try_into()?, labels))
    }
}

fn default_endpoint() -> Endpoint {
    Endpoint::localhost(9464)
}

fn readiness_response(readiness: &Readiness) -> (StatusCode, String) {
    match readiness.check() {
        Ok(()) => (StatusCode::OK, "ready\n".into()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason + "\n"),
    }
}

impl Exporter for Prometheus {
    fn check(&self) -> Result<(), String> {
        self.labels()?;
        self.tls
            .iter()
            .try_for_each(|tls| tls.acceptor().map(drop).map_err(|error| error.to_string()))
    }

    fn listens(&self) -> bool {
        true
    }

    fn redaction(&self) -> Option<&Redaction> {
        None
    }

    fn destinations(&self) -> Vec<Destination> {
        let address = format!("whoever connects to {}", self.endpoint);
        let mut receives =
            "metrics, labelled with the names of services, scores and classes".to_owned();
        receives.extend(self.dimensions.names().iter().map(|name| format!(", and with {name}")));
        vec![Destination { address, receives }]
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        let telemetry = Arc::clone(&context.shared.telemetry);
        telemetry.mask_classes(|class| SECRETS_AND_CARDS.mask(class));
        let (dimensions, labels) = self.labels()?;
        if !labels.is_empty() {
            let values = move |trace: &Trace, take: &mut dyn FnMut(&str)| {
                let case = Case::new(trace);
                let values = dimensions.masked(&case, &SECRETS_AND_CARDS);
                values.iter().for_each(|it| take(it.as_deref().unwrap_or_default()));
            };
            let max_combinations = self.max_combinations.into();
            telemetry.break_down_scores(Breakdown {
                labels,
                max_combinations,
                max_bytes: context.dispatcher.memory().plan().score_counts,
                values: Box::new(values),
            })?;
        }
        let readiness = context.shared.readiness.clone();
        let metrics = move || async move { ([(CONTENT_TYPE, TEXT_FORMAT)], render(&telemetry)) };
        let router = Router::new()
            .route("/metrics", get(metrics))
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(move || async move { readiness_response(&readiness) }));
        context.serve(&self.endpoint, self.tls.as_ref(), router)
    }
}

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The page, which is written no faster than its scraper reads it.
fn render(telemetry: &Telemetry) -> Body {
    let chunks = std::iter::once(process_metrics()).chain(telemetry.text());
    Body::from_stream(futures_util::stream::iter(chunks.map(Ok::<_, Infallible>)))
}

fn process_metrics() -> String {
    let version = concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}");
    let mut text = String::new();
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
    crate::util::memory::of_process("VmRSS:").map(|bytes| bytes as f64)
}
