/* Writes any model that Weir can run as one GGUF file, a few rows at a time. */
#include "base/parallel.h"
#include "base/size.h"
#include "base/system.h"
#include "engine/advice.h"
#include "engine/api.h"
#include "engine/recipe.h"
#include "quant/encode.h"
#include "text/chat.h"
#include "text/tokenizer/fold.h"

enum { BATCH_WEIGHTS = 4 << 20, QUANTIZATION_VERSION = 2 };

typedef struct Converter {
    weir_convert_options options;
    Log log;
    const Recipe *recipe;
    Checkpoint *checkpoint;
    Model model;
    Export export;
    Arena arena;
    Format *formats; /* [tensor] */
    FileWriter *out;
    uint64_t written;
} Converter;

static bool describe_folder(Converter *c, Error *error) {
    GgufHeader *header = &c->export.header;
    gguf_put_string(header, "general.architecture", str_from(c->model.family->architecture));
    Sampling sampling;
    Str template, tool_template;
    if (!advice_read(c->checkpoint, c->model.family, &c->log, &sampling, error) ||
        !chat_template_source(c->checkpoint, &c->arena, &template, error) ||
        !chat_tool_template_source(c->checkpoint, &c->arena, &tool_template, error))
        return false;
    advice_export(&sampling, header);
    if (template.data) gguf_put_string(header, "tokenizer.chat_template", template);
    if (tool_template.data) gguf_put_string(header, "tokenizer.chat_template.tool_use", tool_template);
    if (json_get(c->checkpoint->settings, "vision_config"))
        log_line(&c->log, LOG_INFO, "writing the text model only, without its vision tower or draft head");

    if (tokenizer_export(c->checkpoint, c->model.vocabulary, header, error)) return true;
    if (error->code != ERROR_NOT_FOUND) return false;
    log_line(&c->log, LOG_WARNING, "%s has no tokenizer, so the GGUF will take token ids only",
             c->checkpoint->path);
    gguf_put_string(header, "tokenizer.ggml.model", STR("none"));
    return true;
}

/* A GGUF keeps all its settings and tensors, those that the family did not read too. The family's list only
 * tells each tensor's role. */
static bool describe_gguf(Converter *c, Error *error) {
    const Checkpoint *from = c->checkpoint;
    Export known = c->export;
    c->export = (Export){.tensors = mem_alloc(from->tensor_count, sizeof(ExportTensor))};
    Matrix *matrices = ARENA_NEW(&c->arena, Matrix, from->tensor_count);
    bool ok = (c->export.tensors && matrices) || fail_memory(error);

    for (size_t i = 0; ok && i < from->settings->count; i++) {
        Str key = from->settings->members[i].key;
        if (!str_starts(key, STR("split.")) && !str_is(key, "general.alignment") &&
            !str_is(key, "general.file_type") && !str_is(key, "general.quantization_version"))
            ok = gguf_copy_setting(&c->export.header, from, i, error);
    }
    for (size_t i = 0; ok && i < from->tensor_count; i++) {
        const Tensor *t = &from->tensors[i];
        if (t->unsupported || t->dims[3] > 1 || t->dims[0] > INT32_MAX ||
            t->dims[1] * t->dims[2] > INT32_MAX) {
            ok = fail(error, ERROR_UNSUPPORTED, "%s: Weir cannot read the tensor %.*s", from->path,
                      STR_ARG(t->name));
            break;
        }
        uint32_t rows = t->dims[1] * t->dims[2];
        matrices[i] = (Matrix){t->name.data, t->file, t->offset, t->format, t->dims[0], rows, rows, rows};
        ExportTensor *tensor = &c->export.tensors[c->export.count++];
        *tensor = (ExportTensor){t->name.data,
                                 t->format == FORMAT_F32 && t->dims[2] == 1 ? ROLE_EXACT : ROLE_ORDINARY,
                                 .dims = {t->dims[0], t->dims[1], t->dims[2]}, .matrices = &matrices[i]};
        for (const ExportTensor *same = known.tensors; same < known.tensors + known.count; same++) {
            if (!str_is(t->name, same->name)) continue;
            tensor->role = same->role;
            tensor->layer = same->layer;
        }
    }
    gguf_header_free(&known.header);
    mem_free(known.tensors);
    return ok;
}

static bool list_tensors(Converter *c, Error *error) {
    Export *export = &c->export;
    if (!(c->formats = ARENA_NEW(&c->arena, Format, export->count))) return fail_memory(error);
    bool tied = true, requantised = false;
    size_t widened = 0;
    for (size_t i = 0; i < export->count; i++) tied &= export->tensors[i].role != ROLE_HEAD;
    for (size_t i = 0; i < export->count; i++) {
        const ExportTensor *tensor = &export->tensors[i];
        Format wanted = recipe_format(c->recipe, tensor, c->model.layers, tied);
        c->formats[i] = format_fitting(wanted, tensor->dims[0]);
        widened += c->formats[i] != wanted;
        requantised |= tensor->matrices && tensor->matrices->format != c->formats[i] &&
                       format_traits(tensor->matrices->format)->block_weights > 1 &&
                       format_traits(c->formats[i])->block_weights > 1;
        gguf_put_tensor(&export->header, tensor->name, c->formats[i], tensor->dims);
    }
    if (widened)
        log_line(&c->log, LOG_INFO,
                 "%zu tensors have rows that %s's blocks do not divide, and get a wider format", widened,
                 c->recipe->name);
    if (requantised)
        log_line(&c->log, LOG_WARNING, "these weights are quantised already, so the errors will add up");
    gguf_put_u32(&export->header, "general.file_type", c->recipe->file_type);
    gguf_put_u32(&export->header, "general.quantization_version", QUANTIZATION_VERSION);
    return true;
}

