//! The Collector's keys for browsers, paths and connections.

use super::*;
use crate::config::Components;
use crate::receiver::ReceiverConfig;

async fn start(grpc: &str, http: &str) -> Server {
    let at = "endpoint: 'localhost:0'";
    let yaml = format!("otlp: {{protocols: {{grpc: {{{at}, {grpc}}}, http: {{{at}, {http}}}}}}}");
    Server::of(&yaml, 64 * MIB).await
}

#[tokio::test]
async fn only_listed_origins_and_headers_pass_a_preflight() {
    let cors = "{allowed_origins: ['https://*.Example.com', 'http://a/'], \
                allowed_headers: [Authorization], max_age: 60}";
    let server = start("", &format!("cors: {cors}, auth: {{bearer_tokens: [t]}}")).await;
    let (client, url) = (client("{}").build().unwrap(), format!("http://{}/v1/logs", server.http));
    for (origin, names, is_allowed) in [
        ("https://app.example.com", "authorization,content-type", true),
        ("http://a", "content-type", true),
        ("http://a", "content-type, x-other", false),
        ("http://ab", "content-type", false),
        ("https://example.com", "content-type", false),
        ("https://app.example.com.example.org", "content-type", false),
    ] {
        let asks = [
            ("origin", origin),
            ("access-control-request-method", "POST"),
            ("access-control-request-headers", names),
        ];
        let answer = send(client.request(::http::Method::OPTIONS, &url), &asks, b"").await;
        let granted = ["allow-origin", "allow-headers", "max-age"].map(|name| {
            answer.headers.get(format!("access-control-{name}")).map(|it| it.to_str().unwrap())
        });
        let want = [origin, names, "60"].map(|value| is_allowed.then_some(value));
        assert_eq!((answer.status, granted), (204, want), "{origin} {names}");
    }
    for (token, status) in [("Bearer t", 200), ("", 401)] {
        let headers = [JSON, ("origin", "http://a"), ("authorization", token)];
        let answer = server.post("/v1/logs", &headers, LOGS.as_bytes()).await;
        assert_eq!(answer.status, status);
        assert_eq!(answer.headers["access-control-allow-origin"], "http://a");
    }
}

#[tokio::test]
async fn wildcards_and_odd_header_names_work_with_credentials() {
    for (exposed, want) in [
        ("[]", "retry-after"),
        ("['*']", "*,retry-after"),
        ("['X-A, x-b', '', 'no name']", "x-a,x-b,retry-after"),
    ] {
        let keys = "allowed_origins: ['*'], allowed_headers: ['*']";
        let server = start("", &format!("cors: {{{keys}, exposed_headers: {exposed}}}")).await;
        let answer = server.post("/v1/logs", &[JSON, ("origin", "http://a")], b"{}").await;
        let granted = ["allow-origin", "allow-credentials", "expose-headers"]
            .map(|name| &answer.headers[format!("access-control-{name}")]);
        assert_eq!(granted, ["http://a", "true", want]);
    }
}

#[tokio::test]
async fn cors_grants_nothing_to_other_origins_and_leaves_plain_options_refused() {
    let server = start("", "cors: {allowed_origins: ['http://a']}").await;
    let answer = server.post("/v1/logs", &[JSON, ("origin", "http://b")], b"{}").await;
    assert_eq!(answer.status, 200);
    assert_eq!(answer.headers["vary"], "origin, access-control-request-headers");
    assert!(!answer.headers.keys().any(|name| name.as_str().starts_with("access-control-")));

    let (client, url) = (client("{}").build().unwrap(), format!("http://{}/v1/logs", server.http));
    assert_eq!(send(client.request(::http::Method::OPTIONS, url), &[], b"").await.status, 405);
}

#[tokio::test]
async fn a_signal_can_be_moved_to_another_path() {
    let server =
        start("transport: tcp", "traces_url_path: in/spans, include_metadata: false").await;
    for (path, status) in [("/in/spans", 200), ("/v1/traces", 404), ("/v1/logs", 200)] {
        assert_eq!(server.post(path, &[JSON], b"{}").await.status, status, "{path}");
    }
}

#[tokio::test]
async fn keepalive_settings_close_connections() {
    const HTTP2: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    const HTTP1: &[u8] = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n";
    let grpc = |keys| format!("keepalive: {{server_parameters: {{{keys}}}}}");
    for (grpc, http) in [
        (grpc("max_connection_age: 20ms"), ""),
        (grpc("max_connection_idle: 20ms"), ""),
        (grpc("time: 20ms, timeout: 20ms"), ""),
        (String::new(), "keepalive: {enabled: false}"),
        (String::new(), "keepalive: {idle_timeout: 20ms}"),
    ] {
        let server = start(&grpc, http).await;
        let (address, hello) =
            if http.is_empty() { (server.grpc, HTTP2) } else { (server.http, HTTP1) };
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(hello).await.unwrap();
        let mut sink = Vec::new();
        let closed = tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut sink));
        assert!(closed.await.is_ok(), "{grpc}{http}");
    }
}

#[tokio::test]
async fn a_grpc_content_type_may_have_parameters() {
    let server = Server::plain().await;
    let url = format!("http://{}{}", server.grpc, export_path(Signal::Traces));
    let request = client("{}").http2_prior_knowledge().build().unwrap().post(url);
    let headers = [("content-type", "application/grpc; charset=utf-8")];
    send(request, &headers, &framed(0, &wire(Signal::Traces, SPANS))).await;
    assert_eq!(server.take().len(), 1);
}

#[test]
fn what_cannot_be_honoured_is_refused_with_the_reason() {
    for (protocols, want) in [
        (
            "http: {include_metadata: true}",
            "http.include_metadata: a request's headers are not kept",
        ),
        ("http: {logs_url_path: v1/traces}", "of its own"),
        ("http: {cors: {allowed_origins: ['*', a.com]}}", "allowed_origins[1]: expected an origin"),
        ("http: {cors: {allowed_origins: ['https://a.com/app']}}", "no path"),
        ("http: {cors: {allowed_origins: ['https://*.*.com']}}", "at most one `*`"),
        ("grpc: {transport: unix}", "expected `tcp`"),
        ("grpc: {auth: {authenticator: oidc}}", "bearer_tokens"),
        (
            "grpc: {read_buffer_size: 1}",
            "grpc.read_buffer_size: the Collector's `read_buffer_size` is not",
        ),
    ] {
        let yaml = format!("otlp: {{protocols: {{{protocols}}}}}");
        let error = crate::config::from_str::<Components<ReceiverConfig>>(&yaml).unwrap_err();
        assert!(error.to_string().contains(want), "{error}");
    }
}
