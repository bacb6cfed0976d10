#include "checkpoint/checkpoint.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "checkpoint/onnx/files.h"
#include "checkpoint/readers.h"

enum { SIDE_FILE_LIMIT = 256 << 20 };

bool fail_cut_short(const File *file, const char *what, Error *error) {
    error_set(error, ERROR_BAD_MODEL,
              "%s is cut short or damaged: it ends at byte %" PRIu64 ", before %s does", file->name,
              file->size, what);
    return fail_remedy(error, "Download or copy the file again.");
}

static File *open_file(const Checkpoint *checkpoint, const char *path, Error *error) {
    FileSource *source = checkpoint->source;
    return source ? source->open(source, path, error) : file_open(path, error);
}

const File *checkpoint_add_file(Checkpoint *checkpoint, const char *path, Error *error) {
    if (!mem_grow(&checkpoint->files, &checkpoint->file_capacity, checkpoint->file_count + 1,
                  sizeof(File *))) {
        (void)fail_memory(error);
        return NULL;
    }
    File *file = open_file(checkpoint, path, error);
    if (file) checkpoint->files[checkpoint->file_count++] = file;
    return file;
}

static bool measure_tensor(Tensor *tensor, Error *error) {
    const FormatTraits *traits = format_traits(tensor->format);
    const File *file = tensor->file;
    if (tensor->dims[0] % traits->block_weights)
        return fail(error, ERROR_BAD_MODEL, "%s: the rows of %.*s are not whole %s blocks", file->name,
                    STR_ARG(tensor->name), traits->name);
    bool fits = size_mul(tensor->dims[0] / traits->block_weights, traits->block_bytes, &tensor->bytes);
    for (int i = 1; i < TENSOR_MAX_RANK; i++)
        fits = fits && size_mul(tensor->bytes, tensor->dims[i], &tensor->bytes);
    if (!fits) tensor->bytes = UINT64_MAX;
    return true;
}

static bool check_inside(const Tensor *tensor, Error *error) {
    const File *file = tensor->file;
    if (!tensor->bytes || (tensor->offset <= file->size && tensor->bytes <= file->size - tensor->offset))
        return true;
    char what[256];
    snprintf(what, sizeof what, "tensor %.*s", STR_ARG(tensor->name));
    return fail_cut_short(file, what, error);
}

bool checkpoint_add_tensor(Checkpoint *checkpoint, Tensor *tensor, Error *error) {
    if ((!tensor->unsupported && !measure_tensor(tensor, error)) || !check_inside(tensor, error))
        return false;
    if (!mem_grow(&checkpoint->tensors, &checkpoint->tensor_capacity, checkpoint->tensor_count + 1,
                  sizeof *tensor))
        return fail_memory(error);
    checkpoint->tensors[checkpoint->tensor_count++] = *tensor;
    return true;
}

static int by_name(const void *a, const void *b) {
    return str_compare(((const Tensor *)a)->name, ((const Tensor *)b)->name);
}

