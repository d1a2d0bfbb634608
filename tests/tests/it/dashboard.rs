//! The dashboard and its reports, in a real browser and over plain HTTP.

use patchwatch_tests::browser::Browser;
use patchwatch_tests::collector::{ADMIN_TOKEN, Collector};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::http::Client;
use patchwatch_tests::{DAY, HOUR, MINUTE, cannot_run, now, rfc3339, until};
use serde_json::{Value, json};

const ODD_NAME: &str = r#"<b>db</b> & "co""#;
const CHARTS_ARE_DRAWN: &str = "document.querySelector('.chart') && \
    [...document.querySelectorAll('.chart')].every(chart => chart.querySelector('.trace, .hm'))";
const TEXT_IN_CHARTS: &str =
    "[...document.querySelectorAll('.chart text')].map(t => t.textContent)";
const TITLES_OF_CHARTS: &str = "[...document.querySelectorAll('.chart')].map(c => c.ariaLabel)";

/// Five hours of eight hosts, of which four are 15% slower from the third hour or so.
pub(crate) fn roll_out(collector: &Collector, database: &Database) {
    let start = now() - 302 * MINUTE;
    for number in 0..8 {
        let name = if number == 0 { ODD_NAME.into() } else { format!("db-{number}") };
        let mut host = SimulatedHost::new(&name, "i3.xlarge", 60_000);
        let reports = (0..300).map(|minute| {
            if number < 4 && minute == 150 + number / 2 * 30 {
                host.install(NEW_KERNEL, 1.15);
            }
            host.report(start + minute * MINUTE)
        });
        let reports: Vec<_> = reports.collect();
        host.send(collector, &reports);
    }
    collector.await_rollups(database, false);
    until("all changes are examined", || {
        database.number("SELECT count(*) FROM host_states WHERE NOT examined") == 0
    });
    database.sql("UPDATE rollouts SET revision = revision + 1");
    until("the verdict is in", || {
        collector.get(&format!("rollouts/{NEW_KERNEL}"))["impacts"][0]["verdict"] == "regression"
    });
}

#[track_caller]
pub(crate) fn page(collector: &Client, path: &str) -> String {
    let reply = collector.send("GET", path, &Value::Null);
    assert_eq!(reply.status, 200, "{path}: {}", reply.text);
    reply.text
}

/// The traces of the chart with this title.
#[track_caller]
pub(crate) fn traces(page: &str, title: &str) -> Vec<Value> {
    let (_, rest) = page.split_once(&format!("aria-label=\"{title}\"")).expect(title);
    let (_, rest) = rest.split_once("json\">").unwrap();
    let figure: Value = serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap();
    figure["data"].as_array().unwrap().clone()
}

pub(crate) fn values(trace: &Value) -> impl Iterator<Item = f64> {
    trace["y"].as_array().unwrap().iter().filter_map(Value::as_f64)
}

#[track_caller]
fn assert_has(list: &Value, wanted: &[&str]) {
    assert!(wanted.iter().all(|item| list.as_array().unwrap().contains(&json!(item))), "{list}");
}

