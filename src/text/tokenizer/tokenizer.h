/* Text to token ids and back, from a GGUF's vocabulary or a Hugging Face folder's tokenizer files. The ids
 * are those of the `tokenizers` library. A Tokenizer never changes once open, so any thread may use it. */
#pragma once

#include "checkpoint/gguf_writer.h"

/* A zeroed TokenList is empty. */
typedef struct TokenList {
    int32_t *ids;
    size_t count, capacity;
} TokenList;

bool token_list_add(TokenList *list, int32_t id, Error *error);
void token_list_free(TokenList *list);

/* Byte offsets; `end` is not included. */
typedef struct Span {
    size_t begin, end;
} Span;

typedef struct TokenizerInfo {
    int32_t bos, eos, pad, unk; /* -1 if there is none */
    bool add_bos;               /* a text without a chat template starts with `bos` */
    bool strips_first_space;    /* encoding puts a space before a text, so decoding a whole text drops one */
    int32_t closing;            /* what an encoder's input ends with, or -1 */
} TokenizerInfo;

typedef struct Tokenizer Tokenizer;

/* ERROR_NOT_FOUND if the checkpoint has no tokenizer. The result keeps no pointer into the checkpoint. */
Tokenizer *tokenizer_open(const Checkpoint *checkpoint, const Log *log, Error *error);
void tokenizer_close(Tokenizer *tokenizer);

/* One more than the highest id. */
uint32_t tokenizer_size(const Tokenizer *tokenizer);
const TokenizerInfo *tokenizer_info(const Tokenizer *tokenizer);

/* Appends the ids of `text`, without BOS or EOS; after a failure `out` holds what it held before. A control
 * token's text that overlaps one of the ascending `plain` spans stays ordinary text, so that a user cannot
 * forge a turn. The spans have no other effect. Invalid UTF-8 is ERROR_INVALID_ARGUMENT. */
bool tokenizer_encode(const Tokenizer *tokenizer, Str text, const Span *plain, size_t plain_count,
                      TokenList *out, Error *error);

/* The bytes that a token stands for, which may be part of a character. A control token gives its text. Empty
 * for padding and for ids outside the vocabulary. */
Str tokenizer_piece(const Tokenizer *tokenizer, int32_t id);
bool tokenizer_is_control(const Tokenizer *tokenizer, int32_t id);
/* Whether the token ends a reply. */
bool tokenizer_is_end(const Tokenizer *tokenizer, int32_t id);
/* The id of the added (control or user-defined) token with this text, or -1. */
int32_t tokenizer_find(const Tokenizer *tokenizer, Str text);

/* Writes a folder's tokenizer as tokenizer.ggml.* settings, padded to `vocabulary_rows` tokens.
 * ERROR_NOT_FOUND if it has none, and ERROR_UNSUPPORTED if GGUF cannot describe it. */
bool tokenizer_export(const Checkpoint *folder, uint32_t vocabulary_rows, GgufHeader *header, Error *error);
