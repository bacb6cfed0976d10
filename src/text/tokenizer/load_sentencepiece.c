/* A tokenizer from tokenizer.model, which is SentencePiece's ModelProto in the Protocol Buffers wire format.
 */
#include <stdio.h>

#include "text/tokenizer/fields.h"
#include "text/tokenizer/parts.h"

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, WIRE_FIXED32 = 5 };

/* Field numbers, by message. */
enum { MODEL_PIECE = 1, MODEL_TRAINER = 2, MODEL_NORMALIZER = 3 };
enum { PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3 };
enum { TRAINER_TYPE = 3, TRAINER_SPACE_AS_SUFFIX = 24 };
enum { NORMALIZER_NAME = 1, NORMALIZER_MAP = 2, NORMALIZER_ADDS_PREFIX = 3, NORMALIZER_SQUEEZES = 4 };

enum { TYPE_UNIGRAM = 1, TYPE_BPE = 2 };

typedef struct Field {
    uint64_t number, integer;
    Str bytes; /* of any field but a varint */
} Field;

static bool take_varint(Str *rest, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && rest->size > 0; shift += 7) {
        uint8_t byte = (uint8_t)*rest->data++;
        rest->size--;
        *value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

static bool take_field(Str *rest, Field *field, Error *error) {
    uint64_t tag, size = 0;
    bool ok = take_varint(rest, &tag);
    *field = (Field){tag >> 3};
    switch (tag & 7) {
    case WIRE_VARINT: ok = ok && take_varint(rest, &field->integer); break;
    case WIRE_BYTES: ok = ok && take_varint(rest, &size); break;
    case WIRE_FIXED64: size = 8; break;
    case WIRE_FIXED32: size = 4; break;
    default: ok = false;
    }
    if (!ok || size > rest->size) return fail(error, ERROR_BAD_MODEL, "it is not a SentencePiece model");
    field->bytes = (Str){rest->data, size};
    *rest = (Str){rest->data + size, rest->size - size};
    return true;
}

/* Stores each field below `count` at its number, over the default there. */
static bool read_message(Str message, Field *fields, size_t count, Error *error) {
    for (Field field; message.size > 0;) {
        if (!take_field(&message, &field, error)) return false;
        if (field.number < count) fields[field.number] = field;
    }
    return true;
}

static bool read_piece(Tokenizer *tokenizer, Str message, Error *error) {
    Field fields[PIECE_TYPE + 1] = {[PIECE_TYPE].integer = TOKEN_NORMAL};
    if (!read_message(message, fields, PIECE_TYPE + 1, error)) return false;
    float score = 0;
    if (fields[PIECE_SCORE].bytes.size == sizeof score)
        memcpy(&score, fields[PIECE_SCORE].bytes.data, sizeof score);
    int32_t id = (int32_t)tokenizer->vocabulary.count;
    int64_t kind = (int64_t)fields[PIECE_TYPE].integer;
    if (kind == TOKEN_UNKNOWN) tokenizer->info.unk = id;
    return vocabulary_add(&tokenizer->vocabulary, id, fields[PIECE_TEXT].bytes, kind, error) &&
           bpe_add_score(&tokenizer->bpe, score, error);
}

/* The pipeline that transformers gives such a model. */
static bool add_pipeline(Tokenizer *tokenizer, bool prefix, const Json *config, Error *error) {
    bool legacy = false;
    if (!field_bool(config, "add_prefix_space", &prefix, error) ||
        !field_bool(config, "legacy", &legacy, error))
        return false;
    tokenizer->info.strips_first_space = prefix;
    char text[160];
    snprintf(text, sizeof text,
             "{\"pre_tokenizer\":{\"type\":\"Metaspace\",\"replacement\":\"" SPACE_MARK
             "\",\"split\":false,\"prepend_scheme\":\"%s\"}}",
             !prefix ? "never" : (legacy ? "always" : "first"));
    Arena arena = {0};
    const Json *root = json_parse(&arena, str_from(text), error);
    bool ok = root && pipeline_read(&tokenizer->pipeline, root, error);
    arena_free(&arena);
    return ok;
}

bool load_sentencepiece(Tokenizer *tokenizer, Str model, const Json *config, Error *error) {
    Field trainer[TRAINER_SPACE_AS_SUFFIX + 1] = {[TRAINER_TYPE].integer = TYPE_UNIGRAM};
    Field normalizer[NORMALIZER_SQUEEZES + 1] = {
        [NORMALIZER_ADDS_PREFIX].integer = 1, [NORMALIZER_SQUEEZES].integer = 1};
    bool ok = true, has_normalizer = false;
    for (Field field; ok && model.size > 0;) {
        if (!take_field(&model, &field, error)) return false;
        if (field.number == MODEL_PIECE) ok = read_piece(tokenizer, field.bytes, error);
        if (field.number == MODEL_TRAINER)
            ok = read_message(field.bytes, trainer, TRAINER_SPACE_AS_SUFFIX + 1, error);
        if (field.number == MODEL_NORMALIZER) {
            ok = read_message(field.bytes, normalizer, NORMALIZER_SQUEEZES + 1, error);
            has_normalizer = true;
        }
    }
    if (!ok) return false;
    if (tokenizer->vocabulary.count == 0 || !has_normalizer)
        return fail(error, ERROR_BAD_MODEL, "it is incomplete");

    uint64_t type = trainer[TRAINER_TYPE].integer;
    if (type != TYPE_BPE)
        return component_refuse("tokenizer model",
                                type == TYPE_UNIGRAM ? STR("Unigram") : STR("word or char"), error);
    if (normalizer[NORMALIZER_MAP].bytes.size > 0)
        return component_refuse("normalizer", normalizer[NORMALIZER_NAME].bytes, error);
    if (normalizer[NORMALIZER_SQUEEZES].integer)
        return component_refuse("SentencePiece option", STR("remove_extra_whitespaces"), error);
    if (trainer[TRAINER_SPACE_AS_SUFFIX].integer)
        return component_refuse("SentencePiece option", STR("treat_whitespace_as_suffix"), error);

    tokenizer->bpe.options = (BpeOptions){tokenizer->info.unk, .fuse_unknown = true, .byte_fallback = true};
    return add_pipeline(tokenizer, normalizer[NORMALIZER_ADDS_PREFIX].integer, config, error);
}
