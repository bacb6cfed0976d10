/* A byte of options, config.json, a NUL, and the header of a safetensors file. */
#include "fuzz/model.h"

void fuzz(Str input) {
    uint8_t flags = take_byte(&input);
    scratch_write("config.json", take_part(&input), 0);
    Buffer file = {0};
    if (!(flags & 4)) buffer_append(&file, &(uint64_t){input.size}, sizeof(uint64_t));
    buffer_add(&file, input);
    scratch_write("model.safetensors", buffer_str(&file), flags & 1 ? 0 : MODEL_FILE_BYTES);
    buffer_free(&file);
    try_model(scratch_path(""), flags & 2);
}
