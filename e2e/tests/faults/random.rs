//! Everything at once. `WEIR_FAULT_SEED` chooses another run.

use std::{env, time::Duration};

use crate::rig::each;

const STEPS: usize = 50;
const NAMES: [&str; 3] = ["a", "b", "c"];

#[tokio::test]
async fn a_seeded_run_of_edits_deletions_and_kills_ends_clean() {
    let seed = env::var("WEIR_FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    each(2, async |trial| {
        let (mut random, controller) = (fastrand::Rng::with_seed(seed), trial.controller);
        let (relay, crd) = (&controller.relay, controller.descriptor.crd);
        for _ in 0..STEPS {
            let name = random.choice(NAMES).unwrap();
            match random.u8(..14) {
                0..3 if trial.has(name) => trial.delete(name).await,
                0..8 => {
                    // A controller that does not see the last deletion would never finish it.
                    if !trial.has(name) {
                        relay.catch_up();
                    }
                    trial.write(name).await;
                }
                8..10 => controller.crash().await,
                10 => trial.delete_child(random.usize(..)).await,
                11 => {
                    let owners = random.bool();
                    relay.lag_watches(move |resource| crd.starts_with(resource) == owners);
                }
                12 => relay.expire_watches().await,
                _ => relay.catch_up(),
            }
            // So that the next step meets the work at another stage.
            tokio::time::sleep(Duration::from_millis(random.u64(..400))).await;
        }
        relay.catch_up();
        // So that `plan` has something to look at.
        trial.write(NAMES[0]).await;
    })
    .await;
}
