#include "decode/grammar/trie.h"

#include <stdlib.h>

#include "base/size.h"
#include "base/utf8.h"

/* The text that a token adds to a reply; empty if a grammar must never take it for text. */
static Str text_of(const Tokenizer *tokenizer, int32_t token) {
    Str piece = tokenizer_piece(tokenizer, token);
    bool special = tokenizer_is_control(tokenizer, token) || tokenizer_is_end(tokenizer, token);
    return special || piece.size > UINT16_MAX ? STR("") : piece;
}

static int compare_spelled(const void *left, const void *right) {
    const Spelled *a = left, *b = right;
    return str_compare((Str){a->bytes, a->size}, (Str){b->bytes, b->size});
}

static const uint32_t wide_ranges[] = {0x80,   0x9F,   0xA1,   0x167F, 0x1681, 0x1FFF,
                                       0x200B, 0x2027, 0x2030, 0x205E, 0x2060, 0x2FFF,
                                       0x3001, 0xD7FF, 0xE000, 0xFEFE, 0xFF00, LAST_CODE_POINT};
const Ranges wide_letters = {wide_ranges, COUNT_OF(wide_ranges)};

static uint32_t letter_of(int32_t c) {
    if (c < 0x80) return c < FIRST_ASCII_LETTER ? LETTER_IRREGULAR : c;
    return ranges_contain(wide_letters, c) ? LETTER_WIDE : LETTER_IRREGULAR;
}

/* Sets the token's alphabet and length. */
static void survey(Spelled *token) {
    for (size_t at = 0; at < token->size && token->length <= SLICE_MAX_LENGTH; token->length++)
        alphabet_add(&token->alphabet, letter_of(utf8_next((Str){token->bytes, token->size}, &at)));
    if (token->length > SLICE_MAX_LENGTH) alphabet_add(&token->alphabet, LETTER_IRREGULAR);
}

static bool gather_tokens(TokenTrie *trie, const Tokenizer *tokenizer) {
    size_t total = 0;
    for (uint32_t token = 0; token < trie->size; token++) {
        Str text = text_of(tokenizer, token);
        if (tokenizer_is_end(tokenizer, token)) mask_add(trie->ends, token);
        if (text.size) trie->sorted[trie->sorted_count++] = (Spelled){{{0}}, text.data, token, text.size};
        trie->longest = MAX(trie->longest, text.size);
        total += text.size;
    }
    qsort(trie->sorted, trie->sorted_count, sizeof *trie->sorted, compare_spelled);
    char *next = trie->bytes = total < UINT32_MAX ? mem_alloc(total, 1) : NULL;
    if (!next) return false;
    for (size_t rank = 0; rank < trie->sorted_count; rank++) {
        Spelled *token = &trie->sorted[rank];
        token->bytes = memcpy(next, token->bytes, token->size);
        next += token->size;
        trie->ranks[token->token] = rank + 1;
        survey(token);
        for (size_t length = token->length; length <= SLICE_MAX_LENGTH; length++)
            mask_add(trie->no_more + length * trie->mask_words, token->token);
    }
    return true;
}

typedef struct TrieWriter {
    Trie *trie;
    size_t capacity;
    uint32_t *path; /* the nodes of the last token */
    Spelled last;
} TrieWriter;

static void close_path(TrieWriter *w, size_t depth) {
    for (; depth < w->last.size; depth++) w->trie->nodes[w->path[depth]].after = w->trie->count;
}

/* A token always gets a last node of its own, even if the one before has the same bytes. */
static bool write_token(TrieWriter *w, const Spelled *token) {
    size_t depth = 0;
    while (depth < w->last.size && depth + 1 < token->size && w->last.bytes[depth] == token->bytes[depth])
        depth++;
    close_path(w, depth);
    Trie *trie = w->trie;
    if (!mem_grow(&trie->nodes, &w->capacity, trie->count + token->size, sizeof *trie->nodes)) return false;
    for (; depth < token->size; depth++) {
        w->path[depth] = trie->count;
        trie->nodes[trie->count++] =
            (TrieNode){0, token->token, depth, token->bytes[depth], depth + 1 == token->size};
    }
    while (depth-- > 0 && trie->nodes[w->path[depth]].longest < token->length)
        trie->nodes[w->path[depth]].longest = token->length;
    w->last = *token;
    return true;
}

