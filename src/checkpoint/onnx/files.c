#include "checkpoint/onnx/files.h"

#include <stdio.h>

#include "base/size.h"

bool onnx_files(size_t n, OnnxFiles *files) {
    static const char *const kinds[] = {"_q4f16", "_q4", "_q2f16", "_q2", "_fp16", ""};
    if (n >= 2 * COUNT_OF(kinds)) {
        *files = (OnnxFiles){"model.onnx"};
        return n == 2 * COUNT_OF(kinds);
    }
    *files = (OnnxFiles){0};
    snprintf(files->decoder, sizeof files->decoder, "onnx/%s%s.onnx", n % 2 ? ONNX_DECODER : "model",
             kinds[n / 2]);
    if (n % 2)
        snprintf(files->embedding, sizeof files->embedding, "onnx/%s%s.onnx", ONNX_EMBEDDING, kinds[n / 2]);
    return true;
}

const char *onnx_tower_file(size_t n) {
    static const char *const names[] = {"vision_encoder_fp16.onnx", "vision_encoder.onnx",
                                        "vision_encoder_q4f16.onnx", "vision_encoder_q4.onnx"};
    return n < COUNT_OF(names) ? names[n] : NULL;
}
