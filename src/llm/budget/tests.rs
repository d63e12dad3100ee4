use super::*;
use crate::report::statistics::{CaseSum, Moments, Z_95};

const START: f64 = 1_800_000_030.0;
const CALL: Spend = Spend { calls: 1.0, tokens: 500.0, cost: 0.01 };

fn calls(calls: f64) -> Spend {
    Spend { calls, ..Spend::UNLIMITED }
}

/// A case that was judged.
struct Judged {
    service: u32,
    second: f64,
    weight: f64,
    passed: bool,
}

#[derive(Default)]
struct Run {
    judged: Vec<Judged>,
    /// The second of each request, retries included.
    requests: Vec<f64>,
    cases: f64,
    passes: f64,
    /// Cases that the pace admitted and the limit refused. Only these can bias a rate.
    refused: usize,
}

/// Offers phases of `(seconds, cases, pass rate)` to a judge that needs a retry one time in ten.
fn simulate(seed: u64, limit: Spend, phases: &[(f64, u32, f64)]) -> Run {
    simulate_services(seed, limit, phases, |_| 0)
}

/// As [`simulate`], where `service_of` gives the service of each case by the case's number. Only
/// service 0 has failures.
fn simulate_services(
    seed: u64,
    limit: Spend,
    phases: &[(f64, u32, f64)],
    service_of: impl Fn(u32) -> u32,
) -> Run {
    let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), SpendLedger::default());
    let (mut run, mut second) = (Run::default(), 0.0);
    for &(seconds, cases, pass_rate) in phases {
        for _ in 0..cases {
            second += seconds / f64::from(cases);
            let service = service_of(run.cases as u32);
            let (passed, draw) = (random.f64() < pass_rate || service > 0, random.f64());
            run.cases += 1.0;
            run.passes += f64::from(passed);
            let key = ServiceKey::of(&service.to_string());
            let probability = ledger.offer(limit, key, draw, START + second);
            if draw >= probability {
                continue;
            }
            loop {
                if !ledger.reserve(limit, CALL, START + second) {
                    run.refused += 1;
                    break;
                }
                ledger.release(CALL);
                assert!(ledger.spend(limit, CALL, START + second));
                run.requests.push(second);
                if random.f64() > 0.1 {
                    run.judged.push(Judged { service, second, weight: 1.0 / probability, passed });
                    break;
                }
            }
        }
    }
    run
}

impl Run {
    fn judged_of(&self, service: u32) -> usize {
        self.judged.iter().filter(|case| case.service == service).count()
    }

    fn max_requests_within(&self, seconds: f64) -> usize {
        let from = |(index, start): (usize, &f64)| {
            self.requests[index..].partition_point(|at| *at <= start + seconds)
        };
        self.requests.iter().enumerate().map(from).max().unwrap()
    }
}

#[test]
fn no_window_exceeds_any_limit_and_most_of_it_is_used() {
    let day = [(7200.0, 5000, 1.0), (60.0, 5000, 1.0), (9000.0, 300, 1.0), (90_000.0, 30_000, 1.0)];
    for (limit, window, max) in [
        (calls(300.0), 3600.0, 300),
        (Spend { tokens: 100_000.0, ..Spend::UNLIMITED }, 3600.0, 200),
        (Spend { cost: 20.0, ..Spend::UNLIMITED }, 86_400.0, 2000),
    ] {
        let used = simulate(1, limit, &day).max_requests_within(window);
        assert!(used <= max && used > max * 3 / 4, "{limit:?}: {used}");
    }
}

#[test]
fn traffic_that_fits_is_all_judged() {
    for (limit, seconds, cases) in [(1000.0, 10_800.0, 2000), (1000.0, 0.1, 100), (10.0, 0.1, 4)] {
        let run = simulate(1, calls(limit), &[(seconds, cases, 1.0)]);
        assert_eq!(run.judged.iter().filter(|case| case.weight == 1.0).count() as f64, run.cases);
    }
}

