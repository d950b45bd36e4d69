//! Reads a record's headers, whatever its producer put there.

use std::{cell::Cell, panic, sync::Once};

use rdkafka::{
    Message,
    message::{BorrowedMessage, Headers},
};

thread_local! {
    static READING: Cell<bool> = const { Cell::new(false) };
}

/// The headers that have a value and a name in UTF-8, in order.
pub fn headers<'a>(message: &'a BorrowedMessage<'_>) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    // `rdkafka` panics on any other name and has no safe alternative. The panic is silenced, or a producer could flood
    // the log.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !READING.get() {
                report(info);
            }
        }));
    });
    message.headers().into_iter().flat_map(|headers| {
        (0..headers.count()).filter_map(move |index| {
            READING.set(true);
            let header = panic::catch_unwind(panic::AssertUnwindSafe(|| headers.try_get(index)));
            READING.set(false);
            header.ok().flatten().and_then(|header| Some((header.key, header.value?)))
        })
    })
}
