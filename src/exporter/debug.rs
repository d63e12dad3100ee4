//! The `debug` exporter: scores on the console.
//!
//! Invariant: nothing from a trace reaches the terminal as a control character.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use console::{Style, measure_text_width, truncate_str};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::file::output::write_blocking;
use super::helper::content::Content;
use super::helper::lane::{Lane, Sink};
use super::{Context, Destination, Exporter};
use crate::model::case::Case;
use crate::model::score::{Evaluation, Outcome, Reason, ScoreValue};
use crate::model::shipment::{ScoredCase, Stage};
use crate::model::value;
use crate::net::retry::Failure;
use crate::otlp::response::ExportResponse;
use crate::redact::Redaction;
use crate::report::format::number;
use crate::util::text::{printable, shorten};

const WIDTH: usize = 100;
const MAX_NAME: usize = 48;
const MAX_EXPLANATION: usize = 300;

/// Prints each scored case on standard output, for people to read.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Console {
    /// How much is shown.
    #[serde(default)]
    verbosity: Verbosity,
    /// What is masked or removed first. Secrets and payment cards always are, unless this is `none`.
    #[serde(
        default = "Redaction::secrets_and_cards",
        deserialize_with = "Redaction::with_secrets_and_cards"
    )]
    redact: Redaction,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Verbosity {
    /// The scores alone.
    Basic,
    /// The scores, with the explanations of failures and errors.
    #[default]
    Normal,
    /// Also the start of each case's input and output.
    Detailed,
}

impl Exporter for Console {
    fn path(&self) -> Option<&Path> {
        Some(Path::new("/dev/stdout"))
    }

    fn redaction(&self) -> Option<&Redaction> {
        Some(&self.redact)
    }

    fn destinations(&self) -> Vec<Destination> {
        let receives = match self.verbosity {
            Verbosity::Basic => "scores",
            Verbosity::Normal => "scores, with the explanations of failures",
            Verbosity::Detailed => "inputs, outputs and scores, with the explanations of failures",
        };
        vec![Destination { address: "standard output".into(), receives: receives.into() }]
    }

    fn start(&self, context: &mut Context<'_>) -> Result<(), String> {
        // Redacting a case copies its whole trace. The default masks need only the texts that are shown.
        let is_default = self.redact == Redaction::secrets_and_cards();
        let masks = if is_default { self.redact.clone() } else { Redaction::default() };
        let view = View { verbosity: self.verbosity, colour: console::colors_enabled(), masks };
        let content = Content::Text(Arc::new(move |case, redaction, out| {
            let block = if is_default { view.show(case) } else { view.show(&redaction.case(case)) };
            out.extend(block.bytes());
        }));
        context.open(Lane::local(content, Arc::new(Stdout)));
        Ok(())
    }
}

struct Stdout;

impl Sink for Stdout {
    fn send(&self, text: Bytes) -> BoxFuture<'_, Result<ExportResponse, Failure>> {
        Box::pin(write_blocking(move || io::stdout().write_all(&text)))
    }
}

struct View {
    verbosity: Verbosity,
    colour: bool,
    /// Applied to each text before it is cut.
    masks: Redaction,
}

impl View {
    /// A block of lines, or nothing for a case that no evaluator was meant for.
    fn show(&self, scored: &ScoredCase) -> String {
        let applies = |evaluation: &&Evaluation| {
            let reason = evaluation.result.as_ref().err().map(|unscored| unscored.reason);
            !matches!(reason, Some(Reason::Filtered | Reason::SampledOut))
        };
        let evaluations: Vec<_> = scored.evaluations.iter().filter(applies).collect();
        if evaluations.is_empty() {
            return String::new();
        }
        let mut lines = vec![self.heading(scored, &evaluations)];
        if self.verbosity == Verbosity::Detailed && scored.stage != Stage::Late {
            let case = Case::new(&scored.trace);
            for (name, content) in [("in ", case.input()), ("out", case.output())] {
                let text = content.map(|content| self.fit(&value::text(content), WIDTH - 6));
                lines.extend(text.map(|text| format!("{} {text}", self.dim(name))));
            }
        }
        let (explained, brief): (Vec<_>, Vec<_>) =
            evaluations.into_iter().partition(|evaluation| {
                self.verbosity != Verbosity::Basic
                    && matches!(evaluation.outcome(), Outcome::Fail | Outcome::Error)
            });
        lines.extend(wrap(brief.into_iter().map(|evaluation| self.badge(evaluation))));
        lines.extend(explained.into_iter().map(|evaluation| {
            let why = self.fit(evaluation.explanation().unwrap_or_default(), MAX_EXPLANATION);
            format!("{}  {why}", self.badge(evaluation)).trim_end().to_owned()
        }));
        lines.join("\n  ") + "\n\n"
    }

