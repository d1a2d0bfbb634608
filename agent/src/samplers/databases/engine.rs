//! The databases that the agent knows by their process names.

use std::fs::File;
use std::io::{BufRead, BufReader};

#[derive(Debug, PartialEq)]
pub(super) struct Engine {
    pub(super) name: &'static str,
    pub(super) default_port: u16,
    processes: &'static [&'static str],
    /// Starts of the names of the Debian packages that hold its server.
    packages: &'static [&'static str],
}

static ENGINES: [Engine; 6] = [
    Engine {
        name: "postgres",
        default_port: 5432,
        processes: &["postgres", "postmaster"],
        packages: &["postgresql-"],
    },
    Engine {
        name: "mysql",
        default_port: 3306,
        processes: &["mysqld", "mariadbd"],
        packages: &["mariadb-server", "mysql-server", "mysql-community-server", "percona-server"],
    },
    Engine {
        name: "redis",
        default_port: 6379,
        processes: &["redis-server", "valkey-server"],
        packages: &["redis", "valkey"],
    },
    Engine {
        name: "mongodb",
        default_port: 27017,
        processes: &["mongod", "mongos"],
        packages: &["mongodb", "percona-server-mongodb"],
    },
    Engine {
        name: "arangodb",
        default_port: 8529,
        processes: &["arangod"],
        packages: &["arangodb"],
    },
    Engine { name: "aerospike", default_port: 3000, processes: &["asd"], packages: &["aerospike"] },
];

impl Engine {
    pub(super) fn of(process: &str) -> Option<&'static Self> {
        ENGINES.iter().find(|engine| engine.processes.contains(&process))
    }

    /// The version of the Debian package that owns `program`. Running the program to ask it
    /// would lend the agent's privileges to anyone who names a process `postgres`.
    pub(super) fn packaged_version(&self, program: &str) -> Option<String> {
        let lines = |path: &str| {
            let file = File::open(path).into_iter();
            file.flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
        };
        let mut package = None;
        for line in lines("/var/lib/dpkg/status") {
            if let Some(name) = line.strip_prefix("Package: ") {
                let owns =
                    || lines(&format!("/var/lib/dpkg/info/{name}.list")).any(|f| f == program);
                package =
                    self.packages.iter().find(|start| name.starts_with(*start)).filter(|_| owns());
            } else if let Some(version) =
                line.strip_prefix("Version: ").filter(|_| package.is_some())
            {
                return Some(crate::text::name(version));
            }
        }
        None
    }
}
