#include "checkpoint/second_scale.h"

#include <math.h>
#include <stdio.h>

#include "base/size.h"

SecondScale second_scale_find(const Checkpoint *checkpoint, const Matrix *matrix) {
    static const struct {
        const char *end;
        bool inverse;
    } names[] = {{".scale"}, {".weight_scale_2"}, {".weight_global_scale", true}};
    if (matrix->format != FORMAT_NVFP4) return (SecondScale){0};
    Str stem = str_from(matrix->name);
    if (str_ends(stem, STR(".weight"))) stem.size -= strlen(".weight");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char name[256];
        snprintf(name, sizeof name, "%.*s%s", STR_ARG(stem), names[i].end);
        const Tensor *tensor = checkpoint_find(checkpoint, name);
        if (tensor) return (SecondScale){tensor, names[i].inverse};
    }
    return (SecondScale){.missing = checkpoint->kind != CHECKPOINT_GGUF};
}

bool second_scale_read(SecondScale scale, Matrix *matrices, uint32_t count, Error *error) {
    const Tensor *tensor = scale.tensor;
    if (tensor->unsupported || tensor->format != FORMAT_F32 ||
        tensor->bytes != (uint64_t)count * sizeof(float))
        return fail(error, ERROR_BAD_MODEL, "the tensor %s is not %u F32 values", tensor->name.data, count);
    for (uint32_t i = 0; i < count; i++) {
        float value;
        if (!file_read(tensor->file, tensor->offset + i * sizeof value, &value, sizeof value, error))
            return false;
        matrices[i].scale = scale.inverse ? 1 / value : value;
        if (!isnormal(matrices[i].scale))
            return fail(error, ERROR_BAD_MODEL, "the tensor %s holds no usable scale", tensor->name.data);
    }
    return true;
}
