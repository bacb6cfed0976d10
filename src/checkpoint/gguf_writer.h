/* Writes GGUF version 3: first the settings and the list of tensors, then each tensor's data in that order.
 */
#pragma once

#include "checkpoint/checkpoint.h"

/* A zeroed GgufHeader is empty. Failed allocations surface in gguf_header_write. */
typedef struct GgufHeader {
    Buffer settings, tensors;
    uint64_t setting_count, tensor_count, data_bytes;
} GgufHeader;

bool gguf_has_setting(const GgufHeader *header, const char *key);
void gguf_put_bool(GgufHeader *header, const char *key, bool value);
void gguf_put_u32(GgufHeader *header, const char *key, uint32_t value);
void gguf_put_f32(GgufHeader *header, const char *key, float value);
void gguf_put_string(GgufHeader *header, const char *key, Str value);
void gguf_put_i32s(GgufHeader *header, const char *key, const int32_t *values, size_t count);
void gguf_put_u64s(GgufHeader *header, const char *key, const uint64_t *values, size_t count);
void gguf_put_f32s(GgufHeader *header, const char *key, const float *values, size_t count);
void gguf_put_strings(GgufHeader *header, const char *key, const Str *values, size_t count);
/* Copies a GGUF's setting number `index` byte for byte, which keeps its exact type. */
bool gguf_copy_setting(GgufHeader *header, const Checkpoint *from, size_t index, Error *error);

/* Trailing dimensions of 1 are left out. */
void gguf_put_tensor(GgufHeader *header, const char *name, Format format, const uint64_t dims[3]);

bool gguf_header_write(const GgufHeader *header, FileWriter *out, Error *error);
/* Follows each tensor's `bytes` of data. */
bool gguf_write_padding(FileWriter *out, uint64_t bytes, Error *error);
void gguf_header_free(GgufHeader *header);
