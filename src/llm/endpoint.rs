//! Where a model's requests go and with what key, worked out from `provider:model`, the config and
//! the environment.
//!
//! Invariant: secrets are kept only in sensitive headers and in the list that [`Endpoint::scrub`] removes.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use reqwest::{Client, Url};
use serde_json::Value;

use super::config::{JudgeConfig, ProviderConfig};
use super::prompt::Prompt;
use super::provider::{self, Api, Auth, Environment, Provider};
use crate::config::{self, ConfigError, Located, Secret, suggest};
use crate::net::client::{self, parse_url, without_credentials};
use crate::net::credentials::Credentials;
use crate::net::retry::{Failure, Fault};
use crate::net::tls::ClientTls;

const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// A word up to this long, such as `production`, is a setting unless its name says otherwise.
const MAX_WORD: usize = 15;
const CREDENTIAL_NAMES: [&str; 7] = ["auth", "cookie", "key", "pass", "secret", "sig", "token"];
const KEY_HEADERS: [&str; 4] = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];

#[derive(Clone)]
pub(super) struct Endpoint {
    pub api: &'static dyn Api,
    /// The model's name at the provider.
    pub model: String,
    /// This is `None` only if there is a `missing_setting`.
    url: Option<Url>,
    client: Option<Client>,
    headers: HeaderMap,
    tls: ClientTls,
    /// What the environment must supply before a call can be made. Loading a config needs none of it.
    pub missing_setting: Option<String>,
    secrets: Vec<Secret>,
    /// The headers that follow a file. `headers` has the values that they had at the start.
    followed: IndexMap<String, Secret>,
    pub credentials: Arc<Credentials>,
}

impl Endpoint {
    pub(super) fn resolve(
        name: &Located<String>,
        config: &JudgeConfig,
        environment: &Environment,
    ) -> Result<Self, ConfigError> {
        let Some((prefix, model)) =
            name.split_once(':').filter(|(prefix, model)| !prefix.is_empty() && !model.is_empty())
        else {
            return Err(name.error(format!(
                "write `{}` as `provider:model`, such as `openai:gpt-5.2`",
                name.value
            )));
        };
        let built_in = provider::built_in().find(|provider| provider.names.contains(&prefix));
        let provider = built_in.unwrap_or(&provider::CUSTOM);
        let overrides = std::iter::once(&prefix)
            .chain(provider.names)
            .find_map(|name| config.providers.get(*name));
        if built_in.is_none() && overrides.is_none_or(|overrides| overrides.base_url.is_none()) {
            let known = provider::built_in()
                .map(|provider| provider.names[0])
                .chain(config.providers.keys().map(String::as_str));
            let fix =
                format!("for an OpenAI-compatible server, set `judge.providers.{prefix}.base_url`");
            return Err(name.error(format!(
                "unknown provider `{prefix}` ({fix}); {}",
                suggest(prefix, known)
            )));
        }
        if overrides.is_none() {
            refuse_misspelling(prefix, config)?;
        }
        let defaults =
            Located { value: ProviderConfig::default(), location: name.location.clone() };
        let overrides = overrides.unwrap_or(&defaults);

        let mut endpoint = Self {
            api: provider.api,
            model: model.to_owned(),
            url: None,
            client: None,
            headers: HeaderMap::from_iter([(
                CONTENT_TYPE,
                HeaderValue::from_static("application/json"),
            )]),
            tls: overrides.tls.clone(),
            missing_setting: None,
            secrets: Vec::new(),
            followed: IndexMap::new(),
            credentials: Arc::default(),
        };
        for (name, value) in provider.api.headers() {
            endpoint.headers.insert(*name, HeaderValue::from_static(value));
        }
        endpoint
            .authorize(provider, prefix, overrides, environment)
            .map_err(|problem| overrides.error(problem))?;
        endpoint
            .resolve_url(provider, prefix, overrides, environment)
            .map_err(|problem| overrides.error(problem))?;
        if let (Some(url), Some(allowed)) = (&endpoint.url, &config.allowed_endpoints)
            && !is_allowed(url, allowed)?
        {
            let problem = format!(
                "`{}` is at {}, which `judge.allowed_endpoints` does not list",
                name.value,
                endpoint.address()
            );
            return Err(name.error(problem));
        }
        Ok(endpoint)
    }

