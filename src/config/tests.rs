//! The config layer as its callers meet it: text in, a value or a message out.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::*;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sample {
    endpoint: String,
    enabled: bool,
    port: u16,
    quiet: Duration,
    mode: Option<Mode>,
    key: Secret,
    headers: BTreeMap<String, Secret>,
    ids: BTreeMap<ComponentId, Node>,
    #[serde(deserialize_with = "present")]
    inner: Option<Box<Sample>>,
    list: Vec<Located<Sample>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Local,
    Global,
}

fn tree(text: &str) -> Result<Node, ConfigError> {
    let variables = [
        ("PORT", "0042"),
        ("EMPTY", ""),
        ("MAP", "{a: 1}"),
        ("WHICH", "PORT"),
        ("INDIRECT", "${env:PORT}"),
        ("LOOP", "${env:LOOP}"),
        ("ODD", "a: b: #c"),
        ("HASH", "#abc"),
    ];
    yaml::parse("c.yaml", text, &|name| {
        variables.iter().find(|(key, _)| *key == name).map(|(_, v)| (*v).to_owned())
    })
}

fn sample(text: &str) -> Result<Sample, ConfigError> {
    tree(text)?.deserialize()
}

#[test]
fn yaml_reads_as_people_expect() {
    for (text, want) in [
        ("", json!(null)),
        (
            "[42, 42.0, '42', 1e3, -7, 0x1f, no, inf, ~, True]",
            json!([42, 42.0, "42", 1e3, -7, 31, "no", "inf", null, true]),
        ),
        (
            "[9007199254740993, 18446744073709551615, -9223372036854775808]",
            json!([9007199254740993_u64, u64::MAX, i64::MIN]),
        ),
        (
            "cases: [1e3, 12e45678, 089, 010, 1_000, 1.0e-07, -0.5, +17, yes, 'no', n]",
            json!({"cases": ["1e3", "12e45678", "089", 8, 1000, 1e-7, -0.5, 17, true, "no", "n"]}),
        ),
        (r#"{"cases": [1e3]}"#, json!({"cases": [1e3]})),
        ("[!!str 1, !!float 1, ! 'a']", json!(["1", 1.0, "a"])),
        (
            "{grpc, é:b: 1, c d : , 'e:f', g: http://h}",
            json!({"grpc": null, "é:b": 1, "c d": null, "e:f": null, "g": "http://h"}),
        ),
        ("? a b\n: 1", json!({"a b": 1})),
        (
            "\u{feff}---\r\na: |\r\n  x\r\n  y\r\n\r\nb:\t1 # note\r\n---\r\n",
            json!({"a": "x\ny\n", "b": 1}),
        ),
        (
            "a: &base {x: 1, y: 2}\nb: {y: 3, <<: *base}",
            json!({"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
        ),
        ("<<: [{x: 1}, {x: 2, y: 2}]", json!({"x": 1, "y": 2})),
        ("${env:PORT}", json!(42)),
        ("${INDIRECT}", json!(42)),
        ("${env:${WHICH}}", json!(42)),
        ("host:${PORT}", json!("host:0042")),
        ("${MAP}", json!({"a": 1})),
        ("${env:UNSET:-${MAP}}", json!({"a": 1})),
        ("${ODD}", json!("a: b: #c")),
        ("${HASH}", json!("#abc")),
        ("${env:UNSET:-6s}", json!("6s")),
        ("${env:EMPTY:-6s}", json!("")),
        ("a${env:UNSET}b", json!("ab")),
        ("$$ $${PORT} $PORT ^a$", json!("$ ${PORT} $PORT ^a$")),
        ("cases: ['${a.b} $$']\nz: ${PORT}", json!({"cases": ["${a.b} $$"], "z": 42})),
    ] {
        assert_eq!(tree(text).unwrap().deserialize::<Value>().unwrap(), want, "{text}");
    }
}

#[test]
fn a_text_field_gets_what_was_typed() {
    for (value, want) in
        [("1.10", "1.10"), ("${PORT}", "0042"), ("${INDIRECT}", "0042"), ("${MAP}", "{a: 1}")]
    {
        assert_eq!(sample(&format!("endpoint: {value}")).unwrap().endpoint, want);
    }
}

#[test]
fn a_mistake_is_named_with_its_line_and_fix() {
    for (text, want) in [
        (
            "port: 1\nendpont: x",
            "c.yaml:2: endpont: unknown key `endpont`; did you mean `endpoint`?",
        ),
        (
            "inner:\n  mode: globl",
            "c.yaml:2: inner.mode: unknown value `globl`; did you mean `global`?",
        ),
        ("mode: [a]", "c.yaml:1: mode: expected one of `local`, `global`"),
        (
            "list:\n- {}\n- port: 1\n  quiet: 6",
            "c.yaml:4: list[1].quiet: a duration needs a unit; write `6s` for seconds",
        ),
        (
            "port: '80'",
            "c.yaml:1: port: expected a whole number from 0 to 65535, found text; remove the quotes",
        ),
        (
            "headers: Bearer hunter2",
            "c.yaml:1: headers: expected a map, as in `{key: value}`, found text",
        ),
        ("inner: [x]", "c.yaml:1: inner: expected a map, as in `{key: value}`, found a list"),
        ("ids:\n  a/b c:", "c.yaml:2: ids.a/b c: the name in `a/b c` must be"),
        ("port: 1\n\nport: 2", "c.yaml:3: port: the key `port` is already on line 1"),
        (
            "port: ${UNSET}",
            "c.yaml:1: port: expected a whole number from 0 to 65535, found text (the environment variable `UNSET` is not set)",
        ),
        ("port: 1\ninner: ${MAP}", "c.yaml:2: inner.a: unknown key `a`"),
        ("port: .inf", "c.yaml:1: port: a number must be finite"),
        ("port: 1\n---\nport: 2", "c.yaml:3: a second YAML document"),
        ("endpoint: ${LOOP}", "c.yaml:1: endpoint: references nest more than 16 deep"),
        ("endpoint: ${vault:x}", "c.yaml:1: endpoint: a reference is `${env:NAME}`"),
        ("endpoint: a${PORT", "c.yaml:1: endpoint: a `${` is never closed"),
        ("endpoint: ${file:no-such-file}", "c.yaml:1: endpoint: cannot read `no-such-file`"),
        (
            "inner: &a {inner: *a}",
            "c.yaml:1: inner.inner: an alias cannot be used inside its own anchor",
        ),
    ] {
        let error = sample(text).unwrap_err().to_string();
        assert!(error.starts_with(want), "{text}: {error}");
    }
}

#[test]
fn bad_or_oversized_yaml_is_refused() {
    let bomb: String =
        (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    for (text, want) in [
        ("inner:\n\tport: 1".to_owned(), "indent with spaces, not tabs"),
        ("inner: {port: ${PORT}}".to_owned(), "put a `${..}` reference in quotes"),
        (r#"endpoint: "\d+""#.to_owned(), "single quotes"),
        ("inner:\u{a0}1".to_owned(), "no-break space"),
        ("inner:\n\u{a0}\u{a0}port: 1".to_owned(), "c.yaml:2: a no-break space"),
        ("```yaml\nport: 1\n```".to_owned(), "Markdown fence"),
        ("endpoint: *.example".to_owned(), "begins with `*` in quotes"),
        (r#"endpoint: "a" in output"#.to_owned(), "the other kind of quotes"),
        ("endpoint: ! known(input)".to_owned(), "begins with `!` in quotes"),
        ("- ".repeat(200) + "x", "levels deep"),
        (format!("k0: &a0 {}\n{bomb}", "x".repeat(1000)), "expands to more than"),
    ] {
        let error = tree(&text).unwrap_err().to_string();
        assert!(error.starts_with("c.yaml:") && error.contains(want), "{error}");
    }
}

#[test]
fn a_key_with_no_body_is_on_and_an_absent_one_is_off() {
    assert!(sample("inner:").unwrap().inner.is_some());
    assert!(sample("enabled: yes").is_ok_and(|sample| sample.enabled && sample.inner.is_none()));
}

#[test]
fn an_error_can_point_at_a_value_after_parsing() {
    let sample = sample("list:\n- port: 1\nids:\n  otlp/a: 1").unwrap();
    assert_eq!(sample.list[0].error("no").to_string(), "c.yaml:2: list[0]: no");
    let (id, node) = sample.ids.first_key_value().unwrap();
    assert_eq!((id.kind(), id.name()), ("otlp", Some("a")));
    assert_eq!(node.error("no").to_string(), "c.yaml:4: ids.otlp/a: no");
}

#[test]
fn secrets_are_not_shown() {
    let sample = sample("{key: hunter2, headers: {a: hunter2}, ids: {a: hunter2}}").unwrap();
    assert_eq!(sample.key.expose(), "hunter2");
    assert!(!format!("{sample:?}").contains("hunter2"));
}

#[test]
fn a_mistyped_secret_is_refused_and_not_shown() {
    for (text, want) in [
        ("headers: {key:Bearer hunter2}", "c.yaml:1: headers: `key` needs a colon and a space"),
        ("{port: 1, key=hunter2}", "c.yaml:1: `key` needs a colon and a space"),
        ("{key hunter2, port: 1}", "c.yaml:1: `key` needs a colon and a space"),
        ("key: !hunter2", "c.yaml:1: key: an unknown YAML tag"),
    ] {
        let error = sample(text).unwrap_err().to_string();
        assert!(error.starts_with(want) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn a_list_that_a_later_file_replaces_is_noticed() {
    let earlier = tree("lost: [1]\nkept: [1]\nempty: []\nnumber: 1").unwrap();
    let later = tree("{lost: [], empty: [2], number: 2}").unwrap();
    let lists = replaced_lists(&earlier, &later).map(|list| list.location().to_string());
    assert_eq!(lists.collect::<Vec<_>>(), ["c.yaml:1: lost"]);
}

#[test]
fn files_merge_and_include_each_other() {
    let directory = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        std::fs::write(directory.path().join(name), text).unwrap();
        directory.path().join(name)
    };
    let key = write("key", "\u{feff}hunter2\r\n");
    let part = write("part.yaml", &format!("x: 1\nkey: ${{file:{}}}\n", key.display()));
    let first = write(
        "a.yaml",
        &format!("map: ${{file:{}}}\nlist: [1, 2]\nkept: {{x: 1}}", part.display()),
    );
    let second = write("b.yaml", "map: {x: 2}\nlist: [3]\nkept:");
    let merged = load(&[first, second, write("empty.yaml", "# nothing\n")]).unwrap();
    let want = json!({"map": {"x": 2, "key": "hunter2"}, "list": [3], "kept": {"x": 1}});
    assert_eq!(merged.deserialize::<Value>().unwrap(), want);
    let key = merged.get("map").and_then(|map| map.get("key")).unwrap();
    assert_eq!(key.location().to_string(), format!("{}:2: map.key", part.display()));

    let broken = write("broken.yaml", "port: 1\n\tenabled: true");
    let error = sample(&format!("inner: ${{file:{}}}", broken.display())).unwrap_err().to_string();
    assert!(error.contains("broken.yaml:2: invalid YAML"), "{error}");
}

#[test]
fn durations_take_their_forms() {
    for (text, plain, for_evaluators) in [
        ("6s", Some(6_000_000), Some(6_000_000)),
        ("1m30s", Some(90_000_000), Some(90_000_000)),
        ("1.5s", Some(1_500_000), Some(1_500_000)),
        ("0", Some(0), Some(0)),
        ("2", None, Some(2_000_000)),
        ("'0.29'", None, Some(290_000)),
        ("0.0000016", None, Some(2)),
        ("PT0.100001S", None, Some(100_001)),
        ("P1DT2H", None, Some(93_600_000_000)),
        ("P1MT1M", None, Some(2_592_060_000_000)),
        ("00:01:30.5", None, Some(90_500_000)),
        ("1 day, 0:00:01", None, Some(86_401_000_000)),
        ("00:61:00", None, None),
        ("5M", None, None),
        ("P", None, None),
        ("-0.5", None, None),
        ("nan", None, None),
        ("1000y", None, None),
    ] {
        assert_eq!(from_str::<Duration>(text).ok().map(|d| d.as_micros()), plain, "{text}");
        assert_eq!(
            from_str::<EvalDuration>(text).ok().map(|d| d.as_micros()),
            for_evaluators,
            "{text}"
        );
    }
}
