//! Loads a BPF object, and attaches its programs through descriptors that die with the agent.
//!
//! `aya-obj` parses and relocates. aya's own loader is not used, because it always parses the
//! kernel's BTF, which these programs do not need and which takes three times the memory budget.
#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::ProgramSection;
use aya_obj::generated::{bpf_attach_type, bpf_cmd, bpf_map_type, bpf_prog_type};

/// The maps and programs of one loaded object, by name.
pub(crate) struct Object {
    maps: HashMap<String, Map>,
    programs: HashMap<String, Program>,
}

/// A map whose values are made of 64-bit words.
pub(crate) struct Map {
    fd: OwnedFd,
    key_bytes: usize,
    words: usize,
    /// Copies of each value: one, or one for each possible core.
    copies: usize,
}

pub(crate) struct Program(OwnedFd);

/// Dropping it detaches the program.
pub(crate) type Link = OwnedFd;

#[derive(Clone, Copy)]
pub(crate) enum Direction {
    Ingress,
    Egress,
}

impl Object {
    pub(crate) fn load(elf: &[u8]) -> io::Result<Self> {
        raise_locked_memory_limit();
        // The parser needs aligned bytes, which `include_bytes!` does not give.
        let aligned = elf.to_vec();
        let mut object = aya_obj::Object::parse(&aligned).map_err(io::Error::other)?;
        let definitions = std::mem::take(&mut object.maps);
        let maps = definitions.iter().map(|(name, map)| Ok((name.clone(), Map::create(map)?)));
        let maps: HashMap<_, _> = maps.collect::<io::Result<_>>()?;
        let fds = definitions.iter().map(|(name, map)| (&**name, maps[name].fd.as_raw_fd(), map));
        let text: HashSet<_> = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(fds, &text).map_err(io::Error::other)?;
        let programs = object.programs.iter().map(|(name, program)| {
            let code = &object.functions[&program.function_key()].instructions;
            Ok((name.clone(), Program::load(name, program, code)?))
        });
        Ok(Self { maps, programs: programs.collect::<io::Result<_>>()? })
    }

    pub(crate) fn map(&mut self, name: &str) -> io::Result<Map> {
        self.maps.remove(name).ok_or_else(|| io::Error::other(format!("no map {name}")))
    }

    pub(crate) fn program(&mut self, name: &str) -> io::Result<Program> {
        self.programs.remove(name).ok_or_else(|| io::Error::other(format!("no program {name}")))
    }
}

impl Map {
    fn create(map: &aya_obj::Map) -> io::Result<Self> {
        let per_cpu = map.map_type() == bpf_map_type::BPF_MAP_TYPE_PERCPU_ARRAY as u32;
        let copies = if per_cpu { possible_cpus()? } else { 1 };
        let attributes = [map.map_type(), map.key_size(), map.value_size(), map.max_entries()];
        // SAFETY: these attributes hold no pointer, and the command returns a new descriptor.
        let fd = unsafe { open(bpf_cmd::BPF_MAP_CREATE, &attributes)? };
        let words = (map.value_size() as usize).div_ceil(8);
        Ok(Self { fd, key_bytes: map.key_size() as usize, words, copies })
    }

    /// The value at `key`, summed over the cores if each has its own.
    pub(crate) fn get(&self, key: u64) -> io::Result<Vec<u64>> {
        let mut value = vec![0; self.words * self.copies];
        self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, &mut value)?;
        for at in self.words..value.len() {
            value[at % self.words] = value[at % self.words].wrapping_add(value[at]);
        }
        value.truncate(self.words);
        Ok(value)
    }

    pub(crate) fn set(&self, key: u64, words: &[u64]) -> io::Result<()> {
        let mut value = words.to_vec();
        value.resize(self.words * self.copies, 0);
        self.element(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, &mut value)
    }

    pub(crate) fn delete(&self, key: u64) -> io::Result<()> {
        self.element(bpf_cmd::BPF_MAP_DELETE_ELEM, key, &mut [])
    }

    /// `value` is empty or has `words * copies` words.
    fn element(&self, command: bpf_cmd, key: u64, value: &mut [u64]) -> io::Result<()> {
        // On a little-endian machine, a shorter key is the start of a longer one.
        if self.key_bytes > size_of_val(&key) {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let value = if value.is_empty() { 0 } else { value.as_mut_ptr() as u64 };
        let attributes = [self.fd.as_raw_fd() as u64, &raw const key as u64, value];
        // SAFETY: `key` and `value` outlive the call, and are as large as the map's own sizes.
        unsafe { call(command, &attributes).map(drop) }
    }
}

