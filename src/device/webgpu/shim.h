/* All that the device asks of WebGPU. shim_native.c does it through webgpu.h, and a page in JavaScript. A
 * process has one adapter. Work happens in the order that it is given, and its failures show at the next
 * wait. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct Adapter {
    uint64_t most_buffer_bytes, free_bytes;
    uint32_t worthwhile; /* it is likely to be faster than the CPU */
    uint32_t has_halves; /* the feature shader-f16; a page writes it as the word after the last */
    char name[100];
} Adapter;

typedef struct ShimBuffer ShimBuffer;
typedef struct ShimPipeline ShimPipeline;
typedef struct ShimGroup ShimGroup;

/* As common.wgsl has them. The first two are uniforms, of which a dispatch sees one record. */
typedef enum Binding {
    BIND_PARAMS,
    BIND_TURNS,
    BIND_BATCH,
    BIND_VECTORS,
    BIND_SLOTS,
    BIND_WEIGHTS,
    BIND_VALUES,
    BIND_STATE,
    BINDINGS
} Binding;

enum { RECORD_BYTES = 256, MOST_UNSENT_BYTES = 64 << 20 /* that writes hold in RAM */ };

typedef struct Dispatch {
    ShimPipeline *pipeline;
    ShimGroup *group;
    uint32_t params, turn; /* records */
    uint32_t grid[3];
} Dispatch;

/* Between two buffers. Offsets and sizes here are multiples of 4, and a buffer is under 4 GiB. */
typedef struct Copy {
    ShimBuffer *to, *from;
    uint32_t to_offset, from_offset, bytes;
} Copy;

/* Any number of times. */
bool shim_start(Adapter *adapter, Error *error);

/* These three give NULL, or something that the next wait finds fault with. A buffer starts as zeros. */
ShimBuffer *shim_buffer(uint32_t bytes);
ShimPipeline *shim_pipeline(const char *source);
ShimGroup *shim_group(ShimBuffer *const buffers[BINDINGS]);
/* Any may be NULL. */
void shim_release(ShimBuffer *buffer, ShimPipeline *pipeline, ShimGroup *group);

/* Where files cross threads, any thread may call this. */
void shim_write(ShimBuffer *buffer, uint32_t offset, const void *bytes, uint32_t size);
void shim_copy(const Copy *copies, uint32_t count);
void shim_run(const Dispatch *dispatches, uint32_t count);
/* Waits for all that has been given, and then reads, if `size` is not 0. */
bool shim_wait(ShimBuffer *buffer, uint32_t offset, void *out, uint32_t size, Error *error);
