/* A template, a NUL, and its variables as a JSON object. */
#include "fuzz/fuzz.h"
#include "text/jinja/jinja.h"

void fuzz(Str input) {
    Arena arena = {0};
    Error error;
    Template *parsed = jinja_parse(take_part(&input), &error);
    if (!parsed) return;
    const Json *given = json_parse(&arena, input, &error);
    JinjaVariable variables[16];
    size_t count = json_is(given, JSON_OBJECT) ? MIN(given->count, COUNT_OF(variables)) : 0;
    for (size_t i = 0; i < count; i++)
        variables[i] = (JinjaVariable){given->members[i].key.data, &given->members[i].value, i % 2};
    Rendered out;
    if (jinja_render(parsed, variables, count, 0, &out, &error)) REQUIRE(out.text.size == out.untrusted.size);
    rendered_free(&out);
    jinja_free(parsed);
    arena_free(&arena);
}
