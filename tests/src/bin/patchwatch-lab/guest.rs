//! One QEMU guest, whose disk outlives its boots. It can reach the collector and nothing else.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use patchwatch_tests::collector::run;
use patchwatch_tests::process::Process;
use patchwatch_tests::until;
use tempfile::TempDir;

/// A series of kernels that `tests/lab/build-images` makes, and its boot option.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub(crate) series: &'static str,
    pub(crate) option: &'static str,
}

pub(crate) struct Guest {
    pub(crate) name: String,
    pub(crate) level: Level,
    /// Reports that the agent says it made, in the boots that have ended.
    pub(crate) made: u64,
    /// Of those, the ones that were still in the spool at the last shutdown.
    pub(crate) spooled: u64,
    machine: Option<Process>,
    setup: Setup,
    folder: TempDir,
}

/// What all guests share.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) images: PathBuf,
    pub(crate) collector_port: u16,
    /// The variables of `tests/lab/init` and the agent, as NAME=VALUE with spaces between.
    pub(crate) variables: String,
}

impl Guest {
    pub(crate) fn new(name: &str, level: Level, setup: &Setup) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let disk = folder.path().join("disk");
        run(Command::new("/sbin/mke2fs").args(["-q", "-t", "ext4"]).arg(disk).arg("64M")).ok();
        let setup = setup.clone();
        Self { name: name.into(), level, made: 0, spooled: 0, machine: None, setup, folder }
    }

    pub(crate) fn boot(&mut self) {
        let Setup { images, collector_port, variables } = &self.setup;
        let image = |file: &str| images.join(self.level.series).join(file);
        // On a busy host, the kernel's test of its timer can fail and panic.
        let options = format!(
            "console=ttyS0 quiet panic=-1 no_timer_check {} PATCHWATCH_AGENT_NAME={} {variables}",
            self.level.option, self.name
        );
        let network = format!(
            "user,id=net,restrict=on,ipv6=off,\
             guestfwd=tcp:10.0.2.100:7741-cmd:busybox nc 127.0.0.1 {collector_port}"
        );
        // Westmere is vulnerable to Meltdown, so the kernel reports it and honours `pti=on`.
        let hardware = "-accel tcg -cpu Westmere -m 384 -nodefaults -display none -no-reboot \
                        -serial stdio -serial unix:commands,server=on,wait=off \
                        -device virtio-net-pci,netdev=net,romfile= \
                        -drive file=disk,format=raw,if=none,id=disk,cache=unsafe \
                        -device nvme,drive=disk,serial=disk";
        let mut qemu = Command::new("qemu-system-x86_64");
        qemu.current_dir(self.folder.path()).args(hardware.split_whitespace());
        qemu.args(["-netdev", &network, "-append", &options]);
        qemu.arg("-kernel").arg(image("vmlinuz")).arg("-initrd").arg(image("initrd"));
        self.machine = Some(Process::spawn(&mut qemu));
    }

    pub(crate) fn is_off(&mut self) -> bool {
        self.machine.as_mut().unwrap().has_exited()
    }

    pub(crate) fn assert_running(&mut self) {
        assert!(!self.is_off(), "{} has stopped", self.name);
    }

    /// Gives the guest's `init` a command, and waits until the machine is off.
    pub(crate) fn shut_down(&mut self, command: &str) {
        let mut machine = self.machine.take().unwrap();
        let mut commands = UnixStream::connect(self.folder.path().join("commands")).unwrap();
        writeln!(commands, "{command}").unwrap();
        until(&format!("{} is off", self.name), || machine.has_exited());
        let console = machine.log();
        let summary = console.split_once("stopped after ").map(|(_, rest)| rest);
        let words = summary.expect("the agent did not stop cleanly").split_whitespace();
        let mut numbers = words.filter_map(|word| word.parse::<u64>().ok());
        self.made += numbers.next().unwrap();
        self.spooled = numbers.next().unwrap();
    }
}

/// Builds the kernels' images around the agent that lies beside this program, or the given one.
pub(crate) fn build_images(images: &Path, agent: Option<PathBuf>) {
    let beside = || std::env::current_exe().unwrap().with_file_name("patchwatch-agent");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/build-images");
    let status = Command::new(script).arg(images).arg(agent.unwrap_or_else(beside)).status();
    assert!(status.unwrap().success(), "the guests' images could not be built");
}
