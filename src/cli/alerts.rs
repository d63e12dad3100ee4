//! `evalcol alerts`: Prometheus rules for a config.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::config_files::ConfigFiles;
use super::streams::print_result;
use super::{CommandError, Exit, outputs};
use crate::delivery::storage::StorageChoice;
use crate::evaluator::Registry;
use crate::exporter;
use crate::report::Alerts;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    config: ConfigFiles,
    /// The file to write; `-` is stdout
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// The form of the output
    #[arg(long, value_enum, default_value_t)]
    format: RulesFormat,
    /// The name of the PrometheusRule
    #[arg(long, default_value = "evalcol")]
    name: String,
    /// Label matchers that pick out this deployment's series, such as 'job="evalcol"'
    #[arg(long, value_parser = selector)]
    selector: Option<String>,
    /// Where people reach the live page [default: the report exporter's url or endpoint]
    #[arg(long, value_name = "URL")]
    page_url: Option<reqwest::Url>,
    /// The window of the fastest burn; the others scale with it
    #[arg(long, default_value = "1h", value_parser = window)]
    window: Duration,
    /// How many cases a window needs before its rate counts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    min_samples: u32,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum RulesFormat {
    /// A file for `rule_files`
    #[default]
    Plain,
    /// A resource for the Prometheus Operator
    #[value(alias = "PrometheusRule")]
    PrometheusRule,
}

fn selector(text: &str) -> Result<String, &'static str> {
    let matcher = r#"\s*[a-zA-Z_][a-zA-Z0-9_]*\s*(=|!=|=~|!~)\s*"([^"\\\n]|\\.)*"\s*"#;
    let matchers = regex::Regex::new(&format!("^{matcher}(,{matcher})*$"));
    let is_valid = matchers.is_ok_and(|matchers| matchers.is_match(text));
    is_valid.then(|| text.to_owned()).ok_or(r#"write matchers like job="evalcol",namespace="prod""#)
}

fn window(text: &str) -> Result<Duration, &'static str> {
    let window = humantime::parse_duration(text).ok();
    window
        .filter(|it| (12..=86_400).contains(&it.as_secs()))
        .ok_or("write a duration from 12s to 1d")
}

pub(super) fn run(arguments: &Arguments, registry: &Registry) -> Result<Exit, CommandError> {
    let config = arguments.config.load()?;
    outputs::check_distinct(
        [&arguments.output].into_iter(),
        config.paths.iter().map(PathBuf::as_path),
    )?;
    config.reporter(&config.engine(registry)?, registry)?;
    let page = arguments.page_url.clone().map(String::from).or(exporter::page(&config.exporters));
    if page.is_none() {
        tracing::warn!("alerts link nowhere; add a `report` exporter, or give --page-url");
    }
    if config.objectives.is_empty() {
        tracing::warn!("the config has no `objectives`, so these rules watch only the pipeline");
    }
    let reads_kafka = crate::receiver::reads_kafka(&config.receivers);
    let alerts = Alerts {
        objectives: &config.objectives,
        page,
        selector: arguments.selector.clone(),
        window: arguments.window,
        min_samples: arguments.min_samples,
        journal_bytes: match &config.storage {
            StorageChoice::On(storage) if !reads_kafka => {
                Some(u64::from(storage.max_size_mib.get()) << 20)
            }
            _ => None,
        },
        reads_kafka,
    };
    let rules = json!({"groups": alerts.groups()});
    let document = match arguments.format {
        RulesFormat::Plain => rules,
        RulesFormat::PrometheusRule => json!({
            "apiVersion": "monitoring.coreos.com/v1",
            "kind": "PrometheusRule",
            "metadata": {"name": arguments.name},
            "spec": rules,
        }),
    };
    let yaml = serde_saphyr::to_string(&document)?;
    let text =
        format!("# Written by `evalcol alerts`. Run it again when objectives change.\n{yaml}");
    if outputs::is_stdout(&arguments.output) {
        print_result(&text)?;
    } else {
        for mut file in outputs::create([&arguments.output].into_iter())? {
            file.write(text.as_bytes())?;
        }
    }
    Ok(Exit::Success)
}
