//! The examples that end each `--help`.
//!
//! Invariant: every command has examples, and each one fits in 80 columns and parses.

use std::fmt::Write;

use clap::builder::{StyledStr, Styles};
use clap::{Command, CommandFactory};

use super::Arguments;

/// What each example does, and its command line.
type Examples = &'static [(&'static str, &'static str)];

const PROGRAM_EXAMPLES: Examples = &[
    ("See it work", "evalcol demo"),
    (
        "Score live traffic, received on localhost:4317 and :4318",
        "evalcol run --config evalcol.yaml",
    ),
    ("Apply the same checks to recorded traces", "evalcol eval --config evalcol.yaml traces.jsonl"),
    ("Show a command's options and examples", "evalcol eval --help"),
];

const COMMAND_EXAMPLES: &[(&str, Examples)] = &[
    (
        "run",
        &[
            ("A few checks that suit any agent, with scores on the console", "evalcol run"),
            (
                "Your own checks and destinations; SIGHUP reloads the checks",
                "evalcol run --config evalcol.yaml",
            ),
            (
                "A Pydantic Evals dataset, with the exporters of a second file",
                "evalcol run --config dataset.yaml --config exporters.yaml",
            ),
        ],
    ),
    (
        "demo",
        &[
            ("Scores on the console, and a link to the live page", "evalcol demo"),
            (
                "Only the traffic, to try a pipeline of your own",
                "evalcol demo --send http://localhost:4318 --duration 1m",
            ),
        ],
    ),
    (
        "eval",
        &[
            (
                "A summary; the status is 1 if an objective is missed",
                "evalcol eval --config evalcol.yaml traces.jsonl",
            ),
            (
                "A directory of recordings, with a JUnit report for CI",
                "evalcol eval --config evalcol.yaml recordings/ --report junit.xml",
            ),
            (
                "Keep the scores for `evalcol compare`",
                "evalcol eval --config evalcol.yaml traces.jsonl --scores before.jsonl",
            ),
            (
                "Backfill: send the traces and their scores through the config's exporters",
                "evalcol eval --config evalcol.yaml recordings/ --export",
            ),
        ],
    ),
    (
        "inspect",
        &[
            ("What the evaluators will see", "evalcol inspect traces.jsonl"),
            ("Only the answers", "evalcol inspect --json traces.jsonl | jq .output"),
        ],
    ),
    (
        "explain",
        &[(
            "Every verdict on one trace",
            "evalcol explain --config evalcol.yaml traces.jsonl --trace 4bf92f35",
        )],
    ),
    (
        "compare",
        &[
            (
                "The status is 1 for a regression, and 3 if the files cannot tell",
                "evalcol compare before.jsonl after.jsonl",
            ),
            (
                "Rule out a drop of 2 points, and write a report",
                "evalcol compare before.jsonl after.jsonl --tolerance 0.02 --report diff.md",
            ),
        ],
    ),
    (
        "validate",
        &[
            ("Check a config without sending anything", "evalcol validate --config evalcol.yaml"),
            (
                "Also try each judge's address, key and model",
                "evalcol validate --config evalcol.yaml --judges",
            ),
        ],
    ),
    (
        "alerts",
        &[
            (
                "A file for `rule_files`",
                "evalcol alerts --config evalcol.yaml --output evalcol-rules.yaml",
            ),
            (
                "For the Prometheus Operator",
                "evalcol alerts -c evalcol.yaml --format prometheus-rule | kubectl apply -f -",
            ),
        ],
    ),
    (
        "health",
        &[
            ("Would it accept spans now?", "evalcol health"),
            (
                "Is it alive, with its `prometheus` exporter on another port?",
                "evalcol health http://localhost:8889/healthz",
            ),
        ],
    ),
    (
        "backlog",
        &[
            ("What was refused, and why", "evalcol backlog list --config evalcol.yaml"),
            (
                "Send it once the cause is fixed; evalcol may be running",
                "evalcol backlog resend --config evalcol.yaml",
            ),
            (
                "Give up on some of it",
                "evalcol backlog discard --config evalcol.yaml --reason too_large",
            ),
        ],
    ),
    (
        "schema",
        &[("For an editor to complete and check configs", "evalcol schema > evalcol.schema.json")],
    ),
    (
        "components",
        &[
            ("Everything, to read", "evalcol components | less"),
            ("The same, for a program", "evalcol components --json"),
        ],
    ),
    (
        "completions",
        &[
            ("In ~/.bashrc", "source <(evalcol completions bash)"),
            ("In ~/.zshrc, after compinit", "source <(evalcol completions zsh)"),
            ("In ~/.config/fish/config.fish", "evalcol completions fish | source"),
        ],
    ),
];

/// The argument parser, with examples in its help.
pub(super) fn command() -> Command {
    let program = Arguments::command().after_help(section(PROGRAM_EXAMPLES));
    // `mut_subcommand` would move each command to the end of the list.
    program.mut_subcommands(|command| {
        match COMMAND_EXAMPLES.iter().find(|(name, _)| *name == command.get_name()) {
            Some((_, examples)) => command.after_help(section(examples)),
            None => command,
        }
    })
}

fn section(examples: Examples) -> StyledStr {
    let styles = Styles::default();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let mut text = StyledStr::new();
    let _ = write!(text, "{header}Examples:{header:#}");
    for (purpose, line) in examples {
        let _ = write!(text, "\n  # {purpose}\n  {literal}{line}{literal:#}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    /// The arguments that a shell would give evalcol for `line`.
    fn words(line: &str) -> Vec<&str> {
        let call =
            line.split(['|', '>', '(', ')']).find(|part| part.trim().starts_with("evalcol "));
        call.unwrap_or_else(|| panic!("{line:?} does not run evalcol")).split_whitespace().collect()
    }

    #[test]
    fn every_help_ends_in_examples_that_parse() {
        let program = command();
        let names = program.get_subcommands().map(|command| Some(command.get_name()));
        for name in names.chain([None]) {
            let asked = ["evalcol"].into_iter().chain(name).chain(["--help"]);
            let help =
                command().term_width(80).try_get_matches_from(asked).unwrap_err().to_string();
            let (_, section) = help
                .split_once("\nExamples:\n")
                .unwrap_or_else(|| panic!("add examples of {name:?} to COMMAND_EXAMPLES"));
            let lines = section.lines().map(str::trim);
            let lines: Vec<_> =
                lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
            assert!(!lines.is_empty(), "{name:?}");
            // The second half of a line that was wrapped does not run evalcol.
            for line in lines {
                match command().try_get_matches_from(words(line)) {
                    Ok(given) => {
                        assert!(name.is_none() || given.subcommand_name() == name, "{line}")
                    }
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::DisplayHelp, "{line}: {error}")
                    }
                }
            }
        }
    }
}
