//! The names of children. They must equal Knative's exactly, or a takeover would create duplicates.

use shared::api::knative::child_name as child;

pub(crate) fn binding(source: &str) -> String {
    child(source, "-sinkbinding")
}

pub(crate) fn deployment(source: &str) -> String {
    child(source, "-deployment")
}

/// The source's name, shortened if it is too long for a label value.
pub(crate) fn label_value(source: &str) -> String {
    child(source, "")
}

pub(crate) fn container(source: &str, index: usize) -> String {
    child(&source.replace('.', "-"), &format!("-{index}"))
}

pub(crate) fn token_secret(binding: &str) -> String {
    child(binding, "-oidc-token")
}

pub(crate) fn bundle_copy(original: &str) -> String {
    child(original, "kne-bundle")
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use shared::api::names::{MAX_LABEL, is_dns_label, is_dns_subdomain};

    use super::*;

    fn service_account(binding: &str) -> String {
        shared::api::knative::oidc::account_name(&crate::api::BINDING, binding)
    }

    #[test]
    fn names_are_those_that_knative_gives() {
        let long = "warehouse-inventory-change-feed-europe-west-primary1";
        assert_eq!(deployment(long), format!("{long}-deployment"));
        assert_eq!(binding(long), "warehouse-inventoryad437e23045dfef5a2ac2457b98668cc-sinkbinding");
        assert_eq!(
            service_account("test-heartbeats-sinkbinding"),
            "test-heartbeats-sinkbindingf05d830d4d23d3ae32e6fafd0840d7d1-oid"
        );
        assert_eq!(bundle_copy("kn-combined-kne-bundle"), "kn-combined-kne-bundlekne-bundle");
    }

    fn valid_name() -> impl Strategy<Value = String> {
        let piece = prop::sample::select(vec!["a", "0b", "-c", ".d", "efghijk"]);
        prop::collection::vec(piece, 0..36).prop_map(|pieces| format!("x{}", pieces.concat()))
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn every_valid_name_has_valid_children(name in valid_name(), index in 0..20_usize) {
            prop_assert!(is_dns_label(&container(&name, index)));
            for child in [binding, deployment, label_value, service_account, token_secret, bundle_copy].map(|f| f(&name)) {
                prop_assert!(child.len() <= MAX_LABEL && is_dns_subdomain(&child), "{child}");
            }
        }
    }
}
