#include <inttypes.h>
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/gguf.h"
#include "checkpoint/readers.h"
#include "quant/half.h"

enum {
    WINDOW_BYTES = 1 << 15,
    MAX_ARRAY_DEPTH = 4,
    MAX_HEADER_MEMORY = 1 << 30, /* a 262K vocabulary takes 30 MB */
    MAX_PARTS = 99999
};

/* Reads a header front to back. Failure is sticky, and reads give zeros after it. */
typedef struct Reader {
    const File *file;
    Arena *arena;
    Error *error;
    bool failed;
    uint64_t at, window_start, window_end;
    char window[WINDOW_BYTES];
} Reader;

static void reject(Reader *r, const char *problem) {
    if (!r->failed)
        error_set(r->error, ERROR_BAD_MODEL, "%s is damaged before byte %" PRIu64 ": %s", r->file->name,
                  r->at, problem);
    r->failed = true;
}

/* Whether `count` items of at least `size` bytes can follow. */
static bool has_room(Reader *r, uint64_t count, uint64_t size) {
    if (!r->failed && size && count > (r->file->size - r->at) / size)
        r->failed = !fail_cut_short(r->file, "its header", r->error);
    return !r->failed;
}

static void take(Reader *r, void *out, size_t size) {
    char *to = out;
    for (has_room(r, size, 1); size && !r->failed;) {
        if (r->at == r->window_end) {
            r->window_start = r->at;
            r->window_end = MIN(r->at + WINDOW_BYTES, r->file->size);
            r->failed = !file_read(r->file, r->at, r->window, r->window_end - r->at, r->error);
            continue;
        }
        size_t part = MIN(size, r->window_end - r->at);
        memcpy(to, r->window + (r->at - r->window_start), part);
        to += part;
        r->at += part;
        size -= part;
    }
}

static uint64_t take_unsigned(Reader *r, size_t size) {
    uint64_t value = 0;
    take(r, &value, size);
    return value;
}

/* Memory for `count` items that take at least `file_bytes` each in the file. */
static void *reserve(Reader *r, uint64_t count, size_t file_bytes, size_t size) {
    if (!has_room(r, count, file_bytes)) return NULL;
    if (count > MAX_HEADER_MEMORY || r->arena->total + count * size > MAX_HEADER_MEMORY) {
        reject(r, "the header is implausibly large");
        return NULL;
    }
    void *items = arena_alloc(r->arena, count * size + (size == 1), 1); /* a string gets its NUL */
    if (!items) r->failed = !fail_memory(r->error);
    return items;
}

static Str take_string(Reader *r) {
    uint64_t size = take_unsigned(r, 8);
    char *text = reserve(r, size, 1, 1);
    if (!text) return STR("");
    take(r, text, size);
    return (Str){text, size};
}

static const uint8_t least_bytes[GGUF_TYPE_COUNT] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,     [GGUF_U16] = 2,    [GGUF_I16] = 2, [GGUF_U32] = 4,
    [GGUF_I32] = 4, [GGUF_F32] = 4,    [GGUF_BOOL] = 1,   [GGUF_U64] = 8, [GGUF_I64] = 8,
    [GGUF_F64] = 8, [GGUF_STRING] = 8, [GGUF_ARRAY] = 12,
};

static GgufType take_type(Reader *r) {
    uint64_t type = take_unsigned(r, 4);
    if (type < GGUF_TYPE_COUNT) return (GgufType)type;
    reject(r, "a setting has an unknown type");
    return GGUF_U8;
}

static Json take_value(Reader *r, GgufType type, int depth) {
    if (type == GGUF_STRING) {
        Str s = take_string(r);
        return (Json){.type = JSON_STRING, .count = s.size, .text = s.data};
    }
    if (type == GGUF_ARRAY) {
        if (depth == MAX_ARRAY_DEPTH) reject(r, "arrays are nested too deeply");
        GgufType item_type = take_type(r);
        uint64_t count = take_unsigned(r, 8);
        Json array = {.type = JSON_ARRAY, .items = reserve(r, count, least_bytes[item_type], sizeof(Json))};
        while (!r->failed && array.count < count)
            array.items[array.count++] = take_value(r, item_type, depth + 1);
        return array;
    }
    uint64_t bits = take_unsigned(r, least_bytes[type]);
    Json number = {.type = JSON_INT, .integer = (int64_t)bits};
    switch (type) {
    case GGUF_BOOL: return (Json){.type = JSON_BOOL, .boolean = bits != 0};
    case GGUF_F32: return (Json){.type = JSON_FLOAT, .real = float_from_bits(bits)};
    case GGUF_F64: number.type = JSON_FLOAT; break; /* the same bits, through the union */
    case GGUF_I8:
    case GGUF_I16:
    case GGUF_I32:
        number.integer -= (int64_t)(bits >> (8 * least_bytes[type] - 1) << 8 * least_bytes[type]);
        break;
    case GGUF_U64:
        if (bits > INT64_MAX) return (Json){.type = JSON_FLOAT, .real = (double)bits};
        break;
    default: break;
    }
    return number;
}

