//! Where the virtual replicas of one group are.

use smallvec::SmallVec;

/// Virtual replicas by ordinal. No entry is zero.
///
/// Most groups are on one pod, which takes no allocation. With one for each group, a large pool would spend more
/// time on getting memory than on placing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement(SmallVec<[(usize, u32); 1]>);

impl Placement {
    /// All its virtual replicas.
    pub fn total(&self) -> u32 {
        self.iter().fold(0, |sum, (_, count)| sum.saturating_add(count))
    }

    /// The pods with their counts, lowest ordinal first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (usize, u32)> + ExactSizeIterator {
        self.0.iter().copied()
    }

    pub(crate) fn pods(&self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        self.iter().map(|(pod, _)| pod)
    }

    pub(crate) fn on(&self, pod: usize) -> u32 {
        self.find(pod).map_or(0, |index| self.0[index].1)
    }

    pub(crate) fn uses(&self, pod: usize) -> bool {
        self.find(pod).is_ok()
    }

    pub(crate) fn set(&mut self, pod: usize, count: u32) {
        match (self.find(pod), count) {
            (Ok(index), 0) => _ = self.0.remove(index),
            (Ok(index), _) => self.0[index].1 = count,
            (Err(_), 0) => {}
            (Err(index), _) => self.0.insert(index, (pod, count)),
        }
    }

    fn find(&self, pod: usize) -> Result<usize, usize> {
        self.0.binary_search_by_key(&pod, |(pod, _)| *pod)
    }
}

impl FromIterator<(usize, u32)> for Placement {
    fn from_iter<I: IntoIterator<Item = (usize, u32)>>(counts: I) -> Self {
        let mut placement = Self::default();
        counts.into_iter().for_each(|(pod, count)| placement.set(pod, count));
        placement
    }
}
