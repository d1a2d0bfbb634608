// The little of the kernel's BPF interface that the programs use. With no system header
// included, an object depends only on its source and on the compiler.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

enum { MAP_HASH = 1, MAP_ARRAY = 2, MAP_PER_CPU_ARRAY = 6, MAP_LRU_HASH = 9 };

// A definition without BTF, which kernels before 4.18 cannot load.
struct map {
    u32 type, key_size, value_size, max_entries, flags;
};

#define MAP(name, type, key, value, entries) \
    struct map name SECTION("maps") = {type, sizeof(key), sizeof(value), entries, 0}

static void *(*const map_lookup)(struct map *, const void *key) = (void *)1;
static long (*const map_update)(struct map *, const void *key, const void *value, u64) = (void *)2;
static u64 (*const ktime_get_ns)(void) = (void *)5;
static u64 (*const get_current_pid_tgid)(void) = (void *)14;
static long (*const get_current_comm)(void *buffer, u32 size) = (void *)16;

// No helper above is reserved for GPL programs.
char _license[] SECTION("license") = "Apache-2.0";