#[test]
fn a_person_signs_in_and_goes_from_the_fleet_to_a_rollout_to_a_host() {
    let Some(browser) = Browser::start() else {
        return cannot_run("the dashboard's test needs chromium and chromedriver on the PATH");
    };
    let database = Database::new();
    let collector = Collector::start(&database);
    roll_out(&collector, &database);
    let title_is = |title: &str| {
        format!("document.querySelector('h1')?.textContent.startsWith({})", json!(title))
    };

    browser.open(&format!("{}/sign-in#token={ADMIN_TOKEN}", collector.url));
    browser.until(&title_is("Fleet"));
    let traces_of_token = browser.value("[location.href, document.referrer, document.cookie]");
    assert_eq!(
        traces_of_token,
        json!([format!("{}/", collector.url), format!("{}/sign-in", collector.url), ""])
    );

    browser.follow(NEW_KERNEL);
    browser.until(&format!("{} && {CHARTS_ARE_DRAWN}", title_is(NEW_KERNEL)));
    assert_eq!(browser.value("document.querySelector('.decision').textContent"), "Stop");
    let charts = [
        "Patched against unpatched",
        "Aligned on the moment of patching",
        "Latency before and after",
        "Progress by wave",
    ];
    assert_has(&browser.value(TITLES_OF_CHARTS), &charts);
    browser.until(&format!("{TEXT_IN_CHARTS}.includes({})", json!(ODD_NAME)));

    browser.follow("Its hosts");
    browser.until(&format!("{} && {CHARTS_ARE_DRAWN}", title_is("i3.xlarge")));
    browser.follow(ODD_NAME);
    browser.until(&format!("{} && {CHARTS_ARE_DRAWN}", title_is(ODD_NAME)));
    assert_has(
        &browser.value(TITLES_OF_CHARTS),
        &["Latency", "CPU", "Each core", "Syscalls by class"],
    );

    // The page shows five hours, so the middle of a chart lies well inside them, in UTC.
    browser.click("#live");
    browser.until("document.querySelector('#live').textContent.startsWith('Paused, ')");
    until("a drag has zoomed", || {
        browser.drag_across(".chart .nsewdrag");
        browser.value("location.search") != ""
    });
    browser.until("document.querySelector('[title=\"Zoom out\"]')");
    let time = |name| {
        browser.value(&format!("Date.parse(new URLSearchParams(location.search).get('{name}'))"))
    };
    let (from, to) = (time("from").as_i64().unwrap(), time("to").as_i64().unwrap());
    assert!(now() - 5 * HOUR < from && from + HOUR < to && to < now() - HOUR, "{from} {to}");

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.value(background);
    browser.click("#theme");
    browser.until(&format!("{background} !== {light} && {CHARTS_ARE_DRAWN}"));

    browser.follow("Hosts");
    browser.until(&title_is("Hosts"));
    browser.click("#live");
    browser.until("document.querySelector('#live').textContent === 'Live'");
    browser.until("!document.querySelector('[aria-busy]')");
    let mut late = SimulatedHost::new("latecomer", "m5", 60_000);
    let report = late.report(now() - MINUTE);
    late.send(&collector, &[report]);
    browser.until("document.body.textContent.includes('latecomer')");
    assert_eq!(browser.console_warnings(), [""; 0]);

    browser.click("form[action='/sign-out'] button");
    browser.until(&title_is("Sign in"));
    browser.open(&format!("{}/hosts/db-1?range=6h", collector.url));
    browser.fill("[name=token]", ADMIN_TOKEN);
    browser.click("#sign-in button");
    browser.until(&format!("{} && location.search === '?range=6h'", title_is("db-1")));
    assert!(!collector.process.log().contains(ADMIN_TOKEN));

    let file = collector.home.path().join("report.html");
    std::fs::write(&file, page(&collector, &format!("rollouts/{NEW_KERNEL}/report"))).unwrap();
    browser.open("about:blank");
    browser.console_warnings();
    browser.open(&format!("file://{}", file.display()));
    browser.until(&format!("{CHARTS_ARE_DRAWN} && {TEXT_IN_CHARTS}.includes({})", json!(ODD_NAME)));
    assert_has(&browser.value(TITLES_OF_CHARTS), &charts);
    assert_eq!(browser.value("document.querySelectorAll('a[href], [src]').length"), 0);

    let (runs, file) = (file.with_file_name("runs.csv"), file.with_file_name("runs.html"));
    let row = |day| {
        format!(
            "2018-01-{day:02},{},{}\n",
            r#""<b>db</b> & ""co""""#,
            100 + day % 2 + day / 15 * 20
        )
    };
    std::fs::write(&runs, "time,host,value\n".to_owned() + &(1..29).map(row).collect::<String>())
        .unwrap();
    let (runs, file) = (runs.to_str().unwrap(), file.to_str().unwrap());
    collector.cli(&["analyze", runs, "--patch-at", "2018-01-15", "--html", file]).ok();
    browser.open(&format!("file://{file}"));
    browser.until(&format!("{} && {CHARTS_ARE_DRAWN}", title_is("Analysis")));
    let charts = ["Geometric mean by configuration", &format!("{ODD_NAME}: value")];
    assert_has(&browser.value(TITLES_OF_CHARTS), &charts);
    assert_eq!(browser.console_warnings(), [""; 0]);
}

#[test]
fn a_spike_of_one_report_shows_in_a_week_of_an_instance_type_and_of_its_host() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() - 7 * HOUR;
    for name in ["calm", "spiky"] {
        let mut host = SimulatedHost::new(name, "m5", 10_000);
        let reports = (0..720).map(|at| {
            let is_spike = name == "spiky" && at == 333;
            (host.median_us, host.requests_per_second) =
                if is_spike { (90_000.0, 3.0) } else { (300.0, 200.0) };
            host.report(start + at * 10_000)
        });
        let reports: Vec<_> = reports.collect();
        host.send(&collector, &reports);
    }
    collector.await_rollups(&database, false);
    let week = format!("from={}", rfc3339(now() - 7 * DAY));
    for path in ["/hosts/spiky", "/instance-types/m5"] {
        let traces = traces(&page(&collector, &format!("{path}?{week}")), "Latency");
        assert!(traces.iter().all(|trace| values(trace).count() <= 600));
        // The spike has too few requests to move a minute's p99.
        let (merged, peak) = (&traces[2], traces.last().unwrap());
        assert!(merged["name"] == "p99" && values(merged).all(|us| us < 9000.0), "{merged}");
        assert_eq!(values(peak).filter(|us| *us > 90_000.0).count(), 1, "{path}");
    }
}