impl Program {
    fn load(
        name: &str,
        program: &aya_obj::Program,
        code: &[aya_obj::generated::bpf_insn],
    ) -> io::Result<Self> {
        #[repr(C)]
        struct ProgramLoadAttr {
            kind: u32,
            instructions: u32,
            code: u64,
            license: u64,
            log_version_and_flags: [u64; 3],
            name: [u8; 16],
        }
        let kind = match program.section {
            ProgramSection::RawTracePoint => bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT,
            _ => bpf_prog_type::BPF_PROG_TYPE_CGROUP_SKB,
        };
        let mut attributes = ProgramLoadAttr {
            kind: kind as u32,
            instructions: code.len() as u32,
            code: code.as_ptr() as u64,
            license: program.license.as_ptr() as u64,
            log_version_and_flags: [0; 3],
            name: [0; 16],
        };
        attributes.name[..15].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
        // SAFETY: the code and licence outlive the call, which returns a new descriptor.
        unsafe { open(bpf_cmd::BPF_PROG_LOAD, &attributes).map(Self) }
    }

    pub(crate) fn attach_to_tracepoint(&self, name: &CStr) -> io::Result<Link> {
        let attributes = [name.as_ptr() as u64, self.0.as_raw_fd() as u64];
        // SAFETY: `name` outlives the call, which returns a new descriptor.
        unsafe { open(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &attributes) }
    }

    /// Needs Linux 5.7. The older way to attach would outlive a killed agent.
    pub(crate) fn attach_to_cgroup(&self, cgroup: BorrowedFd, way: Direction) -> io::Result<Link> {
        let way = match way {
            Direction::Ingress => bpf_attach_type::BPF_CGROUP_INET_INGRESS,
            Direction::Egress => bpf_attach_type::BPF_CGROUP_INET_EGRESS,
        };
        let attributes = [self.0.as_raw_fd() as u32, cgroup.as_raw_fd() as u32, way as u32, 0];
        // SAFETY: these attributes hold no pointer, and the command returns a new descriptor.
        unsafe { open(bpf_cmd::BPF_LINK_CREATE, &attributes) }
    }
}

/// # Safety
/// `attributes` must be the start of `bpf_attr` for `command`, with only valid pointers in it.
unsafe fn call<T>(command: bpf_cmd, attributes: &T) -> io::Result<i32> {
    // SAFETY: the kernel reads `size_of::<T>()` bytes; the caller vouches for their content.
    match unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`call`], and `command` must return a new descriptor.
unsafe fn open<T>(command: bpf_cmd, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both steps.
    unsafe { call(command, attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// At least the number of values that a per-core lookup writes. It is read from the real `/sys`
/// because a smaller number would let the kernel write past the buffer.
fn possible_cpus() -> io::Result<usize> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/possible")?;
    let last = list.trim().rsplit(['-', ',']).next().unwrap_or_default();
    last.parse::<usize>().map(|last| last + 1).map_err(io::Error::other)
}

/// Before Linux 5.11, maps count as locked memory. If this fails, so does creating them.
fn raise_locked_memory_limit() {
    use rustix::process::Resource::Memlock;
    use rustix::process::{Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Memlock).maximum;
    let _ = setrlimit(Memlock, Rlimit { current: None, maximum: None })
        .or_else(|_| setrlimit(Memlock, Rlimit { current: maximum, maximum }));
}