    fn resolve_url(
        &mut self,
        provider: &Provider,
        prefix: &str,
        overrides: &ProviderConfig,
        environment: &Environment,
    ) -> Result<(), String> {
        let variable = provider.url_variable.unwrap_or_default();
        let source = if overrides.base_url.is_some() { "`base_url`" } else { variable };
        let base = overrides.base_url.clone().or_else(|| environment(provider.url_variable?));
        let Some(base) = base.or_else(|| (provider.default_url)(environment)) else {
            let variable = if prefix == "bedrock" { "AWS_REGION" } else { variable };
            self.missing_setting =
                Some(format!("an address: set {variable}, or `judge.providers.{prefix}.base_url`"));
            return Ok(());
        };
        let mut url = parse_url(&base)
            .map_err(|_| format!("{source} is not a URL like `https://host/v1`"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(format!(
                "{source} holds a user name or password; use `api_key` or `headers`"
            ));
        }
        let encoded = url.query().unwrap_or_default().split('&');
        encoded
            .filter_map(|pair| pair.split_once('='))
            .for_each(|(name, value)| self.hide(name, value));
        url.query_pairs().for_each(|(name, value)| self.hide(&name, &value));
        let client = client::for_http(&url, &IndexMap::new(), &overrides.tls, Duration::ZERO)?
            // A redirect would take prompts, and perhaps keys, to a place that the config does not name.
            .redirect(reqwest::redirect::Policy::none());
        self.client = Some(client.build().map_err(client::describe)?);
        provider.api.append_request_path(&mut url, &self.model, environment);
        self.url = Some(url);
        Ok(())
    }

    fn authorize(
        &mut self,
        provider: &Provider,
        prefix: &str,
        overrides: &ProviderConfig,
        environment: &Environment,
    ) -> Result<(), String> {
        for &(variable, header) in provider.header_variables {
            if let Some(value) = environment(variable) {
                self.add_header(HeaderName::from_static(header), value.into())?;
            }
        }
        self.add_headers(&overrides.headers)?;
        let header = |auth| match auth {
            Auth::Bearer => AUTHORIZATION,
            Auth::Header(name) => HeaderName::from_static(name),
        };
        let (variable, usual) = provider.keys.first().copied().unwrap_or(("", Auth::Bearer));
        let has_header =
            [usual, Auth::Bearer].into_iter().any(|auth| self.headers.contains_key(header(auth)));
        let configured = overrides.api_key.clone().filter(|key| !key.expose().trim().is_empty());
        let inherited = || {
            provider
                .keys
                .iter()
                .find_map(|&(variable, auth)| Some((environment(variable)?.into(), auth)))
        };
        match configured.map(|key| (key, usual)).or_else(|| inherited().filter(|_| !has_header)) {
            Some((key, Auth::Bearer)) => self.add_header(AUTHORIZATION, key.bearer()),
            Some((key, auth)) => self.add_header(header(auth), key),
            None => {
                let missing_setting =
                    format!("a key: set {variable}, or `judge.providers.{prefix}.api_key`");
                self.missing_setting =
                    (provider.needs_key && !has_header).then_some(missing_setting);
                Ok(())
            }
        }
    }

    pub(super) fn add_headers(&mut self, headers: &IndexMap<String, Secret>) -> Result<(), String> {
        headers.iter().try_for_each(|(name, value)| {
            self.add_header(
                name.parse().map_err(|_| format!("`{name}` is not a header name"))?,
                value.clone(),
            )
        })
    }

    fn add_header(&mut self, name: HeaderName, secret: Secret) -> Result<(), String> {
        let text = secret.expose().trim();
        let mut value = HeaderValue::from_str(text).map_err(|_| {
            format!("the value for the header `{name}` holds a line break or the like")
        })?;
        value.set_sensitive(true);
        self.hide(name.as_str(), text);
        self.followed.insert(name.to_string(), secret);
        self.followed.retain(|_, secret| secret.follows_a_file());
        self.credentials = Arc::new(Credentials::new([], &self.followed, None)?);
        self.headers.insert(name, value);
        Ok(())
    }

    /// Notes the parts of a header's or a query's value that may be secret.
    fn hide(&mut self, name: &str, value: &str) {
        let name = name.to_lowercase();
        let is_credential = CREDENTIAL_NAMES.iter().any(|word| name.contains(word));
        let is_word = |part: &str| {
            part.len() <= MAX_WORD && part.bytes().all(|byte| byte.is_ascii_alphabetic())
        };
        let parts = value.split([' ', ';', ',']).filter(|part| {
            part.len() >= Secret::MIN_LENGTH
                && *part != "Bearer"
                && (is_credential || !is_word(part))
        });
        self.secrets.extend(parts.map(Secret::from));
        // The longest comes first, since one secret may be part of another.
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.expose().len()));
    }

    /// Posts `body`, and gives the JSON of a successful response. The last two arguments serve to
    /// interpret an error response; see [`provider::failure`].
    pub(super) async fn send(
        &self,
        body: Vec<u8>,
        timeout: Duration,
        prompt: &Prompt,
        is_format_accepted: bool,
    ) -> Result<Value, Failure> {
        let (Some(client), Some(url), None) = (&self.client, &self.url, &self.missing_setting)
        else {
            let setting = self.missing_setting.as_deref().unwrap_or_default();
            return Err(Fault::Unsent.because(format!("it needs {setting}")));
        };
        let post = self.credentials.apply(client.post(url.clone()).headers(self.headers.clone()));
        let no_answer = |error: reqwest::Error| {
            if error.is_timeout() {
                return Fault::Timeout
                    .because(format!("no answer within {}", config::Duration(timeout)));
            }
            let error = error.without_url();
            let cause =
                std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
            let cause = cause.map(ToString::to_string).unwrap_or_default();
            Fault::Unavailable.because(format!("no answer from {}: {cause}", self.address()))
        };
        let mut response = post.timeout(timeout).body(body).send().await.map_err(no_answer)?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(no_answer)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_RESPONSE_BYTES {
                return Err(Fault::Unavailable
                    .because(format!("the response is over {} MiB", MAX_RESPONSE_BYTES >> 20)));
            }
        }
        let json = serde_json::from_slice::<Value>(&bytes);
        let failure = |status| {
            // The JSON is serialised again, so that no escape sequence hides a key from `scrub`.
            let text = json
                .as_ref()
                .map_or_else(|_| String::from_utf8_lossy(&bytes).into_owned(), Value::to_string);
            provider::failure(
                status,
                response.headers(),
                &self.scrub(text),
                prompt,
                is_format_accepted,
            )
        };
        match json.as_ref().map(|json| &json["error"]) {
            _ if !response.status().is_success() => Err(failure(response.status().as_u16())),
            // A gateway that has already sent 200 reports its upstream's failure in the body.
            Ok(error) if !error.is_null() => Err(failure(
                error["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(502),
            )),
            _ => json.map_err(|_| Fault::Unavailable.because("the response is not JSON")),
        }
    }

    /// The settings whose change may cure failures, and therefore gives a new circuit breaker.
    pub(super) fn connection_settings(&self) -> impl PartialEq + Send + use<> {
        (self.url.clone(), self.model.clone(), self.headers.clone(), self.tls.clone())
    }

    /// The URL without its query, which may hold a key.
    pub(super) fn address(&self) -> String {
        self.url.as_ref().map_or("an address that is not set".to_owned(), without_credentials)
    }

    /// All that may decide which model answers: a gateway can route by the query or by any header.
    /// It may hold secrets. The provider's key is left out, so that a new one keeps the cache.
    pub(super) fn route(&self) -> String {
        let is_key = |name: &HeaderName| KEY_HEADERS.contains(&name.as_str());
        let mut headers: Vec<_> = (self.headers.iter().filter(|(name, _)| !is_key(name)))
            .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
            .collect();
        headers.sort_unstable();
        serde_json::json!([self.url.as_ref().map(Url::as_str), self.model, headers]).to_string()
    }

    /// Removes keys from text that the server sent.
    pub(super) fn scrub(&self, text: String) -> String {
        Secret::scrub(&self.secrets, self.credentials.scrub(text))
    }
}

