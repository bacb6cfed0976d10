/* The tokens by id and by spelling. A spelling is a token as the files write it, such as "Ġthe" or "<0x0A>";
 * its piece is the bytes that it stands for. */
#pragma once

#include "base/str.h"

enum { NO_TOKEN = -1, VOCABULARY_LIMIT = 1 << 22 };

/* SentencePiece's numbers, which GGUF shares. */
typedef enum TokenKind {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED, /* padding: it has neither spelling nor piece */
    TOKEN_BYTE
} TokenKind;

/* Exported GGUFs hold these values. All but the last say how an added token is matched. */
typedef enum TokenFlag {
    TOKEN_STRIPS_LEFT = 1,
    TOKEN_STRIPS_RIGHT = 2,
    TOKEN_SINGLE_WORD = 4,
    TOKEN_NORMALIZED = 8,
    TOKEN_ENDS_REPLY = 16
} TokenFlag;

typedef struct Token {
    uint32_t spelling_at, piece_at; /* in `spellings` and `pieces` */
    uint16_t spelling_size, piece_size;
    uint8_t kind, flags;
} Token;

/* A zeroed Vocabulary is empty. */
typedef struct Vocabulary {
    Token *tokens;
    size_t count, capacity;
    Buffer spellings, pieces;
    uint32_t *slots; /* a hash table by spelling, at most half full */
    size_t slot_count;
} Vocabulary;

/* Optional: saves growing step by step. */
bool vocabulary_reserve(Vocabulary *vocabulary, size_t count, Error *error);
/* Ids may come in any order, and those left out are padding. A repeated id or spelling is ERROR_BAD_MODEL. */
bool vocabulary_add(Vocabulary *vocabulary, int64_t id, Str spelling, int64_t kind, Error *error);

typedef struct SpellingStyle {
    bool byte_level;
    Str space_mark; /* what stands for a space, if anything */
    Str join_mark;  /* if there is one, a spelling that does not start with it has a space before it */
} SpellingStyle;

/* Works out the pieces, once all tokens are in. */
bool vocabulary_decode(Vocabulary *vocabulary, SpellingStyle style, Error *error);
void vocabulary_free(Vocabulary *vocabulary);

int32_t vocabulary_find(const Vocabulary *vocabulary, Str spelling);
/* The token spelled like "<0x0A>". */
int32_t vocabulary_find_byte(const Vocabulary *vocabulary, uint8_t byte);

static inline bool vocabulary_has(const Vocabulary *vocabulary, int64_t id) {
    return id >= 0 && (uint64_t)id < vocabulary->count;
}

static inline Str vocabulary_spelling(const Vocabulary *vocabulary, int32_t id) {
    const Token *token = &vocabulary->tokens[id];
    return str_slice(buffer_str(&vocabulary->spellings), token->spelling_at,
                     token->spelling_at + token->spelling_size);
}

static inline bool token_is_control(const Token *token) {
    return token->kind == TOKEN_CONTROL || token->kind == TOKEN_UNKNOWN;
}

/* The parts of a word never make a control token. */
static inline int32_t vocabulary_find_ordinary(const Vocabulary *vocabulary, Str spelling) {
    int32_t id = vocabulary_find(vocabulary, spelling);
    return id != NO_TOKEN && token_is_control(&vocabulary->tokens[id]) ? NO_TOKEN : id;
}

/* Added tokens are cut out of a text before it is split into words. */
static inline bool token_is_added(const Token *token) {
    return token_is_control(token) || token->kind == TOKEN_USER_DEFINED;
}
