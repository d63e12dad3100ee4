//! The routes of the page and its API.
//!
//! Invariant: every request passes the guard, and every response forbids the browser to load
//! anything from elsewhere, to run any script but ours, and to keep a copy.

use std::sync::Arc;

use axum::Router;
use axum::extract::{RawQuery, Request};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use http::header::{self, HeaderName};
use http::{HeaderValue, StatusCode};
use serde_json::{Map, json};
use tokio::sync::Semaphore;

use super::PageState;
use super::guard::Guard;
use super::page_data::{PageData, timestamp_at};
use super::selection::{FILTER_PREFIX, SHARED_KEYS, Selection};
use super::views::{self, View, ViewError};
use crate::config;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Views are rendered one at a time, so that readers cannot take the pipeline's cores and memory.
static RENDER_PERMIT: Semaphore = Semaphore::const_new(1);

pub(crate) fn router(state: Arc<PageState>, guard: Guard) -> Router {
    let script = ([(header::CONTENT_TYPE, "text/javascript")], include_str!("views/page.js"));
    let mut router = Router::new().route("/page.js", get(move || async move { script }));
    let views = views::ALL.iter().map(|view| (format!("/{}", view.path), Some(view)));
    for (path, view) in views.chain([("/api/report".to_owned(), None)]) {
        let state = Arc::clone(&state);
        router = router.route(&path, get(move |query| respond(state, view, query)));
    }
    let guard = Arc::new(guard);
    let admit = move |request: Request, next: Next| {
        let rejection = guard.rejection(&request);
        async move {
            let mut response = match rejection {
                Some(rejection) => rejection,
                None => next.run(request).await,
            };
            let headers = HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
            response.headers_mut().extend(headers);
            response
        }
    };
    let not_found =
        async || (StatusCode::NOT_FOUND, "the page is at /, and its API at /api/report\n");
    router.fallback(not_found).layer(from_fn(admit))
}

/// Responds with `view`, or with the report as JSON if `view` is `None`.
async fn respond(
    state: Arc<PageState>,
    view: Option<&'static View>,
    RawQuery(query): RawQuery,
) -> Response {
    let permit = RENDER_PERMIT.acquire().await;
    let work = move || {
        let _permit = permit;
        let data = load(&state, query.as_deref().unwrap_or_default());
        match view {
            Some(view) => {
                let (status, page) = view.render(data);
                (status, Html(page.into_string())).into_response()
            }
            None => data.and_then(|data| report(&data)).unwrap_or_else(|error| {
                (error.status, axum::Json(json!({"error": error.message}))).into_response()
            }),
        }
    };
    let response = tokio::task::spawn_blocking(work).await;
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn load<'a>(state: &'a PageState, query: &str) -> Result<PageData<'a>, ViewError> {
    let selection = Selection::parse(query).map_err(ViewError::bad_request)?;
    let reporter = state.reporter.get();
    let known = reporter.dimensions().names();
    let is_unknown = |name: &&String| *name != "service" && !known.contains(name);
    if let Some(name) = selection.filters.keys().find(is_unknown) {
        let why = format!("No dimension is named `{name}`; {}", config::suggest(name, known));
        return Err(ViewError::bad_request(why));
    }
    (state.flush)();
    Ok(PageData::load(state, selection)?)
}

fn report(data: &PageData<'_>) -> Result<Response, ViewError> {
    // `?service=a` would otherwise answer with the figures of every service.
    let lacks_prefix =
        |name: &&String| data.selection.get(name).is_some() && !SHARED_KEYS.contains(&&name[..]);
    if let Some(name) = data.filter_values.keys().find(lacks_prefix) {
        let why = format!("To filter by `{name}`, write `{FILTER_PREFIX}{name}`.");
        return Err(ViewError::bad_request(why));
    }
    let names = || data.report.evaluators.iter().map(|it| it.spec.name.as_str());
    let (trends, window) = (data.trends(names()), data.window);
    let trends: Map<_, _> = names().map(|name| (name.into(), json!(trends[name].all))).collect();
    let mut body = json!(data.full_report()?);
    let [from, to] = [window.from, window.to].map(timestamp_at);
    body["window"] = json!({"from": from, "to": to, "step_seconds": window.step});
    body["trends"] = trends.into();
    Ok(axum::Json(body).into_response())
}
