//! Bearer tokens.
//!
//! Invariant: how long a check takes says nothing about the tokens.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use sha2::{Digest as _, Sha256};
use subtle::{Choice, ConstantTimeEq as _};

use crate::config::Secret;

/// What clients must present.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Auth {
    /// The tokens accepted in `Authorization: Bearer TOKEN`. List two while clients move to a new one.
    #[serde(deserialize_with = "none_blank")]
    bearer_tokens: Vec<Secret>,
}

/// An unset variable expands to nothing, which must not become a token.
fn none_blank<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Secret>, D::Error> {
    let tokens = Vec::<Secret>::deserialize(deserializer)?;
    if tokens.is_empty() || tokens.iter().any(|token| token.expose().trim().is_empty()) {
        return Err(de::Error::custom("a token is missing or empty; is its variable set?"));
    }
    Ok(tokens)
}

impl Auth {
    /// Whether `headers` carry one of the tokens as `Authorization: Bearer`.
    pub(crate) fn has_bearer_token(&self, headers: &HeaderMap) -> bool {
        credentials(headers, b"bearer ").is_some_and(|token| self.has_token(token))
    }

    /// Whether `headers` carry one of the tokens as the password of Basic authentication, which
    /// is what a browser can send. The user name is ignored.
    pub(crate) fn has_basic_password(&self, headers: &HeaderMap) -> bool {
        let pair = credentials(headers, b"basic ").and_then(|it| BASE64_STANDARD.decode(it).ok());
        let pair = pair.unwrap_or_default();
        pair.splitn(2, |&byte| byte == b':').nth(1).is_some_and(|password| self.has_token(password))
    }

    fn has_token(&self, offered: &[u8]) -> bool {
        // All digests have the same length, so the timing does not reveal a token's length either.
        let digest = |token: &[u8]| Sha256::digest(token.trim_ascii());
        let offered = digest(offered);
        let known = self.bearer_tokens.iter().fold(Choice::from(0), |known, token| {
            known | digest(token.expose().as_bytes()).as_slice().ct_eq(offered.as_slice())
        });
        known.into()
    }
}

fn credentials<'a>(headers: &'a HeaderMap, scheme: &[u8]) -> Option<&'a [u8]> {
    let (named, rest) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(scheme.len())?;
    named.eq_ignore_ascii_case(scheme).then_some(rest)
}
