//! Objects come back under their old names, or go with their namespace.

use e2e::json;

use crate::rig::each;

#[tokio::test]
async fn an_object_is_made_again_under_its_name() {
    each(1, async |trial| {
        trial.write("a").await;
        trial.settle().await;
        // While the children of the first are still there.
        trial.delete("a").await;
        trial.write("a").await;
        trial.settle().await;

        // Without its finalizers, and so that the controller sees nothing but another UID.
        trial.controller.relay.lag_watches(|_| true);
        trial.delete("a").await;
        for (kind, _) in trial.sample("a", "") {
            // One that has no finalizer is gone already.
            _ = trial.ns.try_patch(&kind, "a", json!({"metadata": {"finalizers": null}})).await;
        }
        trial.write("a").await;
        trial.controller.relay.expire_watches().await;
    })
    .await;
}

#[tokio::test]
async fn a_namespace_is_deleted_with_everything_in_it() {
    each(1, async |trial| {
        trial.write("a").await;
        trial.settle().await;
        // This one is caught half made.
        trial.write("b").await;
        trial.delete_namespace().await;
    })
    .await;
}
