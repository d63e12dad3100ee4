//! Other servers that speak Chat Completions: local ones, gateways and hosted ones.

use super::openai::ChatCompletions;
use super::{Auth, Provider, ensure_last_segment, push_segments};

/// More servers support `tool_choice: required` than a named tool, and with one tool it is the same.
const API: ChatCompletions = ChatCompletions {
    max_tokens: "max_tokens",
    has_top_k: true,
    tool_choice: || Some("required".into()),
    ..ChatCompletions::OPENAI
};

/// A server that the config names.
pub(in crate::llm) const CUSTOM: Provider = Provider {
    names: &[],
    api: &API,
    url_variable: None,
    default_url: |_| None,
    keys: &[],
    needs_key: false,
    header_variables: &[],
};

const OLLAMA: Provider = Provider {
    names: &["ollama"],
    api: &ChatCompletions {
        append_request_path: |url, _, _| {
            ensure_last_segment(url, "v1");
            push_segments(url, &["chat", "completions"]);
        },
        has_top_k: false,
        tool_choice: || None,
        ..API
    },
    url_variable: Some("OLLAMA_BASE_URL"),
    default_url: |_| Some("http://localhost:11434/v1".to_owned()),
    keys: &[("OLLAMA_API_KEY", Auth::Bearer)],
    ..CUSTOM
};

const VLLM: Provider = Provider {
    names: &["vllm"],
    url_variable: Some("VLLM_BASE_URL"),
    keys: &[("VLLM_API_KEY", Auth::Bearer)],
    ..CUSTOM
};

macro_rules! hosted {
    ($name:literal, $variable:literal, $url:literal) => {
        Provider {
            names: &[$name],
            default_url: |_| Some($url.to_owned()),
            keys: &[($variable, Auth::Bearer)],
            needs_key: true,
            ..CUSTOM
        }
    };
}

pub(super) const KNOWN: &[Provider] = &[
    OLLAMA,
    VLLM,
    hosted!("deepseek", "DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    hosted!("fireworks", "FIREWORKS_API_KEY", "https://api.fireworks.ai/inference/v1"),
    Provider {
        api: &ChatCompletions { has_top_k: false, ..API },
        ..hosted!("groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1")
    },
    Provider {
        api: &ChatCompletions { seed: "random_seed", has_top_k: false, ..API },
        ..hosted!("mistral", "MISTRAL_API_KEY", "https://api.mistral.ai/v1")
    },
    hosted!("openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
    hosted!("together", "TOGETHER_API_KEY", "https://api.together.xyz/v1"),
    hosted!("xai", "XAI_API_KEY", "https://api.x.ai/v1"),
];
