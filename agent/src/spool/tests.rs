//! What the spool promises, under restarts, damage and a full cap.

use std::fs;

use proptest::prelude::*;

use super::*;

fn report(number: u8, bytes: usize) -> Vec<u8> {
    vec![number; bytes]
}

fn contents(spool: &mut Spool) -> Vec<Vec<u8>> {
    let keys: Vec<_> = spool.keys().collect();
    keys.into_iter().filter_map(|key| spool.read(key).unwrap()).collect()
}

fn first_segment(dir: &Path) -> PathBuf {
    dir.join("0000000000000001.seg")
}

/// Three reports of 100 bytes in one closed segment.
fn three_reports() -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
    (0..3).for_each(|number| spool.append(report(number, 100)));
    dir
}

#[test]
fn format_1_stays_readable() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(first_segment(dir.path()), include_bytes!("../../fixtures/spool-v1.seg")).unwrap();
    let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
    assert_eq!(contents(&mut spool), [&b"first"[..], b"third"]);
    assert!(spool.take_dropped().is_empty());
}

#[test]
fn a_segment_of_a_later_format_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(first_segment(dir.path()), b"PWSPOOL\x02future").unwrap();
    let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
    spool.append(report(1, 10));
    assert_eq!(contents(&mut spool), [report(1, 10)]);
    assert_eq!(fs::read(first_segment(dir.path())).unwrap(), b"PWSPOOL\x02future");
}

#[test]
fn the_cap_drops_the_oldest_and_counts_them() {
    let dir = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(dir.path(), 16 << 10).unwrap();
    (0..100).for_each(|number| spool.append(report(number, 500)));
    let dropped = spool.take_dropped()["spool_full"] as u8;
    assert_eq!(contents(&mut spool), (dropped..100).map(|n| report(n, 500)).collect::<Vec<_>>());
    let files = fs::read_dir(dir.path()).unwrap();
    let on_disk: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
    assert!((12 << 10..=16 << 10).contains(&on_disk), "{on_disk}");
}

#[test]
fn reports_that_the_disk_refuses_wait_in_memory_and_are_written_later() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("spool");
    let mut spool = Spool::open(&dir, 8 << 20).unwrap();
    fs::remove_dir(&dir).unwrap();
    fs::write(&dir, "a file in the folder's place").unwrap();
    (0..12).for_each(|number| spool.append(report(number, 100_000)));
    assert_eq!(spool.take_dropped()["spool_unwritable"], 2);
    assert_eq!(contents(&mut spool).len(), 10);

    fs::remove_file(&dir).unwrap();
    spool.append(report(12, 100_000));
    let kept = contents(&mut Spool::open(&dir, 8 << 20).unwrap());
    assert_eq!(kept.iter().map(|report| report[0]).collect::<Vec<_>>(), Vec::from_iter(2..=12));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::text::seeded() })]

    #[test]
    fn a_torn_tail_costs_only_the_torn_report(cut in 1..113_usize) {
        let dir = three_reports();
        let bytes = fs::read(first_segment(dir.path())).unwrap();
        fs::write(first_segment(dir.path()), &bytes[..bytes.len() - cut]).unwrap();
        let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
        spool.append(report(3, 100));
        prop_assert_eq!(contents(&mut spool), [0, 1, 3].map(|n| report(n, 100)));
        prop_assert_eq!(spool.take_dropped()["spool_damaged"], 1);
    }

    #[test]
    fn a_flipped_bit_costs_at_most_one_report_and_is_counted(at in 8..347_usize, bit in 0..8_u8) {
        let dir = three_reports();
        let mut bytes = fs::read(first_segment(dir.path())).unwrap();
        bytes[at] ^= 1_u8 << bit;
        fs::write(first_segment(dir.path()), bytes).unwrap();
        let mut spool = Spool::open(dir.path(), 1 << 20).unwrap();
        let kept = contents(&mut spool);
        prop_assert!(kept.len() >= 2 && kept.iter().all(|kept| *kept == report(kept[0], 100)));
        prop_assert_eq!(kept.len() as u64 + spool.take_dropped().values().sum::<u64>(), 3);
    }

    #[test]
    fn it_holds_what_a_list_would(steps in prop::collection::vec((0..6_u8, 1..9000_usize), 1..30)) {
        let dir = tempfile::tempdir().unwrap();
        let open = || Spool::open(dir.path(), 300_000).unwrap();
        let (mut spool, mut list) = (open(), Vec::new());
        for (number, (action, size)) in steps.into_iter().enumerate() {
            match action {
                0 => spool = open(),
                1 | 2 if !list.is_empty() => {
                    let key = spool.keys().nth(size % list.len()).unwrap();
                    spool.acknowledge(key);
                    list.remove(size % list.len());
                }
                _ => {
                    spool.append(report(number as u8, size));
                    list.push(report(number as u8, size));
                }
            }
            prop_assert_eq!(&contents(&mut spool), &list);
        }
    }
}