/* Puts each token into `mask` if it is within the alphabet, and otherwise into `rest`. */
static bool split(const TokenTrie *trie, Alphabet alphabet, uint32_t *mask, Trie *rest) {
    TrieWriter writer = {rest, 0, mem_alloc(trie->longest, sizeof *writer.path)};
    bool ok = writer.path;
    for (size_t rank = 0; ok && rank < trie->sorted_count; rank++) {
        const Spelled *token = &trie->sorted[rank];
        if (mask && alphabet_within(token->alphabet, alphabet))
            mask_add(mask, token->token);
        else
            ok = write_token(&writer, token);
    }
    if (ok) close_path(&writer, 0);
    mem_free(writer.path);
    return ok;
}

bool slice_open(Slice *slice, const TokenTrie *trie, Alphabet alphabet) {
    *slice = (Slice){alphabet, mem_alloc(trie->mask_words, sizeof *slice->mask)};
    return slice->mask && split(trie, alphabet, slice->mask, &slice->rest);
}

void slice_close(Slice *slice) {
    mem_free(slice->mask);
    mem_free(slice->rest.nodes);
    *slice = (Slice){0};
}

static Alphabet all_letters_from(uint32_t first, const char *except) {
    Alphabet alphabet = {0};
    alphabet_add(&alphabet, LETTER_WIDE);
    for (uint32_t c = first; c < LETTER_COUNT; c++)
        if (!strchr(except, (int)c)) alphabet_add(&alphabet, c);
    return alphabet;
}

static Alphabet latin_letters(bool with_space) {
    Alphabet alphabet = {0};
    for (uint32_t i = 0; i < 26; i++) alphabet_add(&alphabet, 'a' + i), alphabet_add(&alphabet, 'A' + i);
    if (with_space) alphabet_add(&alphabet, ' ');
    return alphabet;
}

static bool open_common_slices(TokenTrie *trie) {
    const Alphabet alphabets[COMMON_SLICES] = {
        all_letters_from(FIRST_ASCII_LETTER, ">"), /* free text, which cannot complete a tag without a > */
        all_letters_from(' ', "\"\\"),             /* the inside of a JSON string */
        latin_letters(true),                       /* the bulk of most patterns and formats */
        latin_letters(false),
    };
    for (size_t i = 0; i < COMMON_SLICES; i++)
        if (!slice_open(&trie->slices[i], trie, alphabets[i])) return false;
    return true;
}

TokenTrie *token_trie_open(const Tokenizer *tokenizer, Error *error) {
    TokenTrie *trie = mem_alloc(1, sizeof *trie);
    if (!trie) return (void)fail_memory(error), NULL;
    trie->size = tokenizer_size(tokenizer);
    trie->mask_words = ceil_div(trie->size, 32);
    trie->sorted = mem_alloc(trie->size, sizeof *trie->sorted);
    trie->ranks = mem_alloc(trie->size, sizeof *trie->ranks);
    trie->ends = mem_alloc(trie->mask_words, sizeof *trie->ends);
    trie->no_more = mem_alloc((SLICE_MAX_LENGTH + 1) * trie->mask_words, sizeof *trie->no_more);
    if (trie->sorted && trie->ranks && trie->ends && trie->no_more && gather_tokens(trie, tokenizer) &&
        split(trie, (Alphabet){0}, NULL, &trie->all) && open_common_slices(trie))
        return trie;
    token_trie_close(trie);
    return (void)fail_memory(error), NULL;
}

void token_trie_close(TokenTrie *trie) {
    if (!trie) return;
    for (size_t i = 0; i < COMMON_SLICES; i++) slice_close(&trie->slices[i]);
    mem_free(trie->all.nodes);
    mem_free(trie->no_more);
    mem_free(trie->ends);
    mem_free(trie->ranks);
    mem_free(trie->bytes);
    mem_free(trie->sorted);
    mem_free(trie);
}

size_t token_trie_mask_words(const TokenTrie *trie) {
    return trie->mask_words;
}
