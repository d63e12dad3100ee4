//! The `otlp_grpc` and `otlp_http` exporters, and what they share.

/// Declares an exporter's config: its own keys, then those common to both protocols.
///
/// This stands in for `#[serde(flatten)]`, with which errors would lose their line.
macro_rules! otlp_config {
    ($(#[$meta:meta])* struct $name:ident { $($own:tt)* }) => {
        $(#[$meta])*
        #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(in crate::exporter) struct $name {
            $($own)*
            /// Headers for every request, such as `authorization`, as a map or a list. Their values are never logged.
            #[serde(default)]
            headers: crate::config::Pairs,
            /// How requests are compressed.
            #[serde(default)]
            compression: crate::otlp::compression::Compression,
            /// How the server is verified, and the certificate shown to it.
            #[serde(default)]
            tls: crate::tls::ClientTls,
            /// The traffic to send.
            #[serde(default = "super::all_signals")]
            signals: Vec<Signal>,
            /// Which scores are also sent as log records. By default `late` if `signals` has `logs`, else `none`.
            score_events: Option<super::ScoreEvents>,
            /// What is masked or removed first.
            #[serde(default)]
            redact: crate::redact::Redaction,
            /// How a request that failed for a passing reason is sent again.
            #[serde(default)]
            retry_on_failure: crate::exporter::backoff::RetryOnFailure,
            /// How requests are made up and how many are sent at once.
            #[serde(default)]
            sending_queue: crate::exporter::batch::SendingQueue,
        }

        impl $name {
            fn selection(&self) -> super::Selection<'_> {
                super::Selection { signals: &self.signals, score_events: self.score_events }
            }

            fn lanes(&self) -> Result<Vec<crate::exporter::Lane>, String> {
                self.selection().check()?;
                self.retry_on_failure.check()?;
                self.sending_queue.check()?;
                let lane = |(content, signal): (_, Signal)| {
                    Ok(crate::exporter::Lane {
                        content,
                        sink: std::sync::Arc::new(self.sink(signal)?),
                        overflow: self.selection().overflow(),
                        encoding: self.encoding(),
                        compression: self.compression()?,
                        queue: self.sending_queue,
                        retry: self.retry_on_failure,
                    })
                };
                self.selection().contents().map(lane).collect()
            }
        }

        impl crate::exporter::Exporter for $name {
            fn check(&self) -> Result<(), String> {
                self.lanes().map(drop)
            }

            fn redaction(&self) -> Option<&crate::redact::Redaction> {
                Some(&self.redact)
            }

            fn destinations(&self) -> Vec<crate::exporter::Destination> {
                self.selection().destinations(|signal| self.address(signal))
            }

            fn start(&self, context: &mut crate::exporter::Context<'_>) -> Result<(), String> {
                self.lanes().map(|lanes| lanes.into_iter().for_each(|lane| context.open(lane)))
            }
        }
    };
}

mod discreet;
mod grpc;
mod http;
mod selection;

pub(super) use self::grpc::Grpc;
pub(super) use self::http::Http;
pub(super) use self::selection::{ScoreEvents, Selection, all_signals};

/// As much of an answer as the Collector reads.
const LONGEST_ANSWER: usize = 64 << 10;
