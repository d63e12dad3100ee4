//! Which contents an exporter of OTLP carries.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use strum::VariantArray;

use crate::delivery::WhenFull;
use crate::exporter::Destination;
use crate::exporter::helper::content::Content;
use crate::otlp::Signal;

/// Which scores become `gen_ai.evaluation.result` log records.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(in crate::exporter) enum ScoreEvents {
    /// Those that came after their span had left.
    Late,
    /// Every score and every error.
    All,
    /// No score.
    None,
}

pub(in crate::exporter) fn all_signals() -> Vec<Signal> {
    Signal::VARIANTS.to_vec()
}

/// An exporter's `signals` and `score_events`.
#[derive(Clone, Copy)]
pub(in crate::exporter) struct Selection<'a> {
    pub signals: &'a [Signal],
    pub score_events: Option<ScoreEvents>,
}

impl Selection<'_> {
    /// Each content once, with the signal that it travels as.
    pub(crate) fn contents(self) -> impl Iterator<Item = (Content, Signal)> {
        // A backend that is sent no logs may have nowhere to take them.
        let takes_logs = self.signals.contains(&Signal::Logs);
        let events = self
            .score_events
            .or(takes_logs.then_some(ScoreEvents::Late))
            .filter(|which| *which != ScoreEvents::None)
            .map(|which| Content::ScoreEvents { only_late: which == ScoreEvents::Late });
        let traffic = Signal::VARIANTS.iter().filter(|signal| self.signals.contains(signal));
        traffic
            .map(|&signal| (Content::Traffic(signal), signal))
            .chain(events.map(|events| (events, Signal::Logs)))
    }

    /// An exporter that sends only scores never causes backpressure.
    pub(crate) fn when_full(self) -> WhenFull {
        if self.signals.is_empty() { WhenFull::DropNewest } else { WhenFull::Backpressure }
    }

    pub(crate) fn check(self) -> Result<(), String> {
        let nothing = "it would send nothing; list `signals` or set `score_events: all`";
        self.contents().next().map(drop).ok_or_else(|| nothing.into())
    }

    /// What goes to each address.
    pub(crate) fn destinations(self, address: impl Fn(Signal) -> String) -> Vec<Destination> {
        let mut by_address: IndexMap<String, Vec<&str>> = IndexMap::new();
        for (content, signal) in self.contents() {
            by_address.entry(address(signal)).or_default().push(match content {
                Content::Traffic(Signal::Traces) => Destination::SPANS,
                Content::Traffic(signal) => signal.into(),
                Content::ScoreEvents { only_late: true } => "late scores",
                _ => "all scores",
            });
        }
        by_address
            .into_iter()
            .map(|(address, contents)| Destination { address, receives: contents.join(", ") })
            .collect()
    }
}
