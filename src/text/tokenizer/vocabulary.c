#include "text/tokenizer/vocabulary.h"

#include "base/memory.h"
#include "base/size.h"
#include "text/tokenizer/byte_level.h"

/* A slot holds id + 1 in these bits. The rest come from the hash, and spare most probes two cache misses. */
enum { SLOT_ID_MASK = 2 * VOCABULARY_LIMIT - 1 };

static uint32_t tag_of(uint64_t hash) {
    return (uint32_t)(hash >> 32) & ~(uint32_t)SLOT_ID_MASK;
}

static int32_t id_in(uint32_t slot) {
    return (int32_t)(slot & SLOT_ID_MASK) - 1;
}

/* The slot that holds `spelling`, or the empty one where it belongs. */
static uint32_t *slot_of(const Vocabulary *vocabulary, Str spelling, uint64_t hash) {
    size_t mask = vocabulary->slot_count - 1;
    for (size_t at = hash & mask;; at = (at + 1) & mask) {
        uint32_t *slot = &vocabulary->slots[at];
        if (*slot == 0 || ((*slot ^ tag_of(hash)) <= SLOT_ID_MASK &&
                           str_equal(vocabulary_spelling(vocabulary, id_in(*slot)), spelling)))
            return slot;
    }
}

/* Returns false if the spelling is taken. */
static bool index_token(Vocabulary *vocabulary, int32_t id) {
    Str spelling = vocabulary_spelling(vocabulary, id);
    uint64_t hash = str_hash(spelling);
    uint32_t *slot = slot_of(vocabulary, spelling, hash);
    if (*slot) return false;
    *slot = tag_of(hash) | (uint32_t)(id + 1);
    return true;
}

bool vocabulary_reserve(Vocabulary *vocabulary, size_t count, Error *error) {
    if (count > VOCABULARY_LIMIT) return fail(error, ERROR_BAD_MODEL, "%zu tokens are too many", count);
    if (!mem_grow(&vocabulary->tokens, &vocabulary->capacity, count, sizeof(Token)))
        return fail_memory(error);
    if (vocabulary->slot_count >= 2 * count) return true;

    size_t slot_count = 256;
    while (slot_count < 2 * count) slot_count *= 2;
    uint32_t *slots = mem_alloc(slot_count, sizeof *slots);
    if (!slots) return fail_memory(error);
    mem_free(vocabulary->slots);
    vocabulary->slots = slots;
    vocabulary->slot_count = slot_count;
    for (int32_t id = 0; vocabulary_has(vocabulary, id); id++)
        if (vocabulary->tokens[id].kind != TOKEN_UNUSED) index_token(vocabulary, id);
    return true;
}

bool vocabulary_add(Vocabulary *vocabulary, int64_t id, Str spelling, int64_t kind, Error *error) {
    if (id < 0 || id >= VOCABULARY_LIMIT)
        return fail(error, ERROR_BAD_MODEL, "token \"%.*s\" has no valid id", STR_ARG(spelling));
    if (kind < TOKEN_NORMAL || kind > TOKEN_BYTE)
        return fail(error, ERROR_BAD_MODEL, "token %d has no valid type", (int)id);
    if (spelling.size > UINT16_MAX || vocabulary->spellings.size > INT32_MAX)
        return fail(error, ERROR_BAD_MODEL, "token %d is too long", (int)id);
    if (!vocabulary_reserve(vocabulary, (size_t)id + 1, error)) return false;
    while (!vocabulary_has(vocabulary, id))
        vocabulary->tokens[vocabulary->count++] = (Token){.kind = TOKEN_UNUSED};

    if (vocabulary->tokens[id].kind != TOKEN_UNUSED)
        return fail(error, ERROR_BAD_MODEL, "tokens \"%.*s\" and \"%.*s\" both have id %d",
                    STR_ARG(vocabulary_spelling(vocabulary, (int32_t)id)), STR_ARG(spelling), (int)id);
    if (kind == TOKEN_UNUSED || spelling.size == 0) return true;

    uint32_t at = (uint32_t)vocabulary->spellings.size;
    buffer_add(&vocabulary->spellings, spelling);
    if (vocabulary->spellings.failed) return fail_memory(error);
    vocabulary->tokens[id] =
        (Token){.spelling_at = at, .spelling_size = (uint16_t)spelling.size, .kind = kind};
    return index_token(vocabulary, (int32_t)id) ||
           fail(error, ERROR_BAD_MODEL, "token \"%.*s\" is listed twice", STR_ARG(spelling));
}

int32_t vocabulary_find(const Vocabulary *vocabulary, Str spelling) {
    return vocabulary->slots ? id_in(*slot_of(vocabulary, spelling, str_hash(spelling))) : NO_TOKEN;
}

int32_t vocabulary_find_byte(const Vocabulary *vocabulary, uint8_t byte) {
    static const char digits[] = "0123456789ABCDEF";
    const char spelling[] = {'<', '0', 'x', digits[byte >> 4], digits[byte & 15], '>'};
    return vocabulary_find(vocabulary, (Str){spelling, sizeof spelling});
}

static void add_with_spaces(Str spelling, Str space_mark, Buffer *out) {
    size_t at = 0;
    for (size_t mark; space_mark.size && (mark = str_find(spelling, space_mark, at)) != STR_NOT_FOUND;) {
        buffer_add(out, str_slice(spelling, at, mark));
        buffer_add_byte(out, ' ');
        at = mark + space_mark.size;
    }
    buffer_add(out, str_slice(spelling, at, spelling.size));
}

static void add_joined(Str spelling, Str join_mark, Buffer *out) {
    bool joins = str_starts(spelling, join_mark);
    if (!joins) buffer_add_byte(out, ' ');
    buffer_add(out, str_slice(spelling, joins ? join_mark.size : 0, spelling.size));
}

bool vocabulary_decode(Vocabulary *vocabulary, SpellingStyle style, Error *error) {
    Buffer *pieces = &vocabulary->pieces;
    for (int32_t id = 0; vocabulary_has(vocabulary, id); id++) {
        Token *token = &vocabulary->tokens[id];
        Str spelling = vocabulary_spelling(vocabulary, id);
        token->piece_at = (uint32_t)pieces->size;
        if (token_is_control(token))
            buffer_add(pieces, spelling);
        else if (style.join_mark.size && token->kind == TOKEN_NORMAL)
            add_joined(spelling, style.join_mark, pieces);
        else if (!style.byte_level || token_is_added(token) || !byte_level_decode(spelling, pieces))
            add_with_spaces(spelling, style.space_mark, pieces);
        token->piece_size = (uint16_t)(pieces->size - token->piece_at);
    }
    for (int byte = 0; byte <= UINT8_MAX && !style.byte_level; byte++) {
        int32_t id = vocabulary_find_byte(vocabulary, (uint8_t)byte);
        if (id == NO_TOKEN) continue;
        Token *token = &vocabulary->tokens[id];
        token->kind = TOKEN_BYTE;
        token->piece_at = (uint32_t)pieces->size;
        token->piece_size = 1;
        buffer_add_byte(pieces, (char)byte);
    }
    return !pieces->failed || fail_memory(error);
}

void vocabulary_free(Vocabulary *vocabulary) {
    mem_free(vocabulary->tokens);
    mem_free(vocabulary->slots);
    buffer_free(&vocabulary->spellings);
    buffer_free(&vocabulary->pieces);
}
