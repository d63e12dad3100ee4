//! Validates every config, and runs every command, in README.md and the pages under docs/.
//!
//! | A fenced block of | Must |
//! |---|---|
//! | `yaml` | be valid with no warning, whole or as a part in `CONFIG_TEMPLATES`; or quote a file of `SHIPPED` |
//! | `sh` | succeed under `shell.sh`, which lists the programs that are run and those that are not |
//! | `console` | do so with its `$` lines, and print its other lines, but for `...` |
//!
//! A block that needs more than that has `<!-- tested by tests/PATH -->` on the line above it, and
//! that test names the page.

mod sandbox;

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use self::sandbox::Sandbox;
use crate::support::root;

/// The configs in which a block that is a YAML map is tried. The last one defines scores that a
/// block can refer to. A block that is a list is tried as the evaluators.
const CONFIG_TEMPLATES: [&str; 4] = [
    "BLOCK",
    "when:\n  BLOCK",
    "exporters:\n  otlp_http:\n    endpoint: http://localhost:4318\n    BLOCK",
    "evaluators: [Faithfulness, Equals: {value: 1, evaluation_name: safe}]\nBLOCK",
];

/// Directories whose files have tests of their own.
const SHIPPED: [&str; 3] = ["config", "docker", "examples"];

struct Block {
    line: usize,
    language: String,
    text: String,
    tested_by: Option<String>,
}

/// The files under a directory of the project, without what trying an example leaves there.
fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries
        .filter(|path| !["node_modules", ".venv", "data"].iter().any(|name| path.ends_with(name)))
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .collect()
}

fn blocks(page: &str) -> Vec<Block> {
    let fenced = r"(?mR)^(?: *<!-- tested by (\S+) -->\s+?)?^( *)```(\w*).*\r?\n((?s:.*?))^ *```$";
    let block = |found: regex::Captures| Block {
        line: page[..found.get(2).unwrap().start()].lines().count() + 1,
        language: found[3].to_owned(),
        text: (found[4].lines())
            .flat_map(|line| [line.strip_prefix(&found[2]).unwrap_or(line), "\n"])
            .collect(),
        tested_by: found.get(1).map(|path| path.as_str().to_owned()),
    };
    Regex::new(fenced).unwrap().captures_iter(page).map(block).collect()
}

/// What is wrong with each block of the page that is called `name`.
fn problems(name: &str, page: &str) -> Vec<String> {
    let (blocks, sandbox) = (blocks(page), Sandbox::new());
    let check = |block: &Block| match (&block.tested_by, block.language.as_str()) {
        (Some(test), _) => names_page(test, name),
        (_, "yaml" | "yml") => is_valid_somewhere(&sandbox, &block.text),
        (_, "sh" | "bash" | "shell") => {
            sandbox.run(&block.text, nearest_config(&sandbox, &blocks, block)).map(drop)
        }
        (_, "console") => {
            let (commands, shown): (Vec<_>, Vec<_>) =
                block.text.lines().partition(|line| line.starts_with("$ "));
            let script: String = commands.iter().flat_map(|line| [&line[2..], "\n"]).collect();
            let output = sandbox.run(&script, nearest_config(&sandbox, &blocks, block))?;
            match shown.iter().find(|line| line.trim() != "..." && !output.contains(*line)) {
                Some(line) => Err(format!("`{line}` is not in the output:\n{output}")),
                None => Ok(()),
            }
        }
        (_, "") => Err("name the block's language; `text` is never run".to_owned()),
        _ => Ok(()),
    };
    let problem =
        |block| check(block).err().map(|problem| format!("{name}:{}: {problem}", block.line));
    blocks.iter().filter_map(problem).collect()
}

fn names_page(test: &str, page: &str) -> Result<(), String> {
    let source = fs::read_to_string(root().join(test)).unwrap_or_default();
    (test.starts_with("tests/") && source.contains(page))
        .then_some(())
        .ok_or(format!("{test} is not a test that names {page}"))
}

