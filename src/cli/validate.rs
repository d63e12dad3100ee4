//! `evalcol validate`: checks a config, and says what would leave the process.
//!
//! Invariant: opens no port, and sends nothing unless `--judges` asks for it.

use std::fmt::Write;

use super::config_files::ConfigFiles;
use super::streams::{plain_lines, print_result};
use super::{CommandError, Exit};
use crate::evaluator::{Engine, Registry, Resources};
use crate::llm::Judges;
use crate::net::limiter::TrafficSource;
use crate::util::text::printable;
use crate::{exporter, receiver};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: ConfigFiles,
    /// Also obtain one real verdict, on made-up text, from each judge model
    #[arg(long)]
    judges: bool,
}

/// A place outside the process, and what it will receive.
#[derive(PartialEq, Eq, Hash)]
struct Destination {
    place: String,
    receives: String,
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    let config = arguments.config.load()?;
    let (engine, judges) = config.engine_and_judges(registry, &Resources::default())?;
    config.reporter(&engine, registry)?;
    config.check_shared_budget()?;
    receiver::check(&config.receivers)?;
    exporter::check(&config.exporters)?;
    arguments.config.check_outputs(&config)?;
    let exported = exporter::destinations(&config.exporters).map(|(id, to)| Destination {
        place: format!("{} (exporter {id})", to.address),
        receives: to.receives,
    });
    // The cases of a dataset often repeat an evaluator.
    let destinations: indexmap::IndexSet<_> =
        evaluator_destinations(&engine).chain(exported).collect();

    let mut out = String::new();
    let names: Vec<_> = engine.specs().iter().map(|spec| spec.name.as_str()).collect();
    writeln!(
        out,
        "The config is valid.\n\nScores: {}",
        if names.is_empty() { "none".into() } else { names.join(", ") }
    )?;
    writeln!(out, "\nOutside destinations:{}", if destinations.is_empty() { " none" } else { "" })?;
    for Destination { place, receives } in destinations {
        writeln!(out, "  {place}\n    receives {receives}")?;
    }
    if let Some(worst_case) = judges.worst_case() {
        writeln!(out, "\nUnder `run`, {worst_case}.")?;
    }
    let missing_requirements = receiver::missing_requirement(&config.receivers)
        .into_iter()
        .chain(judges.missing_requirements(TrafficSource::Live))
        .chain(exporter::missing_requirements(&config.exporters));
    for missing_requirement in missing_requirements {
        writeln!(out, "Before `run` can start: {missing_requirement}")?;
    }
    print_result(&plain_lines(out.trim_end()))?;
    if arguments.judges { probe_judges(&judges) } else { Ok(Exit::Success) }
}

fn probe_judges(judges: &Judges) -> Result<Exit, CommandError> {
    judges.check_requirements(TrafficSource::Recorded)?;
    let trials = tokio::runtime::Runtime::new()?.block_on(judges.probe());
    let mut out = String::new();
    writeln!(out, "\nJudges:{}", if trials.is_empty() { " none" } else { "" })?;
    for (destination, result) in &trials {
        match result {
            Ok(how) => writeln!(out, "  {destination}\n    {how}")?,
            Err(problem) => writeln!(out, "  {destination}\n    FAILED: {}", printable(problem))?,
        }
    }
    print_result(&plain_lines(out.trim_end()))?;
    Ok(if trials.iter().all(|(_, result)| result.is_ok()) { Exit::Success } else { Exit::Invalid })
}

fn evaluator_destinations(engine: &Engine) -> impl Iterator<Item = Destination> {
    engine.evaluators().filter_map(|(configured, specs)| {
        let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
        let fields = match (&configured.profile.sends, configured.profile.inputs.as_slice()) {
            (Some(sends), inputs) => {
                let more =
                    configured.mapping.fields().filter(|name| !inputs.iter().any(|it| it == name));
                more.chain([sends.as_str()]).collect::<Vec<_>>().join(", ")
            }
            (None, []) => "the whole case and its spans".to_owned(),
            (None, inputs) => inputs.join(", "),
        };
        let percent = (configured.sample * 1e8).round() / 1e6;
        Some(Destination {
            place: format!(
                "{} (evaluator {})",
                configured.profile.destination.as_ref()?,
                names.join(", ")
            ),
            receives: format!(
                "{fields}, from up to {percent}% of traces ({})",
                configured.profile.redaction
            ),
        })
    })
}
