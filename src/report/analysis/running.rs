//! Feeds cases to report evaluators.
//!
//! Invariant: a case is observed once by each, when the last score that it reads comes in, whether
//! the case arrives whole or as a pending part and late ones.

use std::collections::VecDeque;

use foldhash::HashMap;
use indexmap::IndexSet;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Analysis, Observations, ReportEvaluator, Subject};
use crate::model::case::Case;
use crate::model::score::{Evaluation, Score, Unscored};
use crate::model::shipment::{ScoredCase, Stage};
use crate::otlp::{SpanId, TraceId};
use crate::report::Summary;

/// How many scores wait for late ones of their case; the oldest then go.
const MAX_WAITING: usize = 50_000;

/// A config's report evaluators.
#[derive(Default)]
pub(crate) struct Analyses {
    all: Vec<Running>,
    waiting: Mutex<Waiting>,
}

struct Running {
    /// Where summaries keep its observations.
    key: String,
    /// The scores that it reads, each once.
    scores: Vec<String>,
    evaluator: Box<dyn ReportEvaluator>,
}

impl Analyses {
    /// Adds a report evaluator. Stored observations are used only by one that has the same `key`.
    pub(crate) fn add(&mut self, mut key: String, evaluator: Box<dyn ReportEvaluator>) {
        while self.all.iter().any(|other| other.key == key) {
            key.push('+');
        }
        let distinct: IndexSet<_> = evaluator.scores().into_iter().collect();
        let scores = distinct.into_iter().map(String::from).collect();
        self.all.push(Running { key, scores, evaluator });
    }

    pub(in crate::report) fn observe(
        &self,
        scored: &ScoredCase,
        case: &Case<'_>,
        summary: &mut Summary,
    ) {
        let earlier = self.exchange_waiting(scored);
        for running in &self.all {
            if !summary.observations.contains_key(&running.key) {
                summary.observations.insert(running.key.clone(), Observations::default());
            }
            let seen = &mut summary.observations[&running.key];
            running.each_row(scored, &earlier, |evaluations| {
                running.evaluator.observe(&Subject { case, evaluations }, seen);
            });
        }
    }

    /// Gives the scores that came before this part of a case, and keeps this part's for those to come.
    fn exchange_waiting(&self, scored: &ScoredCase) -> Vec<Evaluation> {
        let joining = || self.all.iter().filter(|running| running.scores.len() > 1);
        if scored.stage == Stage::Final || joining().next().is_none() {
            return Vec::new();
        }
        let is_read = |it: &&Evaluation| joining().any(|by| by.scores.contains(&it.spec.name));
        let kept = scored.evaluations.iter().filter(is_read).map(without_text).collect();
        let id = (scored.trace.id(), scored.trace.root().id());
        self.waiting.lock().exchange(id, kept)
    }

    /// What they find: all, or those that read `score`.
    pub(in crate::report) fn analyse(
        &self,
        summary: &Summary,
        score: Option<&str>,
    ) -> Vec<Analysis> {
        let nothing = Observations::default();
        let analyse = |running: &Running| {
            let seen = summary.observations.get(&running.key).unwrap_or(&nothing);
            running.evaluator.analyse(seen).into_iter().map(|found| found.noting(seen.caveat()))
        };
        let reads = |it: &&Running| score.is_none_or(|name| it.scores.iter().any(|it| it == name));
        self.all.iter().filter(reads).flat_map(analyse).collect()
    }
}

impl Running {
    /// Gives `observe` each set of the scores it reads that `scored` completes.
    fn each_row(
        &self,
        scored: &ScoredCase,
        earlier: &[Evaluation],
        mut observe: impl FnMut(&[&Evaluation]),
    ) {
        let Some((first, others)) = self.scores.split_first() else {
            if scored.stage != Stage::Late {
                observe(&[]);
            }
            return;
        };
        let all = earlier.iter().map(|it| (it, false));
        let all = all.chain(scored.evaluations.iter().map(|it| (it, true)));
        let by_span: HashMap<(usize, SpanId), _> = all
            .clone()
            .filter_map(|found| {
                let index = others.iter().position(|name| *name == found.0.spec.name)?;
                Some(((index, found.0.span_id), found))
            })
            .collect();
        let root = scored.trace.root().id();
        for anchor in all.filter(|(evaluation, _)| evaluation.spec.name == *first) {
            let find = |index| {
                by_span.get(&(index, anchor.0.span_id)).or_else(|| by_span.get(&(index, root)))
            };
            let row = std::iter::once(&anchor).chain((0..others.len()).map_while(find));
            let evaluations: SmallVec<[_; 4]> = row.clone().map(|&(it, _)| it).collect();
            if evaluations.len() == self.scores.len() && row.clone().any(|&(_, is_new)| is_new) {
                observe(&evaluations);
            }
        }
    }
}

fn without_text(evaluation: &Evaluation) -> Evaluation {
    let result = match &evaluation.result {
        Ok(score) => Ok(Score { rank: score.rank, ..score.value.clone().into() }),
        Err(unscored) => Err(Unscored::from(unscored.reason)),
    };
    Evaluation { result, ..*evaluation }
}

#[derive(Default)]
struct Waiting {
    by_case: HashMap<(TraceId, SpanId), Vec<Evaluation>>,
    oldest_first: VecDeque<(TraceId, SpanId)>,
    count: usize,
}

impl Waiting {
    fn exchange(&mut self, id: (TraceId, SpanId), new: Vec<Evaluation>) -> Vec<Evaluation> {
        let earlier = self.by_case.get(&id).cloned().unwrap_or_default();
        if !new.is_empty() {
            if earlier.is_empty() {
                self.oldest_first.push_back(id);
            }
            self.count += new.len();
            self.by_case.entry(id).or_default().extend(new);
        }
        while self.count > MAX_WAITING
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.count -= self.by_case.remove(&oldest).map_or(0, |gone| gone.len());
        }
        earlier
    }
}
