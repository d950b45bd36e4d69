//! 100,000 events through a join, and then through a batched running total and a processor with timers and expiring
//! state. Everything around them fails, and the tasks double.

use std::collections::BTreeMap;

use e2e::{Cluster, Json, Kafka, Signal, Value, json};
use streamprocessor_controller::wiring::variable;

use crate::{
    fixture::{Fixture, Reader, TASKS, data, event, ids, key, value, with},
    processes::{self, Engine, Function},
};

/// Each is an order and a payment.
const PAIRS: usize = 50_000;
const WAVES: usize = 8;
const CARTS: usize = 997;
const REMINDED: usize = 20;

fn cart(pair: usize) -> String {
    format!("cart-{}", pair * pair % CARTS)
}

fn amounts(pair: usize) -> (i64, i64) {
    ((pair % 89) as i64, (pair % 101) as i64)
}

/// Sets a timer for every twentieth receipt, and counts those in a state that soon expires.
fn remind(bundle: &Value) -> Option<Value> {
    let Some(receipt) = bundle["in"]["id"].as_str() else {
        return Some(json!({"out": event(bundle["@timer"]["timer"].text())}));
    };
    let count = bundle["state"]["data"].as_u64().unwrap_or_default() + 1;
    Some(match receipt.rsplit_once('p')?.1.parse::<usize>().ok()?.is_multiple_of(REMINDED) {
        true => json!({"state": with(event(receipt), "data", count), "@timers": {receipt: "PT2S"}}),
        false => json!({}),
    })
}

/// One engine of each processor.
type Replica = [Engine; 3];
const APPS: [&str; 3] = ["join", "sum", "remind"];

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
            ("remind", ["receipts:in", "reminders:out", "counts:state"]),
        ];
        processors.map(|(app, bindings)| {
            let (id, socket) = (self.it.name(app), self.it.path(app).display().to_string());
            let settings = [(variable::APP_ID, &*id), (variable::SOCKET, &socket), (variable::STATE_TTL, "PT5S")];
            self.it.engine(bindings, &settings[..if app == "remind" { 3 } else { 2 }])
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
    for topic in ["payments", "receipts", "results", "total", "reminders", "counts"] {
        it.create(topic, TASKS, &[]).await;
    }
    for app in APPS {
        it.create_internal(app).await;
    }
    Function::batched(&it.path("remind"), remind);
    let _functions = [processes::join(&it.path("join")), processes::total(&it.path("sum"))];
    let mut flow = Flow { totals: it.reader("results"), it, waves: 0 };
    let signal = |replica: &Replica, signal| replica.iter().for_each(|engine| engine.signal(signal));

    let mut first = flow.replica();
    flow.wave().await;
    for engine in &mut first {
        engine.crash_and_restart().await;
    }
    flow.wave().await;
    let (mut second, third) = (flow.replica(), flow.replica());
    for engine in first.iter().chain(&second).chain(&third) {
        engine.metric("tasks", &[], |tasks| tasks == 1.0).await;
    }
    flow.wave().await;
    signal(&second, Signal::STOP);
    for app in APPS {
        let evicted = async || {
            Some(flow.it.kafka.members(&flow.it.name(app)).await.len()).filter(|it| *it != 2).map_or(Ok(()), Err)
        };
        flow.it.ns.eventually("the frozen replica's eviction", evicted).await;
    }
    flow.wave().await;
    signal(&second, Signal::CONT);
    flow.wave().await;
    for app in APPS {
        flow.it.grow(app, 2 * TASKS).await;
    }
    // Killed, and replaced by a pod with an empty volume. Whoever then splits the join's tasks is killed at it.
    drop(third);
    let mut third = flow.replica();
    let splitting = async || {
        let mut joins = [&first[0], &second[0], &third[0]].into_iter();
        joins.position(|engine| engine.log().contains("splits its tasks")).ok_or("none")
    };
    let splitting = flow.it.ns.eventually("the split", splitting).await;
    [&mut first, &mut second, &mut third][splitting][0].crash_and_restart().await;
    flow.wave().await;
    flow.it.kafka.kill().await;
    flow.it.kafka.resume().await;
    flow.wave().await;
    for engine in first {
        engine.stop().await;
    }
    flow.wave().await;
    flow.totals.wait(PAIRS).await;
    let reminded = Vec::from_iter((0..PAIRS).step_by(REMINDED));
    let mut reminders = ids(&flow.it.read("reminders", reminded.len()).await);
    let counts = flow.it.reader("counts");
    let is_expired = async || {
        counts.last_of_each_key().iter().all(|record| value(record).is_null()) && counts.count() > reminded.len()
    };
    flow.it.ns.wait_until("every state to expire", is_expired).await;
    for engine in second.into_iter().chain(third) {
        engine.metric("waiting_events", &[], |events| events == 0.0).await;
        engine.stop().await;
    }

    reminders.sort_by_key(|id| id.rsplit_once('p').unwrap().1.parse::<usize>().unwrap());
    assert_eq!(reminders, Vec::from_iter(reminded.iter().map(|n| format!("o{n}+p{n}"))));
    // Each count goes on from the one before, or starts again after exactly one tombstone.
    let (mut last, mut counted) = (BTreeMap::new(), 0);
    for record in counts.all().await {
        let count = value(&record)["data"].as_u64().unwrap_or_default();
        let before = last.insert(key(&record).to_owned(), count).unwrap_or_default();
        assert!(count == before + 1 || (count == 0 && before > 0), "{}: {count} after {before}", key(&record));
        counted += usize::from(count > 0);
    }
    assert_eq!(counted, reminded.len());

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