static Tensor take_tensor(Reader *r) {
    Tensor tensor = {.name = take_string(r), .file = r->file};
    uint64_t rank = take_unsigned(r, 4);
    if (rank > GGUF_MAX_RANK) reject(r, "a tensor has more than four dimensions");
    for (uint64_t i = 0; i < TENSOR_MAX_RANK; i++) {
        tensor.dims[i] = i < rank ? take_unsigned(r, 8) : 1;
        if (tensor.dims[i] == 0) reject(r, "a tensor has a dimension of zero");
    }
    uint32_t type = take_unsigned(r, 4);
    if (!format_from_gguf(type, &tensor.format) && !(tensor.unsupported = format_gguf_name(type))) {
        enum { NAME_BYTES = 32 };
        char *name = reserve(r, 1, 0, NAME_BYTES);
        if (name) snprintf(name, NAME_BYTES, "GGUF type %" PRIu32, type);
        tensor.unsupported = name;
    }
    tensor.offset = take_unsigned(r, 8);
    return tensor;
}

static bool check_signature(Reader *r) {
    char magic[4] = {0};
    if (r->file->size >= sizeof magic) take(r, magic, sizeof magic);
    if (!r->failed && memcmp(magic, "GGUF", 4) != 0) {
        error_set(r->error, ERROR_BAD_MODEL, "%s is not a GGUF file", r->file->name);
        if (memcmp(magic, "vers", 4) == 0)
            return fail_remedy(r->error, "It is a Git LFS pointer: run git lfs pull.");
        return fail_remedy(r->error, "Name a GGUF file, or the folder that holds config.json.");
    }
    uint64_t version = take_unsigned(r, 4);
    if (!r->failed && version != 2 && version != GGUF_VERSION)
        return fail(r->error, ERROR_UNSUPPORTED,
                    "%s has GGUF version %" PRIu64 ", and Weir reads little-endian 2 and 3", r->file->name,
                    version);
    return !r->failed;
}

/* The first Bonsai files hold PQ2_0's blocks under Q2_0's type. Only the room that a tensor has before the
 * next tells them apart, and one that is too small for Q2_0 settles it for the file. */
static void recognise_early_bonsai(Tensor *tensors, uint64_t count) {
    bool early = false;
    for (uint64_t i = 0; i + 1 < count; i++) {
        const Tensor *t = &tensors[i];
        uint64_t room = t[1].offset - t->offset, weights = 1;
        bool sound = !t->unsupported && t->format == FORMAT_Q2_0;
        for (int axis = 0; sound && axis < TENSOR_MAX_RANK; axis++)
            sound = size_mul(weights, t->dims[axis], &weights);
        early |=
            sound && room < format_bytes(FORMAT_Q2_0, weights) && room >= format_bytes(FORMAT_PQ2_0, weights);
    }
    for (uint64_t i = 0; early && i < count; i++)
        if (!tensors[i].unsupported && tensors[i].format == FORMAT_Q2_0) tensors[i].format = FORMAT_PQ2_0;
}

