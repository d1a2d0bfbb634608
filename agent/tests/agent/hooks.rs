//! The kernel hooks against known counts and real databases. All of these need root.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use patchwatch_proto::{Histogram, Report};
use serde_json::Value;

use crate::support::agent::{self, Agent, command, reporting};
use crate::support::collector::Collector;
use crate::support::servers::{PASSWORD, RedisClient, Server};
use crate::support::{Process, eventually, free_port, have_root, run};
use crate::{machine, named, number};

const CALLS: u32 = 6_000_000;

/// Counts a known number of syscalls. The rest of the host adds its own, which are taken to go on
/// at the rate of the next second; as they may not, the best of a few tries is judged.
fn count_known_syscalls(command: impl Fn() -> Command) -> Value {
    let (_machine, (pipe, _)) = (machine(), std::io::pipe().unwrap());
    let mut errors = Vec::new();
    for _ in 0..4 {
        let report = Agent::once_around(&mut command(), |_| {
            (0..CALLS).for_each(|_| assert!(rustix::fs::fdatasync(&pipe).is_err()));
        });
        let syscalls = &report["syscalls"];
        let idle =
            Agent::once_around(&mut command(), |_| std::thread::sleep(Duration::from_secs(1)));
        let rate = number(&syscalls["per_second"]) - number(&idle["syscalls"]["per_second"]);
        let seen = rate * number(&report["millis"]) / 1e3;
        errors.push(100.0 * (seen / f64::from(CALLS) - 1.0));
        assert!(number(&syscalls["count"]) >= f64::from(CALLS) && syscalls["estimated"] == false);
        if errors.last().unwrap().abs() < 2.0 {
            println!("error of the syscall rate, %: {errors:.2?}");
            return report;
        }
    }
    panic!("the rate was off by {errors:?} percent");
}

#[test]
fn the_syscall_rate_is_within_two_percent_of_a_known_count() {
    if have_root() {
        let report = count_known_syscalls(|| command("--no-discovery"));
        assert!(
            (number(&report["syscalls"]["classes"]["sync"]) / f64::from(CALLS) - 1.0).abs() < 0.01
        );
    }
}

#[test]
fn the_perf_counter_of_old_kernels_gives_the_total_and_says_what_it_lacks() {
    if have_root() {
        let script = r#"mount -t tracefs tracefs /sys/kernel/tracing 2>/dev/null; exec "$0" "$@""#;
        let with_tracefs = ["unshare", "--mount", "sh", "-c", script, agent::BINARY];
        let report = count_known_syscalls(|| {
            agent::wrapped(&with_tracefs, "--no-discovery --syscall-counter perf")
        });
        assert_eq!(report["syscalls"]["classes"], Value::Null);
        assert!(report["host"]["unavailable"]["syscall_classes"]["remedy"].is_string());
    }
}

#[test]
fn redis_is_discovered_and_its_requests_counted_on_old_connections_and_ipv6() {
    let Some(server) = have_root().then(|| Server::redis(free_port(), "")).flatten() else {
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
    // One showed that it listens, and one asks now. The agent made none.
    assert!(connections.contains(&format!("total_connections_received:{}\r", clients.len() + 2)));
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
        let (mut client, mut server) =
            (TcpStream::connect(address).unwrap(), listener.accept().unwrap().0);
        client.set_nodelay(true).and_then(|()| server.set_nodelay(true)).unwrap();
        let pass = |from: &mut TcpStream, to: &mut TcpStream| {
            from.write_all(b"x").and_then(|()| to.read_exact(&mut [0])).unwrap();
        };
        for _ in 0..10 {
            let began = std::time::Instant::now();
            pass(&mut client, &mut server);
            std::thread::sleep(Duration::from_millis(20));
            pass(&mut client, &mut server);
            pass(&mut server, &mut client);
            longest = longest.max(began.elapsed());
            std::thread::sleep(Duration::from_millis(30));
            pass(&mut server, &mut client);
        }
        // A goodbye is no request.
        pass(&mut client, &mut server);
        drop(server);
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
fn is_timed_in_the_kernel(server: &Server, engine: &str, url: &str) {
    let flags =
        format!("--interval 2s --probe-period 10ms --probe client={url}127.0.0.1:{}", server.port);
    let report = agent::once(&flags);
    let name = format!("{engine}-{}", server.port);
    let [client, kernel] = ["client", &name].map(|name| named(&report["streams"], name));
    let counts = [client, kernel].map(|stream| number(&stream["count"]));
    assert!(counts[1] > 20.0 && counts[1] <= counts[0] + 8.0, "{counts:?}");
    assert_eq!([&client["source"], &kernel["source"]], ["probe", "server"]);
    assert!(number(&kernel["p50_us"]) < number(&client["p50_us"]));
    assert!(number(&named(&report["databases"], &name)["syscalls"]["count"]) > 0.0);
}

#[test]
fn postgres_is_discovered_and_timed_with_all_its_backends() {
    let Some(server) = have_root().then(Server::postgres).flatten() else { return };
    is_timed_in_the_kernel(&server, "postgres", "postgres://");
    std::fs::write(server.path().join("script"), "SELECT 1").unwrap();
    let mut pgbench = server.postgres_client("pgbench", "-n -c 3 -t 1000 -f").unwrap();
    let report = Agent::once_around(&mut command(""), |_| {
        drop(run(pgbench.arg(server.path().join("script"))))
    });
    let database = named(&report["databases"], &format!("postgres-{}", server.port));
    assert!((3000.0..3020.0).contains(&number(&database["requests"]["count"])), "{database:#}");
    // The backends have ended, and their time still counts.
    assert!(number(&database["cpu_us_per_request"]) > 3.0, "{database:#}");
}

#[test]
#[ignore = "needs MariaDB; agent/ci.sh runs it"]
fn mariadb_is_discovered_and_timed() {
    let Some(server) = have_root().then(Server::mariadb).flatten() else { return };
    is_timed_in_the_kernel(&server, "mysql", &format!("mysql://probe:{PASSWORD}@"));
}

#[test]
#[ignore = "needs MongoDB; agent/ci.sh runs it"]
fn mongodb_is_discovered_and_timed() {
    let Some(server) = have_root().then(Server::mongodb).flatten() else { return };
    is_timed_in_the_kernel(&server, "mongodb", "mongodb://");
}

#[test]
fn a_busy_database_is_sampled_and_its_figures_are_marked_as_estimates() {
    let Some(server) = have_root().then(|| Server::redis(free_port(), "")).flatten() else {
        return;
    };
    let (_machine, state, collector) =
        (machine(), tempfile::tempdir().unwrap(), Collector::start(None));
    let flags = format!("--interval 1s --no-discovery --watch-port db={}", server.port);
    let _agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
    let mut load = Command::new("redis-benchmark");
    let _load = Process::quiet(load.args([
        "-p",
        &server.port.to_string(),
        "-c",
        "2",
        "-t",
        "get",
        "-n",
        "10000000",
    ]));
    let (database, stream) = collector.next("an estimate", |report: &Report| {
        let mut measured = report.measurements.clone()?;
        let (database, stream) = (measured.databases.pop()?, measured.streams.pop()?);
        (stream.standard_error.is_some() && database.syscalls?.total?.standard_error.is_some())
            .then_some((database, stream))
    });
    let (requests, syscalls) = (database.requests.unwrap(), database.syscalls.unwrap());
    assert!(
        Histogram::count_encoded(&stream.histogram).unwrap() >= requests.count
            && requests.count > 0
    );
    assert_eq!(
        syscalls.classes.unwrap().counts().iter().sum::<u64>(),
        syscalls.total.unwrap().count
    );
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
