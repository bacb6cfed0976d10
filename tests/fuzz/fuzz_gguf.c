/* A byte of options, and the start of a GGUF file. */
#include "fuzz/model.h"

void fuzz(Str input) {
    uint8_t flags = take_byte(&input);
    try_model(scratch_write("model.gguf", input, flags & 1 ? 0 : MODEL_FILE_BYTES), flags & 2);
}
