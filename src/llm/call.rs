//! The requests that one verdict takes: retries, steps down in format, and one second chance.
//!
//! Invariant: every request is paid for from the budget and counted, whatever its reason.
//! Invariant: whatever is passed on of the server's words is scrubbed of keys first.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::Value;

use super::budget::Reservation;
use super::metrics::{CUT_OFF, INVALID, REFUSED};
use super::prompt::Prompt;
use super::provider::{self, Ending, Format, Request, Usage};
use super::seat::{Judge, Started, unaffordable};
use super::session::Session;
use super::{Verdict, extract, settings};
use crate::model::score::{Reason, Unscored};
use crate::net::retry::{Failure, Fault};

const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// What one attempt leaves for the next.
struct Progress {
    /// The budget of the first request, which was set aside before it queued.
    reservation: Option<Reservation>,
    format: Format,
    /// What went wrong last.
    setback: String,
    /// The budget ran out while the first request waited.
    is_unaffordable: bool,
}

pub(super) async fn verdict(
    judge: Arc<Judge>,
    mut prompt: Prompt,
    reservation: Reservation,
) -> Result<Verdict, Unscored> {
    let started = judge.started()?;
    let progress = Mutex::new(Progress {
        reservation: Some(reservation),
        format: Format::Schema,
        setback: String::new(),
        is_unaffordable: false,
    });
    let error =
        |reason: Reason, problem: &str| reason.because(format!("{}: {problem}", judge.model()));
    let mut asked_again = false;
    loop {
        let response =
            judge.model.executor.run(|| attempt(&judge, started, &prompt, &progress)).await;
        started.metrics.concurrency.set(judge.model.executor.concurrency() as i64);
        let mut progress = progress.lock();
        let response = match (response, progress.format.step_down()) {
            (Ok(response), _) => response,
            _ if progress.is_unaffordable => return Err(unaffordable()),
            (Err(Failure { fault: Fault::Unsupported, .. }), Some(format)) => {
                progress.format = format;
                continue;
            }
            (Err(Failure { fault: Fault::Timeout, message, .. }), _) => {
                return Err(error(Reason::Timeout, &message));
            }
            (Err(failure), _) => return Err(error(Reason::JudgeError, &failure.message)),
        };
        let (cause, problem) = match judge
            .endpoint
            .api
            .reply(&response)
            .map(|text| extract::verdict(&text, &judge.form))
        {
            Ok(Ok(mut verdict)) => {
                judge.form.edit_prose(&mut verdict, |text| judge.endpoint.scrub(text));
                return Ok(Arc::new(verdict));
            }
            Ok(Err(problem)) => (INVALID, problem),
            Err(Ending::Malformed) => (INVALID, "it does not fit the schema".to_owned()),
            Err(Ending::CutOff) => {
                (CUT_OFF, "the reply was cut off; raise `model_settings.max_tokens`".to_owned())
            }
            Err(Ending::Refused(reason)) => {
                (REFUSED, format!("the reply was withheld ({:.40})", judge.endpoint.scrub(reason)))
            }
        };
        started.metrics.count_error(cause);
        if cause != INVALID {
            return Err(error(Reason::JudgeError, &problem));
        }
        progress.setback = format!("the reply is invalid: {problem}");
        if std::mem::replace(&mut asked_again, true) {
            return Err(error(Reason::JudgeError, &progress.setback));
        }
        prompt.correct(&problem);
    }
}

async fn attempt(
    judge: &Judge,
    started: &Started,
    prompt: &Prompt,
    progress: &Mutex<Progress>,
) -> Result<Value, Failure> {
    let Judge { model, endpoint, .. } = judge;
    let Session { resources, limit, .. } = &*started.session;
    let _stake = resources.budget.stake(*limit, judge.ceiling(prompt)).await;
    let proven = model.proven_format();
    let (charge, format) = {
        let mut progress = progress.lock();
        progress.format = progress.format.max(proven.unwrap_or_default());
        let is_first = progress.reservation.is_some();
        let reservation = progress.reservation.take().or_else(|| judge.reserve(prompt).ok());
        let charge = reservation.and_then(|reservation| reservation.send(judge.estimate(prompt)));
        progress.is_unaffordable = is_first && charge.is_none();
        let refusal = || {
            Fault::Unsent
                .because(format!("{}; the budget allows no further attempt", progress.setback))
        };
        (charge.ok_or_else(refusal)?, progress.format)
    };
    started.metrics.calls.inc();
    let start = Instant::now();
    let result = exchange(judge, prompt, format, proven == Some(format)).await;
    started.metrics.seconds.observe(start.elapsed().as_secs_f64());
    match &result {
        Ok(response) => {
            model.took(format);
            let reported = endpoint.api.usage(response).filter(|usage| usage.input > 0);
            if let Some(usage) = reported {
                model.learn(prompt.len(), usage);
                started.metrics.count_usage(usage, model.spend(usage).cost);
                charge.settle(model.spend(usage));
            }
        }
        Err(failure) => {
            started.metrics.count_error(failure.fault.into());
            progress.lock().setback.clone_from(&failure.message);
            // A request that broke off may have been billed; one that was turned away was not.
            if !matches!(failure.fault, Fault::Timeout | Fault::Unavailable) {
                charge.settle(model.spend(Usage::default()));
            }
        }
    }
    result
}

async fn exchange(
    judge: &Judge,
    prompt: &Prompt,
    format: Format,
    proven: bool,
) -> Result<Value, Failure> {
    let Judge { endpoint, schema, timeout, .. } = judge;
    let post = endpoint.post().ok_or_else(|| Fault::Unsent.because("it has no address"))?;
    let body = {
        let mut body =
            endpoint.api.body(&Request { model: &endpoint.model, prompt, schema, format });
        settings::merge(&mut body, &judge.settings);
        serde_json::to_vec(&body).unwrap_or_default()
    };
    let broke = |error: reqwest::Error| {
        if error.is_timeout() {
            return Fault::Timeout
                .because(format!("no answer within {}", crate::config::Duration(*timeout)));
        }
        let error = error.without_url();
        let cause =
            std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        Fault::Unavailable.because(format!("no answer from {}: {cause}", endpoint.address()))
    };
    let mut response = post.timeout(*timeout).body(body).send().await.map_err(broke)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_RESPONSE_BYTES {
            return Err(Fault::Unavailable
                .because(format!("the response is over {} MiB", MAX_RESPONSE_BYTES >> 20)));
        }
    }
    let json = serde_json::from_slice::<Value>(&bytes);
    let failure = |status| {
        // Written out again, so that no escape hides a key.
        let text = json
            .as_ref()
            .map_or_else(|_| String::from_utf8_lossy(&bytes).into_owned(), Value::to_string);
        provider::failure(status, response.headers(), &endpoint.scrub(text), prompt, proven)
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
