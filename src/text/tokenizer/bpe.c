#include "text/tokenizer/bpe.h"

#include <math.h>

#include "base/size.h"
#include "base/utf8.h"

enum { NO_RANK = 0, NO_SYMBOL = -1 };

/* A word is a linked list of these. A merge grows the left one and unlinks the right. */
typedef struct Symbol {
    int32_t id, previous, next;
    uint32_t begin, end; /* its text in the word; empty for byte and unknown tokens */
    uint32_t rank;       /* of merging with the next symbol */
    int32_t result;      /* what that would make */
} Symbol;

/* The slot that holds the pair, or the empty one where it belongs. */
static Merge *slot_of(const Bpe *bpe, int32_t left, int32_t right) {
    size_t mask = bpe->merge_slots - 1;
    uint64_t hash = ((uint64_t)left << 32 | (uint64_t)right) * 0x9E3779B97F4A7C15u;
    for (size_t at = (hash >> 32) & mask;; at = (at + 1) & mask) {
        Merge *merge = &bpe->merges[at];
        if (merge->rank == NO_RANK || (merge->left == left && merge->right == right)) return merge;
    }
}

bool bpe_reserve_merges(Bpe *bpe, size_t count, Error *error) {
    bpe->merge_slots = 1;
    while (bpe->merge_slots <= count + count / 2) bpe->merge_slots *= 2;
    bpe->merges = mem_alloc(bpe->merge_slots, sizeof(Merge));
    return bpe->merges || fail_memory(error);
}

static bool add_pair(Bpe *bpe, const Vocabulary *vocabulary, Str left, Str right, Error *error) {
    buffer_truncate(&bpe->joined, 0);
    buffer_add(&bpe->joined, left);
    buffer_add(&bpe->joined, right);
    if (bpe->joined.failed) return fail_memory(error);
    Merge merge = {vocabulary_find(vocabulary, left), vocabulary_find(vocabulary, right),
                   vocabulary_find(vocabulary, buffer_str(&bpe->joined)), ++bpe->merge_count};
    if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.result == NO_TOKEN)
        return fail(error, ERROR_BAD_MODEL, "the merge of \"%.*s\" and \"%.*s\" names an unknown token",
                    STR_ARG(left), STR_ARG(right));
    *slot_of(bpe, merge.left, merge.right) = merge; /* of repeated merges, the last counts */
    return true;
}

bool bpe_add_merge(Bpe *bpe, const Vocabulary *vocabulary, Str merge, Error *error) {
    size_t space = merge.size ? str_find(merge, STR(" "), 1) : STR_NOT_FOUND;
    if (space == STR_NOT_FOUND)
        return fail(error, ERROR_BAD_MODEL, "merge %u is not a pair of tokens", bpe->merge_count);
    return add_pair(bpe, vocabulary, str_slice(merge, 0, space), str_slice(merge, space + 1, merge.size),
                    error);
}

bool bpe_read_merges(Bpe *bpe, const Vocabulary *vocabulary, const Json *list, Error *error) {
    if (!json_is(list, JSON_ARRAY)) return fail(error, ERROR_BAD_MODEL, "there is no list of merges");
    bool ok = bpe_reserve_merges(bpe, list->count, error);
    for (size_t i = 0; ok && i < list->count; i++) {
        const Json *merge = &list->items[i];
        ok = json_is(merge, JSON_ARRAY) && merge->count == 2
                 ? add_pair(bpe, vocabulary, json_str(&merge->items[0]), json_str(&merge->items[1]), error)
                 : bpe_add_merge(bpe, vocabulary, json_str(merge), error);
    }
    return ok;
}

bool bpe_add_score(Bpe *bpe, double score, Error *error) {
    if (isnan(score)) return fail(error, ERROR_BAD_MODEL, "token %zu has no valid score", bpe->score_count);
    if (!mem_grow(&bpe->scores, &bpe->score_capacity, bpe->score_count + 1, sizeof(float)))
        return fail_memory(error);
    bpe->scores[bpe->score_count++] = (float)score;
    return true;
}

void bpe_finish(Bpe *bpe, const Vocabulary *vocabulary) {
    buffer_free(&bpe->joined);
    for (int32_t c = 0; c < BYTE_LEVEL_LIMIT; c++) {
        const char bytes[] = {(char)(0xC0 | c >> 6), (char)(c < 0x80 ? c : 0x80 | (c & 0x3F))};
        bpe->character_ids[c] = vocabulary_find(vocabulary, c < 0x80 ? (Str){bytes + 1, 1} : (Str){bytes, 2});
    }
    for (int byte = 0; byte <= UINT8_MAX; byte++)
        bpe->byte_ids[byte] = bpe->options.byte_fallback ? vocabulary_find_byte(vocabulary, byte) : NO_TOKEN;
}

void bpe_free(Bpe *bpe) {
    mem_free(bpe->merges);
    mem_free(bpe->scores);
    buffer_free(&bpe->joined);
}

void bpe_scratch_free(BpeScratch *scratch) {
    mem_free(scratch->symbols);
    mem_free(scratch->queue);
}

/* The queue is a binary heap of rank << 32 | symbol, so the leftmost of equal pairs merges first. */

static void queue_push(BpeScratch *scratch, uint64_t key) {
    size_t at = scratch->queue_count++;
    for (; at > 0 && scratch->queue[(at - 1) / 2] > key; at = (at - 1) / 2)
        scratch->queue[at] = scratch->queue[(at - 1) / 2];
    scratch->queue[at] = key;
}

static uint64_t queue_pop(BpeScratch *scratch) {
    uint64_t *queue = scratch->queue;
    size_t count = --scratch->queue_count, at = 0;
    uint64_t best = queue[0], last = queue[count];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += queue[child + 1] < queue[child]; /* queue[count] is still `last`, which ends the loop */
        if (queue[child] >= last) break;
        queue[at] = queue[child];
    }
    queue[at] = last;
    return best;
}

