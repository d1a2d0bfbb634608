//! Invented output of the programs of which no real file is kept here, laid out as they write it.

pub(crate) const ARANGOBENCH: &str = "\
2018-01-03T10:00:00Z [7] INFO [69091] Running test case 'document'

Total number of operations: 1000, runs: 3, keep alive: yes, async: no, batch size: 0, \
replication factor: 1, number of shards: 1, wait for sync: false, concurrency level (threads): 4
Test case: document, complexity: 1, database: '_system', collection: 'ArangoBenchmark'

Printing fastest result
=======================
Total request/response duration (sum of all threads): 0.300000 s
Operations per second rate: 12500.000000
Printing median result
=======================
Total request/response duration (sum of all threads): 0.380000 s
Request/response duration (per thread): 0.095000 s
Time needed per operation: 0.000100 s
Operations per second rate: 10000.000000
Elapsed time since start: 0.100000 s

Min request time: 0.1200ms
Avg request time: 0.3900ms
Max request time: 2.5000ms
";

pub(crate) const ARANGOBENCH_REPORT: &str = r#"{"totalNumberOfOperations":1000,"runs":3,
"async":false,"batchSize":0,"concurrencyLevel":4,"testCase":"document","complexity":1,
"fastestResults":{"requestTime":0.3,"operationsPerSecondRate":12500},
"results":{"requestTime":0.38,"timeNeededPerOperation":0.0001,"operationsPerSecondRate":10000,
"failures":0},"min":0.00012,"avg":0.00039,"max":0.0025}"#;

pub(crate) const ASBENCH_HISTOGRAM: &str = "\
read_hist:
\tRange min: 100us
\tRange max: 8000us
\tBucket range 0:
\t\tRange min: 100us
\t\tRange max: 4000us
\t\tBucket width: 100us
\tBucket range 1:
\t\tRange min: 4000us
\t\tRange max: 8000us
\t\tBucket width: 2000us
read_hist 2018-01-03T00:00:01Z, 1s, 100, 0:10, 200:80, 4000:10
read_hist 2018-01-03T00:00:02Z, 1s, 100, 200:99, 8000:1
read_hist 2018-01-03T00:00:02Z, 0.0002s, 2, 200:2
";

pub(crate) const ASBENCH_PRINTED: &str = "\
2018-01-03 00:00:01.000 INFO read(tps=90 (hit=80 miss=10) timeouts=1 errors=2) total(tps=90 timeouts=1 errors=2)
hdr: read  2018-01-03T00:00:01Z 1, 90, 61, 900, 200, 300, 400, 500, 600
2018-01-03 00:00:02.000 INFO read(tps=110 timeouts=0 errors=0) total(tps=110 timeouts=0 errors=0)
hdr: read  2018-01-03T00:00:02Z 2, 200, 61, 900, 210, 310, 410, 510, 610
";

pub(crate) const SPARK: &str = r#"{"timestamp":1514937600000,"iteration":1,"configuration":{"sparkVersion":"2.2.0"},"results":[{"name":"q1-v2.4","parsingTime":0.1,"executionTime":6200.0},{"name":"q2-v2.4","failure":{"className":"X","message":"lost"}}]}
{"timestamp":1514937600000,"iteration":2,"configuration":{"sparkVersion":"2.2.0"},"results":[{"name":"q1-v2.4","executionTime":6400.0}]}
"#;

pub(crate) const SPARK_SUMMARY: &str = "q1-v2.4,6.2,6.1,18.9\nq14a-v2.4,61,60,62\n";

pub(crate) const HISTOSTAT: &str = "\
#[StartTime: 1514937600.000 (seconds since epoch), Wed Jan 03 00:00:00 UTC 2018]
#[TimeUnit: NANOSECONDS]
#Tag,Interval_Start,Interval_Length,count,min,p50,p99,max
Tag=result,2.5,5.0,100,1000,2000,9000,12000
Tag=result,7.5,5.0,300,1000,3000,8000,11000
";

pub(crate) const PGBENCH_PROGRESS: &str = "\
progress: 1.0 s, 10.0 tps, lat 4.000 ms stddev 1.000, 0 failed
progress: 2.0 s, 0.0 tps, lat -nan ms stddev -nan, 0 failed
progress: 3.0 s, 30.0 tps, lat 2.000 ms stddev 1.000, 0 failed
";

pub(crate) const JSON_LINES: &str = r#"{"time":"2018-01-03T14:00:00Z","labels":{"host":"db-1"},"patch":"old","value":1200.5}

{"time":1515852000,"labels":{"host":"db-1"},"patch":"new","value":1300.25,"note":"slow"}
{"time":"2018-01-14","labels":{"host":"db-1"},"value":null}
"#;

pub(crate) const WIDE: &str = "\
time,commit,threads,Throughput,Latency (ms),cache_hits
2018.01.03 1:00:00 +0100,a1,8,1500,10.5,91
2018.01.04 1:00:00 +0100,a2,8,,10.7,92
2018.01.05 1:00:00 +0100,a3,8,1400,11.9,90
";

/// Made up, in the layout of sysbench 1.0. Its second interval is a stall.
pub(crate) const SYSBENCH: &str = "sysbench 1.0.20 (using system LuaJIT 2.1.0-beta3)

Running the test with following options:
Number of threads: 8