#[test]
fn a_surge_lowers_the_probability_and_stops_nothing() {
    let run = simulate(
        1,
        calls(1000.0),
        &[(5400.0, 1500, 1.0), (600.0, 50_000, 1.0), (1200.0, 400, 1.0)],
    );
    assert_eq!(run.refused, 0);
    for minute in 90..100 {
        assert!(
            run.judged.iter().any(|case| (case.second / 60.0) as u32 == minute),
            "minute {minute}"
        );
    }
}

#[test]
fn the_weighted_pass_rate_is_right_while_traffic_and_quality_change() {
    // A quiet good spell, a busy bad one, then a partial recovery.
    let hour = [(1200.0, 300, 0.95), (1200.0, 6000, 0.6), (1200.0, 1200, 0.85)];
    let (seeds, mut covered, mut bias, mut unweighted_bias) = (100, 0, 0.0, 0.0);
    for seed in 0..seeds {
        let run = simulate(seed, calls(500.0), &hour);
        assert!(run.requests.len() <= 500 && run.refused == 0, "seed {seed}");
        let (mut weighted, mut unweighted) = (Moments::default(), Moments::default());
        for case in &run.judged {
            weighted.add(&mut CaseSum::default(), case.passed.into(), case.weight);
            unweighted.add(&mut CaseSum::default(), case.passed.into(), 1.0);
        }
        let (truth, stated) = (run.passes / run.cases, weighted.rate_interval(Z_95).unwrap());
        covered += u64::from((stated.low..=stated.high).contains(&truth));
        bias += (weighted.mean().unwrap() - truth) / seeds as f64;
        unweighted_bias += (unweighted.mean().unwrap() - truth) / seeds as f64;
    }
    println!(
        "covered in {covered} of {seeds}; bias {bias:.4}, or {unweighted_bias:.4} without weights"
    );
    assert!(covered * 100 >= seeds * 92);
    assert!(
        bias.abs() < 0.01 && unweighted_bias > 0.05,
        "{bias}, or {unweighted_bias} without weights"
    );
}

#[test]
fn a_quiet_service_is_judged_in_full_beside_a_busy_one() {
    // The quiet service has one case in `every`, from case number `from` on.
    for (case, limit, seconds, cases, every, from) in [
        ("a burst", calls(200.0), 30.0, 3000, 60, 0),
        ("after a burst", calls(200.0), 30.0, 2050, 1, 2000),
        ("hours of overload", calls(300.0), 10_800.0, 18_000, 100, 0),
        ("a start in overload", calls(300.0), 10_800.0, 18_000, 100, 9000),
        ("tokens", Spend { tokens: 150_000.0, ..Spend::UNLIMITED }, 7200.0, 12_000, 100, 0),
        ("cost", Spend { cost: 10.0, ..Spend::UNLIMITED }, 172_800.0, 20_000, 50, 0),
    ] {
        let is_quiet = |number: u32| number >= from && number % every == every - 1;
        for seed in 0..5 {
            let phases = [(seconds, cases, 1.0)];
            let run = simulate_services(seed, limit, &phases, |it| is_quiet(it).into());
            let offered = (0..cases).filter(|&number| is_quiet(number)).count();
            assert_eq!((run.judged_of(1), run.refused), (offered, 0), "{case}, seed {seed}");
            assert!(run.judged_of(0) > offered, "{case}, seed {seed}");
        }
    }
}

#[test]
fn busy_services_get_equal_shares() {
    let phases = [(18_000.0, 50_000, 1.0)];
    let mut run = simulate_services(1, calls(1000.0), &phases, |number| (number % 5).min(1));
    // The smaller service counts as quiet until it has offered half of the limit.
    let first_hour = run.judged.iter().filter(|case| case.service == 0 && case.second < 3600.0);
    assert!(first_hour.count() < 750);
    run.judged.retain(|case| case.second >= 3600.0);
    let ratio = run.judged_of(0) as f64 / run.judged_of(1) as f64;
    assert!((0.85..1.15).contains(&ratio), "{ratio}");
}

