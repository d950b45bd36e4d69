//! Polls one stream's info, and requeues its triggers when that changes.
//!
//! So an idle stream costs one request per period, however many triggers read it.

use std::{
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use shared::{Pass, queue::Notifier};
use tokio::time::sleep;

use crate::dispatch::{
    Connection,
    info::StreamInfo,
    jetstream::{Api, UNAVAILABLE},
};

/// The shortest poll period. It grows with the triggers, to at most a hundred passes a second in all.
const POLL_PERIOD: Duration = Duration::from_secs(2);
const POLL_PERIOD_PER_TRIGGER: Duration = Duration::from_millis(10);

/// The number of live trackers, which scales the poll period and the save interval.
pub(super) static TRACKERS: AtomicU32 = AtomicU32::new(0);

pub(super) fn poll_period() -> Duration {
    POLL_PERIOD.max(POLL_PERIOD_PER_TRIGGER * TRACKERS.load(Relaxed))
}

/// A stream's poller, shared by its triggers. It stops when it or the connection is dropped.
#[derive(Default)]
pub(crate) struct StreamWatch {
    /// The last info seen. None if a pass has since seen a different one, or if the stream is gone.
    known: Mutex<Option<StreamInfo>>,
    changes: Notifier<()>,
}

impl StreamWatch {
    pub(super) fn of(connection: &Arc<Connection>, stream: &str, info: &StreamInfo) -> Arc<Self> {
        let mut watches = connection.stream_watches.lock();
        if let Some(watch) = watches.get(stream).and_then(Weak::upgrade) {
            watch.known.lock().take_if(|known| known != info);
            return watch;
        }
        let watch = Arc::new(Self { known: Mutex::new(Some(info.clone())), changes: Notifier::default() });
        watches.retain(|_, watch| watch.strong_count() > 0);
        watches.insert(stream.to_owned(), Arc::downgrade(&watch));
        tokio::spawn(poll(Arc::downgrade(&watch), Arc::downgrade(connection), stream.to_owned()));
        watch
    }

    pub(super) fn subscribe(&self, pass: &Pass) {
        self.changes.subscribe(pass, ());
    }
}

async fn poll(watch: Weak<StreamWatch>, connection: Weak<Connection>, stream: String) -> Option<()> {
    loop {
        sleep(poll_period()).await;
        let (watch, connection) = (watch.upgrade()?, connection.upgrade()?);
        let info = match async { Api::new(&connection, &stream)?.stream().await }.await {
            Err(failure) if failure.reason == UNAVAILABLE => continue,
            info => info.ok(),
        };
        if std::mem::replace(&mut *watch.known.lock(), info.clone()) != info || info.is_none() {
            watch.changes.notify(&());
        }
    }
}
