//! What each lane is owed as the config changes, and what overflows.

use super::*;

/// Starts a process whose exporters each have one lane, and one destination.
fn start(directory: &Path, exporters: &[(&str, u64)]) -> Process {
    let process = Process::open(directory);
    let fingerprints = |&(name, to): &(&str, u64)| {
        (name.into(), Fingerprints { by_value: vec![to], by_origin: vec![to] })
    };
    process.journal.follow_renames(&exporters.iter().map(fingerprints).collect());
    for (name, _) in exporters {
        process.journal.register(&cursor_name(name, "spans"), Retention::UntilAcked);
    }
    process.journal.retire_unregistered().unwrap();
    process
}

fn owed(process: &Process, exporter: &str) -> Vec<u64> {
    let backlog = process.backlog(&cursor_name(exporter, "spans"));
    backlog.iter().flat_map(|(_, shipment)| ids(&shipment.unscored)).collect()
}

#[test]
fn an_exporter_is_owed_what_was_received_while_it_was_in_the_config() {
    // Each process receives one span, numbered from 1. Nothing is delivered.
    type Config = &'static [(&'static str, u64)];
    let (a, none): (Config, Config) = (&[("a", 1)], &[]);
    let cases: [(_, &[Config], _, &[u64]); 8] = [
        ("a rollback", &[a, none, a], "a", &[1, 3]),
        ("two rollbacks", &[a, none, none, a, none, a], "a", &[1, 4, 6]),
        ("still removed", &[a, none, none], "a", &[1]),
        ("a new endpoint", &[a, &[("a", 2)]], "a", &[1, 2]),
        ("a new name", &[a, &[("b", 1)]], "b", &[1, 2]),
        ("a new name and back", &[a, &[("b", 1)], a], "a", &[1, 2, 3]),
        ("another destination", &[a, &[("b", 2)]], "b", &[2]),
        ("a second exporter", &[a, &[("a", 1), ("b", 1)]], "b", &[2]),
    ];
    for (case, configs, exporter, want) in cases {
        let (directory, mut found) = (TempDir::new().unwrap(), Vec::new());
        for (id, config) in (1..).zip(configs) {
            let process = start(directory.path(), config);
            process.ship_spans(process.receive([id]).unwrap());
            process.run_upkeep();
            found = owed(&process, exporter);
        }
        assert_eq!(found, want, "{case}");
    }
}

#[test]
fn a_removed_exporter_is_owed_the_traces_that_were_open_and_then_forgotten() {
    let directory = TempDir::new().unwrap();
    start(directory.path(), &[("a", 1)]).receive([1]).unwrap();
    let process = start(directory.path(), &[]);
    let last = process.ship_spans(process.recovered.spans.clone());
    process.ship_spans(process.receive([2]).unwrap());
    assert_eq!(owed(&process, "a"), [1]);
    process.journal.ack("a spans", last);
    assert!(process.journal.backlog("a spans").is_none());
    process.journal.close(false);
    assert_eq!(segments(directory.path()), Vec::<PathBuf>::new());
}

#[test]
fn only_the_oldest_shipments_overflow_and_only_if_that_frees_space() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let journal = &process.journal;
    journal.register("dead", Retention::UntilOverflow);
    let shipments = (1..).map_while(|id| process.receive([id]).ok());
    let last = shipments.map(|spans| process.ship_spans(spans)).last().unwrap();
    assert_eq!(journal.overflow(), 0, "a lane that blocks needs them too");
    journal.ack("sink", last);
    assert!((last / 10..last / 4).contains(&journal.overflow()), "{}", journal.overflow());
    journal.ack("dead", journal.overflow());
    process.run_upkeep();
    assert_eq!((journal.overflow(), journal.is_full()), (0, false));

    assert!(process.receive(1000..1100).is_err());
    journal.ack("dead", journal.overflow());
    process.run_upkeep();
    assert!(process.receive(1000..1100).is_ok(), "room is made for a large request");
    assert!(process.backlog("dead").len() as u64 > last / 3);
}