fn is_valid_somewhere(sandbox: &Sandbox, block: &str) -> Result<(), String> {
    let placed = |place: &&str| {
        let indent = place.lines().last().unwrap().replace("BLOCK", "");
        place.replace("BLOCK", &block.replace('\n', &format!("\n{indent}")))
    };
    let mut errors = Vec::new();
    let templates =
        if block.starts_with("- ") { &["evaluators:\n  BLOCK"][..] } else { &CONFIG_TEMPLATES };
    for config in templates.iter().map(placed) {
        match sandbox.validate(&config) {
            Ok(()) => return Ok(()),
            Err(error) => errors.push(error),
        }
    }
    let quoted = SHIPPED.iter().flat_map(|it| files(&root().join(it))).any(|it| quotes(block, &it));
    quoted.then_some(()).ok_or(format!("it quotes no file of {SHIPPED:?}, and {}", errors[0]))
}

/// Whether the block's lines are in the file, in order. Comments and indents do not count.
fn quotes(block: &str, file: &Path) -> bool {
    fn content(text: &str) -> impl Iterator<Item = &str> {
        let lines = text.lines().map(|line| line.split(" #").next().unwrap().trim());
        lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
    }
    let file = fs::read_to_string(file).unwrap_or_default();
    let mut lines = content(&file);
    content(block).all(|line| lines.any(|it| it == line))
}

/// The config closest to a command on its page, which stands in for a file that the project does not have.
fn nearest_config<'a>(sandbox: &Sandbox, blocks: &'a [Block], to: &Block) -> &'a str {
    let mut configs = Vec::from_iter(blocks.iter().filter(|block| block.language == "yaml"));
    configs.sort_by_key(|block| block.line.abs_diff(to.line));
    let scores = |text: &&str| text.lines().any(|line| line.starts_with("evaluators:"));
    let mut texts = configs.into_iter().map(|block| block.text.as_str()).filter(scores);
    texts.find(|text| sandbox.validate(text).is_ok()).unwrap_or(sandbox::CONFIG)
}

#[test]
fn every_config_and_command_in_the_manual_works() {
    let mut pages = files(&root().join("docs"));
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.push(root().join("README.md"));
    assert!(pages.len() > 20);
    let problems_of = |path: &PathBuf| {
        problems(path.file_name().unwrap().to_str().unwrap(), &fs::read_to_string(path).unwrap())
    };
    let found: Vec<_> = pages.iter().flat_map(problems_of).collect();
    assert!(found.is_empty(), "\n{}\nSee the top of {}.", found.join("\n"), file!());
}

#[test]
fn a_block_that_is_wrong_or_unaccounted_for_is_found() {
    for (page, want) in [
        ("```yaml\nevaluators: [MaxDurations]\n```", "did you mean `MaxDuration`"),
        ("1. Then:\r\n   ```yaml\r\n   - Contains\r\n   ```\r\n", "page.md:2: "),
        ("```yaml\n- HasMatchingSpan: {query: {max_depth: 3}}\n```", "AllSpansMatch"),
        ("```yaml\nprocessors: {no_such_processor: {}}\n```", "quotes no file"),
        ("```sh\nevalcol eval --conf a.yaml b.jsonl\nevalcol schema\n```", "--conf"),
        ("```sh\nevalcol alerts | kubectl apply -f -\n```", "needs a config"),
        ("```sh\nevalcol health\n```", "not listed as safe"),
        ("```sh\nevalcol run --config config/no-such.yaml\n```", "config/no-such.yaml"),
        ("```sh\nkubectl apply -f docker/no-such.yaml\n```", "docker/no-such.yaml"),
        ("```sh\ncargo bench --bench no_such\n```", "no_such"),
        ("```sh\npip install evalcol\n```", "pip: command not found"),
        ("```console\n$ evalcol --version\nevalcol 99\n```", "`evalcol 99` is not in"),
        ("<!-- tested by tests/peers/harness.py -->\n```sh\npip list\n```", "not a test that"),
        ("```\nevalcol run\n```", "language"),
    ] {
        let found = problems("page.md", page);
        assert!(matches!(&found[..], [problem] if problem.contains(want)), "{page}: {found:?}");
    }
}
