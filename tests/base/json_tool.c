/* Reads a JSON text a line, in hexadecimal, and writes it back or "error". */
#include "base/json.h"
#include "support/check.h"

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        /* Exactly as long as the text, so that a sanitizer sees any read past it. */
        size_t count = (size_t)size / 2;
        char *text = mem_alloc(count, 1);
        REQUIRE(text);
        for (size_t i = 0; i < count; i++)
            text[i] = (char)strtol((char[]){line[2 * i], line[2 * i + 1], 0}, NULL, 16);
        Arena arena = {0};
        Buffer out = {0};
        Error error;
        const Json *value = json_parse(&arena, (Str){text, count}, &error);
        json_write(&out, value);
        puts(value ? out.data : "error");
        buffer_free(&out);
        arena_free(&arena);
        mem_free(text);
    }
    free(line);
    return 0;
}
