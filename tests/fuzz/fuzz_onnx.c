/* A byte of options, config.json, a NUL, and an ONNX graph. Its external data is zeros. */
#include "fuzz/model.h"

void fuzz(Str input) {
    uint8_t flags = take_byte(&input);
    scratch_write("config.json", take_part(&input), 0);
    scratch_write("model.onnx", input, 0);
    scratch_write("model.onnx_data", STR(""), flags & 1 ? 0 : MODEL_FILE_BYTES);
    try_model(scratch_path(""), flags & 2);
}
