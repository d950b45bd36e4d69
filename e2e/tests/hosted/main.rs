//! The Kafka kinds on brokers that people rent, or that Strimzi runs.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod fixture;
mod logins;
mod marks;

use fixture::Site;

/// One test, as its parts share a broker and both charts, and the later ones restart the controllers.
#[tokio::test]
async fn pipelines_work_on_a_hosted_cluster() {
    let site = Site::start().await;
    let (shop, ..) = tokio::join!(
        logins::a_pipeline_logs_in_with_tokens(&site),
        logins::sources_take_the_secrets_of_strimzi_and_name_what_is_wrong(&site),
        marks::a_stream_owns_a_topic_that_keeps_no_mark(&site),
        marks::a_processor_owns_topics_that_lose_their_marks(&site),
        marks::a_later_topic_of_the_same_name_is_not_deleted(&site),
        marks::a_processor_that_is_not_ready_keeps_its_settings(&site),
        marks::a_replaced_topic_is_a_loss_even_if_its_marker_is_refused(&site),
    );
    tokio::join!(
        marks::a_new_leader_knows_the_owner_of_a_topic_whose_marker_is_refused(&site),
        logins::a_dispatcher_leaves_a_new_token_endpoint_to_the_controller(&site),
    );
    logins::the_pipeline_moves_to_the_secrets_of_strimzi(&site, &shop).await;
}
