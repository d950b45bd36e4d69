//! Table tests of the reconcilers. `docs/local-cluster.md` describes the YAML files beside this one.

use shared::testing::Table;

fn table() -> Table {
    Table::new(&crate::CONTROLLER, crate::start).replacing("LARGE_TEXT", "b".repeat(200_000))
}

#[test]
fn table_of_components() {
    table().run("src/tests/components.yaml");
}

#[test]
fn table_of_meshes() {
    table().run("src/tests/meshes.yaml");
}

#[test]
fn table_of_autoscaling() {
    table().run("src/tests/autoscaling.yaml");
}
