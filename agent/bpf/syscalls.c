// Counts syscalls by class and by owner. The same object serves every little-endian machine,
// since the agent supplies the class of each syscall number.
#include "bpf.h"

#define NUMBERS 512
#define CLASSES 8
#define OTHER 7
// Row 0 is for processes of no watched database.
#define ROWS 17
// Marks a key of `owners` as made from a process name.
#define BY_NAME (1ULL << 63)

struct settings {
    u8 class_of[NUMBERS];
    u64 match_names;
};

struct row {
    u64 calls[CLASSES];
};

MAP(settings, MAP_ARRAY, u32, struct settings, 1);
// From a process id, or a process name, to a row.
MAP(owners, MAP_HASH, u64, u64, 8192);
MAP(rows, MAP_PER_CPU_ARRAY, u32, struct row, ROWS);

SECTION("raw_tracepoint/sys_enter")
int pw_syscall(u64 *arguments) {
    u32 index = 0;
    struct settings *config = map_lookup(&settings, &index);
    if (!config)
        return 0;

    u64 key = get_current_pid_tgid() >> 32;
    u64 *owner = map_lookup(&owners, &key);
    // A Postgres backend may come and go before the agent learns its id.
    if (!owner && config->match_names) {
        u64 name[2];
        get_current_comm(name, sizeof(name));
        // Both halves, or postgres_exporter would pass for postgres.
        key = (name[0] + name[1] * 31) | BY_NAME;
        owner = map_lookup(&owners, &key);
    }
    if (owner)
        index = *owner;

    u64 number = arguments[1];
    u8 class = number < NUMBERS ? config->class_of[number] : OTHER;
    struct row *row = map_lookup(&rows, &index);
    if (row)
        row->calls[class & (CLASSES - 1)]++;
    return 0;
}