#[test]
fn a_new_name_for_every_case_does_not_use_up_the_budget() {
    let run = simulate_services(1, calls(300.0), &[(7200.0, 10_000, 1.0)], |number| number);
    assert_eq!(run.refused, 0);
    for period in 0..12 {
        let judged = run.judged.iter().filter(|case| (case.second / 600.0) as u32 == period);
        assert!(judged.count() >= 5, "period {period}");
    }
}

#[test]
fn weights_undo_the_preference_for_quiet_services() {
    let (seeds, mut bias, mut unweighted_bias) = (60, 0.0, 0.0);
    for seed in 0..seeds {
        let service_of = |number| if number % 10 == 0 { 1 + number / 10 % 8 } else { 0 };
        let run = simulate_services(seed, calls(1000.0), &[(3600.0, 4000, 0.5)], service_of);
        let rate = |weight: fn(&Judged) -> f64| {
            let passes: f64 = run.judged.iter().filter(|case| case.passed).map(weight).sum();
            passes / run.judged.iter().map(weight).sum::<f64>() - run.passes / run.cases
        };
        bias += rate(|case| case.weight) / seeds as f64;
        unweighted_bias += rate(|_| 1.0) / seeds as f64;
    }
    assert!(bias.abs() < 0.01 && unweighted_bias > 0.1, "{bias}, or {unweighted_bias} unweighted");
}

#[test]
fn a_clock_that_is_set_back_neither_frees_nor_freezes_the_budget() {
    let mut ledger = SpendLedger::default();
    ledger.spend(calls(1.0), CALL, START + 1e7);
    assert!(!ledger.reserve(calls(1.0), CALL, START));
    assert!(ledger.reserve(calls(1.0), CALL, START + 3700.0));
}

#[test]
fn requests_go_together_only_while_their_worst_fits() {
    use futures_util::FutureExt;

    let (budget, limit) =
        (Budget::default(), Spend { calls: 1.0, tokens: 1200.0, ..Spend::UNLIMITED });
    let acquire = |tokens| budget.acquire(limit, Spend { tokens, ..CALL }).boxed();
    let [first, second] = [500.0; 2].map(|tokens| acquire(tokens).now_or_never().unwrap());
    let mut third = acquire(500.0);
    assert!((&mut third).now_or_never().is_none());
    drop(first);
    drop((third.now_or_never().unwrap(), second));

    let _alone = acquire(9000.0).now_or_never().unwrap();
    assert!(acquire(1.0).now_or_never().is_none());
}

#[test]
fn only_what_was_sent_is_charged_and_it_survives_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let open = || Arc::new(Budget::open(directory.path()).unwrap());
    let limit = Spend { tokens: 1000.0, ..Spend::UNLIMITED };
    let tokens = |tokens| Spend { tokens, ..CALL };

    let budget = open();
    let unsent = budget.reserve(limit, tokens(900.0)).unwrap();
    assert!(budget.reserve(limit, tokens(900.0)).is_none());
    drop(unsent);
    let [answered, outgrown, unanswered] =
        [700.0, 200.0, 100.0].map(|estimate| budget.reserve(limit, tokens(estimate)).unwrap());
    answered.charge(tokens(900.0)).unwrap().settle(tokens(300.0));
    assert!(outgrown.charge(tokens(701.0)).is_none());
    unanswered.charge(tokens(200.0)).unwrap();

    assert!(open().reserve(limit, tokens(501.0)).is_none());
    assert!(open().reserve(limit, tokens(500.0)).is_some());

    std::fs::write(directory.path().join("judge-budget"), [7; 9000]).unwrap();
    open().reserve(limit, tokens(1000.0)).unwrap().charge(tokens(1000.0)).unwrap();
    assert!(open().reserve(limit, tokens(1.0)).is_none(), "a damaged file is replaced");
}
