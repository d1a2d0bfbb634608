//! A real Prometheus or VictoriaMetrics, which can be backfilled, written to, stopped and started again.

use std::process::Command;

use prost::Message;
use tempfile::TempDir;

use crate::collector::run;
use crate::http::Client;
use crate::process::{Process, Signal, free_port};
use crate::until;

pub struct Prometheus {
    pub process: Process,
    pub api: Client,
    pub port: u16,
    command: Command,
    _folder: TempDir,
}

/// A series of the remote-write protocol.
#[derive(Message)]
pub struct Written {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, repeated, tag = "2")]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    pub histograms: Vec<NativeHistogram>,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
pub struct Sample {
    #[prost(double, tag = "1")]
    pub value: f64,
    #[prost(int64, tag = "2")]
    pub time: i64,
}

#[derive(Message)]
pub struct NativeHistogram {
    #[prost(uint64, optional, tag = "1")]
    pub count: Option<u64>,
    #[prost(double, tag = "3")]
    pub sum: f64,
    #[prost(sint32, tag = "4")]
    pub schema: i32,
    #[prost(message, repeated, tag = "11")]
    pub spans: Vec<BucketSpan>,
    /// Each bucket's count less that of the one before.
    #[prost(sint64, repeated, tag = "12")]
    pub deltas: Vec<i64>,
    #[prost(int64, tag = "15")]
    pub time: i64,
}

#[derive(Message)]
pub struct BucketSpan {
    #[prost(sint32, tag = "1")]
    pub offset: i32,
    #[prost(uint32, tag = "2")]
    pub length: u32,
}

#[derive(Message)]
struct WriteRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<Written>,
}

impl Written {
    pub fn new(name: &str, labels: &[(&str, &str)]) -> Self {
        let mut labels = [&[("__name__", name)], labels].concat();
        labels.sort_unstable();
        let label = |(name, value): (&str, &str)| Label { name: name.into(), value: value.into() };
        Self { labels: labels.into_iter().map(label).collect(), ..Self::default() }
    }
}

impl Prometheus {
    /// `history` is OpenMetrics text without its last line. `None` if Prometheus is not installed.
    pub fn start(history: &str, config: &str, flags: &[&str]) -> Option<Self> {
        if ["prometheus", "promtool"]
            .iter()
            .any(|name| Command::new(name).arg("--version").output().is_err())
        {
            crate::cannot_run("Prometheus is not installed");
            return None;
        }
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        std::fs::write(folder.path().join("prometheus.yml"), config).unwrap();
        if !history.is_empty() {
            std::fs::write(folder.path().join("history"), [history, "# EOF\n"].concat()).unwrap();
            let backfill =
                "tsdb create-blocks-from openmetrics --max-block-duration=2000h history data";
            run(Command::new("promtool").current_dir(&folder).args(backfill.split(' '))).ok();
        }
        let mut command = Command::new("prometheus");
        command
            .current_dir(&folder)
            .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            .args(flags)
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                "--storage.tsdb.retention.time=100y",
                "--web.enable-remote-write-receiver",
            ]);
        let (process, api) =
            (Process::spawn(&mut command), Client::new(&format!("http://127.0.0.1:{port}"), None));
        let mut server = Self { process, api, port, command, _folder: folder };
        server.await_start();
        Some(server)
    }

    /// The same history in VictoriaMetrics.
    pub fn victoria_metrics(history: &str) -> Option<Self> {
        let mut command = Command::new("victoria-metrics");
        if Command::new(command.get_program()).arg("-version").output().is_err() {
            crate::cannot_run("VictoriaMetrics is not installed");
            return None;
        }
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        command
            .current_dir(&folder)
            .args([&format!("-httpListenAddr=127.0.0.1:{port}"), "-storageDataPath=data"]);
        let (process, api) =
            (Process::spawn(&mut command), Client::new(&format!("http://127.0.0.1:{port}"), None));
        let is_done = |method, path, body: &str| {
            api.try_send(method, path, &[], body.as_bytes()).is_ok_and(|reply| reply.status < 300)
        };
        until("it has the history", || is_done("POST", "import/prometheus", history));
        until("the history can be found", || {
            is_done("GET", "/internal/force_flush", "")
                && api.get("labels").to_string().contains("nodename")
        });
        Some(Self { process, api, port, command, _folder: folder })
    }

    pub fn restart(&mut self) {
        self.process.stop(Signal::SIGKILL);
        self.process = Process::spawn(&mut self.command);
        self.await_start();
    }

    pub fn write(&self, series: Vec<Written>) {
        let body = snap::raw::Encoder::new()
            .compress_vec(&WriteRequest { series }.encode_to_vec())
            .unwrap();
        let headers = [("Content-Type", "application/x-protobuf"), ("Content-Encoding", "snappy")];
        self.api.try_send("POST", "write", &headers, &body).unwrap().ok();
    }

    fn await_start(&mut self) {
        until("Prometheus is ready", || {
            assert!(!self.process.has_exited(), "Prometheus stopped");
            self.process.log().contains("Server is ready to receive web requests")
        });
    }
}
