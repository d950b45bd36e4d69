//! The admin's limits on tenants, each read by one piece of code. `docs/security.md` has the rules as a whole.

mod hosts;
mod network;
mod rules;
mod secrets;

pub use self::{
    hosts::HostList,
    network::{LocalAddress, Network, NetworkFlags},
    rules::{Pattern, Rules, check_name},
    secrets::{SecretData, Secrets},
};

/// The entries of a flag's list: separated by commas, without the spaces around them or empty ones.
pub(crate) fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}
