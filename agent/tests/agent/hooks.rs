//! The kernel hooks against known counts and real databases. All of these need root.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::time::{Duration, Instant};

use patchwatch_proto::{Histogram, Report};
use serde_json::Value;

use crate::support::agent::{self, Agent, command, reporting};
use crate::support::collector::MockCollector;
use crate::support::servers::{DatabaseServer, PASSWORD, RedisClient};
use crate::support::{Process, eventually, free_port, have_root, run};
use crate::{machine, named, number};

const CALLS: f64 = 3e6;

/// The report of an interval in which this process makes a known number of syscalls, all of the
/// class `sync`. The rest of the host adds its own, but hardly any of that class.
fn around_known_syscalls(command: &mut Command) -> Value {
    let (pipe, _) = std::io::pipe().unwrap();
    let (began, mut calling) = (Instant::now(), Duration::ZERO);
    let report = Agent::once_around(command, |_| {
        let began = Instant::now();
        (0..CALLS as u32).for_each(|_| assert!(rustix::fs::fdatasync(&pipe).is_err()));
        calling = began.elapsed();
    });
    let syscalls = &report["syscalls"];
    assert!(number(&syscalls["count"]) >= CALLS && syscalls["estimated"] == false, "{syscalls:#}");
    let seconds = number(&syscalls["count"]) / number(&syscalls["per_second"]);
    let possible = calling.as_secs_f64() - 0.005..began.elapsed().as_secs_f64();
    assert!(possible.contains(&seconds), "the rate is over {seconds} s, not {possible:?}");
    report
}

#[test]
fn the_syscall_rate_is_within_two_percent_of_a_known_count() {
    if have_root() {
        let _machine = machine();
        let syscalls = &around_known_syscalls(&mut command("--no-discovery"))["syscalls"];
        assert!((CALLS..CALLS * 1.02).contains(&number(&syscalls["classes"]["sync"])));
        let classes = syscalls["classes"].as_object().unwrap().values();
        assert_eq!(classes.map(number).sum::<f64>(), number(&syscalls["count"]));
    }
}

#[test]
fn the_perf_counter_of_old_kernels_gives_the_total_and_says_what_it_lacks() {
    if have_root() {
        let script = r#"mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; exec "$0" "$@""#;
        let with_tracefs = ["unshare", "--mount", "sh", "-c", script, agent::BINARY];
        let mut perf = agent::wrapped(&with_tracefs, "--no-discovery --syscall-counter perf");
        let (_machine, mut report) = (machine(), Value::Null);
        // The BPF counter of a second agent tells what the rest of the host added meanwhile.
        let all = Agent::once_around(&mut command("--no-discovery"), |_| {
            report = around_known_syscalls(&mut perf);
        });
        assert!(number(&report["syscalls"]["count"]) <= number(&all["syscalls"]["count"]));
        assert_eq!(report["syscalls"]["classes"], Value::Null);
        assert!(report["host"]["unavailable"]["syscall_classes"]["remedy"].is_string());
    }
}

#[test]
fn redis_is_discovered_and_its_requests_counted_on_old_connections_and_ipv6() {
    let Some(server) = have_root().then(|| DatabaseServer::redis(free_port(), "")).flatten() else {
        return;
    };
    let mut clients = vec![RedisClient::connect("127.0.0.1", server.port)];
    if TcpListener::bind("[::1]:0").is_ok() {
        clients.push(RedisClient::connect("::1", server.port));
    }
    let report = Agent::once_around(&mut command(""), |_| {
        let count = clients.len();
        (0..4000).for_each(|n| assert_eq!(clients[n % count].ask("PING"), "+PONG\r\n"));
    });
    let name = format!("redis-{}", server.port);
    let (database, stream) = (named(&report["databases"], &name), named(&report["streams"], &name));
    assert_eq!((number(&stream["count"]), &stream["source"]), (4000.0, &"server".into()));
    assert_eq!(
        (number(&database["requests"]["count"]), number(&database["syscalls"]["classes"]["write"])),
        (4000.0, 4000.0)
    );
    assert!((2.0..4.0).contains(&number(&database["syscalls_per_request"])), "{database:#}");
    assert!(number(&database["cpu_us_per_request"]) > 0.0);
    let version = report["host"]["context"][format!("database.{name}.version")].as_str();
    let packaged =
        Command::new("dpkg-query").args(["-W", "-f", "${Version}", "redis-tools"]).output();
    if let Some(packaged) = packaged.ok().filter(|output| output.status.success()) {
        assert_eq!(version.map(str::as_bytes), Some(&packaged.stdout[..]));
    }
    let connections =
        run(Command::new("redis-cli").args(["-p", &server.port.to_string(), "info", "stats"]));
    // Two showed that it had started, and one asks now. The agent made none.
    assert!(connections.contains(&format!("total_connections_received:{}\r", clients.len() + 3)));
}

