//! Divides the memory for messages among the sources of one process.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The bytes that a reservation may always hold, however full the budget is.
const MIN_ALLOWANCE: usize = 64 * 1024;

/// The process-wide limit on the bytes of buffered messages. It only counts, and holds no data.
pub struct MemoryBudget {
    limit: usize,
    used: AtomicUsize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0) })
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

/// One source's part of a [`MemoryBudget`]. It may grow until it is as large as what is still free.
///
/// So one stalled source takes half of the budget. Each further one halves what is left, hence [`MIN_ALLOWANCE`].
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    used: usize,
}

impl Reservation {
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        Self { budget, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// The most that it may hold, while the other reservations stay as they are.
    pub fn allowance(&self) -> usize {
        let others = self.budget.used().saturating_sub(self.used);
        (self.budget.limit.saturating_sub(others) / 2).max(MIN_ALLOWANCE)
    }

    pub fn room(&self) -> usize {
        self.allowance().saturating_sub(self.used)
    }

    /// Whether `cost` more bytes fit. An empty reservation takes a message of any size.
    pub fn fits(&self, cost: usize) -> bool {
        self.used == 0 || cost <= self.room()
    }

    pub fn take(&mut self, cost: usize) {
        self.used += cost;
        self.budget.used.fetch_add(cost, Relaxed);
    }

    pub fn release(&mut self, cost: usize) {
        self.used -= cost;
        self.budget.used.fetch_sub(cost, Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release(self.used);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const KIB: usize = 1024;

    fn fill(reservation: &mut Reservation, cost: usize) -> usize {
        std::iter::from_fn(|| reservation.fits(cost).then(|| reservation.take(cost))).count()
    }

    #[test]
    fn reservations_that_stall_in_turn_leave_each_other_the_minimum() {
        let budget = MemoryBudget::new(64 << 20);
        let mut stalled: Vec<_> = (0..40).map(|_| Reservation::new(budget.clone())).collect();
        for reservation in &mut stalled {
            assert!(fill(reservation, KIB) >= 64);
        }
        assert!(budget.used() <= (64 << 20) + 40 * MIN_ALLOWANCE);
    }

    #[test]
    fn room_for_responses_is_bounded_but_never_refused_to_a_first_call() {
        let budget = MemoryBudget::new(64 << 20);
        let mut reservations: Vec<_> = (0..8).map(|_| Reservation::new(budget.clone())).collect();
        let calls: Vec<_> = reservations.iter_mut().map(|reservation| fill(reservation, 1 << 20)).collect();
        assert_eq!(calls, [32, 16, 8, 4, 2, 1, 1, 1]);
    }

    #[test]
    fn stalled_reservations_leave_room_for_another() {
        let budget = MemoryBudget::new(1000 * KIB);
        let mut stalled: Vec<_> = (0..4).map(|_| Reservation::new(budget.clone())).collect();
        for _ in 0..1000 {
            stalled
                .iter_mut()
                .filter(|reservation| reservation.fits(KIB))
                .for_each(|reservation| reservation.take(KIB));
        }
        assert!((790..=800).contains(&(budget.used() / KIB)), "{}", budget.used());
        assert!(Reservation::new(budget).room() >= 100 * KIB);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_minimum_or_a_first_message_passes_the_limit(
            offers in prop::collection::vec((0..5usize, 1..300 * KIB), 0..200),
        ) {
            let budget = MemoryBudget::new(1000 * KIB);
            let mut reservations: Vec<_> = (0..5).map(|_| Reservation::new(budget.clone())).collect();
            for (index, cost) in offers {
                let first = reservations[index].used == 0;
                if reservations[index].fits(cost) {
                    reservations[index].take(cost);
                    prop_assert!(first || reservations[index].used <= MIN_ALLOWANCE || budget.used() <= 1000 * KIB);
                }
            }
            drop(reservations);
            prop_assert_eq!(budget.used(), 0);
        }
    }
}
