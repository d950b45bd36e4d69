//! The controller's own calls to Pulsar, which only read the backlogs of subscriptions.

mod admin;
mod backlog;
mod login;

pub(crate) use self::{
    admin::Admin,
    backlog::Subscription,
    login::{Logins, UNSUPPORTED},
};
