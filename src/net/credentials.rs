//! The credentials of one client. Those that the config read from a file are read again for each
//! request, so a rotated token needs no restart.
//!
//! Invariant: [`Credentials::scrub`] removes the values from the start and those of the last rotations.

use std::collections::VecDeque;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use http::HeaderMap;
use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};
use percent_encoding::percent_decode_str;
use reqwest::{RequestBuilder, Url};

use super::client::header_map;
use crate::config::Secret;

/// A request in flight may be answered after this many rotations, and the answer is still scrubbed.
const REMEMBERED_ROTATIONS: usize = 8;

/// The credentials of one client.
#[derive(Default)]
pub(crate) struct Credentials {
    /// The headers that follow a file. The client has the others as its defaults.
    followed: IndexMap<String, Secret>,
    /// A credential that the headers hold in another form.
    key: Option<Secret>,
    /// What was secret at the start.
    initial: Vec<String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    headers: HeaderMap,
    /// What each of the last rotations made secret.
    rotated: VecDeque<Vec<String>>,
    /// Whether there was a rotation since [`Credentials::take_rotation`].
    has_rotated: bool,
    rotations: u64,
}

impl Credentials {
    /// The credentials in `urls` and `headers`. `key` is one that the headers hold in another form.
    pub(crate) fn new<'a>(
        urls: impl IntoIterator<Item = &'a Url>,
        headers: &IndexMap<String, Secret>,
        key: Option<Secret>,
    ) -> Result<Self, String> {
        let mut followed = headers.clone();
        followed.retain(|_, value| value.follows_a_file());
        let mut initial = tokens(headers.values().chain(&key));
        initial.extend(urls.into_iter().flat_map(in_url));
        let state = Mutex::new(State { headers: header_map(&followed)?, ..State::default() });
        Ok(Self { followed, key, initial, state })
    }

    /// Gives `request` the values that the files hold now.
    pub(crate) fn apply(&self, request: RequestBuilder) -> RequestBuilder {
        request.headers(self.refreshed().headers.clone())
    }

    /// How often the values have changed.
    pub(super) fn rotations(&self) -> u64 {
        self.refreshed().rotations
    }

    /// Whether they have changed since the last call.
    pub(super) fn take_rotation(&self) -> bool {
        std::mem::take(&mut self.refreshed().has_rotated)
    }

    /// Removes the credentials from `text`, such as an error message that a server sent.
    pub(crate) fn scrub(&self, text: String) -> String {
        if text.is_empty() {
            return text;
        }
        let state = self.state.lock();
        let known = self.initial.iter().chain(state.rotated.iter().flatten());
        let long = known.filter(|secret| secret.len() >= Secret::MIN_LENGTH);
        let mut secrets = Vec::from_iter(long.map(Secret::from));
        // The longest comes first, since one secret may be part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose().len()));
        Secret::scrub(&secrets, text)
    }

    /// A file that is being replaced may be missing, empty or unfit for a header. The last values then stay.
    fn refreshed(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        let read = |(name, value): (&String, &Secret)| Some((name.clone(), value.reread()?));
        if let Some(values) = self.followed.iter().map(read).collect::<Option<IndexMap<_, _>>>()
            && let Ok(headers) = header_map(&values)
            && headers != state.headers
        {
            let key = self.key.as_ref().and_then(Secret::reread);
            state.rotated.truncate(REMEMBERED_ROTATIONS);
            state.rotated.push_front(tokens(values.values().chain(&key)));
            (state.headers, state.has_rotated) = (headers, true);
            state.rotations += 1;
        }
        state
    }
}

/// The last word of each value, since a server may repeat a token without its scheme.
fn tokens<'a>(values: impl Iterator<Item = &'a Secret>) -> Vec<String> {
    values.filter_map(|value| value.expose().split_whitespace().last()).map(Into::into).collect()
}

/// The credentials in `url`, in each form that a server might repeat.
pub(crate) fn in_url(url: &Url) -> Vec<String> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (user, password) = (url.username(), url.password());
    let basic = STANDARD.encode(decoded(user) + ":" + &decoded(password.unwrap_or_default()));
    let query = url.query().unwrap_or_default().split('&');
    let values = query.filter_map(|pair| Some(pair.split_once('=')?.1));
    // A user without a password is a token.
    let texts = values.chain([password.unwrap_or(user)]);
    texts.flat_map(|text| [text.into(), decoded(text)]).chain([basic]).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_server_that_repeats_the_request_gives_no_credential_away() {
        let url = "http://me:p%40ssword@host/?v=1&key=query-key".parse().unwrap();
        let headers = [("authorization", "Bearer hunter2\n"), ("x-version", "4")];
        let headers = headers.into_iter().map(|(name, value)| (name.into(), value.into()));
        let credentials = Credentials::new([&url], &headers.collect(), None).unwrap();
        let echo = "hunter2 4 Basic bWU6cEBzc3dvcmQ= p@ssword p%40ssword /?v=1&key=query-key";
        let want = "_ 4 Basic _ _ _ /?v=1&key=_".replace('_', "[redacted]");
        assert_eq!(credentials.scrub(echo.into()), want);
    }

    #[test]
    fn a_header_follows_its_file_and_keeps_its_value_while_that_is_unusable() {
        #[derive(serde::Deserialize)]
        struct Config {
            headers: IndexMap<String, Secret>,
        }
        for (headers, content, scheme) in [
            ("{key: '${file:PATH}'}", "TOKEN\n", ""),
            ("{key: 'Bearer ${file:PATH}'}", "TOKEN", "Bearer "),
            ("'${file:PATH}'", "key: TOKEN\n", ""),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("token");
            let write = |token| fs::write(&path, content.replace("TOKEN", token)).unwrap();
            write("first-token");
            let yaml = format!("headers: {headers}").replace("PATH", path.to_str().unwrap());
            let config: Config = crate::config::from_str(&yaml).unwrap();
            let credentials = Credentials::new([], &config.headers, None).unwrap();
            let sent = || credentials.refreshed().headers["key"].to_str().unwrap().to_owned();
            assert!(!credentials.take_rotation());

            write("second-token");
            let want = format!("{scheme}second-token");
            assert_eq!(sent(), want);
            fs::write(&path, "").unwrap();
            assert_eq!(sent(), want, "empty");
            fs::remove_file(&path).unwrap();
            assert_eq!(sent(), want, "missing");
            assert_eq!([(); 2].map(|()| credentials.take_rotation()), [true, false]);
            assert_eq!(
                credentials.scrub("first-token second-token".into()),
                "[redacted] [redacted]"
            );
        }
    }
}
