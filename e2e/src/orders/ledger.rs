//! The orders that were placed and the totals that arrived, and whether the two agree.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::Received;

#[derive(Clone, Copy, Debug)]
pub(super) struct Order {
    pub(super) customer: &'static str,
    pub(super) amount: i64,
}

/// The data of an event of `weir.invalid/example-total`.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub(crate) struct Total {
    pub(crate) sum: i64,
    pub(crate) count: i64,
}

impl Total {
    /// The function in Rust puts its JSON in a string.
    pub(crate) fn from_data(data: &Value) -> Option<Self> {
        data.as_str().map_or_else(|| Self::deserialize(data), serde_json::from_str).ok()
    }
}

/// Orders and totals go by the order's sequence number in JetStream.
#[derive(Default)]
pub(super) struct Ledger {
    pub(super) orders: BTreeMap<u64, Order>,
    totals: BTreeMap<u64, Total>,
    /// The first delivery that cannot be right.
    error: Option<String>,
}

impl Ledger {
    /// Takes a request that the sink has accepted. Delivery is at least once, so a total may come again, unchanged.
    pub(super) fn record(&mut self, request: &Received) {
        let error = match read(request) {
            None => format!("this is not the function's event: {request:?}"),
            Some((sequence, total)) => match self.totals.insert(sequence, total) {
                Some(first) if first != total => format!("order {sequence} gave {first:?}, and then {total:?}"),
                _ => return,
            },
        };
        self.error.get_or_insert(error);
    }

    /// Those of the orders whose totals have not arrived. Panics once a wrong one has.
    pub(super) fn missing(&self, sequences: &[u64]) -> Vec<u64> {
        assert_eq!(self.error, None);
        sequences.iter().copied().filter(|sequence| !self.totals.contains_key(sequence)).collect()
    }

    /// Checks that each total is the customer's previous one and exactly one order more, and returns the last of each.
    /// A message that is delivered again comes late, so the totals' counts say in which order they were made.
    pub(super) fn audit(&self) -> BTreeMap<&'static str, Total> {
        assert_eq!(self.error, None);
        assert!(self.totals.keys().eq(self.orders.keys()), "the totals are not those of the orders");
        let mut entries = Vec::from_iter(self.orders.iter().zip(self.totals.values()));
        entries.sort_by_key(|(_, total)| total.count);
        let mut balances = BTreeMap::<_, Total>::new();
        for ((sequence, order), total) in entries {
            let balance = balances.entry(order.customer).or_default();
            *balance = Total { sum: balance.sum + order.amount, count: balance.count + 1 };
            assert_eq!(total, balance, "the total of order {sequence}, {order:?}");
        }
        balances
    }
}

/// The function gives a total the id of its order, which is `<stream>:<sequence>:<time>`.
fn read(request: &Received) -> Option<(u64, Total)> {
    let attributes = ["ce-type", "ce-source", "content-type"].map(|name| request.header(name));
    (attributes == ["dev.weir.example.total", "/examples/total", "application/json"]).then_some(())?;
    let sequence = request.header("ce-id").split(':').nth(1)?.parse().ok()?;
    Some((sequence, Total::from_data(&serde_json::from_slice(&request.body).ok()?)?))
}
