//! What is found and what is left alone. Keys are put together here so that no scanner takes them for real.

use super::{PiiKind, find};

/// `text` with each finding replaced by its kind.
fn masked(text: &str) -> String {
    let mut masked = text.to_owned();
    for finding in find(text, PiiKind::ALL).into_iter().rev() {
        masked.replace_range(finding.range, &format!("<{}>", finding.kind));
    }
    masked
}

#[test]
fn each_kind_is_found_exactly_wherever_it_stands() {
    let random = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6";
    let keys = ["sk-proj-", "sk-ant-api03-", "ghp_", "hf_", "sk_live_", "xoxb-12-", "glpat-"];
    let mut secrets = keys.map(|prefix| format!("{prefix}{random}")).to_vec();
    secrets.push(format!("AKIA{}", &random.to_uppercase()[..16]));
    secrets.push(format!("eyJ{random}.eyJ{random}.{random}"));
    secrets.push(format!("sk-{}", "abcdefgh".repeat(4)));
    let armor = "RSA PRIVATE KEY-----";
    secrets.push(format!(r"-----BEGIN {armor}\nMIIEow\n-----END {armor}"));
    secrets.push(format!(r"-----BEGIN {armor}\n{random}{random}\n-----END {armor}"));
    for (kind, values) in [
        ("email", vec!["ann@example.com", "a.o'neil+x@mail.example.co.uk", "josé@bücher.example"]),
        ("email", vec![r"jos\u00e9@example.org", "ann%40example.com", "12345@163.com"]),
        (
            "phone",
            vec!["+14155550123", "+44 (0)20 7946 0958", "+49 30 901820", "(+34) 612 345 678"],
        ),
        ("phone", vec!["+1 (415) 555-0123", "(415) 555-0123", "415.555.0123", "1-800-555-0199"]),
        ("phone", vec!["555-123-4567", "020 7946 0958", "06 12 34 56 78", "07700 900123"]),
        ("card", vec!["4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444"]),
        (
            "card",
            vec!["3782 822463 10005", "2223003122003222", "4111\u{a0}1111\u{a0}1111\u{a0}1111"],
        ),
        ("iban", vec!["DE89370400440532013000", "GB82 WEST 1234 5698 7654 32", "no9386011117947"]),
        ("secret", secrets.iter().map(String::as_str).collect()),
    ] {
        for value in values {
            for around in [
                "@",
                "It is @.",
                "'@', then",
                r#"{"a":"x\n@\n"}"#,
                r"\u4e2d@",
                "是@。",
                "a=@&b",
                "(@) and",
            ] {
                let want = around.replace('@', &format!("<{kind}>"));
                assert_eq!(masked(&around.replace('@', value)), want, "{value}");
            }
        }
    }
}

#[test]
fn neighbours_and_labels_decide_the_edges() {
    for (text, want) in [
        ("in 2024 4111 1111 1111 1111 123 12/29", "in 2024 <card> 123 12/29"),
        ("order 7, card #4111111111111111", "order 7, card #<card>"),
        ("1,4111111111111111,415-555-0123,2", "1,<card>,<phone>,2"),
        (r#"{"phone_number": "4155550123"}"#, r#"{"phone_number": "<phone>"}"#),
        ("Thanks for your order. 415-555-0123", "Thanks for your order. <phone>"),
        ("place an order at _415-555-0123_", "place an order at _<phone>_"),
        ("call me at 4155550123", "call me at <phone>"),
        ("DE89 3704 0044 0532 0130 00 and BE68 5390 0754 7034 too", "<iban> and <iban> too"),
        ("postgres://app:hunter2@localhost/db", "postgres://app:<secret>@localhost/db"),
        ("Authorization: Bearer 0123456789abcdef0123", "Authorization: Bearer <secret>"),
        (
            "?api_key=9f8e7d6c5b4a&x=1, password: hunter22.",
            "?api_key=<secret>&x=1, password: <secret>.",
        ),
        (r#"{\"client_secret\": \"a1/b2+c3d\"}"#, r#"{\"client_secret\": \"<secret>\"}"#),
        ("AWS_SESSION_TOKEN = wJalr/K7MDENG", "AWS_SESSION_TOKEN = <secret>"),
        ("4155550123@example.com-or not...a@example.com", "<email>-or <email>"),
    ] {
        assert_eq!(masked(text), want);
    }
}

#[test]
fn everyday_numbers_and_names_are_left_alone() {
    for text in [
        "order #4111111111111111, Order ID: 415-555-0123, 112-1234567-1234567, ORD-415-555-0123",
        "4111111111111112, 1234567812345670, 0.4111111111111111, DE89370400440532013001",
        "2024-01-15 10:30:00+02:00, 01.02.2024 10:30, 01-02-2024 10, 03 04 2024 10:15, 20240115103000",
        "1700000000, 1700000000123, 1700000000123456789, 4155550123",
        "41111111-1111-1111-8123-415555012345, 550e8400-e29b-41d4-a716-446655440000",
        "v1.2.3, 10.0.19045.3693, 192.168.100.1234, react@18.2.0, pkg@1.2.3.beta, 1.0.0+20130313144700",
        "+12.3456789, +1 000 000, +25 000 000, $1,234,567,890, 100 200 3000, ISBN 978-0-306-40615-7",
        "api_key=os.environ, password: required, API_KEY=${KEY_2024}, MAX_TOKEN=10000000",
        "logo@2x.png, git@github.com:a/b.git, @someone, root@localhost, 100%40",
        "sk-learn-for-beginners-part-2, task-0123456789abcdef01234567, Bearer YOUR_ACCESS_TOKEN_HERE",
        "http://localhost:8080/a@b, postgres://app:${PASSWORD}@db/x, -----BEGIN PRIVATE KEY----- is a header",
    ] {
        assert_eq!(masked(text), text);
    }
}

#[test]
fn random_ids_are_left_alone() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let hex = format!("{:032x}", rng.u128(..));
        let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        let text = format!("{uuid} {hex} {}", rng.f64());
        assert_eq!(masked(&text), text);
    }
}

#[test]
fn findings_in_any_text_are_ordered_and_whole() {
    let pieces = [
        "4111 ", "1111", "+", "é", "\u{a0}", "@", "a.co", "\\", "u00", "n", "%40", "(", "-",
        "DE89", "://:", "0",
    ];
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text: String = (0..rng.u8(..30)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let findings = find(&text, PiiKind::ALL);
        assert!(findings.iter().all(|finding| text.get(finding.range.clone()).is_some()), "{seed}");
        assert!(findings.is_sorted_by(|a, b| a.range.end <= b.range.start), "{seed}");
    }
}
