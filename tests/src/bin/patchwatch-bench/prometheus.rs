//! CPU for each report, beside Prometheus scraping the same simulated hosts at the same time.
//!
//! Prometheus gets each host's counters, its fingerprint as info series, and its histograms at 40
//! buckets each, where the collector keeps about 400.

use std::fmt::Write as _;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use patchwatch_proto::{Histogram, Report};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::http::Client;
use patchwatch_tests::process::{Process, free_port};
use patchwatch_tests::{MINUTE, now, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::load::{Fleet, INTERVAL};
use crate::usage::{cpu_seconds, peak_megabytes};
use crate::{POSTGRES_SETTINGS, standard_host};

const BUCKETS: usize = 40;
/// Long enough for every host to have been seen and rolled up once.
const WARM_UP: Duration = Duration::from_secs(190);

/// One host's running totals, and its page as of its last report.
#[derive(Default)]
struct Exporter {
    totals: Vec<f64>,
    page: String,
}

pub(crate) fn run(hosts: usize, seconds: u64) {
    let database = Database::own(&POSTGRES_SETTINGS);
    let collector = Collector::start(&database);
    // Without history, step detection would read less than it does in service.
    let mut standard: Vec<_> = (0..hosts).map(standard_host).collect();
    let end = now() - INTERVAL.as_millis() as i64;
    for host in &mut standard {
        let reports = host.reports(end - 40 * MINUTE, end);
        host.send(&collector, &reports);
    }
    until("the past is rolled up", || {
        database.sql("UPDATE cursors SET minutes_due = now() WHERE minutes_due > now()");
        database.number("SELECT count(*) FROM cursors WHERE reports_rolled < 220") == 0
    });
    database.sql(
        "UPDATE cursors SET minutes_due = now() + random() * interval '3 minutes'; CHECKPOINT",
    );
    let exporters: Arc<Vec<Mutex<Exporter>>> =
        Arc::new((0..hosts).map(|_| Mutex::default()).collect());
    let folder = tempfile::tempdir().unwrap();
    let (prometheus, its_api) =
        start_prometheus(folder.path(), hosts, serve(Arc::clone(&exporters)));
    let fleet = Arc::new(Fleet {
        port: collector.port,
        token: collector.cli(&["token", "create", "fleet", "--scope", "ingest"]).ok().into(),
        script: Box::new(|_, _, _| true),
        observer: Box::new(move |number, report| exporters[number].lock().unwrap().add(report)),
        tally: Default::default(),
    });
    let rounds = ((WARM_UP.as_secs() + seconds) / INTERVAL.as_secs()) as u32 + 1;
    let running = Arc::clone(&fleet);
    let running = std::thread::spawn(move || running.run(standard, rounds));

    let reading = || {
        let cpu = [vec![collector.process.pid()], database.pids(), vec![prometheus.pid()]]
            .map(|pids| cpu_seconds(&pids));
        let reports = fleet.tally.lock().unwrap().acknowledged as f64;
        let scrapes = its_api.metric("prometheus_target_interval_length_seconds_count");
        [
            cpu[0],
            cpu[1],
            cpu[2],
            reports,
            scrapes,
            its_api.metric("prometheus_tsdb_head_samples_appended_total"),
        ]
    };
    let since = |before: [f64; 6]| {
        let after = reading();
        std::array::from_fn::<_, 6, _>(|index| after[index] - before[index])
    };
    std::thread::sleep(WARM_UP);
    let before = reading();
    // An hour's rollup is measured apart, so that it counts once wherever the hour ends.
    database.sql("UPDATE cursors SET hours_due = now() + interval '110 minutes'");
    std::thread::sleep(Duration::from_secs(seconds));
    let [own, postgres, peer, reports, scrapes, samples] = since(before);
    running.join().unwrap();

    let before = reading();
    database.sql("UPDATE minutes SET start = start - interval '2 hours'");
    let waiting = || database.number("SELECT sum(minutes_written - minutes_rolled) FROM cursors");
    let minutes = waiting() as f64;
    let before = [before[0], cpu_seconds(&database.pids()), 0.0, 0.0, 0.0, 0.0];
    database.sql("UPDATE cursors SET hours_due = now()");
    until("the hours are rolled up", || {
        std::thread::sleep(Duration::from_secs(3));
        (waiting() as f64) < minutes / 10.0
    });
    let [own_hours, postgres_hours, ..] = since(before);

    let (own, postgres) = (own * 1e6 / reports, postgres * 1e6 / reports);
    let (hours, peer) = (
        (own_hours + postgres_hours) * 1e6 / ((minutes - waiting() as f64) * 6.0),
        peer * 1e6 / scrapes,
    );
    println!(
        "{hosts} simulated hosts for {seconds} s: {reports} reports, {scrapes} scrapes of {:.0} samples",
        samples / scrapes
    );
    println!(
        "CPU a report: collector {own:.0} us + Postgres {postgres:.0} us + hourly rollup {hours:.0} us"
    );
    println!("CPU a scrape: Prometheus {peer:.0} us");
    println!("ratio: {:.3}", (own + postgres + hours) / peer);
    let [own, peer] = [collector.process.pid(), prometheus.pid()].map(peak_megabytes);
    println!("peak resident: collector {own:.0} MB, Prometheus {peer:.0} MB");
}

impl Exporter {
    fn add(&mut self, report: &Report) {
        let (host, sums) = (report.host.as_ref().unwrap(), report.measurements.as_ref().unwrap());
        let (mut page, mut index) = (String::new(), 0);
        let mut counter = |name: std::fmt::Arguments<'_>, more: f64| {
            self.totals.resize(self.totals.len().max(index + 1), 0.0);
            self.totals[index] += more;
            writeln!(page, "{name} {}", self.totals[index]).unwrap();
            index += 1;
        };
        for core in &sums.cpus {
            let modes = ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];
            let ticks = [
                core.user,
                core.nice,
                core.system,
                core.idle,
                core.iowait,
                core.irq,
                core.softirq,
                core.steal.unwrap(),
            ];
            for (mode, ticks) in modes.into_iter().zip(ticks) {
                counter(
                    format_args!("cpu_ticks_total{{cpu=\"{}\",mode=\"{mode}\"}}", core.cpu),
                    ticks as f64,
                );
            }
        }
        let counts = [sums.context_switches, sums.interrupts, sums.syscalls.unwrap().total];
        for (name, count) in ["context_switches", "interrupts", "syscalls"].into_iter().zip(counts)
        {
            counter(format_args!("{name}_total"), count.unwrap().count as f64);
        }
        for stream in &sums.streams {
            let (name, timings) = (&stream.name, Histogram::decode(&stream.histogram).unwrap());
            let (mut buckets, mut below) = (timings.buckets().peekable(), 0);
            for bound in (0..BUCKETS - 1).map(|step| (50.0 * 1.2_f64.powi(step as i32)).round()) {
                below += std::iter::from_fn(|| buckets.next_if(|(micros, _)| *micros <= bound))
                    .map(|b| b.1)
                    .sum::<u64>();
                counter(
                    format_args!("latency_us_bucket{{stream=\"{name}\",le=\"{bound}\"}}"),
                    below as f64,
                );
            }
            counter(
                format_args!("latency_us_bucket{{stream=\"{name}\",le=\"+Inf\"}}"),
                timings.count() as f64,
            );
            counter(format_args!("latency_us_count{{stream=\"{name}\"}}"), timings.count() as f64);
            counter(format_args!("latency_us_sum{{stream=\"{name}\"}}"), timings.sum_us().round());
        }
        let print = host.fingerprint.as_ref().unwrap();
        for (flaw, text) in &print.mitigations {
            writeln!(page, "vulnerability_info{{flaw=\"{flaw}\",text=\"{text}\"}} 1").unwrap();
        }
        let context: String =
            host.context.iter().map(|(name, value)| format!(",{name}=\"{value}\"")).collect();
        writeln!(page, "host_info{{kernel=\"{}\"{context}}} 1", print.kernel.as_ref().unwrap())
            .unwrap();
        self.page = page;
    }
}

