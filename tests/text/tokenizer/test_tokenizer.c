/* What the Python tests cannot reach through a tool: bad arguments, and threads that share a tokenizer. */
#include "base/parallel.h"
#include "base/size.h"
#include "support/check.h"
#include "text/tokenizer/tokenizer.h"

enum { A, B, AB, END, PADDING, TOKEN_COUNT };

static const char settings[] =
    "{\"tokenizer.ggml.model\": \"gpt2\", \"tokenizer.ggml.pre\": \"qwen2\","
    " \"tokenizer.ggml.tokens\": [\"a\", \"b\", \"ab\", \"<|im_end|>\", \"[PAD4]\"],"
    " \"tokenizer.ggml.token_type\": [1, 1, 1, 3, 4],"
    " \"tokenizer.ggml.merges\": [\"a b\"]}";

static Tokenizer *open_example(void) {
    Error error = {0};
    Checkpoint checkpoint = {.kind = CHECKPOINT_GGUF, .path = "example"};
    checkpoint.settings = json_parse(&checkpoint.arena, str_from(settings), &error);
    REQUIRE_OK(checkpoint.settings, error);
    Tokenizer *tokenizer = tokenizer_open(&checkpoint, &(Log){0}, &error);
    REQUIRE_OK(tokenizer, error);
    arena_free(&checkpoint.arena);
    return tokenizer;
}

static void test_ids_without_tokens(const Tokenizer *tokenizer) {
    const int32_t ids[] = {INT32_MIN, -1, PADDING, TOKEN_COUNT, INT32_MAX};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        CHECK(tokenizer_piece(tokenizer, ids[i]).size == 0);
        CHECK(!tokenizer_is_control(tokenizer, ids[i]) && !tokenizer_is_end(tokenizer, ids[i]));
    }
    CHECK(tokenizer_find(tokenizer, STR("<|im_end|>")) == END && tokenizer_is_end(tokenizer, END));
    CHECK(tokenizer_find(tokenizer, STR("ab")) == -1 && tokenizer_find(tokenizer, (Str){0}) == -1);
}

static void test_bad_input_keeps_the_list(const Tokenizer *tokenizer) {
    Error error = {0};
    TokenList list = {0};
    CHECK(tokenizer_encode(tokenizer, STR("ab"), NULL, 0, &list, &error));
    CHECK(tokenizer_encode(tokenizer, (Str){0}, NULL, 0, &list, &error));

    const char *invalid[] = {"ab\xFF", "ab\xE2\x96", "ab\xC0\x80", "ab\xED\xA0\x80"};
    for (size_t i = 0; i < COUNT_OF(invalid); i++) {
        CHECK(!tokenizer_encode(tokenizer, str_from(invalid[i]), NULL, 0, &list, &error));
        CHECK(error.code == ERROR_INVALID_ARGUMENT && strstr(error.message, "byte 2"));
    }
    const Span spans[][2] = {{{0, 1}, {1, 4}}, {{2, 3}, {0, 1}}, {{0, 1}, {3, 2}}};
    for (size_t i = 0; i < COUNT_OF(spans); i++) {
        CHECK(!tokenizer_encode(tokenizer, STR("aba"), spans[i], 2, &list, &error));
        CHECK(error.code == ERROR_INVALID_ARGUMENT && strstr(error.message, "span 1"));
    }

    CHECK(tokenizer_encode(tokenizer, STR("b"), NULL, 0, &list, &error));
    CHECK(list.count == 2 && list.ids[0] == AB && list.ids[1] == B);
    token_list_free(&list);
}

static bool encode_job(void *tokenizer, size_t index, uint32_t worker, Error *error) {
    (void)index, (void)worker;
    static const int32_t want[] = {B, AB, END, AB, A};
    TokenList list = {0};
    bool ok = tokenizer_encode(tokenizer, STR("bab<|im_end|>aba"), NULL, 0, &list, error) &&
              list.count == COUNT_OF(want) && memcmp(list.ids, want, sizeof want) == 0;
    token_list_free(&list);
    return ok;
}

int main(void) {
    Tokenizer *tokenizer = open_example();
    test_ids_without_tokens(tokenizer);
    test_bad_input_keeps_the_list(tokenizer);
    CHECK(parallel_for(4, 4000, encode_job, tokenizer, &(Error){0}));
    tokenizer_close(tokenizer);
    return check_result();
}
