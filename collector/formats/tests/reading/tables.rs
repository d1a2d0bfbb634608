//! Wide tables, JSON Lines, and tables without dates.

use patchwatch_formats::{Grain, ReadOptions, Table, read};

use crate::samples::{JSON_LINES, WIDE};
use crate::{TIME, output, refusal};

fn with(text: &str, options: ReadOptions) -> Table {
    read("f", text.as_bytes(), &options).unwrap()
}

fn shapes(table: &Table) -> Vec<(&str, Option<&str>, bool, usize)> {
    let all = table.series.iter();
    all.map(|s| (&*s.metric, s.unit.as_deref(), s.higher_is_better, s.rows.len())).collect()
}

#[test]
fn the_unit_flag_speaks_only_where_a_table_does_not() {
    let options = ReadOptions { unit: Some("us".into()), ..ReadOptions::default() };
    for (text, unit, value) in [
        ("time,latency\n2018-01-03,2\n", "us", 2.0),
        ("time,latency\n2018-01-03,2 millis\n", "us", 2000.0),
        ("time,latency_ms\n2018-01-03,2\n", "ms", 2.0),
        ("time,value,unit\n2018-01-03,2,ms\n", "ms", 2.0),
    ] {
        let series = with(text, options.clone()).series.remove(0);
        assert_eq!((series.unit.as_deref(), series.rows[0].value), (Some(unit), value), "{text}");
    }
}

#[test]
fn files_are_converted_however_their_unit_columns_are_spelt() {
    let mut table = Table::default();
    for row in ["2018-01-03,2,msec", "2018-01-04,1,Sec", "2018-01-05,3,usec"] {
        table.merge(with(&format!("time,value,unit\n{row}\n"), ReadOptions::default()));
    }
    let values: Vec<_> = table.series[0].rows.iter().map(|row| row.value).collect();
    assert_eq!(values, [2e3, 1e6, 3.0]);
}

#[test]
fn each_measured_column_of_a_wide_table_is_a_metric() {
    let directions = vec![("Cache Hits".to_owned(), true)];
    let table = with(WIDE, ReadOptions { directions, ..ReadOptions::default() });
    assert_eq!(
        shapes(&table),
        [
            ("cache_hits", None, true, 3),
            ("latency", Some("ms"), false, 3),
            ("throughput", None, true, 2)
        ]
    );
    assert_eq!(table.series[0].rows[0].time, TIME);
    let typo = format!("{WIDE}2018-01-06,a4,8,1400,11.9,90\n2018-01-07,a5,8,1400,11.9,9O\n");
    assert!(refusal(&typo).contains("line 6: \"9O\" is not a number"));
}

#[test]
fn a_wide_tables_columns_may_be_hosts() {
    let options = ReadOptions { columns_are: Some("host".into()), ..ReadOptions::default() };
    let long = "time,host,value\n1,db-1,5\n2,db-1,5\n3,db-1,5\n1,db-2,6\n2,db-2,7\n3,db-2,8\n";
    assert_eq!(
        with("time,db-1,db-2\n1,5,6\n2,5,7\n3,5,8\n", options).series,
        with(long, Default::default()).series
    );
}

#[test]
fn json_lines_read_as_the_same_csv_does() {
    let csv = "time,host,patch,value\n1514988000,db-1,old,1200.5\n1515852000,db-1,new,1300.25\n";
    let rows: Vec<_> = JSON_LINES.lines().filter(|line| !line.is_empty()).collect();
    let pythons = format!("// results\n{}", JSON_LINES.replace("null", "NaN"));
    for text in [JSON_LINES.to_owned(), pythons, format!("[\n  {}\n]\n", rows.join(",\n  "))] {
        let options = ReadOptions::default;
        assert_eq!(with(&text, options()).series, with(csv, options()).series);
    }
    assert!(refusal(&JSON_LINES.replace("1300.25", "\"fast\"")).contains("line 3: \"fast\""));
    assert!(refusal(&JSON_LINES.replace("1300.25,", "1300.25")).contains("line 3: malformed JSON"));
    assert!(refusal(&JSON_LINES[..JSON_LINES.len() - 4]).contains("line 4: malformed JSON"));
}

#[test]
fn one_nights_results_keep_their_labels() {
    for text in [
        "engine,time\nmmfiles,5\nrocksdb,6\n",
        "date,engine,value\n2018-01-03,mmfiles,5\n2018-01-03,rocksdb,6\n",
    ] {
        let table = output(text);
        let rocksdb = &table.series[1];
        assert_eq!((&*rocksdb.labels["engine"], rocksdb.rows[0].time), ("rocksdb", TIME));
    }
}

#[test]
fn a_row_is_a_run_unless_it_samples_one() {
    let runs = |text: &str| {
        let table = with(text, ReadOptions { grain: Grain::Undated, ..ReadOptions::default() });
        table.results.iter().map(|result| result.value).collect::<Vec<_>>()
    };
    assert_eq!(runs("test,seconds\na,1\na,3\na,5\n"), [1.0, 3.0, 5.0]);
    assert_eq!(runs("run,latency\n1,1\n1,3\n2,5\n"), [2.0, 5.0]);
    assert_eq!(runs("time,value\n1514937600,1\n1514937601,3\n1515024000,5\n"), [2.0, 5.0]);
    assert_eq!(runs("date,value\n2018-01-03,1\n2018-01-03,3\n"), [1.0, 3.0]);
}

#[test]
fn lines_are_counted_through_quoted_breaks_and_across_pieces() {
    let rows = "1514937600,\"two\nlines\",5\r\n\r\n".repeat(40_000);
    assert!(refusal(&format!("title\ntime,note,value\n{rows}1,,fast")).contains("line 120003:"));
}

#[test]
fn a_missing_value_inside_a_series_is_a_gap_and_no_step() {
    let cell = |row: usize| {
        if (18..26).contains(&row) { ["", "NaN", "null", "-"][row % 4] } else { "100" }
    };
    let rows: String =
        (0..44).map(|row| format!("{},{}\n", 1_514_937_600 + row * 60, cell(row))).collect();
    let table = output(&format!("time,value\n{rows}"));
    let points = &table.to_dataset().series[0].points;
    assert_eq!((points.len(), table.files[0].gaps), (36, 8));
    assert!(points.iter().all(|point| point.value == 100.0));
    assert!(patchwatch_analysis::find_steps(points).is_empty());
}
