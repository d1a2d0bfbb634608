//! The CSV as people save it.

use patchwatch_analysis::EventKind;
use patchwatch_formats::{DateOrder, Decimal, ReadOptions, Role, Table, parse_when, read};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const CLEAN: &str = "time,host,patch,value\n\
    2018-01-03T14:00:00Z,db-1,old,1200.5\n\
    2018-01-13T14:00:00Z,db-1,new,1300.25\n";

fn table(text: &str) -> Table {
    read("f.csv", text.as_bytes(), &ReadOptions::default()).expect(text)
}

fn error(text: &str) -> String {
    read("f.csv", text.as_bytes(), &ReadOptions::default()).expect_err(text).to_string()
}

fn role(table: &Table, name: &str) -> Option<Role> {
    table.files[0].columns.iter().find(|column| column.name == name).map(|column| column.role)
}

#[test]
fn respellings_read_the_same_as_the_clean_file() {
    let dated = |a, b| CLEAN.replace("2018-01-03T14:00:00Z", a).replace("2018-01-13T14:00:00Z", b);
    let respellings = [
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace(',', ";").replace('.', ","),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n\n,,,\n"),
        CLEAN.replace("db-1", " \"db-1\""),
        CLEAN.replace("1200.5", "\"1,200.5\""),
        CLEAN.replace("time,host,patch,value", " Timestamp , HostName,Kernel Version,VALUE"),
        format!("\u{feff}{CLEAN}"),
        format!("Nightly results, January\n# host list\n\n{CLEAN}# end\n"),
        format!(
            "sep=,\n{CLEAN}2018-01-14,db-1,new,\n2018-01-15,db-1,new,NaN\ntime,host,patch,value"
        ),
        format!("```csv\n{CLEAN}2018-01-14,db-1,new,#DIV/0!\nTotal,,,2500.75\n```\n"),
        dated("43103.58333333", "43113.58333333"),
        dated("1514988000", "1515852000000"),
        dated("03/01/2018 14:00", "13/01/2018 14:00"),
        dated("1/3/2018 2:00 PM", "1/13/18 2:00:00 pm"),
        dated("2018-01-03,14:00", "2018-01-13,14:00:00").replace("time,", "date,time,"),
    ];
    for text in respellings {
        assert_eq!(table(&text).series, table(CLEAN).series, "{text}");
    }
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(to_bytes).collect();
        assert_eq!(read("f.csv", &bytes, &ReadOptions::default()).unwrap(), table(CLEAN));
    }
}

#[test]
fn a_western_code_page_reads_as_utf_8_does() {
    for text in ["time,host,latency\n1,café,750 µs\n", "time,host,latency (µs)\n1,db,750\n"] {
        let windows_1252: Vec<u8> = text.chars().map(|c| u8::try_from(c).unwrap()).collect();
        assert_eq!(read("f.csv", &windows_1252, &ReadOptions::default()).unwrap(), table(text));
    }
}

#[test]
fn units_may_stand_in_the_cells_or_in_a_row_of_their_own() {
    let clean = table("time,rate,latency_ms\n1,7,1.5\n2,8,0.75\n").series;
    for rows in ["1,7,1.5 ms\n2,8,750µs\n", ",-,(ms)\n1,7,1.5\n2,8,0.75\n"] {
        assert_eq!(table(&format!("time,rate,latency\n{rows}")).series, clean);
    }
    assert!(error("time,value\n1,5 ms\n2,5%\n").contains("line 3"));
}

#[test]
fn one_columns_decimal_mark_settles_anothers_thousands() {
    for text in ["time;load;value\n1;5.034;12,5\n", "time,load,value\n1,\"5,034\",12.5\n"] {
        assert_eq!(table(text).series[0].rows[0].load, Some(5034.0));
    }
}

