// Times one TCP port from a request's first byte to its reply's first byte.
// It reads IP and TCP headers only, and lets every packet pass.
//
// Replicas, subscribers and long polls use the same port, and the silence after their messages
// looks like a slow reply. `is_wait` sets those timings aside.
#include "bpf.h"

#define PASS 1
#define TCP 6
#define FIN_OR_RST 0x05
// Those of patchwatch_proto::Histogram: 64 an octave, up to 2^45 ns.
#define BUCKETS 2560
#define MAX_NANOS ((1ULL << 45) - 1)

#define MILLISECOND 1000000ULL

// The rules that `settings` can turn on. latency_hook.rs chooses them for each engine.
#define REPLICAS 1
#define FEEDS 2
#define OVERTAKEN 4
#define TIMERS 8
#define AWAITED_HELLO 16

// A segment this large may be a piece of a longer message.
#define FULL_SEGMENT 1200
// A connection gains 2 for each message out of turn, loses 1 for each reply, and is a feed from 4.
#define FEED_SCORE 4
#define MOST_SCORE 8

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
    u64 rules;
};

struct connection {
    // When the unanswered request began, or 0.
    u64 began;
    u64 window;
    // The event loop's turn in which it began.
    u64 turn;
    // When the client last sent, and when the server last ended a message, or 0.
    u64 last_in, last_out;
    // Its last long timing.
    u64 last_wait;
    u64 feed_score;
};

struct totals {
    u64 packets, requests, replies, nanos, set_aside;
};

struct histogram {
    u64 counts[BUCKETS];
};

MAP(settings, MAP_ARRAY, u32, struct settings, 1);
// Evicting an idle connection loses nothing, so this bounds only the requests in flight.
MAP(connections, MAP_LRU_HASH, u64, struct connection, 8192);
MAP(totals, MAP_PER_CPU_ARRAY, u32, struct totals, 1);
MAP(histogram, MAP_ARRAY, u32, struct histogram, 1);

// Client ports, and addresses with a port of 0, that are known to be replicas'.
MAP(replicas, MAP_HASH, u64, u64, 256);
// Rises when a request is answered that began since it last rose.
MAP(turns, MAP_ARRAY, u32, u64, 1);

struct segment {
    // The client's address and port.
    u64 client;
    u64 window, rules;
    struct totals *totals;
    int has_payload, is_full, closes, timing;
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
    out->rules = config->rules;
    out->timing = config->timing;
    if (inbound && !config->timing)
        return 0;
    out->has_payload = packet->length > header + (tcp[12] >> 4) * 4;
    out->is_full = packet->length >= FULL_SEGMENT;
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

INLINE void out_of_turn(struct connection *known) {
    if (known->feed_score < MOST_SCORE)
        known->feed_score += 2;
}

// Whether a timing was a wait for something to happen, and no request.
INLINE int is_wait(struct segment *segment, struct connection *known, u64 nanos) {
    int wait = 0;
    if (segment->rules & REPLICAS) {
        u64 port = segment->client & 0xffff, machine = segment->client & ~0xffffULL;
        wait |= map_lookup(&replicas, &port) || map_lookup(&replicas, &machine);
    }
    // Each side of a feed sends when it likes, so what follows a message is no reply to it.
    if (known->feed_score)
        wait |= known->feed_score-- >= FEED_SCORE;
    // A server with one event loop answers nobody while a command runs. If its loop went round
    // for others, this one was parked. Two turns can pass while a request is only queued.
    if (segment->rules & OVERTAKEN) {
        u32 zero = 0;
        u64 *turn = map_lookup(&turns, &zero);
        if (turn && *turn == known->turn)
            *turn += 1;
        else if (turn)
            wait |= *turn - known->turn > 2 && nanos > MILLISECOND;
    }
    // A long poll that times out takes the same time again and again, which work never does.
    if (segment->rules & TIMERS && nanos > 400 * MILLISECOND) {
        u64 slack = 4 * MILLISECOND + nanos / 256;
        wait |= nanos + slack > known->last_wait && nanos < known->last_wait + slack;
        known->last_wait = nanos;
    }
    // MongoDB's drivers ask once for the news, which comes after their 10 s heartbeat.
    if (segment->rules & AWAITED_HELLO)
        wait |= nanos > 9990 * MILLISECOND && nanos < 10100 * MILLISECOND;
    return wait;
}

SECTION("cgroup_skb/ingress")
int pw_request(struct packet *packet) {
    struct segment segment;
    if (!parse(packet, 1, &segment) || !segment.has_payload)
        return PASS;
    u32 zero = 0;
    u64 client = segment.client, now = ktime_get_ns();
    struct connection *known = map_lookup(&connections, &client);
    if (known && known->began && known->window == segment.window) {
        // A heartbeat that expects no answer.
        if (segment.rules & FEEDS && now - known->last_in > 500 * MILLISECOND)
            out_of_turn(known);
        known->last_in = now;
        return PASS;
    }

    u64 *turn = segment.rules & OVERTAKEN ? map_lookup(&turns, &zero) : 0;
    struct connection request = {now, segment.window, turn ? *turn : 0, now, 0, 0, 0};
    if (known) {
        request.last_wait = known->last_wait;
        request.feed_score = known->feed_score;
        *known = request;
    } else if (map_update(&connections, &client, &request, 0)) {
        return PASS;
    }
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
    if (!known)
        return PASS;
    if (known->window != segment.window)
        known->window = segment.window, known->began = known->last_out = 0;
    // The next connection from this port is another.
    if (segment.closes)
        known->feed_score = known->last_wait = 0;
    u64 began = known->began;
    if (!began && !(segment.rules & FEEDS))
        return PASS;

    u64 now = ktime_get_ns(), last_out = known->last_out;
    // While requests are not seen, every reply would seem to be out of turn.
    known->last_out = segment.timing && segment.has_payload && !segment.is_full ? now : 0;
    if (!began) {
        if (segment.timing && segment.has_payload && last_out && now - last_out > MILLISECOND)
            out_of_turn(known);
        return PASS;
    }
    known->began = 0;
    // A goodbye that the server answers by closing was no request.
    if (!segment.has_payload) {
        __sync_fetch_and_add(&segment.totals->requests, -1);
        return PASS;
    }
    u64 nanos = now - began;
    if (is_wait(&segment, known, nanos)) {
        __sync_fetch_and_add(&segment.totals->requests, -1);
        __sync_fetch_and_add(&segment.totals->set_aside, 1);
        return PASS;
    }

    u32 zero = 0;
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
