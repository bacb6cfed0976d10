#include "checkpoint/onnx/proto.h"

#include "base/size.h"

enum { WIRE_VARINT = 0, WIRE_64 = 1, WIRE_BYTES = 2, WIRE_32 = 5, LONGEST_TEXT = 4096 };

void proto_damaged(Proto *proto) {
    if (proto->failed) return;
    proto->failed = true;
    error_set(proto->error, ERROR_BAD_MODEL, "%s is cut short, damaged or not an ONNX file",
              proto->file->name);
    error_set_remedy(proto->error, "Download or copy the file again.");
}

void *proto_allocated(Proto *proto, void *block) {
    if (!block && !proto->failed) proto->failed = !fail_memory(proto->error);
    return block;
}

static uint8_t take_byte(Proto *proto, Span *rest) {
    if (rest->at >= rest->end) proto_damaged(proto);
    if (proto->failed) return 0;
    if (rest->at < proto->held.at || rest->at >= proto->held.end) {
        proto->held = (Span){rest->at, MIN(rest->at + sizeof proto->window, proto->file->size)};
        proto->failed =
            !file_read(proto->file, rest->at, proto->window, proto->held.end - rest->at, proto->error);
    }
    return proto->failed ? 0 : proto->window[rest->at++ - proto->held.at];
}

uint64_t proto_varint(Proto *proto, Span *rest) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = take_byte(proto, rest);
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return value;
    }
    proto_damaged(proto);
    return 0;
}

bool proto_next(Proto *proto, Span *rest, Field *field) {
    if (proto->failed || rest->at == rest->end) return false;
    uint64_t tag = proto_varint(proto, rest), wire = tag & 7;
    uint64_t size = wire == WIRE_BYTES ? proto_varint(proto, rest)
                    : wire == WIRE_64  ? 8
                    : wire == WIRE_32  ? 4
                                       : 0;
    *field = (Field){.number = tag >> 3, .span.at = rest->at};
    if (wire == WIRE_VARINT)
        field->value = proto_varint(proto, rest);
    else if ((!size && wire != WIRE_BYTES) || size > rest->end - rest->at)
        proto_damaged(proto);
    else
        rest->at += size;
    field->span.end = rest->at;
    return !proto->failed;
}

Str proto_text(Proto *proto, Span span, Arena *arena) {
    uint64_t size = span.end - span.at;
    if (size > LONGEST_TEXT) proto_damaged(proto);
    char *text = proto->failed ? NULL : proto_allocated(proto, arena_alloc(arena, size + 1, 1));
    for (size_t i = 0; text && i < size; i++) text[i] = (char)take_byte(proto, &span);
    return proto->failed ? STR("") : (Str){text, size};
}