/// Serves each host's page, uncompressed, at `/NUMBER`. Returns the port.
fn serve(exporters: Arc<Vec<Mutex<Exporter>>>) -> u16 {
    let port = free_port();
    let answer = async |mut stream: tokio::net::TcpStream, exporters: Arc<Vec<Mutex<Exporter>>>| {
        let mut request = Vec::new();
        while stream.read_buf(&mut request).await.is_ok_and(|length| length > 0) {
            if request.ends_with(b"\r\n\r\n") {
                let text = String::from_utf8(std::mem::take(&mut request)).unwrap();
                let number: usize = text.split(['/', ' ']).nth(2).unwrap().parse().unwrap();
                let page = exporters[number].lock().unwrap().page.clone();
                let head =
                    "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nContent-Length";
                let _ = stream
                    .write_all(format!("{head}: {}\r\n\r\n{page}", page.len()).as_bytes())
                    .await;
            }
        }
    };
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(
            async {
                let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
                while let Ok((stream, _)) = listener.accept().await {
                    tokio::spawn(answer(stream, Arc::clone(&exporters)));
                }
            },
        );
    });
    port
}

fn start_prometheus(folder: &std::path::Path, hosts: usize, port: u16) -> (Process, Client) {
    let target = |number| {
        format!(
            "  - {{targets: ['127.0.0.1:{port}'], labels: {{__metrics_path__: /{number}, instance: db-{number}}}}}\n"
        )
    };
    let targets: String = (0..hosts).map(target).collect();
    let config = format!(
        "scrape_configs:\n- job_name: fleet\n  scrape_interval: 10s\n  static_configs:\n{targets}"
    );
    std::fs::write(folder.join("prometheus.yml"), config).unwrap();
    let listen = format!("127.0.0.1:{}", free_port());
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &listen,
    ]);
    (Process::spawn(command.current_dir(folder)), Client::new(&format!("http://{listen}"), None))
}
