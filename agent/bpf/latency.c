// Times one TCP port from a request's first byte to its reply's first byte.
// It reads IP and TCP headers only, and lets every packet pass.
#include "bpf.h"

#define PASS 1
#define TCP 6
#define FIN_OR_RST 0x05
// Those of patchwatch_proto::Histogram: 64 an octave, up to 2^45 ns.
#define BUCKETS 2560
#define MAX_NANOS ((1ULL << 45) - 1)

// The start of the kernel's struct __sk_buff.
struct packet {
    u32 length, unused[18], data, data_end;
};

struct settings {
    u64 port;
    // Rises with each attach. A request from an earlier window has missed its reply.
    u64 window;
    // Whether new requests are timed.
    u64 timing;
};

struct connection {
    // When the unanswered request began, or 0.
    u64 began;
    u64 window;
};

struct totals {
    u64 packets, requests, replies, nanos;
};

struct histogram {
    u64 counts[BUCKETS];
};

MAP(settings, MAP_ARRAY, u32, struct settings, 1);
// Evicting an idle connection loses nothing, so this bounds only the requests in flight.
MAP(connections, MAP_LRU_HASH, u64, struct connection, 8192);
MAP(totals, MAP_PER_CPU_ARRAY, u32, struct totals, 1);
MAP(histogram, MAP_ARRAY, u32, struct histogram, 1);

struct segment {
    // The client's address and port.
    u64 client;
    u64 window;
    struct totals *totals;
    int has_payload, closes;
};

// Fills `out` and returns 1 if the packet is TCP on the watched port.
INLINE int parse(struct packet *packet, int inbound, struct segment *out) {
    u32 zero = 0;
    struct settings *config = map_lookup(&settings, &zero);
    out->totals = map_lookup(&totals, &zero);
    if (!config || !out->totals)
        return 0;
    __sync_fetch_and_add(&out->totals->packets, 1);

    u8 *ip = (u8 *)(u64)packet->data, *end = (u8 *)(u64)packet->data_end;
    if (ip + 40 > end)
        return 0;
    u64 header, address;
    if (ip[0] >> 4 == 4 && ip[9] == TCP) {
        header = (ip[0] & 15) * 4;
        address = *(u32 *)(ip + (inbound ? 12 : 16));
    } else if (ip[0] >> 4 == 6 && ip[6] == TCP) {
        u32 *words = (u32 *)(ip + (inbound ? 8 : 24));
        header = 40;
        address = 0;
#pragma unroll
        for (int i = 0; i < 4; i++)
            address = (address ^ words[i]) * 0x9E3779B97F4A7C15ULL, address ^= address >> 32;
    } else {
        return 0;
    }

    u8 *tcp = ip + header;
    if (tcp + 20 > end)
        return 0;
    u16 *ports = (u16 *)tcp;
    if (__builtin_bswap16(ports[inbound]) != config->port)
        return 0;
    out->client = address << 16 | ports[!inbound];
    out->window = config->window;
    if (inbound && !config->timing)
        return 0;
    out->has_payload = packet->length > header + (tcp[12] >> 4) * 4;
    out->closes = tcp[13] & FIN_OR_RST;
    return out->has_payload || out->closes;
}

INLINE u64 bucket_of(u64 nanos) {
    u64 shift = 0;
    if (nanos > MAX_NANOS)
        nanos = MAX_NANOS;
#pragma unroll
    for (int step = 32; step > 0; step /= 2)
        if (nanos >> (shift + step) >= 64)
            shift += step;
    return (shift << 6) + (nanos >> shift);
}

SECTION("cgroup_skb/ingress")
int pw_request(struct packet *packet) {
    struct segment segment;
    if (!parse(packet, 1, &segment) || !segment.has_payload)
        return PASS;
    u64 client = segment.client;
    struct connection *known = map_lookup(&connections, &client);
    if (known && known->began && known->window == segment.window)
        return PASS;

    struct connection request = {ktime_get_ns(), segment.window};
    if (known)
        *known = request;
    else if (map_update(&connections, &client, &request, 0))
        return PASS;
    __sync_fetch_and_add(&segment.totals->requests, 1);
    return PASS;
}

SECTION("cgroup_skb/egress")
int pw_reply(struct packet *packet) {
    struct segment segment;
    if (!parse(packet, 0, &segment))
        return PASS;
    u64 client = segment.client;
    struct connection *known = map_lookup(&connections, &client);
    if (!known || known->window != segment.window)
        return PASS;
    u64 began = known->began;
    if (!began)
        return PASS;
    known->began = 0;
    // A goodbye that the server answers by closing was no request.
    if (!segment.has_payload) {
        __sync_fetch_and_add(&segment.totals->requests, -1);
        return PASS;
    }

    u32 zero = 0;
    u64 nanos = ktime_get_ns() - began;
    u64 bucket = bucket_of(nanos);
    // Keeps the compiler from dropping the bounds check that the verifier needs.
    asm volatile("" : "+r"(bucket));
    struct histogram *timings = map_lookup(&histogram, &zero);
    if (timings && bucket < BUCKETS)
        __sync_fetch_and_add(&timings->counts[bucket], 1);
    __sync_fetch_and_add(&segment.totals->replies, 1);
    __sync_fetch_and_add(&segment.totals->nanos, nanos);
    return PASS;
}
