//! The free capacity of each pod, indexed by node and zone so that no choice has to scan every pod.

use std::collections::{BTreeSet, HashMap};

use super::{Placement, Pod};

/// Where a pod runs. Nodes and zones are numbered.
#[derive(Clone, Copy)]
pub(super) struct Topology {
    pub(super) node: usize,
    pub(super) zone: usize,
}

pub(super) struct CapacityIndex {
    topologies: Vec<Option<Topology>>,
    free: Vec<u32>,
    /// For each node, its pods with free capacity.
    nodes: Vec<BTreeSet<usize>>,
    /// For each zone, the first pod with free capacity on each of its nodes.
    zones: Vec<BTreeSet<usize>>,
    open: usize,
}

impl CapacityIndex {
    pub(super) fn new(pods: &[Pod], capacity: u32) -> Self {
        let (mut nodes, mut zones) = (HashMap::new(), HashMap::new());
        let topologies = pods.iter().map(|pod| {
            let Pod::Schedulable { node, zone } = pod else { return None };
            let (next_node, next_zone) = (nodes.len(), zones.len());
            let zone = *zones.entry(zone).or_insert(next_zone);
            Some(Topology { node: *nodes.entry((zone, node)).or_insert(next_node), zone })
        });
        let mut index = Self {
            topologies: topologies.collect(),
            free: vec![0; pods.len()],
            nodes: vec![BTreeSet::new(); nodes.len()],
            zones: vec![BTreeSet::new(); zones.len()],
            open: 0,
        };
        for pod in 0..pods.len() {
            let Some(topology) = index.topology(pod).filter(|_| capacity > 0) else { continue };
            if index.nodes[topology.node].is_empty() {
                index.zones[topology.zone].insert(pod);
            }
            index.nodes[topology.node].insert(pod);
            index.free[pod] = capacity;
            index.open += 1;
        }
        index
    }

    /// `None` for a pod that is not schedulable.
    pub(super) fn topology(&self, pod: usize) -> Option<Topology> {
        self.topologies.get(pod).copied().flatten()
    }

    pub(super) fn has_capacity(&self, pod: usize) -> bool {
        self.free.get(pod).is_some_and(|free| *free > 0)
    }

    pub(super) fn open_pods(&self) -> usize {
        self.open
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn zone_count(&self) -> usize {
        self.zones.len()
    }

    pub(super) fn first_open(&self) -> Option<usize> {
        self.zones.iter().filter_map(BTreeSet::first).min().copied()
    }

    /// Reserves up to `count` virtual replicas on `pod`, and returns how many fitted.
    pub(super) fn take(&mut self, pod: usize, count: u32) -> u32 {
        let Some(topology) = self.topology(pod) else { return 0 };
        let taken = count.min(self.free[pod]);
        self.free[pod] -= taken;
        if self.free[pod] == 0 && self.nodes[topology.node].remove(&pod) {
            self.open -= 1;
            if self.zones[topology.zone].remove(&pod) {
                self.zones[topology.zone].extend(self.nodes[topology.node].first());
            }
        }
        taken
    }

    /// The pods with free capacity that need to be scored for a group. The best pod is always among them.
    ///
    /// Of the pods that the group does not use, those on one node differ only by ordinal. So do those of a zone
    /// whose nodes it does not use.
    pub(super) fn candidates(&self, placement: &Placement) -> Vec<usize> {
        let used: BTreeSet<_> =
            placement.pods().filter_map(|pod| self.topology(pod)).map(|topology| topology.node).collect();
        let on_unused_node = |pod: &&usize| self.topology(**pod).is_some_and(|topology| !used.contains(&topology.node));
        let own = placement.pods().filter(|pod| self.has_capacity(*pod));
        let near = used.iter().filter_map(|node| self.nodes[*node].iter().find(|pod| !placement.uses(**pod)));
        let far = self.zones.iter().filter_map(|zone| zone.iter().find(on_unused_node));
        own.chain(near.chain(far).copied()).collect()
    }
}
