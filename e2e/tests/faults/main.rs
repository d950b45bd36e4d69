//! Every fault, for every controller. The tests take turns on one cluster, and in each the controllers run side by
//! side. `e2e::controllers` describes the controllers, and `trial` says what must hold after any fault.

// A panic is how a test fails.
#![allow(clippy::panic, clippy::unwrap_used)]

mod api;
mod brokers;
mod controller;
mod crashes;
mod leaders;
mod objects;
mod random;
mod rig;
mod trial;
