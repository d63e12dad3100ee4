//! A journal that version 1 wrote, with every kind of record. Later versions must still open it.

use super::*;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/journal-1");

#[test]
#[ignore = "writes the fixture, once for each version of the format"]
fn write_the_fixture() {
    let directory = TempDir::new().unwrap();
    let process = Process::start(directory.path());
    let _waiting = process.receive([100]).unwrap();
    let (logs, evidence) = logs_of_trace(100);
    process.journal.record_request(&logs, &evidence).unwrap();
    process.ship(&Shipment { passthrough: vec![logs], ..Shipment::default() });
    for round in 20..26 {
        let number = process.ship_spans(process.receive(round * 10..round * 10 + 7).unwrap());
        process.journal.ack("sink", number);
    }
    process.run_upkeep();
    ship_scored_case(&process);
    process.ship_spans(process.receive([101, 102]).unwrap().split_off(1));
    let metrics = Request::decode(Signal::Metrics, b"\n\0"[..].into()).unwrap();
    process.journal.record_request(&metrics, &[]).unwrap();
    process.journal.record_lost(&[7.into()]);
    process.journal.close(true);
    fs::create_dir(FIXTURE).unwrap();
    for entry in fs::read_dir(directory.path().join("journal")).unwrap().map(Result::unwrap) {
        let packed = zstd::encode_all(File::open(entry.path()).unwrap(), 19).unwrap();
        fs::write(format!("{FIXTURE}/{}.zst", entry.file_name().display()), packed).unwrap();
    }
}

#[test]
fn a_journal_of_version_1_opens_whole() {
    let [directory, other] = [(); 2].map(|()| TempDir::new().unwrap());
    let unpacked = directory.path().join("journal");
    fs::create_dir(&unpacked).unwrap();
    for path in fs::read_dir(FIXTURE).unwrap().map(|entry| entry.unwrap().path()) {
        let bytes = zstd::decode_all(File::open(&path).unwrap()).unwrap();
        fs::write(unpacked.join(path.file_stem().unwrap()), bytes).unwrap();
    }
    let mut kinds = BTreeSet::new();
    for segment in segment::Segment::list(&unpacked).unwrap() {
        let mut offset = 0;
        while let Some(header) = segment.header_at(offset) {
            kinds.insert(header.kind as u8);
            offset += header.frame_bytes();
        }
    }
    assert_eq!(kinds, (0..=6).collect());

    let process = Process::start(directory.path());
    let Recovered { spans, evidence, passthrough, shipped_cases, lost, .. } = &process.recovered;
    assert_eq!(
        (ids(spans), evidence, lost),
        (vec![100, 101], &logs_of_trace(100).1, &vec![7.into()])
    );
    assert_eq!(Vec::from_iter(passthrough.iter().map(Request::signal)), [Signal::Metrics]);
    let [(8, scored), (9, unscored)] = &process.backlog("sink")[..] else {
        panic!("expected two shipments")
    };
    assert_same_cases(scored, &ship_scored_case(&Process::start(other.path())));
    assert_eq!((ids(&unscored.unscored), shipped_cases.len()), (vec![102], 1));
    assert_eq!(process.journal.metrics.damaged.get(), 0);
}