static int by_place(const void *left, const void *right) {
    const Tensor *a = left, *b = right;
    if (a->file != b->file) return (uintptr_t)a->file < (uintptr_t)b->file ? -1 : 1;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Refuses tensors that share bytes or a name, and leaves the list sorted by name. */
static bool index_tensors(Checkpoint *checkpoint, Error *error) {
    Tensor *t = checkpoint->tensors;
    size_t count = checkpoint->tensor_count;
    if (count == 0) return true;
    qsort(t, count, sizeof *t, by_place);
    for (size_t i = 1; i < count; i++)
        if (t[i].file == t[i - 1].file && t[i].offset - t[i - 1].offset < t[i - 1].bytes)
            return fail(error, ERROR_BAD_MODEL, "%s: tensors %.*s and %.*s overlap", t[i].file->name,
                        STR_ARG(t[i - 1].name), STR_ARG(t[i].name));
    qsort(t, count, sizeof *t, by_name);
    for (size_t i = 1; i < count; i++)
        if (str_equal(t[i].name, t[i - 1].name))
            return fail(error, ERROR_BAD_MODEL, "%s holds two tensors called %.*s", checkpoint->path,
                        STR_ARG(t[i].name));
    return true;
}

/* `path` is an ONNX file. Its settings are beside it, or above it if it is in a folder called onnx. */
static const char *folder_of_export(Arena *arena, const char *path) {
    const char *slash = strrchr(path, '/');
    Str own = slash ? (Str){path, (size_t)(slash - path)} : STR(".");
    if (str_is(own, "onnx")) own = STR(".");
    return arena_copy(arena, own.data, own.size - (str_ends(own, STR("/onnx")) ? strlen("/onnx") : 0));
}

/* Reads the best export that the folder has, if any. */
static bool read_export(Checkpoint *checkpoint, Error *error) {
    Buffer path = {0};
    File *found = NULL;
    OnnxFiles files;
    bool ok = true;
    for (size_t i = 0; ok && !found && onnx_files(i, &files); i++) {
        buffer_truncate(&path, 0);
        buffer_printf(&path, "%s/%s", checkpoint->folder, files.decoder);
        ok = path.failed
                 ? fail_memory(error)
                 : (found = open_file(checkpoint, path.data, error)) || error->code == ERROR_NOT_FOUND;
    }
    if (found) ok = onnx_read(checkpoint, path.data, error);
    file_close(found);
    buffer_free(&path);
    return ok;
}

static bool read_folder(Checkpoint *checkpoint, bool names_export, Error *error) {
    checkpoint->folder =
        names_export ? folder_of_export(&checkpoint->arena, checkpoint->path) : checkpoint->path;
    if (!checkpoint->folder) return fail_memory(error);
    if (!checkpoint_side_json(checkpoint, "config.json", &checkpoint->arena, &checkpoint->settings, error))
        return false;
    if (!checkpoint->settings) {
        error_set(error, ERROR_NOT_FOUND, "the folder %s has no config.json", checkpoint->folder);
        return fail_remedy(error, "Name a Hugging Face checkpoint folder, or a GGUF file itself.");
    }
    if (names_export) return onnx_read(checkpoint, checkpoint->path, error);
    if (!safetensors_read(checkpoint, error)) return false;
    return checkpoint->file_count ? index_tensors(checkpoint, error) && quantised_join(checkpoint, error)
                                  : read_export(checkpoint, error);
}

Checkpoint *checkpoint_open_from(FileSource *source, const char *path, CheckpointKind kind, Error *error) {
    Checkpoint *checkpoint = mem_alloc(1, sizeof *checkpoint);
    if (checkpoint) checkpoint->path = arena_copy(&checkpoint->arena, path, strlen(path));
    bool ok = (checkpoint && checkpoint->path) || fail_memory(error);
    if (ok) {
        bool names_export = kind == CHECKPOINT_GGUF && str_ends(str_from(path), STR(".onnx"));
        checkpoint->kind = names_export ? CHECKPOINT_HF : kind;
        checkpoint->source = source;
        ok = checkpoint->kind == CHECKPOINT_HF ? read_folder(checkpoint, names_export, error)
                                               : gguf_read(checkpoint, error);
    }
    if (ok && index_tensors(checkpoint, error)) return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

Checkpoint *checkpoint_open(const char *path, Error *error) {
    return checkpoint_open_from(NULL, path, path_kind(path) == PATH_FOLDER ? CHECKPOINT_HF : CHECKPOINT_GGUF,
                                error);
}

void checkpoint_close(Checkpoint *checkpoint) {
    if (!checkpoint) return;
    for (size_t i = 0; i < checkpoint->file_count; i++) file_close(checkpoint->files[i]);
    mem_free(checkpoint->files);
    mem_free(checkpoint->tensors);
    mem_free(checkpoint->rotations);
    arena_free(&checkpoint->arena);
    mem_free(checkpoint);
}

const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name) {
    Tensor key = {.name = str_from(name)};
    if (checkpoint->tensor_count == 0) return NULL;
    return bsearch(&key, checkpoint->tensors, checkpoint->tensor_count, sizeof key, by_name);
}

static bool read_whole(const File *file, Buffer *text, Error *error) {
    if (file->size > SIDE_FILE_LIMIT)
        return fail(error, ERROR_BAD_MODEL, "%s is implausibly large", file->name);
    char *bytes = buffer_extend(text, file->size);
    return bytes ? file_read(file, 0, bytes, file->size, error) : fail_memory(error);
}

/* Leaves `text->data` NULL if there is no such file. */
static bool read_side_file(const Checkpoint *checkpoint, const char *name, Buffer *text, Error *error) {
    if (checkpoint->kind != CHECKPOINT_HF) return true;
    Buffer path = {0};
    buffer_printf(&path, "%s/%s", checkpoint->folder, name);
    File *file = !path.failed || fail_memory(error) ? open_file(checkpoint, path.data, error) : NULL;
    bool ok = file ? read_whole(file, text, error) : error->code == ERROR_NOT_FOUND;
    file_close(file);
    buffer_free(&path);
    return ok;
}

bool checkpoint_side_text(const Checkpoint *checkpoint, const char *name, Arena *arena, Str *text,
                          Error *error) {
    Buffer bytes = {0};
    *text = (Str){0};
    bool ok = read_side_file(checkpoint, name, &bytes, error);
    if (ok && bytes.data) {
        *text = (Str){arena_copy(arena, bytes.data, bytes.size), bytes.size};
        ok = text->data || fail_memory(error);
    }
    buffer_free(&bytes);
    return ok;
}

/* Python writes an infinite float as a bare word, which is not JSON. A huge number of that length stands in.
 */
static void replace_infinities(char *text, size_t size) {
    static const char word[] = "Infinity", number[sizeof word] = "1.0e+300";
    bool quoted = false;
    for (size_t i = 0, length = sizeof word - 1; i + length <= size; i++) {
        if (text[i] == '"')
            quoted = !quoted;
        else if (quoted)
            i += text[i] == '\\';
        else if (text[i] == word[0] && memcmp(text + i, word, length) == 0)
            memcpy(text + i, number, length);
    }
}

bool checkpoint_side_json(const Checkpoint *checkpoint, const char *name, Arena *arena, const Json **json,
                          Error *error) {
    Buffer bytes = {0};
    *json = NULL;
    bool ok = read_side_file(checkpoint, name, &bytes, error);
    if (ok && bytes.data) replace_infinities(bytes.data, bytes.size);
    if (ok && bytes.data && !(*json = json_parse(arena, buffer_str(&bytes), error))) {
        if (error->code == ERROR_INVALID_ARGUMENT) error->code = ERROR_BAD_MODEL;
        ok = fail_context(error, "%s/%s", checkpoint->folder, name);
    }
    buffer_free(&bytes);
    return ok;
}
