//! Holds imports to the table of modules in docs/architecture.md.
//!
//! A module may use only those that the table names after it, in its own row or a later one, so
//! there can be no cycle. Tests may use anything.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::root;

/// The table's modules, in reading order.
fn listed_modules() -> Vec<String> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = page.split_once("## Modules").unwrap().1.split("\n## ").next().unwrap();
    let cells = table.lines().filter_map(|row| row.strip_prefix("| `")?.split(" |").next());
    cells.flat_map(|cell| cell.split(", ")).map(|name| name.replace('`', "")).collect()
}

/// The Rust files under `directory`, without those of tests.
fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    entries
        .filter(|path| !matches!(path.file_stem().unwrap().to_str(), Some("tests" | "testing")))
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .collect()
}

/// The top-level modules that `source`, a module `depth` levels below the root, names.
fn modules_used(source: &str, depth: usize) -> Vec<String> {
    let test_module = Regex::new(r"(?ms)^#\[cfg\(test\)\]\nmod \w+ \{.*?^\}").unwrap();
    let code = test_module.replace_all(source, "");
    let code = Vec::from_iter(code.lines().filter(|line| !line.trim_start().starts_with("//")));
    let code = code.join("\n");
    let to_root = Regex::new(&format!(r"\bcrate::|(?:^|[^:\w])(?:super::){{{depth}}}")).unwrap();
    to_root.find_iter(&code).flat_map(|found| first_segments(&code[found.end()..])).collect()
}

/// `a` of `a::x`, and `a` and `b` of `{a::{x, y}, b}`.
fn first_segments(path: &str) -> Vec<String> {
    let first = |path: &str| {
        path.trim_start().chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect()
    };
    let (mut names, mut open_braces) = (Vec::new(), 0);
    if !path.starts_with('{') {
        return vec![first(path)];
    }
    for (at, character) in path.char_indices() {
        match character {
            '{' => open_braces += 1,
            '}' if open_braces == 1 => break,
            '}' => open_braces -= 1,
            _ => {}
        }
        if open_braces == 1 && matches!(character, '{' | ',') {
            names.push(first(&path[at + 1..]));
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn every_form_of_import_is_seen() {
    for (source, depth, want) in [
        ("use crate::a::X;", 2, &["a"][..]),
        ("use crate::{a::{X, y::Z}, b, c::W};", 2, &["a", "b", "c"]),
        ("use crate::{\n    a,\n    b::{X},\n};", 2, &["a", "b"]),
        ("#[serde(default = \"crate::a::f\")]", 2, &["a"]),
        ("use super::a::X;", 1, &["a"]),
        ("use super::a::X;\nuse super::super::b;", 2, &["b"]),
        ("/// See [`crate::a`].", 2, &[]),
        ("#[cfg(test)]\nmod tests {\n    use crate::a;\n}\nuse crate::b;", 2, &["b"]),
    ] {
        assert_eq!(modules_used(source, depth), want, "{source}");
    }
}

#[test]
fn imports_point_down_the_table() {
    let (modules, src) = (listed_modules(), root().join("src"));
    let place = |name: &str| modules.iter().position(|listed| listed == name);
    let mut upward = Vec::new();
    for path in sources(&src) {
        let relative = path.strip_prefix(&src).unwrap().with_extension("");
        let parts = Vec::from_iter(relative.iter().map(|part| part.to_str().unwrap()));
        let module = parts[0];
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let own = place(module).unwrap_or_else(|| panic!("`{module}` is not in the table"));
        let depth = parts.iter().filter(|&&part| part != "mod").count();
        for used in modules_used(&fs::read_to_string(&path).unwrap(), depth) {
            if place(&used).is_some_and(|used| used < own) {
                upward.push(format!("{} uses {used}", relative.display()));
            }
        }
    }
    assert_eq!(upward, Vec::<String>::new());
}
