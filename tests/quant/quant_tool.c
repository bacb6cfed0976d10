/* Converts standard input to standard output for the Python tests.
 *
 *   quant_tool (encode | decode) FORMAT     floats to blocks, or back
 *   quant_tool narrow (F16 | BF16)          floats through half.h, which also takes what is not finite */
#include <stdio.h>
#include <stdlib.h>

#include "base/str.h"
#include "quant/encode.h"
#include "quant/half.h"

enum { CHUNK = 1 << 16, EXIT_REFUSED = 3 };

static float weights[CHUNK];
static float storage[CHUNK]; /* large and aligned enough for any format's blocks */

static int decode(const FormatTraits *traits) {
    size_t blocks;
    while ((blocks = fread(storage, traits->block_bytes, CHUNK / traits->block_weights, stdin)) > 0) {
        traits->decode(storage, weights, blocks * traits->block_weights);
        fwrite(weights, sizeof(float), blocks * traits->block_weights, stdout);
    }
    return EXIT_SUCCESS;
}

static int encode(Format format) {
    size_t count;
    while ((count = fread(weights, sizeof(float), CHUNK, stdin)) > 0) {
        memset(storage, 0xA5, sizeof storage); /* an encoder has to set every byte */
        if (!format_encode(format, weights, storage, count)) return EXIT_REFUSED;
        fwrite(storage, 1, format_bytes(format, count), stdout);
    }
    return EXIT_SUCCESS;
}

static int narrow(Format format) {
    for (float value; fread(&value, sizeof value, 1, stdin) == 1;) {
        uint16_t half = format == FORMAT_F16 ? f16_from_float(value) : bf16_from_float(value);
        fwrite(&half, sizeof half, 1, stdout);
    }
    return EXIT_SUCCESS;
}

int main(int count, char **arguments) {
    for (Format format = 0; count == 3 && format < FORMAT_COUNT; format++) {
        Str command = str_from(arguments[1]);
        if (strcmp(format_traits(format)->name, arguments[2]) != 0) continue;
        if (str_is(command, "decode")) return decode(format_traits(format));
        if (str_is(command, "encode")) return encode(format);
        if (str_is(command, "narrow")) return narrow(format);
    }
    return EXIT_FAILURE;
}
