//! Upgrade, rollback and uninstall.

use e2e::json;

use crate::{Fleet, Tenant};

/// The upgrade narrows each release to the tenant, which replaces its pods and its permissions. It is left so.
pub(crate) async fn upgrade_and_rollback_lose_nothing(fleet: &Fleet, shop: &Tenant) {
    let (before, narrowed) = (shop.identities().await, json!({"namespaces": [shop.ns.name()]}));
    shop.while_sending(fleet.upgrade(narrowed.clone())).await;
    shop.is_served_by(|_| true).await;
    shop.while_sending(fleet.each(async |member| member.release.rollback().await)).await;
    shop.is_served_by(|_| true).await;
    assert!(shop.ns.list("rolebindings", "app.kubernetes.io/part-of=weir").await.is_empty());
    shop.while_sending(fleet.upgrade(narrowed)).await;
    shop.is_served_by(|_| true).await;
    assert_eq!(shop.identities().await, before);
}

pub(crate) async fn uninstalling_one_disturbs_no_other(fleet: &Fleet, shop: &Tenant) {
    let before = shop.identities().await;
    for (index, member) in fleet.0.iter().enumerate() {
        let pods = member.release.pods().await;
        member.release.uninstall().await;
        member.release.namespace().wait_gone("pod", pods[0].name()).await;
        shop.is_served_by(|chart| fleet.0[index + 1..].iter().any(|left| left.descriptor.chart == chart)).await;
    }
    assert_eq!(shop.identities().await, before);
}