/* Maps falling scores to rising ranks. Only a NaN would give NO_RANK. */
static uint32_t rank_of_score(float score) {
    float negated = 0.0f - score; /* also makes both zeros the same */
    uint32_t bits;
    memcpy(&bits, &negated, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

static Merge find_merge(const Bpe *bpe, const Vocabulary *vocabulary, Str word, const Symbol *left,
                        const Symbol *right) {
    if (bpe->merges) return *slot_of(bpe, left->id, right->id);
    Merge merge = {.rank = NO_RANK};
    if (left->begin == left->end || right->begin == right->end || left->end != right->begin) return merge;
    merge.result = vocabulary_find(vocabulary, str_slice(word, left->begin, right->end));
    if (merge.result != NO_TOKEN && (size_t)merge.result < bpe->score_count &&
        vocabulary->tokens[merge.result].kind != TOKEN_BYTE)
        merge.rank = rank_of_score(bpe->scores[merge.result]);
    return merge;
}

/* Ranks the pair that starts at symbol `at`. Its older entries in the queue go stale. */
static void rank_pair(const Bpe *bpe, const Vocabulary *vocabulary, BpeScratch *scratch, Str word,
                      int32_t at) {
    Symbol *left = &scratch->symbols[at];
    left->rank = NO_RANK;
    if (left->next == NO_SYMBOL) return;
    Merge merge = find_merge(bpe, vocabulary, word, left, &scratch->symbols[left->next]);
    if (merge.rank == NO_RANK || token_is_control(&vocabulary->tokens[merge.result])) return;
    left->rank = merge.rank;
    left->result = merge.result;
    queue_push(scratch, (uint64_t)merge.rank << 32 | (uint32_t)at);
}

static void add_symbol(BpeScratch *scratch, int32_t id, size_t begin, size_t end) {
    int32_t at = (int32_t)scratch->symbol_count++;
    scratch->symbols[at] = (Symbol){id, at - 1, NO_SYMBOL, (uint32_t)begin, (uint32_t)end};
    if (at > 0) scratch->symbols[at - 1].next = at;
}

static bool add_bytes(const Bpe *bpe, BpeScratch *scratch, Str character) {
    for (size_t i = 0; i < character.size; i++)
        if (bpe->byte_ids[(uint8_t)character.data[i]] == NO_TOKEN) return false;
    for (size_t i = 0; i < character.size; i++)
        add_symbol(scratch, bpe->byte_ids[(uint8_t)character.data[i]], 0, 0);
    return true;
}

/* Makes at most one symbol for each byte. */
static void add_characters(const Bpe *bpe, const Vocabulary *vocabulary, BpeScratch *scratch, Str word) {
    const BpeOptions *options = &bpe->options;
    bool owes_unknown = false;
    for (size_t begin = 0, end = 0; begin < word.size; begin = end) {
        int32_t c = utf8_next(word, &end);
        Str character = {word.data + begin, end - begin};
        int32_t id = c < BYTE_LEVEL_LIMIT ? bpe->character_ids[c] : vocabulary_find(vocabulary, character);
        if (id == NO_TOKEN && add_bytes(bpe, scratch, character)) continue;
        if (owes_unknown && (id != NO_TOKEN || !options->fuse_unknown))
            add_symbol(scratch, options->unknown, 0, 0);
        owes_unknown = id == NO_TOKEN && options->unknown != NO_TOKEN;
        if (id != NO_TOKEN) add_symbol(scratch, id, begin, end);
    }
    if (owes_unknown) add_symbol(scratch, options->unknown, 0, 0);
}

bool bpe_encode(const Bpe *bpe, const Vocabulary *vocabulary, BpeScratch *scratch, Str word, TokenList *out,
                Error *error) {
    if (bpe->options.ignore_merges) {
        int32_t id = vocabulary_find(vocabulary, word);
        if (id != NO_TOKEN && !token_is_added(&vocabulary->tokens[id])) return token_list_add(out, id, error);
    }
    if (word.size > INT32_MAX / 2)
        return fail(error, ERROR_INVALID_ARGUMENT, "the text is too long to tokenize");
    /* A merge takes one entry from the queue and adds at most two. */
    if (!mem_grow(&scratch->symbols, &scratch->symbol_capacity, word.size, sizeof(Symbol)) ||
        !mem_grow(&scratch->queue, &scratch->queue_capacity, 2 * word.size, sizeof(uint64_t)))
        return fail_memory(error);

    scratch->symbol_count = scratch->queue_count = 0;
    add_characters(bpe, vocabulary, scratch, word);
    if (scratch->symbol_count == 0) return true;
    for (size_t at = 0; at < scratch->symbol_count; at++)
        rank_pair(bpe, vocabulary, scratch, word, (int32_t)at);

    Symbol *symbols = scratch->symbols;
    while (scratch->queue_count > 0) {
        uint64_t key = queue_pop(scratch);
        int32_t at = (int32_t)(uint32_t)key;
        Symbol *left = &symbols[at];
        if (left->rank != key >> 32) continue;
        Symbol *right = &symbols[left->next];
        left->id = left->result;
        left->end = right->end;
        left->next = right->next;
        right->rank = NO_RANK;
        if (left->next != NO_SYMBOL) symbols[left->next].previous = at;
        if (left->previous != NO_SYMBOL) rank_pair(bpe, vocabulary, scratch, word, left->previous);
        rank_pair(bpe, vocabulary, scratch, word, at);
    }
    for (int32_t at = 0; at != NO_SYMBOL; at = symbols[at].next)
        if (!token_list_add(out, symbols[at].id, error)) return false;
    return true;
}