    fn heading(&self, scored: &ScoredCase, evaluations: &[&Evaluation]) -> String {
        let worst = [Outcome::Fail, Outcome::Error, Outcome::Pass, Outcome::Measured]
            .into_iter()
            .find(|&outcome| evaluations.iter().any(|evaluation| evaluation.outcome() == outcome));
        let (mark, style) = self.mark_and_style(worst.unwrap_or(Outcome::Skipped));
        let root = scored.trace.root();
        let name = self.fit(scored.name.as_deref().unwrap_or(root.name()), MAX_NAME);
        let spans = match (scored.stage, scored.trace.spans().len()) {
            (Stage::Late, _) => "late scores".to_owned(),
            (Stage::Pending, count) => format!("{count} spans · more to come"),
            (Stage::Final, 1) => "1 span".to_owned(),
            (Stage::Final, count) => format!("{count} spans"),
        };
        let (service, id) = (self.fit(root.origin().service(), MAX_NAME), scored.trace.id());
        let facts = format!("{service} · {:.1?} · {spans} · {id}", root.duration());
        format!("{}  {}", style.bold().apply_to(format!("{mark} {name}")), self.dim(&facts))
    }

    fn badge(&self, evaluation: &Evaluation) -> String {
        let (mark, style) = self.mark_and_style(evaluation.outcome());
        let result = match evaluation.result.as_ref().map(|score| &score.value) {
            Ok(ScoreValue::Bool(_)) if evaluation.outcome() != Outcome::Measured => String::new(),
            Ok(ScoreValue::Bool(boolean)) => format!(" {boolean}"),
            Ok(ScoreValue::Number(measure)) => format!(" {}", number(*measure)),
            Ok(ScoreValue::Label(label)) => format!(" {}", self.fit(label, MAX_NAME)),
            Err(unscored) => format!(" ({})", unscored.reason),
        };
        let name = self.fit(&evaluation.spec.name, MAX_NAME);
        style.apply_to(format!("{mark} {name}{result}")).to_string()
    }

    fn mark_and_style(&self, outcome: Outcome) -> (char, Style) {
        let style = Style::new().force_styling(self.colour);
        match outcome {
            Outcome::Pass => ('✓', style.green()),
            Outcome::Fail => ('✗', style.red()),
            Outcome::Measured => ('•', style.cyan()),
            Outcome::Skipped => ('-', style.dim()),
            Outcome::Error => ('!', style.yellow()),
        }
    }

    fn dim(&self, text: &str) -> String {
        Style::new().force_styling(self.colour).dim().apply_to(text).to_string()
    }

    /// `text` as one harmless line of at most `width` columns.
    fn fit(&self, text: &str, width: usize) -> String {
        let text = self.masks.mask(text);
        truncate_str(&printable(&shorten(&text, 4 * width)), width, "…").into_owned()
    }
}

/// Sets `badges` side by side, in lines that fit.
fn wrap(badges: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for badge in badges {
        match lines.last_mut() {
            Some(line) if measure_text_width(line) + measure_text_width(&badge) + 4 <= WIDTH => {
                *line += &format!("  {badge}");
            }
            _ => lines.push(badge),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exporter::tests::{case, evaluation};
    use crate::model::score::Score;
    use crate::testing::span;

    #[test]
    fn a_case_is_a_short_block_without_control_characters() {
        let root = span(1, 0).name("ask\x1b[2J").attribute("input.value", "two\nlines");
        let evaluations = [
            evaluation("polite", 1, Ok(Score::from(false).because("said \x07no"))),
            evaluation("safe", 1, Ok(true.into())),
            evaluation("length", 1, Ok(0.5.into())),
            evaluation("judge", 1, Err(Reason::Budget.into())),
            evaluation("other", 1, Err(Reason::Filtered.into())),
        ];
        let scored = case([root], evaluations);
        let view = |verbosity, colour| View { verbosity, colour, masks: Redaction::default() };
        let show = |verbosity| view(verbosity, false).show(&scored);
        let want = "✗ ask�[2J  app · 1.0ms · 1 span · 00000000000000000000000000000001
  in  two lines
  ✓ safe  • length 0.5  - judge (budget)
  ✗ polite  said �no\n\n";
        assert_eq!(show(Verbosity::Detailed), want);
        assert_eq!(show(Verbosity::Normal), want.replace("  in  two lines\n", ""));
        assert!(!show(Verbosity::Basic).contains("said"));

        let filtered = case([span(1, 0)], [evaluation("a", 1, Err(Reason::Filtered.into()))]);
        assert_eq!(view(Verbosity::Detailed, true).show(&filtered), "");
    }
}