/* Adds the tensors of one file, and returns its settings. */
static const Json *read_part(Checkpoint *checkpoint, const char *path, Error *error) {
    Reader r = {
        .file = checkpoint_add_file(checkpoint, path, error), .arena = &checkpoint->arena, .error = error};
    if (!r.file || !check_signature(&r)) return NULL;
    uint64_t tensor_count = take_unsigned(&r, 8), setting_count = take_unsigned(&r, 8);

    JsonMember *members = reserve(&r, setting_count, 13, sizeof *members);
    uint64_t *offsets = reserve(&r, setting_count + 1, 0, sizeof *offsets);
    for (uint64_t i = 0; i <= setting_count && !r.failed; i++) {
        offsets[i] = r.at;
        if (i == setting_count) break;
        members[i].key = take_string(&r);
        members[i].value = take_value(&r, take_type(&r), 0);
    }
    Tensor *tensors = reserve(&r, tensor_count, 24, sizeof *tensors);
    for (uint64_t i = 0; i < tensor_count && !r.failed; i++) tensors[i] = take_tensor(&r);
    if (r.failed) return NULL;
    recognise_early_bonsai(tensors, tensor_count);
    if (!checkpoint->setting_offsets) checkpoint->setting_offsets = offsets;

    Json object = {.type = JSON_OBJECT, .count = setting_count, .members = members};
    const Json *settings = (const Json *)arena_copy(r.arena, &object, sizeof object);
    if (!settings) r.failed = !fail_memory(error);
    const Json *stated = json_get(settings, "general.alignment");
    int64_t alignment = stated ? json_int(stated, 0) : GGUF_ALIGNMENT;
    if (alignment < 1 || alignment > 1 << 30 || (alignment & (alignment - 1)))
        reject(&r, "general.alignment is not a power of two");
    for (uint64_t i = 0; i < tensor_count && !r.failed; i++) {
        Tensor *tensor = &tensors[i];
        if (tensor->offset % alignment ||
            !size_add(tensor->offset, round_up(r.at, alignment), &tensor->offset))
            reject(&r, "a tensor has a misaligned offset");
        else
            r.failed = !checkpoint_add_tensor(checkpoint, tensor, error);
    }
    return r.failed ? NULL : settings;
}

static bool read_later_part(Checkpoint *checkpoint, const char *path, int part, int parts, Error *error) {
    const Json *settings = read_part(checkpoint, path, error);
    if (!settings && error->code == ERROR_NOT_FOUND) {
        error_set(error, ERROR_NOT_FOUND, "part %d of %d is missing: %s", part + 1, parts, path);
        return fail_remedy(error, "Put all the parts in one folder, under their original names.");
    }
    if (!settings) return false;
    if (json_int(json_get(settings, "split.no"), -1) != part ||
        json_int(json_get(settings, "split.count"), -1) != parts)
        return fail(error, ERROR_BAD_MODEL, "%s is not part %d of %d", path, part + 1, parts);
    return true;
}

/* Parts are called STEM-00001-of-00003.gguf and so on, and only the first holds the model's settings. */
static bool read_later_parts(Checkpoint *checkpoint, int parts, Error *error) {
    Str path = str_from(checkpoint->path);
    char suffix[40];
    snprintf(suffix, sizeof suffix, "-00001-of-%05d.gguf", parts);
    if (json_int(json_get(checkpoint->settings, "split.no"), 0) != 0 || !str_ends(path, str_from(suffix))) {
        error_set(error, ERROR_BAD_MODEL, "%s is one of %d parts, but not the first under its original name",
                  path.data, parts);
        return fail_remedy(error, "Name the file that ends in %s.", suffix);
    }
    for (int part = 1; part < parts; part++) {
        Buffer name = {0};
        buffer_add(&name, str_slice(path, 0, path.size - strlen(suffix)));
        buffer_printf(&name, "-%05d-of-%05d.gguf", part + 1, parts);
        bool ok =
            name.failed ? fail_memory(error) : read_later_part(checkpoint, name.data, part, parts, error);
        buffer_free(&name);
        if (!ok) return false;
    }
    int64_t found = (int64_t)checkpoint->tensor_count;
    int64_t promised = json_int(json_get(checkpoint->settings, "split.tensors.count"), found);
    return found == promised ||
           fail(error, ERROR_BAD_MODEL,
                "the parts of %s do not match: they hold %" PRId64 " tensors, not %" PRId64, path.data, found,
                promised);
}

bool gguf_read(Checkpoint *checkpoint, Error *error) {
    checkpoint->settings = read_part(checkpoint, checkpoint->path, error);
    if (!checkpoint->settings) return false;
    int64_t parts = json_int(json_get(checkpoint->settings, "split.count"), 1);
    if (parts > MAX_PARTS)
        return fail(error, ERROR_BAD_MODEL, "%s: split.count is out of range", checkpoint->path);
    return parts <= 1 || read_later_parts(checkpoint, (int)parts, error);
}
