/* The WebGPU device's state, for its own files. */
#pragma once

#include "device/webgpu/compile.h"
#include "device/webgpu/shim.h"

/* The GPU starts on these while the host lists the next. */
enum { QUEUED_DISPATCHES = 96 };

/* A buffer of weights or state, and the bindings of the launches that use it. */
typedef struct Bound {
    ShimBuffer *buffer;
    ShimGroup *group;
} Bound;

/* How many the step in hand has of each. */
typedef struct Counts {
    uint32_t rows[2][2]; /* [selected]: those that take the decode kernels, and all */
    uint32_t tiles, prefill_tiles, parts, logged_rows;
} Counts;

/* The routed experts' pool is cut into shards, each a buffer. A record lies whole in the shard where it
 * starts. */
typedef struct Pool {
    Bound *shards;
    uint32_t shard_count;
    uint64_t bytes, shard_span, overlap; /* a shard has so much after its span */
    uint64_t *offsets;                   /* [slot] */
    bool *settled;                       /* [bank]: the GPU's table has all its experts, as they now lie */
    bool *in_shard;                      /* [bank][shard]: whether that table names it */
    uint32_t *wanted, *missing;          /* [expert] */
    uint32_t *words;                     /* room for a bank's picks or table */
    Watch watch;
    bool pending;
} Pool;

typedef struct WebGpu {
    Device device;
    const Program *program;
    DeviceConfig config;
    Adapter adapter;
    Compiled compiled;
    ShimBuffer *shared[BINDINGS]; /* those for weights and state stand in where a launch has none */
    ShimGroup *plain;
    ShimBuffer *unit; /* a page or slot on its way */
    Bound *regions;
    ShimPipeline **pipelines; /* [shader], made when first wanted */
    Pool pool;
    uint8_t *lanes; /* for each loading thread, rows as the file has them and then packed */
    uint64_t lane_bytes;
    uint32_t *batch;
    float *given;
    Copy *copies;

    const Step *step;
    Counts counts;
    uint32_t next, end; /* launches */
    Dispatch queue[QUEUED_DISPATCHES];
    uint32_t queued;
    bool broken; /* a shader could not be made */
    Arena arena;
} WebGpu;

/* queue.c */

/* Makes a buffer, with a group that has it at `binding`. */
Bound bind_buffer(const WebGpu *g, Binding binding, uint64_t bytes);
void unbind(Bound bound);
/* Queues a launch's dispatches for the step in hand, if it has any. */
void queue_launch(WebGpu *g, uint32_t number, ShimGroup *group, uint32_t turn);
/* Before anything else is asked of the shim. */
void queue_flush(WebGpu *g);

/* batch.c */

size_t batch_most_words(const DeviceConfig *config);
size_t given_floats(const Compiled *compiled);
/* Sends the step in hand, and the rows that the host makes for it. */
bool batch_send(WebGpu *g, Error *error);

/* loading.c */

uint64_t lane_bytes(const Program *program);
uint32_t lane_count(const DeviceConfig *config);
bool load_weights(WebGpu *g, Error *error);
/* These are the DeviceApi's. */
bool pool_place(Device *device, const ExpertSlot *slots, size_t count, Error *error);
bool pool_pack(Device *device, const PackJob *job, Error *error);

/* pool.c */

bool pool_open(WebGpu *g);
void pool_close(Pool *pool);
bool pool_reserve(Device *device, uint64_t bytes, Error *error);
void pool_map(Device *device, const ExpertSlot *slots, size_t count);
void pool_routing(Device *device, uint32_t bank, Routing *routing);
/* Runs the launches from `next` on that are in the pool, for the experts that have a slot. Once all have had
 * one, it moves past them. */
RunStatus pool_launch(WebGpu *g, MissingExperts *missing, Error *error);
