/* The kernel harness: small programs with random weights, run on a device and on the reference. */
#pragma once

#include "base/random.h"
#include "device/device.h"
#include "program/builder.h"

enum { TABLE_ROWS = 301, SEQUENCES = 3 };

/* Every device has the formats below this one. */
enum { BASIC_FORMATS = FORMAT_Q6_K + 1 };

/* One case's program, and the memory that stands in for its checkpoint. */
typedef struct Fixture {
    Builder builder;
    Program program;
    Random random;
    Arena weights;
    File **files;
    size_t file_count, file_capacity;
    uint32_t embedding_width; /* if set, some rows are given as embeddings rather than tokens */
    bool encodes;             /* sequences are never cut, and positions are below TABLE_ROWS */
    bool no_tokens;           /* every row is given as an embedding */
} Fixture;

/* Sets the floating-point fields of a block of random bits. */
void scale_block(Fixture *f, Format format, void *block, float rms);
/* Random bits in every field of every block, scaled so that the weights have about this RMS. */
Matrix random_matrix(Fixture *f, Format format, uint32_t inputs, uint32_t outputs, float rms);
/* Uniform in [low, high). */
float *random_vector(Fixture *f, size_t count, float low, float high);
void fixture_free(Fixture *f);

/* What the numerics allow, as a row's distance from the reference over its length. */
typedef struct Tolerance {
    double decode, prefill;
} Tolerance;

typedef struct Case {
    const char *name;
    void (*build)(Fixture *f, Format format, const uint32_t *sizes); /* taps what is to be compared */
    uint32_t sizes[6];
    Tolerance tolerance; /* for float weights; quantised ones add their own */
    /* A format changes only how a product unpacks, so only FORMATS_EVERY goes beyond the basic ones. */
    enum { FORMATS_NONE, FORMATS_FLOAT, FORMATS_SMALL_BLOCK, FORMATS_BASIC, FORMATS_EVERY } formats;
    uint32_t length; /* of the longest sequence, in place of the usual one */
} Case;

extern const Case cases[], sparse_cases[];
extern const size_t case_count, sparse_case_count;

/* The rows that a case is fed: sequence after sequence. */
typedef struct Script {
    uint32_t lengths[SEQUENCES], starts[SEQUENCES], rows;
    int32_t *tokens; /* -1: the row of `embeddings` with the same number */
    float *embeddings;
    uint32_t embedding_width;
    Position *positions;
    bool *selected;
} Script;

Script script_make(Fixture *f, const uint32_t lengths[SEQUENCES]);
DeviceConfig script_config(const Script *script);

/* How a script is cut into steps. */
typedef enum Schedule {
    SCHEDULE_PREFILL, /* long ragged chunks, some beside decode rows */
    SCHEDULE_SINGLE,  /* one decode row a step */
    SCHEDULE_RAGGED /* decode rows in any company, run in segments, some replayed, moving their state about */
} Schedule;

/* Every tapped value's rows, in the script's order. */
typedef struct Results {
    char **rows; /* [value] */
    double seconds;
    uint32_t pauses; /* how often a step was pending */
} Results;

/* With `frames`, the device's pool is that many equal frames, which are refilled whenever a step is pending.
 */
Results script_run(Fixture *f, const Script *script, Device *device, Schedule schedule, uint32_t frames);
uint64_t frame_bytes(const Program *program, const Device *device);
