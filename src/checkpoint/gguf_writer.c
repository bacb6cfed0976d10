#include "checkpoint/gguf_writer.h"

#include "base/size.h"
#include "checkpoint/gguf.h"

static void put_32(Buffer *out, uint32_t value) {
    buffer_append(out, &value, sizeof value);
}

static void put_64(Buffer *out, uint64_t value) {
    buffer_append(out, &value, sizeof value);
}

static void put_string(Buffer *out, Str s) {
    put_64(out, s.size);
    buffer_add(out, s);
}

static Buffer *start_setting(GgufHeader *header, const char *key, GgufType type) {
    header->setting_count++;
    put_string(&header->settings, str_from(key));
    put_32(&header->settings, type);
    return &header->settings;
}

static Buffer *start_array(GgufHeader *header, const char *key, GgufType type, size_t count) {
    Buffer *out = start_setting(header, key, GGUF_ARRAY);
    put_32(out, type);
    put_64(out, count);
    return out;
}

bool gguf_has_setting(const GgufHeader *header, const char *key) {
    Str all = buffer_str(&header->settings), name = str_from(key);
    uint64_t size = name.size; /* which is stored before it */
    for (size_t at = sizeof size; at < all.size && (at = str_find(all, name, at)) != STR_NOT_FOUND; at++)
        if (memcmp(all.data + at - sizeof size, &size, sizeof size) == 0) return true;
    return false;
}

void gguf_put_bool(GgufHeader *header, const char *key, bool value) {
    buffer_add_byte(start_setting(header, key, GGUF_BOOL), value ? 1 : 0);
}

void gguf_put_u32(GgufHeader *header, const char *key, uint32_t value) {
    put_32(start_setting(header, key, GGUF_U32), value);
}

void gguf_put_f32(GgufHeader *header, const char *key, float value) {
    buffer_append(start_setting(header, key, GGUF_F32), &value, sizeof value);
}

void gguf_put_string(GgufHeader *header, const char *key, Str value) {
    put_string(start_setting(header, key, GGUF_STRING), value);
}

void gguf_put_i32s(GgufHeader *header, const char *key, const int32_t *values, size_t count) {
    buffer_append(start_array(header, key, GGUF_I32, count), values, count * sizeof *values);
}

void gguf_put_u64s(GgufHeader *header, const char *key, const uint64_t *values, size_t count) {
    buffer_append(start_array(header, key, GGUF_U64, count), values, count * sizeof *values);
}

void gguf_put_f32s(GgufHeader *header, const char *key, const float *values, size_t count) {
    buffer_append(start_array(header, key, GGUF_F32, count), values, count * sizeof *values);
}

void gguf_put_strings(GgufHeader *header, const char *key, const Str *values, size_t count) {
    Buffer *out = start_array(header, key, GGUF_STRING, count);
    for (size_t i = 0; i < count; i++) put_string(out, values[i]);
}

bool gguf_copy_setting(GgufHeader *header, const Checkpoint *from, size_t index, Error *error) {
    uint64_t start = from->setting_offsets[index], size = from->setting_offsets[index + 1] - start;
    char *room = buffer_extend(&header->settings, size);
    header->setting_count++;
    return room ? file_read(from->files[0], start, room, size, error) : fail_memory(error);
}

void gguf_put_tensor(GgufHeader *header, const char *name, Format format, const uint64_t dims[3]) {
    uint32_t rank = dims[2] > 1 ? 3 : dims[1] > 1 ? 2 : 1;
    Buffer *out = &header->tensors;
    put_string(out, str_from(name));
    put_32(out, rank);
    buffer_append(out, dims, rank * sizeof *dims);
    put_32(out, format_traits(format)->gguf_type);
    put_64(out, header->data_bytes);
    header->tensor_count++;
    header->data_bytes += round_up(format_bytes(format, dims[0]) * dims[1] * dims[2], GGUF_ALIGNMENT);
}

bool gguf_write_padding(FileWriter *out, uint64_t bytes, Error *error) {
    static const char zeros[GGUF_ALIGNMENT];
    return file_writer_write(out, zeros, round_up(bytes, GGUF_ALIGNMENT) - bytes, error);
}

bool gguf_header_write(const GgufHeader *header, FileWriter *out, Error *error) {
    if (header->settings.failed || header->tensors.failed) return fail_memory(error);
    struct {
        char magic[4];
        uint32_t version;
        uint64_t tensor_count, setting_count;
    } start = {{'G', 'G', 'U', 'F'}, GGUF_VERSION, header->tensor_count, header->setting_count};
    return file_writer_write(out, &start, sizeof start, error) &&
           file_writer_write(out, header->settings.data, header->settings.size, error) &&
           file_writer_write(out, header->tensors.data, header->tensors.size, error) &&
           gguf_write_padding(out, sizeof start + header->settings.size + header->tensors.size, error);
}

void gguf_header_free(GgufHeader *header) {
    buffer_free(&header->settings);
    buffer_free(&header->tensors);
    *header = (GgufHeader){0};
}
