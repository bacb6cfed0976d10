/* Writes one launch after another: its shader's constants and sections, and its parameters. Launches that
 * differ only in their parameters share a shader. After a failure, the calls do nothing that matters. */
#pragma once

#include "device/webgpu/compile.h"
#include "program/fusion.h"

#define NO_BUFFER UINT32_MAX

typedef struct Writer {
    Compiled *compiled;
    const Program *program;
    const DeviceConfig *config;
    uint64_t most_bytes;
    Error *error;
    bool failed, halves;
    uint32_t *region_of; /* [state] */
    uint32_t scratch_region;

    const Op *op;               /* at the heart of the instruction in hand */
    uint32_t instruction, rows; /* its number, and the most rows that it takes */
    Launch launch;
    Shader shader;
    Buffer text, fields;
} Writer;

/* Gives the new item's index. */
#define APPEND(w, list, ...)                                                                                 \
    (writer_has(w, mem_grow(&(list).items, &(list).capacity, (list).count + 1, sizeof *(list).items))        \
         ? ((list).items[(list).count] = (__VA_ARGS__), (uint32_t)(list).count++)                            \
         : 0)

/* Fails for want of memory unless `enough`. Returns whether all is well. */
bool writer_has(Writer *w, bool enough);
/* `what` completes "there is no WebGPU kernel for". */
void writer_refuse(Writer *w, const char *what);

/* Buffers of values. These note that the instruction in hand uses them, and give NO_BUFFER for no value. */
uint32_t scratch(Writer *w, uint64_t words);
uint32_t lasting(Writer *w, uint64_t words); /* from before the step until the next */
uint32_t output(Writer *w, ValueId value);
uint32_t input(Writer *w, ValueId value);
uint32_t given(Writer *w, const Op *op, uint32_t width);

/* `sections`, between spaces, are those that it needs besides "common" and the kernel's own. */
void launch_open(Writer *w, Kernel kernel, const char *sections, Reach reach, uint64_t columns);
void launch_close(Writer *w);

/* The shader's constants. */
void count_is(Writer *w, const char *name, uint32_t value);
void flag_is(Writer *w, const char *name, bool value);
void number_is(Writer *w, const char *name, float value);

/* The launch's parameters. Of the last two, the shader can tell whether it has them. */
void word_param(Writer *w, const char *name, uint32_t word);
void float_param(Writer *w, const char *name, float value);
void buffer_param(Writer *w, const char *name, uint32_t buffer);
void vector_param(Writer *w, const char *name, const float *items, size_t count);

/* The constants and parameters of the section "sums". */
void write_sums(Writer *w, const FusedOutput *out);

/* products.c */
void write_projection(Writer *w, const FusedInput *in, const FusedOutput *out);
void write_experts(Writer *w, const Fused *fused);
/* rowwise.c */
void open_elementwise(Writer *w, const char *sections, Reach reach, const uint32_t buffers[3],
                      const uint32_t widths[3]); /* x, y and out */
void write_rowwise(Writer *w, const Fused *fused);
/* mixers.c */
void write_attention(Writer *w);
void write_recurrence(Writer *w);
void write_relative(Writer *w);
