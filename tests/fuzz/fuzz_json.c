/* What parses can be written, and then parses to the same. */
#include "base/json.h"
#include "fuzz/fuzz.h"

static bool rewrite(Str text, Buffer *out) {
    Arena arena = {0};
    Error error;
    const Json *value = json_parse(&arena, text, &error);
    if (value) json_write(out, value);
    arena_free(&arena);
    return value;
}

void fuzz(Str input) {
    Buffer once = {0}, twice = {0};
    if (rewrite(input, &once))
        REQUIRE((rewrite(buffer_str(&once), &twice) && str_equal(buffer_str(&once), buffer_str(&twice))) ||
                fault_has_struck());
    buffer_free(&once);
    buffer_free(&twice);
}
