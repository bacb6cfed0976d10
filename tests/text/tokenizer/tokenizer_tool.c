/* The tokenizer's interface, for the Python tests.
 *
 *   tokenizer_tool encode MODEL           a JSON list of [text, begin, end, ...] in; a line of ids out for
 * each tokenizer_tool describe MODEL         the special ids and every token, as JSON tokenizer_tool export
 * MODEL ROWS OUT  a GGUF that holds only the tokenizer
 *
 * A failure prints its ErrorCode and message, and exits with status 2. */
#include "support/check.h"
#include "text/tokenizer/tokenizer.h"

static bool encode_case(const Tokenizer *tokenizer, Arena *arena, const Json *item, Error *error) {
    size_t span_count = json_length(item) / 2;
    Span *spans = ARENA_NEW(arena, Span, span_count + 1);
    REQUIRE(spans);
    for (size_t i = 0; i < span_count; i++)
        spans[i] = (Span){json_int(json_at(item, 2 * i + 1), 0), json_int(json_at(item, 2 * i + 2), 0)};
    TokenList list = {0};
    bool ok = tokenizer_encode(tokenizer, json_str(json_at(item, 0)), spans, span_count, &list, error);
    for (size_t i = 0; i < list.count; i++) printf("%d ", list.ids[i]);
    printf("\n");
    token_list_free(&list);
    return ok;
}

static bool encode(const Tokenizer *tokenizer, Error *error) {
    Buffer input = {0};
    char block[4096];
    for (size_t size; (size = fread(block, 1, sizeof block, stdin)) > 0;) buffer_append(&input, block, size);
    Arena arena = {0};
    const Json *cases = json_parse(&arena, buffer_str(&input), error);
    bool ok = cases != NULL;
    for (size_t i = 0; ok && i < json_length(cases); i++)
        ok = encode_case(tokenizer, &arena, json_at(cases, i), error);
    arena_free(&arena);
    buffer_free(&input);
    return ok;
}

static bool describe(const Tokenizer *tokenizer) {
    const TokenizerInfo *info = tokenizer_info(tokenizer);
    printf("{\"bos\":%d,\"eos\":%d,\"pad\":%d,\"unk\":%d,\"closing\":%d,"
           "\"add_bos\":%d,\"strips_first_space\":%d,\"tokens\":[",
           info->bos, info->eos, info->pad, info->unk, info->closing, info->add_bos,
           info->strips_first_space);
    for (int32_t id = 0; id < (int32_t)tokenizer_size(tokenizer); id++) {
        Str piece = tokenizer_piece(tokenizer, id);
        printf("%s[\"", id ? "," : "");
        for (size_t i = 0; i < piece.size; i++) printf("%02x", (uint8_t)piece.data[i]);
        printf("\",%d,%d,%d]", tokenizer_is_control(tokenizer, id), tokenizer_is_end(tokenizer, id),
               tokenizer_find(tokenizer, piece) == id);
    }
    printf("]}\n");
    return true;
}

static bool export(const Checkpoint *folder, uint32_t rows, const char *path, Error *error) {
    GgufHeader header = {0};
    gguf_put_string(&header, "general.architecture", STR("llama"));
    FileWriter *out = tokenizer_export(folder, rows, &header, error) ? file_writer_open(path, error) : NULL;
    if (out) REQUIRE_OK(gguf_header_write(&header, out, error) && file_writer_commit(out, error), *error);
    gguf_header_free(&header);
    return out != NULL;
}

int main(int count, char **arguments) {
    REQUIRE(count == 3 || count == 5);
    Error error = {0};
    Checkpoint *checkpoint = checkpoint_open(arguments[2], &error);
    bool ok = checkpoint &&
              (count == 3 || export(checkpoint, strtoul(arguments[3], NULL, 10), arguments[4], &error));
    Tokenizer *tokenizer = ok && count == 3 ? tokenizer_open(checkpoint, &(Log){0}, &error) : NULL;
    checkpoint_close(checkpoint); /* so that a sanitizer sees any pointer kept into it */
    if (count == 3)
        ok = tokenizer &&
             (strcmp(arguments[1], "encode") == 0 ? encode(tokenizer, &error) : describe(tokenizer));
    tokenizer_close(tokenizer);
    if (!ok) fprintf(stderr, "%d %s\n", error.code, error.message);
    return ok ? 0 : 2;
}
