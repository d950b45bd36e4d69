//! The stream engine as a process of this machine, with a real broker and real functions on Unix sockets.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod chaos;
mod duplicates;
mod faults;
mod fixture;
mod gaps;
mod processes;
mod protocol;
mod topics;
mod upgrade;
mod waiting;
