#include "base/str.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/memory.h"
#include "base/size.h"

int str_compare(Str a, Str b) {
    size_t shared = MIN(a.size, b.size);
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

size_t str_find(Str s, Str needle, size_t from) {
    if (from > s.size || needle.size > s.size - from) return STR_NOT_FOUND;
    if (needle.size == 0) return from;
    const char *found = memmem(s.data + from, s.size - from, needle.data, needle.size);
    return found ? (size_t)(found - s.data) : STR_NOT_FOUND;
}

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

Str str_trim(Str s) {
    size_t begin = 0, end = s.size;
    while (begin < end && is_space(s.data[begin])) begin++;
    while (end > begin && is_space(s.data[end - 1])) end--;
    return str_slice(s, begin, end);
}

/* FNV-1a, with a last mix so that the low bits depend on every byte. */
uint64_t str_hash(Str s) {
    uint64_t hash = 0xCBF29CE484222325u;
    for (size_t i = 0; i < s.size; i++) hash = (hash ^ (uint8_t)s.data[i]) * 0x100000001B3u;
    return hash ^ (hash >> 32);
}

char *buffer_extend(Buffer *buffer, size_t size) {
    if (buffer->failed || size >= SIZE_MAX - buffer->size ||
        !mem_grow(&buffer->data, &buffer->capacity, buffer->size + size + 1, 1)) {
        buffer->failed = true;
        return NULL;
    }
    buffer->size += size;
    buffer->data[buffer->size] = 0;
    return buffer->data + buffer->size - size;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size) {
    char *room = buffer_extend(buffer, size);
    if (room && size) memcpy(room, bytes, size);
}

void buffer_add(Buffer *buffer, Str s) {
    buffer_append(buffer, s.data, s.size);
}

void buffer_add_byte(Buffer *buffer, char byte) {
    buffer_append(buffer, &byte, 1);
}

void buffer_printf(Buffer *buffer, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int size = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (size < 0) buffer->failed = true;
    char *room = buffer_extend(buffer, (size_t)size);
    if (!room) return;
    va_start(args, format);
    vsnprintf(room, (size_t)size + 1, format, args);
    va_end(args);
}

void buffer_truncate(Buffer *buffer, size_t size) {
    if (size >= buffer->size) return;
    buffer->size = size;
    buffer->data[size] = 0;
}

void buffer_free(Buffer *buffer) {
    mem_free(buffer->data);
    *buffer = (Buffer){0};
}
