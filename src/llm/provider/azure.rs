//! Azure OpenAI: Chat Completions at other URLs, where the model is the name of a deployment.

use reqwest::Url;

use super::openai::ChatCompletions;
use super::{Auth, Environment, Provider, ensure_last_segment, push_segments};

pub(super) const AZURE: Provider = Provider {
    names: &["azure", "azure-responses"],
    api: &ChatCompletions { append_request_path, ..ChatCompletions::OPENAI },
    url_variable: Some("AZURE_OPENAI_ENDPOINT"),
    default_url: |_| None,
    keys: &[
        ("AZURE_OPENAI_API_KEY", Auth::Header("api-key")),
        ("AZURE_OPENAI_AD_TOKEN", Auth::Bearer),
    ],
    needs_key: true,
    header_variables: &[],
};

/// The v1 API, unless a dated version is asked for.
fn append_request_path(url: &mut Url, deployment: &str, environment: &Environment) {
    if !url.path().trim_end_matches('/').ends_with("/v1") {
        ensure_last_segment(url, "openai");
        match environment("OPENAI_API_VERSION").filter(|version| version.starts_with("20")) {
            Some(version) => {
                push_segments(url, &["deployments", deployment]);
                url.query_pairs_mut().append_pair("api-version", &version);
            }
            None => push_segments(url, &["v1"]),
        }
    }
    push_segments(url, &["chat", "completions"]);
}