#[test]
fn a_watched_port_of_any_program_is_timed_from_request_to_first_reply_byte() {
    if !have_root() {
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let flags = format!("--no-discovery --watch-port own={}", address.port());
    let mut longest = Duration::ZERO;
    let report = Agent::once_around(&mut command(&flags), |_| {
        let connect = || (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0);
        let pass = |from: &mut TcpStream, to: &mut TcpStream| {
            from.write_all(b"x").and_then(|()| to.read_exact(&mut [0])).unwrap();
        };
        // A goodbye is no request.
        let (mut leaving, mut server) = connect();
        pass(&mut leaving, &mut server);
        server.shutdown(Shutdown::Both).unwrap();

        let (mut client, mut server) = connect();
        client.set_nodelay(true).and_then(|()| server.set_nodelay(true)).unwrap();
        for _ in 0..10 {
            let began = Instant::now();
            pass(&mut client, &mut server);
            std::thread::sleep(Duration::from_millis(20));
            pass(&mut client, &mut server);
            pass(&mut server, &mut client);
            longest = longest.max(began.elapsed());
            std::thread::sleep(Duration::from_millis(30));
            pass(&mut server, &mut client);
        }
    });
    let (database, stream) = (named(&report["databases"], "own"), named(&report["streams"], "own"));
    assert_eq!((number(&stream["count"]), number(&database["requests"]["count"])), (10.0, 10.0));
    assert!(
        number(&stream["p50_us"]) > 19_800.0
            && number(&stream["max_us"]) < longest.as_micros() as f64 * 1.01
    );
    assert!(database["cpu_us"].is_object(), "the port's process is found");
}

/// A probe is the client, so both kinds of stream must show, apart and with like counts.
fn is_timed_in_the_kernel(server: &DatabaseServer, engine: &str, url: &str) {
    let flags =
        format!("--interval 2s --probe-period 10ms --probe client={url}127.0.0.1:{}", server.port);
    let name = format!("{engine}-{}", server.port);
    // The streams hold other requests if the agent logs in late, or stalls between reading them;
    // and a starved server's own time can leave both medians in one bucket.
    let report = eventually("like counts, and a shorter time in the kernel", || {
        let report = agent::once(&flags);
        let figures = |name: &str| {
            let stream = report["streams"].as_array()?.iter().find(|s| s["name"] == name)?;
            stream["count"].as_f64().zip(stream["p50_us"].as_f64())
        };
        let (client, kernel) = (figures("client")?, figures(&name)?);
        println!("count and p50: {client:?} by the probe, {kernel:?} in the kernel");
        (kernel.0 > 20.0 && kernel.0 <= client.0 + 8.0 && kernel.1 < client.1).then_some(report)
    });
    let [client, kernel] = ["client", &name].map(|name| named(&report["streams"], name));
    assert_eq!([&client["source"], &kernel["source"]], ["probe", "server"]);
    assert!(number(&named(&report["databases"], &name)["syscalls"]["count"]) > 0.0);
}

/// Whether a child of Postgres serves a client, or has ended and is not yet reaped.
fn has_backends(server: &DatabaseServer) -> bool {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let children = read(format!("/proc/{0}/task/{0}/children", server.process.0.id()));
    let mut titles = children.split_whitespace().map(|pid| read(format!("/proc/{pid}/cmdline")));
    titles.any(|title| title.is_empty() || title.contains("127.0.0.1"))
}

#[test]
fn postgres_is_discovered_and_timed_with_all_its_backends() {
    let Some(server) = have_root().then(DatabaseServer::postgres).flatten() else { return };
    is_timed_in_the_kernel(&server, "postgres", "postgres://");
    std::fs::write(server.path().join("script"), "SELECT 1").unwrap();
    let mut pgbench = server.postgres_client("pgbench", "-n -c 3 -t 1000 -f").unwrap();
    let report = Agent::once_around(&mut command(""), |_| {
        run(pgbench.arg(server.path().join("script")));
        eventually("the backends to end", || (!has_backends(&server)).then_some(()));
    });
    let database = named(&report["databases"], &format!("postgres-{}", server.port));
    assert!((3000.0..3020.0).contains(&number(&database["requests"]["count"])), "{database:#}");
    // The backends have ended, and their time still counts.
    assert!(number(&database["cpu_us_per_request"]) > 3.0, "{database:#}");
}

#[test]
#[ignore = "needs MariaDB; agent/ci.sh runs it"]
fn mariadb_is_discovered_and_timed() {
    let Some(server) = have_root().then(DatabaseServer::mariadb).flatten() else { return };
    is_timed_in_the_kernel(&server, "mysql", &format!("mysql://probe:{PASSWORD}@"));
}

#[test]
#[ignore = "needs MongoDB; agent/ci.sh runs it"]
fn mongodb_is_discovered_and_timed() {
    let Some(server) = have_root().then(DatabaseServer::mongodb).flatten() else { return };
    is_timed_in_the_kernel(&server, "mongodb", "mongodb://");
}

#[test]
fn a_busy_database_is_sampled_and_its_figures_are_marked_as_estimates() {
    let Some(server) = have_root().then(|| DatabaseServer::redis(free_port(), "")).flatten() else {
        return;
    };
    let (_machine, state, collector) =
        (machine(), tempfile::tempdir().unwrap(), MockCollector::start(None));
    let flags = format!("--interval 1s --no-discovery --watch-port db={}", server.port);
    let _agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
    let mut load = Command::new("redis-benchmark");
    let _load =
        Process::quiet(load.args(["-p", &server.port.to_string(), "-c", "2", "-t", "get", "-l"]));
    // Windows that caught less of the load than the rest of the interval stand for less than all
    // of its requests, and the stream's error then covers the gap. Any interval may be of either kind.
    collector.next("timings that stand for every request", |report: &Report| {
        let mut measured = report.measurements.clone()?;
        let (database, stream) = (measured.databases.pop()?, measured.streams.pop()?);
        let (requests, syscalls) = (database.requests?, database.syscalls?);
        let (total, error) = (syscalls.total?, stream.standard_error?);
        assert!(requests.standard_error.is_some());
        assert_eq!(syscalls.classes.unwrap().counts().iter().sum::<u64>(), total.count);
        let timed = Histogram::count_encoded(&stream.histogram).unwrap();
        let gap = requests.count.saturating_sub(timed) as f32;
        assert!(gap <= error + 1.0, "{timed} +- {error} timings for {requests:?}");
        (timed == requests.count && timed > 0).then_some(total.standard_error?)
    });
}

#[test]
#[ignore = "needs bpftool; agent/ci.sh runs it"]
fn a_killed_agent_leaves_nothing_attached() {
    if !have_root() {
        return;
    }
    let Some(bpftool) = crate::support::program("bpftool") else { return };
    let agent = Agent::start(&mut command(&format!(
        "--once --interval 5m --no-discovery --watch-port a={}",
        free_port()
    )));
    let files = std::fs::read_dir(format!("/proc/{}/fdinfo", agent.process.0.id())).unwrap();
    let infos = files.flatten().filter_map(|file| std::fs::read_to_string(file.path()).ok());
    let attached = infos.filter(|info| info.contains("link_id"));
    let programs =
        Vec::from_iter(attached.filter_map(|info| {
            Some(info.split_once("prog_id:")?.1.lines().next()?.trim().to_owned())
        }));
    let loaded = |id: &String| {
        Command::new(&bpftool).args(["prog", "show", "id", id]).output().unwrap().status.success()
    };
    assert!(programs.len() == 3 && programs.iter().all(loaded), "{programs:?}");
    agent.kill();
    eventually("the programs to go", || (!programs.iter().any(loaded)).then_some(()));
}