#[test]
fn nightly_runs_are_drawn_by_configuration_with_the_patch_marked() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut csv = "time,instance_type,version,workload,value\n".to_owned();
    for day in 1..=20 {
        for (version, level) in [("2.2", 1.0), ("2.3", 0.5)] {
            for (workload, seconds) in [("short", 10.0), ("long", 1000.0)] {
                let value = level * seconds * if day > 10 { 1.2 } else { 1.0 };
                // A night that lacks the longest query must not be drawn as a faster night.
                if (day, workload) != (4, "long") {
                    csv += &format!("2018-01-{day:02}T02:00:00Z,i3,{version},{workload},{value}\n");
                }
            }
        }
    }
    let file = collector.home.path().join("nightly.csv");
    std::fs::write(&file, csv).unwrap();
    collector.cli(&["import", file.to_str().unwrap()]).ok();
    collector.cli(&["mark", "meltdown", "--at", "2018-01-10"]).ok();

    let traces = traces(&page(&collector, "/rollouts/meltdown"), "Geometric mean by configuration");
    let names: Vec<_> = traces.iter().map(|trace| &trace["name"]).collect();
    assert_eq!(names, ["2.2", "2.3", "patch"]);
    // The seven nights a side that were judged.
    assert_eq!(values(&traces[0]).collect::<Vec<_>>(), [[100.0; 7], [120.0; 7]].concat());
    assert_eq!(traces[2]["x"], json!(["2018-01-10 00:00:00"]));
}

#[test]
fn lists_are_paged_and_filtered_and_mistakes_get_a_page_that_says_what_to_do() {
    let database = Database::new();
    let collector = Collector::start(&database);
    assert!(page(&collector, "/").contains("No host has reported yet"));
    for number in 0..60 {
        let mut host = SimulatedHost::new(&format!("db-{number:02}"), "m5", 60_000);
        if number >= 57 {
            host.host.labels.insert("simulated".into(), "true".into());
        }
        let report = host.report(now() - MINUTE);
        host.send(&collector, &[report]);
    }
    let listed = |path: &str| page(&collector, path).matches("href=\"/hosts/db-").count();
    let paths = [
        "",
        "page=2",
        "page=99",
        "name=DB-1",
        "flaw=meltdown&page=2",
        "flaw=l1tf",
        "state=retired",
    ];
    assert_eq!(paths.map(|query| listed(&format!("/hosts?{query}"))), [50, 10, 10, 10, 10, 0, 0]);
    assert!(page(&collector, "/").contains("<b>57</b><small> + 3 simulated"));
    assert_eq!(listed("/instance-types/m5?label=simulated=true"), 3);
    assert_eq!(listed("/instance-types/m5?label=simulated=no&label=simulated=true"), 3);
    assert_eq!(collector.get("instance-types/m5")["hosts"], 57);
    assert!(page(&collector, "/instance-types/m5?label=no=such").contains("No host matches"));
    let long_ago =
        page(&collector, "/hosts/db-00?from=2018-01-01T00:00:00Z&to=2018-01-02T00:00:00Z");
    assert!(long_ago.contains("Nothing was reported in this range"));

    for (path, status, words) in [
        ("/hosts/%3Cb%3E", 404, "no host named &quot;&lt;b&gt;&quot;"),
        ("/hosts/%ff", 400, "UTF-8"),
        ("/hosts/db-00?range=year", 400, "give one of 1h"),
        ("/hosts/db-00?from=yesterday", 400, "RFC 3339"),
        ("/hosts?page=first", 400, "the address is wrong"),
        ("/hosts?label=role", 400, "label=NAME=VALUE"),
        ("/rollouts/none", 404, "there is no rollout"),
    ] {
        let reply = collector.send("GET", path, &Value::Null);
        assert!(reply.status == status && reply.text.contains(words), "{path}: {reply:?}");
        assert!(
            reply.headers["content-security-policy"]
                .to_str()
                .unwrap()
                .contains("script-src 'self';")
        );
    }
}
