/* A Hugging Face folder: config.json, and model.safetensors or the shards that an index names. */
#include "base/size.h"
#include "checkpoint/readers.h"

enum { MAX_HEADER_BYTES = 100 << 20 };

static const struct {
    const char *dtype;
    Format format;
} dtypes[] = {{"F32", FORMAT_F32}, {"F16", FORMAT_F16}, {"BF16", FORMAT_BF16}};

static bool add_tensor(Checkpoint *checkpoint, const File *file, uint64_t data_start, const JsonMember *entry,
                       Error *error) {
    const Json *shape = json_get(&entry->value, "shape"), *span = json_get(&entry->value, "data_offsets");
    Str dtype = json_str(json_get(&entry->value, "dtype"));
    int64_t begin = json_int(json_at(span, 0), -1), end = json_int(json_at(span, 1), -1);
    size_t rank = json_length(shape);
    bool sound =
        dtype.data && json_is(shape, JSON_ARRAY) && rank <= TENSOR_MAX_RANK && begin >= 0 && end >= begin;

    Tensor tensor = {
        .name = entry->key, .unsupported = dtype.data, .file = file, .offset = data_start + begin};
    for (size_t i = 0; i < TENSOR_MAX_RANK; i++) {
        int64_t size = i < rank ? json_int(json_at(shape, rank - 1 - i), -1) : 1;
        sound = sound && size >= 0;
        tensor.dims[i] = (uint64_t)size;
    }
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (!str_is(dtype, dtypes[i].dtype)) continue;
        tensor.format = dtypes[i].format;
        tensor.unsupported = NULL;
    }
    if (!sound)
        return fail(error, ERROR_BAD_MODEL, "%s: the entry for %.*s is damaged", file->name,
                    STR_ARG(entry->key));
    if (tensor.unsupported) tensor.bytes = (uint64_t)(end - begin);
    if (!checkpoint_add_tensor(checkpoint, &tensor, error)) return false;
    return tensor.bytes == (uint64_t)(end - begin) ||
           fail(error, ERROR_BAD_MODEL, "%s: the shape of %.*s does not match its size", file->name,
                STR_ARG(entry->key));
}

static const Json *read_header(Checkpoint *checkpoint, const File *file, uint64_t *data_start, Error *error) {
    uint64_t size = 0;
    if (file->size >= sizeof size && !file_read(file, 0, &size, sizeof size, error)) return NULL;
    *data_start = sizeof size + size;
    if (size > MAX_HEADER_BYTES) {
        error_set(error, ERROR_BAD_MODEL, "%s is not a safetensors file", file->name);
        if (memcmp(&size, "version ", 8) == 0)
            error_set_remedy(error, "It is a Git LFS pointer: run git lfs pull.");
        return NULL;
    }
    if (*data_start > file->size) {
        fail_cut_short(file, "its header", error);
        return NULL;
    }
    char *text = mem_alloc(size, 1);
    const Json *header = NULL;
    if (text ? file_read(file, sizeof size, text, size, error) : fail_memory(error)) {
        header = json_parse(&checkpoint->arena, (Str){text, size}, error);
        if (header ? header->type != JSON_OBJECT : error->code == ERROR_INVALID_ARGUMENT) {
            error_set(error, ERROR_BAD_MODEL, "the header of %s is damaged: %s", file->name,
                      header ? "it is not an object" : error->message);
            header = NULL;
        }
    }
    mem_free(text);
    return header;
}

static bool read_shard(Checkpoint *checkpoint, Str name, Error *error) {
    Buffer path = {0};
    buffer_printf(&path, "%s/%s", checkpoint->path, name.data);
    const File *file = NULL;
    if (path.failed)
        (void)fail_memory(error);
    else
        file = checkpoint_add_file(checkpoint, path.data, error);
    buffer_free(&path);

    uint64_t data_start = 0;
    const Json *header = file ? read_header(checkpoint, file, &data_start, error) : NULL;
    if (!header) return false;
    for (size_t i = 0; i < header->count; i++) {
        const JsonMember *entry = &header->members[i];
        if (!str_is(entry->key, "__metadata__") && !add_tensor(checkpoint, file, data_start, entry, error))
            return false;
    }
    return true;
}

static bool shard_is_open(const Checkpoint *checkpoint, Str name) {
    size_t folder = strlen(checkpoint->path) + 1;
    for (size_t i = checkpoint->file_count; i-- > 0;)
        if (str_is(name, checkpoint->files[i]->name + folder)) return true;
    return false;
}

static bool read_indexed_shards(Checkpoint *checkpoint, const Json *map, Error *error) {
    if (!json_is(map, JSON_OBJECT))
        return fail(error, ERROR_BAD_MODEL, "the index in %s has no weight_map", checkpoint->path);
    for (size_t i = 0; i < map->count; i++) {
        Str name = json_str(&map->members[i].value);
        if (!name.size || strlen(name.data) != name.size || name.data[0] == '/' || strstr(name.data, "../"))
            return fail(error, ERROR_BAD_MODEL, "the index in %s puts %.*s outside the folder",
                        checkpoint->path, STR_ARG(map->members[i].key));
        if (!shard_is_open(checkpoint, name) && !read_shard(checkpoint, name, error)) return false;
    }
    return true;
}

bool safetensors_read(Checkpoint *checkpoint, Error *error) {
    /* As in transformers, a whole file wins over an index that was left beside it. */
    if (read_shard(checkpoint, STR("model.safetensors"), error)) return true;
    if (error->code != ERROR_NOT_FOUND) return false;

    Arena scratch = {0};
    const Json *index;
    bool ok = checkpoint_side_json(checkpoint, "model.safetensors.index.json", &scratch, &index, error);
    /* With neither, the folder still serves as a tokenizer. */
    if (ok && index) ok = read_indexed_shards(checkpoint, json_get(index, "weight_map"), error);
    arena_free(&scratch);
    return ok;
}
