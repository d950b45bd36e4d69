//! Divides the memory for messages among the sources of one process.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// What a share may hold however full the buffer is.
const FLOOR: usize = 64 * 1024;

/// One limit for the process, in bytes.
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

/// A source's part of the buffer, which may grow until it is as large as what is still free.
///
/// So one stalled source takes half of the buffer. Those that stall one after another each halve what is left,
/// which is why there is a floor.
pub struct Reservation {
    buffer: Arc<MemoryBudget>,
    used: usize,
}

impl Reservation {
    pub fn new(buffer: Arc<MemoryBudget>) -> Self {
        Self { buffer, used: 0 }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    /// How much it may hold in all, while the other shares stay as they are.
    pub fn allowance(&self) -> usize {
        let others = self.buffer.used().saturating_sub(self.used);
        (self.buffer.limit.saturating_sub(others) / 2).max(FLOOR)
    }

    pub fn room(&self) -> usize {
        self.allowance().saturating_sub(self.used)
    }

    /// A share that holds nothing has room for a message of any size.
    pub fn fits(&self, cost: usize) -> bool {
        self.used == 0 || cost <= self.room()
    }

    pub fn take(&mut self, cost: usize) {
        self.used += cost;
        self.buffer.used.fetch_add(cost, Relaxed);
    }

    pub fn release(&mut self, cost: usize) {
        self.used -= cost;
        self.buffer.used.fetch_sub(cost, Relaxed);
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

    fn fill(share: &mut Reservation, cost: usize) -> usize {
        std::iter::from_fn(|| share.fits(cost).then(|| share.take(cost))).count()
    }

    #[test]
    fn shares_that_stall_in_turn_leave_each_other_the_floor() {
        let buffer = MemoryBudget::new(64 << 20);
        let mut stalled: Vec<_> = (0..40).map(|_| Reservation::new(buffer.clone())).collect();
        for share in &mut stalled {
            assert!(fill(share, KIB) >= 64);
        }
        assert!(buffer.used() <= (64 << 20) + 40 * FLOOR);
    }

    #[test]
    fn room_for_answers_is_bounded_but_never_refused_to_a_first_call() {
        let buffer = MemoryBudget::new(64 << 20);
        let mut shares: Vec<_> = (0..8).map(|_| Reservation::new(buffer.clone())).collect();
        let calls: Vec<_> = shares.iter_mut().map(|share| fill(share, 1 << 20)).collect();
        assert_eq!(calls, [32, 16, 8, 4, 2, 1, 1, 1]);
    }

    #[test]
    fn stalled_shares_leave_room_for_another() {
        let buffer = MemoryBudget::new(1000 * KIB);
        let mut stalled: Vec<_> = (0..4).map(|_| Reservation::new(buffer.clone())).collect();
        for _ in 0..1000 {
            stalled.iter_mut().filter(|share| share.fits(KIB)).for_each(|share| share.take(KIB));
        }
        assert!((790..=800).contains(&(buffer.used() / KIB)), "{}", buffer.used());
        assert!(Reservation::new(buffer).room() >= 100 * KIB);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn only_the_floor_or_a_first_message_passes_the_limit(
            offers in prop::collection::vec((0..5usize, 1..300 * KIB), 0..200),
        ) {
            let buffer = MemoryBudget::new(1000 * KIB);
            let mut shares: Vec<_> = (0..5).map(|_| Reservation::new(buffer.clone())).collect();
            for (index, cost) in offers {
                let first = shares[index].used == 0;
                if shares[index].fits(cost) {
                    shares[index].take(cost);
                    prop_assert!(first || shares[index].used <= FLOOR || buffer.used() <= 1000 * KIB);
                }
            }
            drop(shares);
            prop_assert_eq!(buffer.used(), 0);
        }
    }
}
