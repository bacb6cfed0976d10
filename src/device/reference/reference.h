/* The open reference device, as the files of this folder see it. */
#pragma once

#include "device/device.h"
#include "program/layout.h"

typedef struct Region {
    char *bytes;
    uint64_t size;
} Region;

typedef struct Reference {
    Device device;
    const Program *program;
    DeviceConfig config;
    Arena arena;

    void **weights;    /* [op]: a projection's matrix */
    Lifetime *buffers; /* [value]: where it lies in `values` */
    Region values, pool;
    Region *states;
    float *(*logs)[OP_MAX_INPUTS]; /* [op]: a recurrent one's inputs, DECODE_TILE rows of each */
    float *spare_state;
    uint64_t **slot_table; /* [bank][expert] */

    float *decoded; /* [thread][widest]: one weight row */
    uint32_t widest;
    double *scores;        /* one for each key that a query may see */
    const float **seen;    /* the same for listed entries */
    Pick *ranked;          /* one for each entry that an indexer may score */
    float *gate, *up;      /* [widest] */
    Region expert_outputs; /* [row][pick][width], kept while the op is pending */
    bool *pick_done;       /* [row][pick] */
    uint32_t *missing;     /* [most experts in a bank] */

    Pick *earlier_picks;
    float *earlier_logits;

    const Step *step;
    uint32_t next_op;
    bool resuming;
    bool watched, announced;
} Reference;

static inline bool region_map(Region *region, uint64_t size) {
    *region = (Region){mem_map(size, false), size};
    return region->bytes != NULL;
}

static inline void *row_of(const Reference *r, ValueId value, uint32_t row) {
    return r->values.bytes + r->buffers[value].offset + row * value_row_bytes(r->program, value);
}

/* sequences.c: the ops that look along a sequence. */
bool allocate_logs(Reference *r);
void run_sequences(Reference *r, const Op *op);

/* listed.c */
void run_listed(Reference *r, const Op *op);

/* follow.c: the DeviceApi's calls of these names, and their room. */
bool allocate_earlier(Reference *r);
bool reference_follow(Device *device, const Step *next, const Draw *draws, int32_t *tokens, Error *error);
void reference_read_earlier(Device *device, ValueId value, uint32_t row, void *out);

/* pool.c: the DeviceApi's calls of these names. */
uint64_t reference_packed_bytes(const Matrix *matrix);
uint64_t reference_expert_bytes(const Device *device, uint32_t index);
bool reference_reserve_experts(Device *device, uint64_t bytes, Error *error);
bool reference_place_experts(Device *device, const ExpertSlot *slots, size_t count, Error *error);
bool reference_pack(Device *device, const PackJob *job, Error *error);
void reference_map_experts(Device *device, const ExpertSlot *slots, size_t count);
void reference_map_layer(Device *device, uint32_t layer, uint64_t offset);
void reference_watch(Device *device, Watch level);
void reference_routing(Device *device, uint32_t bank, Routing *out);
