//! Azure OpenAI: Chat Completions at other URLs, where the model is the name of a deployment.

use reqwest::Url;

use super::openai::ChatCompletions;
use super::{Auth, Environment, Provider, end_with, extend};

pub(super) const AZURE: Provider = Provider {
    names: &["azure", "azure-responses"],
    api: &ChatCompletions { locate, ..ChatCompletions::OPENAI },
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
fn locate(url: &mut Url, deployment: &str, environment: &Environment) {
    if !url.path().trim_end_matches('/').ends_with("/v1") {
        end_with(url, "openai");
        match environment("OPENAI_API_VERSION").filter(|version| version.starts_with("20")) {
            Some(version) => {
                extend(url, &["deployments", deployment]);
                url.query_pairs_mut().append_pair("api-version", &version);
            }
            None => extend(url, &["v1"]),
        }
    }
    extend(url, &["chat", "completions"]);
}
