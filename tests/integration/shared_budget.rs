//! Which commands take a judge budget that a Kafka group shares. `tests/peers` has the group itself.

use std::fs;

use crate::support::{self, CommandOutput};

const SHARED: &str = "judge: {budget: {calls_per_hour: 10, shared: true}}\nstorage: none\n";

#[test]
fn a_shared_budget_is_refused_for_live_traffic_without_kafka() {
    let directory = tempfile::tempdir().unwrap();
    let run = |command: &str, receivers: &str| {
        fs::write(directory.path().join("c.yaml"), format!("{SHARED}{receivers}")).unwrap();
        CommandOutput::run(support::evalcol(directory.path()).args([command, "--config", "c.yaml"]))
    };
    for command in ["validate", "run"] {
        let CommandOutput { status, stderr, .. } = run(command, "");
        let is_named = stderr.contains("judge.budget") && stderr.contains("a `kafka` receiver");
        assert!(status == 2 && is_named, "{command}: {stderr}");
    }
    assert_eq!(run("validate", "receivers: {kafka: }").status, 0);
}
