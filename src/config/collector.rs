//! Keys of the Collector's receivers and exporters that evalcol lacks, each with what to do instead.

use super::ConfigError;

const UNSUPPORTED_KEYS: &[(&[&str], &str)] = &[
    (
        &["auth", "authenticator"],
        "there are no extensions; a receiver takes `auth: {bearer_tokens: [..]}`, and an exporter \
         `headers: {authorization: ..}`",
    ),
    (&["middlewares", "dialer_middleware"], "there are no extensions; remove it"),
    (
        &["storage"],
        "every queue is kept in the journal, which the top-level `storage` sets; remove it",
    ),
    (
        &["wait_for_result"],
        "senders are answered once their spans are in the journal, and told to retry when it is \
         full; remove it",
    ),
    (
        &["read_buffer_size", "write_buffer_size", "compression_params", "force_attempt_http2"],
        "this is not tunable here; remove it",
    ),
    (&["sizer"], "the queue is bounded in bytes, by `storage.max_size_mib`; remove it"),
    (&["max_conns_per_host"], "`sending_queue.num_consumers` limits the requests in flight"),
    (
        &["idle_conn_timeout", "max_idle_conns", "max_idle_conns_per_host", "disable_keep_alives"],
        "the Collector has moved it into the `keepalive` block",
    ),
    (&["balancer_name"], "an exporter sends to one address, as `pick_first` does; remove it"),
    (&["wait_for_ready"], "a server that is not ready is always tried again; remove it"),
    (&["user_agent"], "write `headers: {user-agent: ..}`"),
    (
        &["authority"],
        "the endpoint is the authority; `tls.server_name_override` names the certificate",
    ),
    (&["read_header_timeout"], "`idle_timeout` limits the wait for headers"),
    (&["write_timeout"], "answers are a few bytes, and `idle_timeout` bounds them; remove it"),
    (&["compression_algorithms"], "every compression that evalcol knows is accepted; remove it"),
    (&["cipher_suites", "curve_preferences", "max_version"], "only `min_version` can be set"),
    (&["client_ca_file_reload"], "the file is always read again when it changes; remove it"),
    (&["profiles_endpoint"], "profiles are not carried; remove it"),
    (&["localtime"], "rotated files are named in UTC; remove it"),
    (&["group_by"], "an exporter writes one file; remove it"),
];

/// If `error` is about one of these keys, replaces its spelling suggestion with what to do instead.
pub(super) fn explain_unsupported_key(error: ConfigError) -> ConfigError {
    let unsupported =
        UNSUPPORTED_KEYS.iter().flat_map(|(keys, fix)| keys.iter().map(move |key| (key, fix)));
    let text = unsupported.into_iter().find_map(|(key, fix)| {
        let (place, _) = error.text.split_once(&format!("unknown key `{key}`"))?;
        Some(format!("{place}the Collector's `{key}` is not supported: {fix}"))
    });
    ConfigError { text: text.unwrap_or(error.text), ..error }
}
