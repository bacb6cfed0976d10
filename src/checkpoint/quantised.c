/* Finds a folder's FP8, MXFP4 and NVFP4 matrices by the names and types of their parts, and lists each as one
 * tensor under the name that it would have unquantised. */
#include <stdio.h>

#include "base/size.h"
#include "checkpoint/joined.h"
#include "checkpoint/readers.h"

/* What the names of a matrix's parts add to its own. */
typedef struct Naming {
    const char *codes, *scales;
    bool keeps_name; /* the codes have the matrix's whole name, and the scales another ending */
} Naming;

static const Naming namings[] = {
    {"", "_scale_inv"},          {"", "_scale"}, {"_packed", "_scale"}, {"_blocks", "_scales"},
    {".weight", ".scale", true},
};

static bool is_stored_as(const Tensor *tensor, const char *dtype) {
    return tensor->unsupported && strcmp(tensor->unsupported, dtype) == 0;
}

static bool is_nibbles(const Tensor *tensor) {
    return is_stored_as(tensor, "U8") || is_stored_as(tensor, "I8");
}

static bool is_exponents(const Tensor *tensor) {
    return is_stored_as(tensor, "U8") || is_stored_as(tensor, "F8_E8M0");
}

/* The product of its sizes from `axis` on, or UINT64_MAX. */
static uint64_t count_from(const Tensor *tensor, int axis) {
    uint64_t count = 1;
    for (; axis < TENSOR_MAX_RANK; axis++)
        if (!size_mul(count, tensor->dims[axis], &count)) return UINT64_MAX;
    return count;
}

/* For a type of one byte. */
static bool is_whole(const Tensor *tensor) {
    return tensor->bytes > 0 && tensor->bytes == count_from(tensor, 0);
}

static bool shape_fp4(Joined *j, Tensor *matrix) {
    bool nv = is_stored_as(&j->scales, "F8_E4M3");
    uint64_t run = nv ? 16 : 32;
    j->format = nv ? FORMAT_NVFP4 : FORMAT_MXFP4;
    memcpy(matrix->dims, j->scales.dims, sizeof matrix->dims);
    matrix->dims[0] *= run;
    return (nv || is_exponents(&j->scales)) && is_whole(&j->scales) &&
           j->codes.bytes == j->scales.bytes * run / 2 &&
           (j->codes.dims[0] == matrix->dims[0] / 2 ||
            (j->codes.dims[0] == run / 2 && j->codes.dims[1] == j->scales.dims[0]));
}

/* The settings give a block's size as outputs, then inputs. It matters only where the last block is short. */
static uint64_t block_size(const Json *config, int axis, uint64_t size, uint64_t blocks) {
    const Json *group = json_get(json_get(config, "config_groups"), "group_0");
    const Json *stated = json_get(config, "weight_block_size");
    if (!stated) stated = json_get(json_get(group, "weights"), "block_structure");
    int64_t block = json_int(json_at(stated, 1 - axis), 0);
    if (block > 0 && block <= INT32_MAX && ceil_div(size, block) == blocks) return block;
    return blocks && size % blocks == 0 && (block <= 0 || blocks == 1 || blocks == size) ? size / blocks : 0;
}

static bool shape_fp8(const Json *config, Joined *j, Tensor *matrix) {
    uint64_t *blocks = j->scales.dims;
    j->format = FORMAT_BF16;
    /* A scale for each row may be stored as a plain list. */
    if (blocks[0] == matrix->dims[1] && count_from(&j->scales, 1) == 1 && matrix->dims[1] > 1)
        blocks[1] = blocks[0], blocks[0] = 1;
    j->block_inputs = block_size(config, 0, matrix->dims[0], blocks[0]);
    j->block_outputs = block_size(config, 1, matrix->dims[1], blocks[1]);
    return (!j->scales.unsupported || (is_exponents(&j->scales) && is_whole(&j->scales))) &&
           j->block_inputs && j->block_outputs && count_from(&j->scales, 2) == count_from(matrix, 2);
}

/* Makes `matrix`, which is a copy of the codes' tensor, the joined one. */
static bool join(Checkpoint *checkpoint, const Tensor *scales, Tensor *matrix, Error *error) {
    Joined *j = ARENA_NEW(&checkpoint->arena, Joined, 1);
    if (!j) return fail_memory(error);
    *j = (Joined){.codes = *matrix, .scales = *scales};
    const Json *config = json_get(checkpoint->settings, "quantization_config");
    if (!is_whole(matrix) || !(is_nibbles(matrix) ? shape_fp4(j, matrix) : shape_fp8(config, j, matrix)))
        return fail(error, ERROR_BAD_MODEL, "%s: %.*s does not suit the weights that it scales",
                    checkpoint->path, STR_ARG(scales->name));
    if (matrix->dims[0] % format_traits(j->format)->block_weights)
        return fail(error, ERROR_UNSUPPORTED, "%s: the rows of %.*s are not a multiple of 64 weights",
                    checkpoint->path, STR_ARG(matrix->name));
    matrix->unsupported = NULL;
    matrix->format = j->format;
    matrix->file = &j->file;
    matrix->offset = 0;
    matrix->bytes = format_bytes(j->format, count_from(matrix, 0));
    joined_open(j, matrix->bytes);
    return true;
}

/* Gives the scales of `codes`, if it has any, and the length of the matrix's own name. */
static const Tensor *find_scales(const Checkpoint *checkpoint, const Tensor *codes, size_t *stem) {
    if (!is_nibbles(codes) && !is_stored_as(codes, "F8_E4M3")) return NULL;
    for (const Naming *naming = namings; naming < namings + COUNT_OF(namings); naming++) {
        if (!str_ends(codes->name, str_from(naming->codes))) continue;
        char name[256];
        *stem = codes->name.size - strlen(naming->codes);
        snprintf(name, sizeof name, "%.*s%s", (int)*stem, codes->name.data, naming->scales);
        const Tensor *scales = checkpoint_find(checkpoint, name);
        if (naming->keeps_name) *stem = codes->name.size;
        if (scales && scales != codes) return scales;
    }
    return NULL;
}

bool quantised_join(Checkpoint *checkpoint, Error *error) {
    size_t count = checkpoint->tensor_count, kept = 0;
    Tensor *listed = mem_alloc(count + 1, sizeof *listed);
    bool *spent = mem_alloc(count + 1, sizeof *spent);
    bool ok = (listed && spent) || fail_memory(error);
    for (size_t i = 0, stem = 0; ok && i < count; i++) {
        const Tensor *scales = find_scales(checkpoint, &checkpoint->tensors[i], &stem);
        listed[i] = checkpoint->tensors[i];
        if (!scales) continue;
        spent[scales - checkpoint->tensors] = true;
        listed[i].name = (Str){arena_copy(&checkpoint->arena, listed[i].name.data, stem), stem};
        ok = (listed[i].name.data || fail_memory(error)) && join(checkpoint, scales, &listed[i], error);
    }
    for (size_t i = 0; ok && i < count; i++)
        if (!spent[i]) checkpoint->tensors[kept++] = listed[i];
    if (ok) checkpoint->tensor_count = kept;
    mem_free(listed);
    mem_free(spent);
    return ok;
}