[ 5s ] thds: 8 tps: 600.00 qps: 12000.00 (r/w/o: 8400.00/2400.00/1200.00) lat (ms,95%): 21.50 err/s: 0.00 reconn/s: 0.00
[ 10s ] thds: 8 tps: 0.00 qps: 0.00 (r/w/o: 0.00/0.00/0.00) lat (ms,95%): 0.00 err/s: 0.00 reconn/s: 0.00
SQL statistics:
    transactions:                        3000   (299.97 per sec.)
    queries:                             60000  (5999.40 per sec.)
    ignored errors:                      2      (0.20 per sec.)

General statistics:
    total time:                          10.0010s
    total number of events:              3000

Latency (ms):
         avg:                                   26.66
         max:                                 5012.30
         95th percentile:                       22.28
         sum:                                79980.12
";

pub(crate) const REDIS_TEXT: &str =
    " \rGET: rps=0.0 (overall: 0.0) avg_msec=-nan (overall: -nan)\r====== GET ======
  2000 requests completed in 0.08 seconds
  50 parallel clients
  3 bytes payload

Latency by percentile distribution:
50.000% <= 0.615 milliseconds (cumulative count 1000)

Summary:
  throughput summary: 26666.67 requests per second
  latency summary (msec):
          avg       min       p50       p95       p99       max
        1.107     0.168     0.615     4.391     6.391     6.711
";

pub(crate) const REDIS_CSV: &str = r#""test","rps","avg_latency_ms","min_latency_ms","p50_latency_ms","p95_latency_ms","p99_latency_ms","max_latency_ms"
"GET","26666.67","1.107","0.168","0.615","4.391","6.391","6.711"
"#;

pub(crate) const MEMTIER: &str = r#"{
	"configuration":{ "clients": 50, "ratio": "1:10" }
	,"run information":{ "Threads": 4 }
	,"ALL STATS":{
		"Runtime":{ "Start time": 1700000000000, "Total duration": 1600 }
		,"Gets":{ "Count": 1600, "Ops/sec": 1000.0, "Average Latency": 1.5, "Max Latency": 9.0
			,"Time-Serie":{ "0":{ "Count": 1000, "Average Latency": 1.4, "p99.00": 2.5 }, "1":{ "Count": 600, "Average Latency": 1.7 } }
			,"Percentile Latencies":{ "p50.00": 1.25, "p99.90": 4.0 } }
		,"Waits":{ "Count": 0, "Ops/sec": 0.0, "Average Latency": -nan }
		}
	}
"#;

pub(crate) const HAMMERDB: &str = "Vuser 1:4 Active Virtual Users configured
Vuser 1:TEST RESULT : System achieved 9000 NOPM from 27000 SQL Server TPM
Vuser 1:8 Active Virtual Users configured
Vuser 1:TEST RESULT : System achieved 45000 MySQL TPM at 15000 NOPM
";

pub(crate) const HAMMERDB_COUNTER: &str =
    "Hammerdb Transaction Counter Log @ Wed Jan 03 10:00:00 UTC 2018
0 MySQL tpm @ Wed Jan 03 10:00:00 UTC 2018
6000 MySQL tpm @ Wed Jan 03 10:00:10 UTC 2018
0 MySQL tpm @ Wed Jan 03 10:00:20 UTC 2018
";

pub(crate) const SADF: &str =
    "# hostname;interval;timestamp;CPU;%user;%nice;%system;%iowait;%steal;%idle
db-1;600;2018-01-03 10:10:00 UTC;-1;20.00;0.00;5.00;2.00;1.00;72.00
db-1;600;2018-01-03 10:10:00 UTC;0;40.00;0.00;5.00;2.00;1.00;52.00
# hostname;interval;timestamp;kbmemfree;%memused
db-1;600;2018-01-03 10:10:00 UTC;1000;61.00
db-1;-1;2018-01-03 10:14:00 UTC;LINUX-RESTART\t(2 CPU)
# hostname;interval;timestamp;CPU;%user;%nice;%system;%iowait;%steal;%idle
db-1;600;2018-01-03 10:30:00 UTC;-1;20,00;0,00;9,50;2,00;1,00;67,50
";

pub(crate) const CLOUDWATCH_DATA: &str = r#"{"MetricDataResults": [
 {"Id": "a", "Label": "ReadIOPS", "Timestamps": ["2018-01-03T11:00:00+00:00", "2018-01-03T10:00:00+00:00"], "Values": [900.0, 1000.0], "StatusCode": "PartialData"},
 {"Id": "b", "Label": "ReadIOPS", "Timestamps": ["2018-01-03T10:00:00+00:00"], "Values": [500.0], "StatusCode": "Complete"}
]
}
"#;

pub(crate) const CLOUDWATCH_STATISTICS: &str = r#"{"Label": "ReadLatency", "Datapoints": [
 {"Timestamp": "2018-01-03T10:00:00Z", "Average": 0.001, "ExtendedStatistics": {"p99": 0.004}, "Unit": "Seconds"}
]
}
"#;

pub(crate) const GRAFANA: &str = "\"Time\",\"db-1\",\"db-2\"
2018-01-03 10:00:00,1.05K ops/s,850 µs
2018-01-03 11:00:00,955 ops/s,undefined
2018-01-03 12:00:00,1.2M ops/s,1.5 min
";
