//! The databases that the agent knows by their process names.

#[derive(Debug, PartialEq)]
pub(super) struct Engine {
    pub(super) name: &'static str,
    pub(super) default_port: u16,
    processes: &'static [&'static str],
    /// Starts of the names of the Debian packages that hold its server.
    pub(super) packages: &'static [&'static str],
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
}
