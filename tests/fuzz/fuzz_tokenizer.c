/* A byte that says what follows: tokenizer.json, SentencePiece's tokenizer.model, or a GGUF. For the first
 * two, tokenizer_config.json and a NUL come before it. */
#include <unistd.h>

#include "fuzz/fuzz.h"
#include "text/tokenizer/tokenizer.h"

#define TEXT "<s>The  river's 12345 cafe\u0301\r\n\t世界 😀<|im_end|> ▁[UNK] "

static const char *write_files(Str input) {
    static const char *const names[] = {"tokenizer.json", "tokenizer.model"};
    uint8_t kind = take_byte(&input) % 3;
    if (kind == 2) return scratch_write("model.gguf", input, 0);
    unlink(scratch_path(names[!kind]));
    scratch_write("config.json", STR("{}"), 0);
    scratch_write("model.safetensors", STR("\2\0\0\0\0\0\0\0{}"), 0);
    scratch_write("tokenizer_config.json", take_part(&input), 0);
    scratch_write(names[kind], input, 0);
    return scratch_path("");
}

void fuzz(Str input) {
    Error error;
    Checkpoint *checkpoint = checkpoint_open(write_files(input), &error);
    Tokenizer *tokenizer = checkpoint ? tokenizer_open(checkpoint, &(Log){0}, &error) : NULL;
    checkpoint_close(checkpoint);
    if (!tokenizer) return;
    TokenList tokens = {0};
    tokenizer_encode(tokenizer, STR(TEXT), &(Span){0, 5}, 1, &tokens, &error);
    for (size_t i = 0; i < tokens.count; i++) {
        REQUIRE((uint32_t)tokens.ids[i] < tokenizer_size(tokenizer));
        tokenizer_find(tokenizer, tokenizer_piece(tokenizer, tokens.ids[i]));
    }
    token_list_free(&tokens);
    tokenizer_close(tokenizer);
}
