//! Holds imports to the table of modules in docs/architecture.md.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

fn sources(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let paths = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

#[test]
fn imports_point_down_the_table() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(root.join("docs/architecture.md")).unwrap();
    let rows =
        page.split_once("## Modules").unwrap().1.lines().filter_map(|row| row.strip_prefix("| `"));
    let modules_of = |row: &str| {
        Vec::from_iter(
            row.split(" |").next().unwrap().split(", ").map(|name| name.replace('`', "")),
        )
    };
    let depth: HashMap<String, usize> = rows
        .enumerate()
        .flat_map(|(depth, row)| modules_of(row).into_iter().map(move |name| (name, depth)))
        .collect();

    let import = Regex::new(r"crate::(?:\{([\w, ]+)\}|(\w+))").unwrap();
    let mut upward = Vec::new();
    for path in sources(&root.join("src")) {
        let relative = path.strip_prefix(root.join("src")).unwrap();
        let module =
            Path::new(relative.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        if ["lib", "main"].contains(&module) || relative.to_str().unwrap().contains("test") {
            continue;
        }
        let own = depth.get(module).unwrap_or_else(|| panic!("`{module}` is not in the table"));
        let text = fs::read_to_string(&path).unwrap();
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        for line in lines.filter(|line| !line.trim_start().starts_with("//")) {
            let names =
                import.captures_iter(line).flat_map(|found| found.extract::<1>().1[0].split(", "));
            upward.extend(
                names
                    .filter(|name| depth.get(*name).is_some_and(|used| used < own))
                    .map(|name| format!("{relative:?} uses {name}")),
            );
        }
    }
    assert_eq!(upward, Vec::<String>::new());
}
