//! How recent demand divides among services, and the max-min fair share of each.
//!
//! Invariant: memory is bounded. Beyond [`MAX_SERVICES`], the quietest service is forgotten, and its
//! cases count as those of services that were each seen once.

use std::hash::BuildHasher;

const MAX_SERVICES: usize = 256;

/// A service, known by a hash so that a long name takes no room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::llm) struct ServiceKey(u64);

impl ServiceKey {
    pub(in crate::llm) fn of(name: &str) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(name))
    }
}

/// The cases that one service offered, fading with age.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Service {
    key: ServiceKey,
    offered: f64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Demand {
    services: Vec<Service>,
    /// What the forgotten services offered.
    forgotten: f64,
}

impl Demand {
    pub(super) fn fade(&mut self, factor: f64) {
        self.services.iter_mut().for_each(|service| service.offered *= factor);
        self.forgotten *= factor;
    }

    pub(super) fn offer(&mut self, key: ServiceKey) {
        if let Some(known) = self.services.iter_mut().find(|it| it.key == key) {
            known.offered += 1.0;
            return;
        }
        let new = Service { key, offered: 1.0 };
        let is_full = self.services.len() == MAX_SERVICES;
        match self.services.iter_mut().min_by(|a, b| a.offered.total_cmp(&b.offered)) {
            Some(quietest) if is_full => self.forgotten += std::mem::replace(quietest, new).offered,
            _ => self.services.push(new),
        }
    }

    /// The share of the cases of `key` to admit, if that of all cases together is `overall`.
    pub(super) fn fair_share(&self, key: ServiceKey, overall: f64) -> f64 {
        let total = self.services.iter().map(|it| it.offered).sum::<f64>() + self.forgotten;
        (self.level(overall * total, None) / self.offered(key).max(1.0)).min(1.0)
    }

    /// Whether `key` has offered at most half as much as the busiest service, and its cases would
    /// all fit if the services other than that one shared `capacity` fairly.
    pub(super) fn is_quiet(&self, key: ServiceKey, capacity: f64) -> bool {
        let busiest = self.services.iter().max_by(|a, b| a.offered.total_cmp(&b.offered));
        busiest.is_some_and(|busiest| {
            self.offered(key) <= self.level(capacity, Some(busiest.key)).min(busiest.offered / 2.0)
        })
    }

    fn offered(&self, key: ServiceKey) -> f64 {
        self.services.iter().find(|it| it.key == key).map_or(0.0, |it| it.offered)
    }

    /// The most cases that each service may have if together they may have `capacity`. It is
    /// infinite if all their cases fit.
    fn level(&self, capacity: f64, except: Option<ServiceKey>) -> f64 {
        // A service that has faded below one case has at least one again when it returns.
        let known = self.services.iter().filter(|it| Some(it.key) != except);
        let known = known.map(|it| (it.offered, it.offered.max(1.0)));
        let all = known.chain([(self.forgotten, 1.0)]);
        let mut level = 0.0;
        // Each round covers at least one more service in full, and divides the rest among the others.
        loop {
            let (mut rest, mut sharers) = (capacity, 0.0);
            for (cases, size) in all.clone() {
                if size <= level {
                    rest -= cases;
                } else {
                    sharers += cases / size;
                }
            }
            let next = if sharers > 0.0 { rest / sharers } else { f64::INFINITY };
            if next > level {
                level = next;
            } else {
                return level;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(cases: impl IntoIterator<Item = (String, usize)>) -> Demand {
        let mut demand = Demand::default();
        for (name, count) in cases {
            (0..count).for_each(|_| demand.offer(ServiceKey::of(&name)));
        }
        demand
    }

    #[test]
    fn what_quiet_services_leave_is_divided_equally() {
        let cases = [("a", 10), ("b", 40), ("c", 150), ("d", 800)];
        let demand = demand(cases.map(|(name, count)| (name.into(), count)));
        let shares = cases.map(|(name, _)| demand.fair_share(ServiceKey::of(name), 0.25));
        assert_eq!(shares, [1.0, 1.0, 100.0 / 150.0, 100.0 / 800.0]);
    }

    #[test]
    fn a_flood_of_names_takes_bounded_room_and_displaces_no_regular_service() {
        let flood = (0..5000).map(|number| (number.to_string(), 1));
        let demand = demand([("regular".into(), 2)].into_iter().chain(flood));
        assert_eq!(demand.services.len(), MAX_SERVICES);
        assert_eq!(demand.offered(ServiceKey::of("regular")), 2.0);
        assert_eq!(demand.level(2500.5, None), 0.5);
    }
}
