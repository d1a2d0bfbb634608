//! Naming kernel functions from simulated profiles.

use patchwatch_analysis::{FunctionCosts, HostBlocks, slower_functions};
use patchwatch_proto::{Count, Profile, ProfileSums, SAMPLE_US};

/// Stacks with the microseconds that a request spends in each. The empty one is the database's own code.
type Costs = Vec<(String, f64)>;

fn usual() -> Costs {
    let calls = (0..40)
        .map(|n| (format!("do_syscall_64 sys_{} work_{n}", n % 5), 0.2 + f64::from(n % 7) / 10.0));
    calls.chain([(String::new(), 30.0), ("do_syscall_64".into(), 2.0)]).collect()
}

/// A minute, in which the machine has a speed of its own and each stack some noise.
fn minute(costs: &Costs, rng: &mut fastrand::Rng) -> Profile {
    let (requests, speed) = (1e6 * (0.5 + rng.f64()), 0.9 + rng.f64() / 5.0);
    let mut sums = ProfileSums::default();
    sums.add_time(60_000, Some(Count::exact(requests as u64, 60_000)));
    for (stack, micros) in costs {
        let expected = micros * speed * requests / SAMPLE_US * (0.9 + rng.f64() / 5.0);
        let samples = (0..(10.0 * expected) as usize).filter(|_| rng.u8(..10) == 0).count() as u64;
        match Vec::from_iter(stack.split_whitespace()) {
            stack if stack.is_empty() => sums.add_user(samples),
            stack => sums.add_stack(&stack, samples),
        }
    }
    sums.finish()
}

/// Two patched hosts and two controls, for 20 minutes on each side.
fn compare(seed: u64, patched: &Costs, controls: &Costs, is_new_kernel: bool) -> FunctionCosts {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut side = |costs: &Costs| Vec::from_iter((0..20).map(|_| minute(costs, &mut rng)));
    let hosts = [true, true, false, false].map(|is_patched| HostBlocks {
        is_patched,
        before: side(&usual()),
        after: side(if is_patched { patched } else { controls }),
    });
    slower_functions(&hosts, is_new_kernel).expect("there are enough profiles").0
}

fn with(stack: &str, micros: f64) -> Costs {
    [usual(), vec![(stack.into(), micros)]].concat()
}

fn names(costs: &FunctionCosts) -> Vec<&str> {
    costs.functions.iter().map(|cost| &*cost.function).collect()
}

#[test]
fn a_slower_function_is_named_and_not_its_callers_or_its_interpreter() {
    let patched = with("do_syscall_64 syscall_trace_enter __seccomp_filter bpf_run", 4.0);
    for seed in 0..10 {
        let costs = compare(seed, &patched, &usual(), false);
        assert_eq!(names(&costs), ["__seccomp_filter"], "seed {seed}");
        let [low, high] = costs.functions[0].interval_us;
        assert!(low < 4.0 && 4.0 < high && high - low < 6.0, "{low} {high}");
    }
}

#[test]
fn noise_a_slower_machine_and_what_controls_share_name_nothing() {
    let slower = Vec::from_iter(usual().into_iter().map(|(stack, micros)| (stack, 1.3 * micros)));
    let shared = with("do_syscall_64 sys_1 work_1", 5.0);
    let cases = [(usual(), usual()), (slower, usual()), (shared.clone(), shared)];
    let runs = (0..20)
        .flat_map(|seed| cases.iter().map(move |(one, other)| compare(seed, one, other, false)));
    let wrong =
        runs.filter(|costs| !costs.functions.is_empty() || costs.own_code.is_some()).count();
    assert!(wrong <= 1, "{wrong} of 60");
}

#[test]
fn a_function_that_a_new_kernel_renames_is_not_slower() {
    let renamed = Vec::from_iter(
        usual().into_iter().map(|(stack, micros)| (stack.replace("sys_3", "new_3"), micros)),
    );
    assert_eq!(names(&compare(1, &renamed, &usual(), true)), [""; 0]);
}

/// As `sock_recvmsg` between Linux 6.1 and 6.12.
#[test]
fn a_function_that_gains_a_frame_is_not_slower_but_one_that_gains_work_is() {
    let framed = |(stack, micros): (String, f64)| (stack.replace("sys_3", "sys_3 work_0"), micros);
    let framed = Vec::from_iter(usual().into_iter().map(framed));
    assert_eq!(names(&compare(1, &framed, &usual(), true)), [""; 0]);
    let slower = with("do_syscall_64 sys_0 work_0", 4.0);
    assert_eq!(names(&compare(1, &slower, &usual(), true)), ["work_0"]);
}

#[test]
fn time_that_moved_into_the_database_is_said_to_have() {
    let costs = compare(1, &with("", 8.0), &usual(), false);
    assert_eq!(names(&costs), [""; 0]);
    assert!((costs.own_code.unwrap().added_us - 8.0).abs() < 2.0);
}
