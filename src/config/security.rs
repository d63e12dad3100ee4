//! Refuses a security setting that was left empty.
//!
//! Elsewhere an empty key means its default. For these keys the default is less protection than the
//! author asked for, and the usual cause is an unset variable or a template that rendered nothing.

use super::{ConfigError, Node};

/// Each key, with what to write in it. A listener's `tls` is not here because it has no defaults:
/// without a certificate it is an error already. A client's empty `tls` is the strictest one.
const KEYS: [(&str, &str); 10] = [
    ("auth", "the credentials, such as a listener's `bearer_tokens`"),
    ("sasl", "the credentials"),
    ("ca_file", "a path"),
    ("ca_pem", "a certificate"),
    ("client_ca_file", "a path"),
    ("allowed_endpoints", "the hosts"),
    ("redact", "`none` or a map such as `{mask: [email]}`"),
    ("mask", "the kinds"),
    ("patterns", "the patterns"),
    ("keep_attributes", "the attributes"),
];

/// Checks a `block` that is read as a struct with these `fields`. Maps of the user's own data are
/// not structs, so their keys are free.
#[inline(never)]
pub(super) fn refuse_empty(block: &Node, fields: &[&str]) -> Result<(), ConfigError> {
    for (key, wanted) in KEYS.into_iter().filter(|(key, _)| fields.contains(key)) {
        let Some(value) = block.get(key) else { continue };
        let items = value.as_list().unwrap_or_default();
        if let Some(empty) = items.iter().chain([value]).find(|node| is_empty(node)) {
            let fix = format!("give {wanted}, or remove `{key}`");
            return Err(empty.error(format!("a security setting cannot be empty; {fix}")));
        }
    }
    Ok(())
}

fn is_empty(node: &Node) -> bool {
    node.is_null() || node.as_str().is_some_and(str::is_empty)
}
