//! Table tests of the reconcilers. `docs/local-cluster.md` describes the YAML files beside this one.

use shared::testing::Table;

fn table() -> Table {
    Table::new(&crate::CONTROLLER, crate::start).replacing("LONG_TOPIC", "a".repeat(5000))
}

#[test]
fn table_of_triggers() {
    table().run("src/tests/triggers.yaml");
}