typedef struct RowBatch {
    const ExportTensor *tensor;
    Format format;
    uint64_t first_row; /* counting through all experts */
    float *floats;      /* [worker][2][inputs] */
    char *encoded;
} RowBatch;

static bool encode_row(void *context, size_t index, uint32_t worker, Error *error) {
    const RowBatch *batch = context;
    const ExportTensor *t = batch->tensor;
    size_t inputs = t->dims[0];
    uint64_t row = batch->first_row + index, per_matrix = t->matrices ? t->matrices->outputs : t->dims[1];
    uint32_t source_row = transpose_source(t->outputs, row % per_matrix);
    float *read = batch->floats + 2 * inputs * worker, *ordered = read + inputs;
    char *out = batch->encoded + index * format_bytes(batch->format, inputs);

    if (t->matrices) {
        const Matrix *matrix = &t->matrices[row / per_matrix];
        if (matrix->format == batch->format && !t->inputs.unit)
            return matrix_read(matrix, source_row, 1, out, error);
        if (!matrix_read_floats(matrix, source_row, 1, read, error)) return false;
    } else {
        memcpy(read, t->floats + source_row * inputs, inputs * sizeof *read);
    }
    for (uint32_t i = 0; t->inputs.unit && i < inputs; i++) ordered[i] = read[transpose_source(t->inputs, i)];
    return format_encode(batch->format, t->inputs.unit ? ordered : read, out, inputs) ||
           fail(error, ERROR_BAD_MODEL, "%s holds a weight that is not a number, or is too large for %s",
                t->name, format_traits(batch->format)->name);
}

static bool write_tensor(Converter *c, const ExportTensor *tensor, Format format, Error *error) {
    const weir_convert_options *o = &c->options;
    uint64_t inputs = tensor->dims[0], rows = tensor->dims[1] * tensor->dims[2],
             row_bytes = format_bytes(format, inputs);
    uint64_t batch_rows = MIN(rows, ceil_div(BATCH_WEIGHTS, inputs));
    RowBatch batch = {tensor, format, 0, mem_alloc(2 * inputs * o->threads, sizeof(float)),
                      mem_alloc(batch_rows, row_bytes)};
    bool ok = (batch.floats && batch.encoded) || fail_memory(error);
    for (; ok && batch.first_row < rows; batch.first_row += batch_rows) {
        uint64_t count = MIN(batch_rows, rows - batch.first_row);
        ok = parallel_for(o->threads, count, encode_row, &batch, error) &&
             file_writer_write(c->out, batch.encoded, count * row_bytes, error);
        c->written += count * row_bytes;
        if (ok && o->progress &&
            !o->progress(o->user, c->recipe->name, c->written, c->export.header.data_bytes))
            ok = fail(error, ERROR_CANCELLED, "the conversion was cancelled");
    }
    mem_free(batch.floats);
    mem_free(batch.encoded);
    return ok && gguf_write_padding(c->out, rows * row_bytes, error);
}

static bool convert(Converter *c, const char *name, const char *out, Error *error) {
    weir_convert_options *o = &c->options;
    c->log = (Log){o->log, o->user};
    o->threads = MIN(o->threads ? o->threads : system_cores(), 256);
    if (!(c->recipe = recipe_find(o->quant, error)) ||
        !(c->checkpoint = api_open_checkpoint(name, o->store, o->file, error)))
        return false;
    for (size_t i = 0; i < c->checkpoint->file_count; i++)
        if (path_same_file(out, c->checkpoint->files[i]->name))
            return fail(error, ERROR_INVALID_ARGUMENT,
                        "writing %s would destroy the model that is being read", out);

    bool ok =
        model_build(c->checkpoint, (Reading){&c->export, .fold_tokens = tokenizer_fold}, &c->model, error) &&
        (c->checkpoint->kind == CHECKPOINT_GGUF ? describe_gguf(c, error) : describe_folder(c, error)) &&
        list_tensors(c, error) && (c->out = file_writer_open(out, error)) != NULL &&
        gguf_header_write(&c->export.header, c->out, error);
    for (size_t i = 0; ok && i < c->export.count; i++)
        ok = write_tensor(c, &c->export.tensors[i], c->formats[i], error);
    if (ok) return file_writer_commit(c->out, error);
    file_writer_abandon(c->out);
    return false;
}

weir_status weir_convert(const char *name, const char *out, const weir_convert_options *options) {
    Error error;
    Converter c = {0};
    bool ok =
        api_take_options(&c.options, sizeof c.options, options, &error) && convert(&c, name, out, &error);
    gguf_header_free(&c.export.header);
    mem_free(c.export.tensors);
    arena_free(&c.arena);
    model_free(&c.model);
    checkpoint_close(c.checkpoint);
    return api_result(ok, &error);
}
