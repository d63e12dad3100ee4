//! Bearer tokens.
//!
//! Invariant: how long a check takes says nothing about the tokens.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use sha2::{Digest as _, Sha256};
use subtle::{Choice, ConstantTimeEq as _};

use crate::config::Secret;

/// What senders must present.
#[derive(Debug, Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// The tokens accepted in `Authorization: Bearer TOKEN`. List two while senders move to a new one.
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
    /// Whether `headers` carry one of the tokens.
    pub(super) fn admits(&self, headers: &HeaderMap) -> bool {
        let header = headers.get(AUTHORIZATION).map(|header| header.as_bytes());
        let Some((scheme, offered)) = header.and_then(|header| header.split_at_checked(7)) else {
            return false;
        };
        // Digests have one length, so not even a token's length shows.
        let digest = |token: &[u8]| Sha256::digest(token.trim_ascii());
        let offered = digest(offered);
        let known = self.bearer_tokens.iter().fold(Choice::from(0), |known, token| {
            known | digest(token.expose().as_bytes()).as_slice().ct_eq(offered.as_slice())
        });
        scheme.eq_ignore_ascii_case(b"bearer ") && known.into()
    }
}