#[test]
fn labels_that_differ_only_in_case_are_pointed_out() {
    let notes = &table("time,host,value\n1,db-1,5\n2,DB-1,5\n").files[0].notes;
    assert_eq!(notes, &[r#"host "db-1" and "DB-1" are kept apart"#]);
}

#[test]
fn usual_spellings_of_a_time_agree() {
    let spellings = [
        "2018-01-03 14:00:00",
        "2018-01-03T14:00",
        "2018/01/03 14:00:00.000",
        "2018-01-03 15:00:00+01",
        "2018-01-03 09:00:00 -0500 EST",
        "2018-01-03 19:30 GMT+5:30",
        "03.01.2018 14:00",
        "3 Jan 2018 14:00 UTC",
        "January 3rd, 2018 2:00pm",
        "Wed, 03 Jan 2018 14:00:00 GMT",
        "Wed Jan  3 14:00:00 UTC 2018",
        "20180103T140000Z",
        "1514988000.0",
        "1514988000000000000",
    ];
    for text in spellings {
        let when = parse_when(text, None).expect(text);
        assert_eq!((when.time, when.whole_day), (1_514_988_000_000, false), "{text}");
    }
    for text in ["2018-01-03", "20180103", "03-Jan-18"] {
        let when = parse_when(text, None).expect(text);
        assert_eq!((when.time, when.whole_day), (1_514_937_600_000, true), "{text}");
    }
    for text in ["", "2018-02-30", "2018-01-03 14:00 CST", "-5", "yesterday"] {
        assert!(parse_when(text, None).is_err(), "{text}");
    }
}

#[test]
fn errors_name_the_line_the_cause_and_the_flag() {
    let cases = [
        ("time,value\n\n03/01/2018,1\n", "line 3: \"03/01/2018\" could be", "--date-order"),
        ("time,value\n1,\"1,200\"\n", "line 2: the mark", "--decimal"),
        ("title\ntime,value\n1,2\n2,fast\n", "line 4: \"fast\" is not a number", "--value-column"),
        ("time,value\nsoon\x1b,2\n", "line 2: \"soon\\u{1b}\" is not a time", "--time-column"),
        ("time,engine\n1,rocksdb\n", "line 1: no value column", "--value-column"),
        ("2018-01-03,5\n2018-01-04,6\n", "line 1: no time column", "--time-column"),
        ("time,value\n1,2,5\n", "line 2: 3 cells", "--delimiter"),
        ("time,value\n1,-2\n", "line 2: \"-2\" is negative", "empty"),
        ("time,value,unit\n1,2,ms\n2,2,us\n", "line 3", "convert"),
        ("time,value\n1,\n", "f.csv: no measurements", "header"),
        ("", "f.csv: no measurements", "header"),
    ];
    for (text, cause, remedy) in cases {
        let message = error(text);
        assert!(message.contains(cause) && message.contains(remedy), "{message}");
    }
}

#[test]
fn flags_settle_what_is_ambiguous() {
    let options = ReadOptions {
        roles: vec![("P99".into(), Role::Value), ("p50".into(), Role::Load)],
        date_order: Some(DateOrder::DayFirst),
        decimal: Some(Decimal::Point),
        higher_is_better: Some(true),
        ..ReadOptions::default()
    };
    let table = read("f", b"time,p50,p99\n03/01/2018,2,\"1,200\"\n", &options).unwrap();
    let (series, row) = (&table.series[0], &table.series[0].rows[0]);
    assert_eq!((series.metric.as_str(), series.higher_is_better), ("p99", true));
    assert_eq!((row.time, row.value, row.load), (1_514_937_600_000, 1200.0, Some(2.0)));
}

#[test]
fn the_value_columns_name_gives_metric_unit_and_direction() {
    let first = |header: &str| table(&format!("date,{header}\n2018-01-03,5\n")).series.remove(0);
    let latency = first("Latency (ms)");
    assert_eq!((latency.metric.as_str(), latency.unit.as_deref()), ("latency", Some("ms")));
    assert!(
        !latency.higher_is_better
            && !first("value").higher_is_better
            && !first("time").higher_is_better
    );
    assert!(first("ops/s").higher_is_better && first("Throughput").higher_is_better);
}

#[test]
fn other_columns_name_series_unless_they_only_annotate_rows() {
    let mut text = "time,engine,threads,change,remark,cpu,value\n".to_owned();
    for row in 0..80 {
        let (night, engine, threads) =
            (row / 4, ["mmfiles", "rocksdb"][row % 2], [1, 8][row / 2 % 2]);
        let remark = if row == 7 { "slow disk" } else { "" };
        text += &format!("{night},{engine},{threads},c{},{remark},{row}.5,100\n", night / 4);
    }
    let table = table(&text);
    assert_eq!(table.series.len(), 4);
    assert_eq!(["engine", "threads"].map(|name| role(&table, name)), [Some(Role::Label); 2]);
    assert_eq!(
        ["change", "remark", "cpu"].map(|name| role(&table, name)),
        [Some(Role::Ignored); 3]
    );
}

#[test]
fn a_host_name_that_two_instance_types_use_is_two_machines() {
    let text = "time,host,instance_type,patch,value\n1,vm0,a,old,1\n1,vm0,b,old,1\n2,vm0,a,new,1\n3,vm0,b,old,1\n";
    let dataset = table(text).to_dataset();
    let [event] = &dataset.events[..] else { panic!("{:?}", dataset.events) };
    assert_eq!((event.kind, event.rollout.as_str(), event.time), (EventKind::Patched, "new", 2000));
    assert!(
        event.applies_to(&dataset.series[0].labels) && !event.applies_to(&dataset.series[1].labels)
    );
}

#[test]
fn a_stored_table_gives_the_same_dataset() {
    let stored: Table =
        serde_json::from_str(&serde_json::to_string(&table(CLEAN)).unwrap()).unwrap();
    assert_eq!(stored.to_dataset(), table(CLEAN).to_dataset());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_read_or_refused_in_printable_words(
        edits in prop::collection::vec((0..CLEAN.len(), prop_oneof![any::<u8>(), prop::sample::select(b",;\"\n:.-0 ".to_vec())]), 0..6),
        length in 0..2 * CLEAN.len(),
    ) {
        let mut bytes = CLEAN.as_bytes().to_vec();
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        bytes.truncate(length);
        match read("f", &bytes, &ReadOptions::default()) {
            Ok(table) => prop_assert!(!table.to_dataset().series.is_empty()),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn any_text_is_a_time_or_an_error(text in "[0-9:/.,TZ +é-]{0,24}( ?(pm|jan|utc|[+-][0-9]{1,6}))?") {
        let _ = parse_when(&text, None);
    }
}
