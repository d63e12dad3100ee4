//! Keys and tokens that can be recognised by a prefix or by their context.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{OnMatch, ascii, is_word_start};

const KEY_PATTERNS: [&str; 12] = [
    r"sk-[\w-]{20,}",                  // OpenAI, Anthropic and those like them
    r"(?:AKIA|ASIA)[0-9A-Z]{16}\b",    // AWS
    r"AIza[\w-]{35}|ya29\.[\w-]{30,}", // Google
    r"gh[pousr]_[[:alnum:]]{30,}|github_pat_\w{30,}", // GitHub
    r"glpat-[\w-]{20,}",               // GitLab
    r"xox[abeprs]-\d[\w-]{10,}",       // Slack
    r"(?:[sr]k_(?:live|test)|whsec)_[[:alnum:]]{16,}", // Stripe
    r"(?:hf|npm|gsk)_[[:alnum:]]{30,}", // Hugging Face, npm, Groq
    r"(?:xai|pplx)-[[:alnum:]]{40,}",  // xAI, Perplexity
    r"pypi-AgE[\w-]{30,}",             // PyPI
    r"SG\.[\w-]{22}\.[\w-]{43}",       // SendGrid
    r"lsv2_(?:pt|sk)_\w{30,}",         // LangSmith
];

/// The ends of names whose values are secret. Spelt out by case, which searches faster than `(?i)`.
const SECRET_NAMES: &str = "api[_-]?[Kk]ey|Api-?Key|API[_-]?KEY|access_key|ACCESS_KEY|[Ss]ecret(?:_key)?|\
    SECRET(?:_KEY)?|[Pp]assword|PASSWORD|(?:access|auth|refresh)(?:_t|T)oken|_TOKEN";
const ASSIGNED_VALUE: &str = r#"\\*["']? ?[:=] ?\\*["']?([\w+/][\w+/=.~!@#$%^*-]{6,}[\w+/=!])"#;

/// A pattern, and a check that the secret must pass. The secret is the pattern's capture group if
/// it has one, and otherwise the whole match.
type Detector = (Regex, fn(&[u8]) -> bool);

/// The patterns are searched separately. Combined, one that fails far into the text would slow down
/// every match of another.
static DETECTORS: LazyLock<[Detector; 6]> = LazyLock::new(|| {
    let armor = "[A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----";
    let body = r"(?:[[:alnum:]+/=:,\s]|\\+[nr/]|-[[:alnum:]])*";
    [
        (ascii(&KEY_PATTERNS.join("|")), |key| !key.starts_with(b"sk-") || looks_random(key)),
        (ascii(r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"), |_| true),
        (ascii(&format!("-----BEGIN {armor}{body}(?:-----END {armor})?")), has_key),
        (ascii(r"[Bb]earer ([\w.~+/-]{20,}=*)"), looks_random),
        (ascii(r#"://[^\s:/@"'\\]{0,64}:([^\s/@"'\\]{1,128})@"#), |password| {
            !matches!(password, [b'$' | b'<' | b'{' | b'*' | b'[', ..])
        }),
        (ascii(&format!("(?:{SECRET_NAMES}){ASSIGNED_VALUE}")), |value| {
            value.iter().any(u8::is_ascii_digit) && value.iter().any(u8::is_ascii_alphabetic)
        }),
    ]
});

/// On text this short, starting a search costs more than running it. So one combined search first
/// checks whether any detector matches.
const MAX_PREFILTER_BYTES: usize = 128;

static ANY_DETECTOR: LazyLock<Regex> =
    LazyLock::new(|| ascii(&DETECTORS.each_ref().map(|(pattern, _)| pattern.as_str()).join("|")));

pub(super) fn find(text: &[u8], found: OnMatch<'_>) {
    if text.len() <= MAX_PREFILTER_BYTES && !ANY_DETECTOR.is_match(text) {
        return;
    }
    for (pattern, accept) in DETECTORS.iter() {
        for whole in pattern.find_iter(text) {
            let group =
                (pattern.captures_len() > 1).then(|| pattern.captures_at(text, whole.start()));
            let secret = group.flatten().and_then(|groups| groups.get(1)).unwrap_or(whole);
            if is_word_start(&text[..secret.start()]) && accept(secret.as_bytes()) {
                found(secret.range());
            }
        }
    }
}

/// Whether `key` looks random, unlike `sk-learn-for-beginners-2` or `YOUR_ACCESS_TOKEN_HERE`.
fn looks_random(key: &[u8]) -> bool {
    let is_mixed = |run: &[u8]| run.len() >= 8 && run.iter().any(u8::is_ascii_digit);
    let mut runs = key.split(|byte| !byte.is_ascii_alphanumeric());
    runs.any(|run| is_mixed(run) || run.len() >= 20)
}

/// Whether `block` holds a key's base64, unlike prose that only mentions the header.
fn has_key(block: &[u8]) -> bool {
    // Every RSA or PKCS #8 key begins with `MII`, which reveals even a truncated key.
    memchr::memmem::find(block, b"MII").is_some()
        || block.split(|byte| b" \n\\".contains(byte)).any(|run| run.len() >= 40)
}
