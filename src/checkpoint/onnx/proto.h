/* Protocol Buffers, read in place. Large fields are skipped without being read. */
#pragma once

#include "base/file.h"

typedef struct Span {
    uint64_t at, end;
} Span;

typedef struct Field {
    uint64_t number;
    uint64_t value; /* of a varint, or else 0 */
    Span span;      /* its bytes, without any length */
} Field;

/* Failure is sticky, and ends every loop over fields. */
typedef struct Proto {
    const File *file;
    Error *error;
    bool failed;
    Span held; /* the part of the file that is in `window` */
    uint8_t window[1 << 14];
} Proto;

/* Each takes from the front of `rest`. */
bool proto_next(Proto *proto, Span *rest, Field *field);
uint64_t proto_varint(Proto *proto, Span *rest);

/* A copy, with a NUL after it. It is empty after a failure. */
Str proto_text(Proto *proto, Span span, Arena *arena);
void proto_damaged(Proto *proto);
/* Passes on what was allocated, and fails if it is NULL. */
void *proto_allocated(Proto *proto, void *block);
