//! 100,000 events through a join and then a running total, while everything around them fails.

use std::collections::BTreeMap;

use e2e::{Cluster, Json, Kafka, Signal, json};
use streamprocessor_controller::wiring::variable;

use crate::{
    fixture::{Fixture, Reader, TASKS, data, event, key, value, with},
    processes::{self, Engine},
};

/// Each is an order and a payment.
const PAIRS: usize = 50_000;
const WAVES: usize = 8;
const CARTS: usize = 997;

fn cart(pair: usize) -> String {
    format!("cart-{}", pair * pair % CARTS)
}

fn amounts(pair: usize) -> (i64, i64) {
    ((pair % 89) as i64, (pair % 101) as i64)
}

/// One engine of each processor.
type Replica = [Engine; 2];

struct Flow {
    it: Fixture,
    totals: Reader,
    waves: usize,
}

impl Flow {
    fn replica(&self) -> Replica {
        let processors = [
            ("join", ["orders:order:cart,payments:payment", "receipts:receipt", ""]),
            ("sum", ["receipts", "results:total", "total"]),
        ];
        processors.map(|(app, bindings)| {
            let (id, socket) = (self.it.name(app), self.it.path(app).display().to_string());
            self.it.engine(bindings, &[(variable::APP_ID, &id), (variable::SOCKET, &socket)])
        })
    }

    /// Sends the next wave, and returns once results show that the engines are at work on it.
    async fn wave(&mut self) {
        let size = PAIRS / WAVES;
        let (start, end) = (self.waves * size, (self.waves + 1) * size);
        self.waves += 1;
        println!("{}: wave {}", jiff::Timestamp::now(), self.waves);
        // Payments lag by half a wave, so that orders are always waiting.
        let payments = start.saturating_sub(size / 2)..if end == PAIRS { end } else { end - size / 2 };
        let sale = |id: String, amount| with(event(&id), "data", json!({"amount": amount}));
        // Their record key and their topic's size both make orders go through the repartition topic.
        let order = |n| (format!("shop-{}", cart(n)), with(sale(format!("o{n}"), amounts(n).0), "cart", cart(n)));
        // Some of the last wave's are sent again.
        let retried = (start.saturating_sub(size)..start).step_by(50);
        self.it.send("orders", (start..end).chain(retried).map(order)).await;
        self.it.send("payments", payments.clone().map(|n| (cart(n), sale(format!("p{n}"), amounts(n).1)))).await;
        self.totals.wait(payments.start + 1).await;
    }
}

#[tokio::test]
async fn each_result_is_seen_once_whatever_fails() {
    let it = Fixture::on(Kafka::start(&Cluster::shared().await.namespace().await).await).await;
    it.create("orders", TASKS + 1, &[]).await;
    for topic in ["payments", "receipts", "results", "total"] {
        it.create(topic, TASKS, &[]).await;
    }
    it.create_internal("join").await;
    it.create_internal("sum").await;
    let _functions = [processes::join(&it.path("join")), processes::total(&it.path("sum"))];
    let mut flow = Flow { totals: it.reader("results"), it, waves: 0 };
    let signal = |replica: &Replica, signal| replica.iter().for_each(|engine| engine.signal(signal));

    let mut first = flow.replica();
    flow.wave().await;
    for engine in &mut first {
        engine.crash_and_restart().await;
    }
    flow.wave().await;
    let (second, third) = (flow.replica(), flow.replica());
    for engine in first.iter().chain(&second).chain(&third) {
        engine.metric("tasks", &[], |tasks| tasks == 1.0).await;
    }
    flow.wave().await;
    signal(&second, Signal::STOP);
    for app in ["join", "sum"] {
        let evicted = async || {
            Some(flow.it.kafka.members(&flow.it.name(app)).await.len()).filter(|it| *it != 2).map_or(Ok(()), Err)
        };
        flow.it.ns.eventually("the frozen replica's eviction", evicted).await;
    }
    flow.wave().await;
    signal(&second, Signal::CONT);
    flow.wave().await;
    // Killed, and replaced by a pod with an empty volume.
    drop(third);
    let third = flow.replica();
    flow.wave().await;
    flow.it.kafka.kill().await;
    flow.it.kafka.resume().await;
    flow.wave().await;
    for engine in first {
        engine.stop().await;
    }
    flow.wave().await;
    flow.totals.wait(PAIRS).await;
    for engine in second.into_iter().chain(third) {
        engine.metric("waiting_events", &[], |events| events == 0.0).await;
        engine.stop().await;
    }

    let mut expected: BTreeMap<String, Vec<(String, i64, i64)>> = BTreeMap::new();
    for n in 0..PAIRS {
        let (results, (due, paid)) = (expected.entry(cart(n)).or_default(), amounts(n));
        let (sum, count) = results.last().map_or((0, 0), |(_, sum, count)| (*sum, *count));
        results.push((format!("o{n}+p{n}"), sum + paid - due, count + 1));
    }
    assert_eq!(flow.it.read("receipts", PAIRS).await.len(), PAIRS);
    for records in [flow.it.read("total", PAIRS).await, flow.totals.all().await] {
        let mut seen: BTreeMap<String, Vec<_>> = BTreeMap::new();
        for record in &records {
            let (event, own) = (value(record), seen.entry(key(record).to_owned()).or_default());
            let total = data(&event);
            own.push((event["id"].text().to_owned(), total["sum"].as_i64().unwrap(), total["count"].as_i64().unwrap()));
        }
        assert_eq!(records.len(), PAIRS);
        expected.iter().for_each(|(cart, results)| assert_eq!(seen.get(cart), Some(results), "{cart}"));
    }
}