/// A slip in the name of an override would send prompts to the provider itself, past the gateway.
fn refuse_misspelling(prefix: &str, config: &JudgeConfig) -> Result<(), ConfigError> {
    let is_typo = |name: &str| {
        !name.starts_with(prefix) && strsim::damerau_levenshtein(&name.to_lowercase(), prefix) <= 1
    };
    match config.providers.iter().find(|(name, _)| is_typo(name)) {
        Some((name, entry)) => Err(entry.error(format!(
            "did you mean `{prefix}`? If `{name}` is another server, give it a less similar name"
        ))),
        None => Ok(()),
    }
}

/// Every entry is read, so that a mistake is reported wherever it stands.
fn is_allowed(url: &Url, allowed: &[Located<String>]) -> Result<bool, ConfigError> {
    let mut is_allowed = false;
    for entry in allowed {
        is_allowed |= covers(entry, url)
            .ok_or_else(|| entry.error("write a host, `host:port` or a URL, without wildcards"))?;
    }
    Ok(is_allowed)
}

/// Whether `url` is at or under an entry of `allowed_endpoints`; `None` if that is malformed.
fn covers(entry: &str, url: &Url) -> Option<bool> {
    if entry.contains('*') {
        return None;
    }
    let is_under = |listed: &Url| {
        let rest = url.path().strip_prefix(listed.path().trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    if entry.contains("://") {
        let listed = parse_url(entry).ok()?;
        return Some(listed.origin() == url.origin() && is_under(&listed));
    }
    // A scheme with no default port, so that a port is known exactly when it is written.
    let listed = Url::parse(&format!("host://{entry}")).ok()?;
    let hosts = listed.host_str().zip(url.host_str());
    let same_host = hosts.is_some_and(|(listed, host)| listed.eq_ignore_ascii_case(host));
    let same_port = listed.port().is_none_or(|port| Some(port) == url.port_or_known_default());
    Some(same_host && same_port && is_under(&listed))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(model: &str, yaml: &str, variables: &'static str) -> Result<Endpoint, String> {
        let environment = move |name: &str| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        let config = crate::config::from_str(yaml).unwrap();
        Endpoint::resolve(&model.to_owned().into(), &config, &environment)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn each_provider_has_its_url() {
        for (model, variables, want) in [
            ("openai:gpt-5.2", "", "https://api.openai.com/v1/chat/completions"),
            ("openai-chat:m", "OPENAI_BASE_URL=http://h:1/v1/", "http://h:1/v1/chat/completions"),
            ("azure:d", "AZURE_OPENAI_ENDPOINT=https://h/", "https://h/openai/v1/chat/completions"),
            (
                "azure:d",
                "AZURE_OPENAI_ENDPOINT=https://h/openai/v1/ OPENAI_API_VERSION=2024-10-21",
                "https://h/openai/v1/chat/completions",
            ),
            (
                "azure:d",
                "AZURE_OPENAI_ENDPOINT=https://h OPENAI_API_VERSION=2024-10-21",
                "https://h/openai/deployments/d/chat/completions?api-version=2024-10-21",
            ),
            ("anthropic:m", "", "https://api.anthropic.com/v1/messages"),
            ("anthropic:m", "ANTHROPIC_BASE_URL=http://h/v1", "http://h/v1/messages"),
            (
                "google-gla:m?x",
                "",
                "https://generativelanguage.googleapis.com/v1beta/models/m%3Fx:generateContent",
            ),
            (
                "bedrock:arn:a/b-v1:0",
                "AWS_REGION=eu-west-1",
                "https://bedrock-runtime.eu-west-1.amazonaws.com/model/arn%3Aa%2Fb-v1%3A0/converse",
            ),
            (
                "ollama:qwen3:8b",
                "OLLAMA_BASE_URL=http://h:11434",
                "http://h:11434/v1/chat/completions",
            ),
        ] {
            assert_eq!(resolve(model, "{}", variables).unwrap().url.unwrap().as_str(), want);
        }
    }

    #[test]
    fn the_organization_and_project_go_to_openai_alone() {
        let variables = "OPENAI_ORG_ID=org-1 OPENAI_PROJECT_ID=proj_2";
        let headers = resolve("openai:m", "{}", variables).unwrap().headers;
        assert_eq!(
            [&headers["openai-organization"], &headers["openai-project"]],
            ["org-1", "proj_2"]
        );
        assert!(
            !resolve("groq:m", "{}", variables).unwrap().headers.contains_key("openai-project")
        );
    }

    #[test]
    fn a_missing_key_or_address_is_named() {
        for (model, yaml, variables, want) in [
            ("openai:m", "{}", "", Some("OPENAI_API_KEY")),
            ("openai:m", "{}", "OPENAI_API_KEY=k", None),
            ("openai:m", "providers: {openai: {api_key: ''}}", "", Some("OPENAI_API_KEY")),
            ("openai:m", "providers: {openai: {headers: {Authorization: Basic abc}}}", "", None),
            ("google:m", "{}", "GEMINI_API_KEY=k", None),
            ("azure:m", "{}", "AZURE_OPENAI_API_KEY=k", Some("AZURE_OPENAI_ENDPOINT")),
            ("bedrock:m", "{}", "AWS_BEARER_TOKEN_BEDROCK=k", Some("AWS_REGION")),
            ("ollama:m", "{}", "", None),
            ("mine:m", "providers: {mine: {base_url: 'http://h'}}", "", None),
        ] {
            let missing_setting = resolve(model, yaml, variables).unwrap().missing_setting;
            assert_eq!(
                missing_setting.as_ref().map(|text| text.contains(want.unwrap())),
                want.map(|_| true),
                "{model}: {missing_setting:?}"
            );
        }
    }

    #[test]
    fn mistakes_fail_the_load_without_quoting_a_secret() {
        for (model, yaml, want) in [
            ("gpt-5.2", "{}", "provider:model"),
            ("opnai:m", "{}", "`openai`"),
            ("openai:m", "providers: {opnai: {base_url: 'http://h'}}", "did you mean `openai`"),
            ("openai:m", "providers: {OpenAI: {base_url: 'http://h'}}", "did you mean `openai`"),
            ("mine:m", "providers: {mine: {base_url: 'http://h', tls: {ca_file: no}}}", "ca_file"),
            ("mine:m", "providers: {mine: {base_url: 'localhost:8080'}}", "not a URL"),
            ("mine:m", "providers: {mine: {base_url: 'http://me:hunter2@h'}}", "password"),
            ("openai:m", "providers: {openai: {api_key: \"hunter2\\nx\"}}", "line break"),
            ("openai:m", "allowed_endpoints: ['*.openai.com']", "wildcards"),
        ] {
            let error = resolve(model, yaml, "").err().unwrap();
            assert!(error.contains(want) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn keys_are_scrubbed_as_they_were_sent_and_words_are_not() {
        let headers =
            "{x-env: production, x-route: 'k1k2k3k4 eu', x-token: swordfish, z-key: swordfish-2}";
        let yaml = format!(
            "providers: {{mine: {{base_url: 'http://h?code=abc%2Bdef', headers: {headers}}}}}"
        );
        let echo = "production k1k2k3k4 swordfish swordfish-2 abc%2Bdef abc+def";
        let scrubbed = resolve("mine:m", &yaml, "").unwrap().scrub(echo.to_owned());
        assert_eq!(scrubbed, format!("production{}", " [redacted]".repeat(5)));
    }

    #[test]
    fn the_route_has_the_query_and_the_headers_but_not_the_key() {
        let route = |provider: &str, query: &str, rest: &str| {
            let yaml =
                format!("providers: {{{provider}: {{base_url: 'http://h?{query}', {rest}}}}}");
            resolve(&format!("{provider}:m"), &yaml, "").unwrap().route()
        };
        for provider in provider::built_in().map(|provider| provider.names[0]) {
            let usual = route(provider, "to=a", "api_key: old");
            assert_eq!(usual, route(provider, "to=a", "api_key: new"));
            assert_ne!(usual, route(provider, "to=b", "api_key: old"));
            assert_ne!(usual, route(provider, "to=a", "api_key: old, headers: {x-to: b}"));
        }
    }

    #[test]
    fn only_listed_endpoints_are_allowed() {
        for (entry, want) in [
            ("'llm.example.com'", true),
            ("'LLM.example.com:443'", true),
            ("'https://llm.example.com/team/'", true),
            ("'llm.example.com:8443'", false),
            ("'http://llm.example.com'", false),
            ("'https://llm.example.com/te'", false),
            ("'https://llm.example'", false),
            ("'example.com'", false),
            ("", false),
        ] {
            let result = resolve(
                "openai:m",
                &format!("allowed_endpoints: [{entry}]"),
                "OPENAI_BASE_URL=https://llm.example.com/team/v1",
            );
            assert_eq!(result.is_ok(), want, "{entry}");
        }
    }
}
