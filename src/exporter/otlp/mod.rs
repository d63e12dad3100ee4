//! The `otlp_grpc` and `otlp_http` exporters, and what they share.

/// Declares an exporter's config: its own keys, then those common to both protocols.
macro_rules! otlp_config {
    ($(#[$meta:meta])* struct $name:ident { $($own:tt)* }) => {
        crate::exporter::config::sender_config! {
            $(#[$meta])*
            struct $name {
                $($own)*
                /// How requests are compressed.
                #[serde(default)]
                compression: crate::otlp::compression::Compression,
                /// The traffic to send.
                #[serde(default = "super::all_signals")]
                signals: Vec<Signal>,
                /// Which scores are also sent as log records. By default `late` if `signals` has `logs`, else `none`.
                score_events: Option<super::ScoreEvents>,
                /// What is masked or removed first.
                #[serde(default)]
                redact: crate::redact::Redaction,
            }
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
                        when_full: self.selection().when_full(),
                        encoding: self.encoding(),
                        compression: self.compression()?,
                        queue: self.sending_queue,
                        retry: self.retry_on_failure,
                        follows: None,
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

            fn credentials(&self) -> Vec<crate::config::Secret> {
                self.headers.0.values().cloned().chain(self.credentials_in_urls()).collect()
            }

            fn destinations(&self) -> Vec<crate::exporter::Destination> {
                self.selection().destinations(|signal| self.address(signal))
            }

            fn remote_lanes(&self) -> Result<Vec<crate::exporter::Lane>, String> {
                self.lanes()
            }

            fn start(&self, context: &mut crate::exporter::Context<'_>) -> Result<(), String> {
                self.lanes().map(|lanes| lanes.into_iter().for_each(|lane| context.open(lane)))
            }
        }
    };
}

mod grpc;
mod http;
mod scrub;
mod selection;

pub(super) use self::grpc::Grpc;
pub(super) use self::http::Http;
pub(super) use self::selection::{ScoreEvents, Selection, all_signals};

/// The limit that OTLP recommends for a response.
const MAX_ANSWER: usize = 4 << 20;
