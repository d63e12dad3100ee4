//! The routes of the page and its API.
//!
//! Invariant: every request passes the guard, and every answer forbids the browser to load anything
//! from elsewhere, to run any script but ours, and to keep a copy.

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
use super::page_data::{PageData, second};
use super::selection::{FILTER, KEYS, Selection};
use super::views::{self, Problem, View};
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

/// Readers take turns, so that however many there are, they leave the pipeline its cores and memory.
static READING: Semaphore = Semaphore::const_new(1);

pub(crate) fn router(live: Arc<PageState>, guard: Guard) -> Router {
    let script = ([(header::CONTENT_TYPE, "text/javascript")], include_str!("views/page.js"));
    let mut router = Router::new().route("/page.js", get(move || async move { script }));
    let views = views::ALL.iter().map(|view| (format!("/{}", view.path), Some(view)));
    for (path, view) in views.chain([("/api/report".to_owned(), None)]) {
        let live = Arc::clone(&live);
        router = router.route(&path, get(move |query| answer(live, view, query)));
    }
    let guard = Arc::new(guard);
    let admit = move |request: Request, next: Next| {
        let refusal = guard.refusal(&request);
        async move {
            let mut response = match refusal {
                Some(refusal) => refusal,
                None => next.run(request).await,
            };
            let headers = HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value)));
            response.headers_mut().extend(headers);
            response
        }
    };
    let missing =
        async || (StatusCode::NOT_FOUND, "the page is at /, and its API at /api/report\n");
    router.fallback(missing).layer(from_fn(admit))
}

/// Answers with a view or, if there is none, with the report as JSON.
async fn answer(
    live: Arc<PageState>,
    view: Option<&'static View>,
    RawQuery(query): RawQuery,
) -> Response {
    let turn = READING.acquire().await;
    let work = move || {
        let _turn = turn;
        let scene = load(&live, query.as_deref().unwrap_or_default());
        match view {
            Some(view) => {
                let (status, page) = view.render(scene);
                (status, Html(page)).into_response()
            }
            None => {
                scene.and_then(|scene| report(&scene)).unwrap_or_else(|Problem(status, why)| {
                    (status, axum::Json(json!({"error": why}))).into_response()
                })
            }
        }
    };
    let answered = tokio::task::spawn_blocking(work).await;
    answered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn load<'a>(live: &'a PageState, query: &str) -> Result<PageData<'a>, Problem> {
    let selection = Selection::parse(query).map_err(|why| Problem(StatusCode::BAD_REQUEST, why))?;
    let reporter = live.reporter.get();
    let known = reporter.dimensions().names();
    let is_unknown = |name: &&String| *name != "service" && !known.contains(name);
    if let Some(name) = selection.filters.keys().find(is_unknown) {
        let why = format!("No dimension is named `{name}`; {}", config::suggest(name, known));
        return Err(Problem(StatusCode::BAD_REQUEST, why));
    }
    (live.flush)();
    Ok(PageData::load(live, selection)?)
}

fn report(scene: &PageData<'_>) -> Result<Response, Problem> {
    // `?service=a` would otherwise answer with the figures of every service.
    let is_bare =
        |name: &&String| scene.selection.get(name).is_some() && !KEYS.contains(&&name[..]);
    if let Some(name) = scene.choices.keys().find(is_bare) {
        let why = format!("To filter by `{name}`, write `{FILTER}{name}`.");
        return Err(Problem(StatusCode::BAD_REQUEST, why));
    }
    let names = || scene.report.evaluators.iter().map(|it| it.spec.name.as_str());
    let (trends, window) = (scene.trends(names()), scene.window);
    let trends: Map<_, _> = names().map(|name| (name.into(), json!(trends[name].all))).collect();
    let mut body = json!(scene.full_report()?);
    body["window"] =
        json!({"from": second(window.from), "to": second(window.to), "step_seconds": window.step});
    body["trends"] = trends.into();
    Ok(axum::Json(body).into_response())
}
