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
