//! A real hung task and a real growth of the kernel's memory reach the gate.

use std::path::PathBuf;

use crate::guest::Level;
use crate::lab::Lab;

/// The `harmful` level makes `tests/lab/init` do both. The second guest is the control.
pub(crate) fn reach_the_gate(images: PathBuf, [unpatched, harmful]: [Level; 2]) {
    let mut lab = Lab::start(images, 2, unpatched, "LAB_BURST=2");
    // A leak is judged by the minute.
    lab.run_for(120);
    lab.reboot(&[0], harmful);
    lab.run_for(240);
    let gate = lab.collector.cli(&["gate"]);
    println!("\n$ patchwatch gate\n{}{}exit {}\n", gate.out, gate.err, gate.code);
    assert_ne!(gate.code, 0);
    for words in ["(lab-1): hung task, in ", "The kernel's own memory grows steadily on 1 of 1"] {
        gate.ends(gate.code, words);
    }
    lab.say("the hung task and the leak hold the gate");
}
