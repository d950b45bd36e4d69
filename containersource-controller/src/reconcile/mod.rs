//! The reconcilers of ContainerSource and SinkBinding.
//!
//! A source makes its binding, the binding resolves the sink into its status, and the source makes the
//! Deployment from that status. So a Deployment has one writer, and its first ReplicaSet is already bound.

mod binding;
mod oidc;
mod source;
mod subjects;

pub(crate) use self::{binding::BindingReconciler, oidc::Oidc, source::SourceReconciler, subjects::Subjects};
