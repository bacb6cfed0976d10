#include "decode/grammar/matcher.h"

#include "base/size.h"
#include "decode/grammar/reach.h"

enum {
    HISTORY = MATCHER_MAX_ROLLBACK + 1,
    CACHED_MASKS = 32,
    OWN_SLICES = 4,
    WORTH_CACHING = 1000, /* trie nodes */
    WORTH_SLICING = 4,    /* a walk is long if it takes a node for every so many tokens */
    WORTH_UNCOUNTING = 3  /* characters of slack */
};

typedef struct CachedMask {
    State state;
    uint32_t generation;
    uint32_t *mask;
} CachedMask;

struct Matcher {
    const TokenTrie *trie;
    States states;
    /* The states in use: a ring of those after the latest tokens, then one for each depth of a walk. */
    State *held;
    uint64_t position, furthest; /* tokens accepted */
    CachedMask masks[CACHED_MASKS];
    Slice slices[OWN_SLICES];
    size_t masks_made, slices_made;
    Alphabet costly; /* that of the last long walk */
    uint32_t searches;
};

Matcher *matcher_open(const Grammar *grammar, const TokenTrie *trie, Error *error) {
    Matcher *matcher = mem_alloc(1, sizeof *matcher);
    if (!matcher) return (void)fail_memory(error), NULL;
    matcher->trie = trie;
    matcher->held = mem_alloc(HISTORY + trie->longest + 1, sizeof *matcher->held);
    State first = states_open(&matcher->states, grammar);
    if (!matcher->held || first == STATE_DEAD) return matcher_close(matcher), (void)fail_memory(error), NULL;
    for (size_t i = 0; i < HISTORY; i++) matcher->held[i] = first;
    return matcher;
}

void matcher_close(Matcher *matcher) {
    if (!matcher) return;
    for (size_t i = 0; i < CACHED_MASKS; i++) mem_free(matcher->masks[i].mask);
    for (size_t i = 0; i < OWN_SLICES; i++) slice_close(&matcher->slices[i]);
    states_close(&matcher->states);
    mem_free(matcher->held);
    mem_free(matcher);
}

static State current(const Matcher *m) {
    return m->held[m->position % HISTORY];
}

static void make_room(Matcher *m) {
    if (states_are_crowded(&m->states)) states_collect(&m->states, m->held, HISTORY);
}

static bool check_health(const Matcher *m, Error *error) {
    if (m->states.failure == ERROR_OUT_OF_MEMORY) return fail_memory(error);
    return !m->states.failure ||
           fail(error, ERROR_UNSUPPORTED, "the schema or pattern has too many ways to match this text");
}

/* The move by `byte` from the state at `depth` of a walk. A collection keeps the walk's states. */
static State step(Matcher *m, size_t depth, uint8_t byte) {
    State *path = m->held + HISTORY, to = m->states.moves[path[depth]][byte];
    if (to != STATE_UNKNOWN) return to;
    if (states_are_crowded(&m->states)) states_collect(&m->states, m->held, HISTORY + depth + 1);
    return states_find_move(&m->states, path[depth], byte);
}

static State after_token(Matcher *m, int32_t token) {
    const TokenTrie *trie = m->trie;
    if (token < 0 || (uint32_t)token >= trie->size) return STATE_DEAD;
    make_room(m);
    State *state = m->held + HISTORY;
    *state = trie->ranks[token] ? current(m) : STATE_DEAD;
    for (size_t i = 0; *state != STATE_DEAD && i < trie->sorted[trie->ranks[token] - 1].size; i++)
        *state = step(m, 0, trie->sorted[trie->ranks[token] - 1].bytes[i]);
    return states_take_token(&m->states, current(m), token, *state, mask_has(trie->ends, token));
}

bool matcher_allows(Matcher *matcher, int32_t token) {
    return after_token(matcher, token) != STATE_DEAD;
}

bool matcher_accept(Matcher *matcher, int32_t token, Error *error) {
    State state = after_token(matcher, token);
    if (!check_health(matcher, error)) return false;
    if (state == STATE_DEAD)
        return fail(error, ERROR_INVALID_ARGUMENT, "the grammar does not allow token %d here", (int)token);
    states_earn_work(&matcher->states);
    matcher->held[++matcher->position % HISTORY] = state;
    matcher->furthest = MAX(matcher->furthest, matcher->position);
    return true;
}

bool matcher_rollback(Matcher *matcher, size_t count) {
    if (count > matcher->position || matcher->furthest - (matcher->position - count) > MATCHER_MAX_ROLLBACK)
        return false;
    matcher->position -= count;
    return true;
}

bool matcher_may_end(Matcher *matcher) {
    make_room(matcher);
    return states_info(&matcher->states, current(matcher))->may_end;
}

bool matcher_must_end(Matcher *matcher) {
    return matcher_may_end(matcher) && !states_info(&matcher->states, current(matcher))->waiting_count;
}

/* The state whose mask is being made, which is where walks begin. */
static State subject(const Matcher *m) {
    return m->held[HISTORY];
}

/* Adds the allowed tokens of `trie`, or at least those longer than `known` characters. Returns how many nodes
 * that took. */
static size_t walk(Matcher *m, Trie trie, uint32_t known, uint32_t *mask) {
    State *path = m->held + HISTORY;
    size_t visited = 0;
    for (size_t at = 0; at < trie.count; visited++) {
        const TrieNode *node = &trie.nodes[at];
        State to = node->longest > known ? step(m, node->depth, node->byte) : STATE_DEAD;
        if (to == STATE_DEAD) {
            at = node->after;
        } else {
            path[node->depth + 1] = to;
            mask[node->token / 32] |= (uint32_t)node->has_token << node->token % 32;
            at++;
        }
    }
    return visited;
}

static uint32_t reach(Matcher *m, Alphabet alphabet) {
    return reach_length(&m->states, subject(m), alphabet, ++m->searches);
}

/* A slice that fits the subject, and up to what length. `letters` are those that repeat there. */
static const Slice *find_slice(Matcher *m, Alphabet letters, uint32_t *length) {
    for (size_t i = 0; i < OWN_SLICES + COMMON_SLICES; i++) {
        const Slice *slice = i < OWN_SLICES ? &m->slices[i] : &m->trie->slices[i - OWN_SLICES];
        if (!slice->mask || !alphabet_within(slice->alphabet, letters)) continue;
        /* A narrower slice of our own may leave more to walk than a common one. */
        if (i < OWN_SLICES && !alphabet_within(letters, slice->alphabet)) continue;
        *length = reach(m, slice->alphabet);
        if (*length) return slice;
    }
    return NULL;
}

/* Making a slice costs a few long walks, so it waits for the second one with the same letters. */
static void consider_slice(Matcher *m, Alphabet letters) {
    bool again = alphabet_within(letters, m->costly) && alphabet_within(m->costly, letters);
    m->costly = letters;
    if (!again || !(letters.bits[0] | letters.bits[1]) || !reach(m, letters)) return;
    Slice *slice = &m->slices[m->slices_made++ % OWN_SLICES];
    slice_close(slice);
    if (!slice_open(slice, m->trie, letters)) slice_close(slice);
}

/* Completes a mask that is right for the tokens of up to `known` characters and has none of the others.
 * Returns the cost in trie nodes. */
static size_t complete_mask(Matcher *m, uint32_t known, uint32_t *mask) {
    const TokenTrie *trie = m->trie;
    if (known == SLICE_MAX_LENGTH) return walk(m, trie->slices[0].rest, known, mask);
    Alphabet letters = reach_repeating_letters(&m->states, subject(m));
    uint32_t length = 0;
    const Slice *slice = find_slice(m, letters, &length);
    if (slice) {
        const uint32_t *short_enough = trie->no_more + length * trie->mask_words;
        for (size_t i = 0, words = trie->mask_words; i < words; i++)
            mask[i] |= slice->mask[i] & short_enough[i];
    }
    size_t cost = walk(m, slice ? slice->rest : trie->all, known, mask);
    if (cost >= trie->size / WORTH_SLICING && !(slice && alphabet_within(letters, slice->alphabet)))
        consider_slice(m, letters);
    return cost;
}

static void whole_mask(Matcher *m, State state, uint32_t *mask) {
    size_t bytes = m->trie->mask_words * sizeof *mask;
    for (size_t i = 0; i < CACHED_MASKS; i++) {
        const CachedMask *cached = &m->masks[i];
        if (cached->state == state && cached->generation == m->states.generation) {
            memcpy(mask, cached->mask, bytes);
            return;
        }
    }
    m->held[HISTORY] = state;
    memset(mask, 0, bytes);
    if (complete_mask(m, 0, mask) < WORTH_CACHING) return;
    CachedMask *cached = &m->masks[m->masks_made++ % CACHED_MASKS];
    if (!cached->mask) cached->mask = mem_alloc(bytes, 1);
    if (cached->mask)
        *cached = (CachedMask){subject(m), m->states.generation, memcpy(cached->mask, mask, bytes)};
}

/* Sets `mask` to the tokens whose bytes are allowed. */
static void text_mask(Matcher *m, uint32_t *mask) {
    uint32_t slack;
    State uncounted = states_uncounted(&m->states, current(m), &slack);
    bool borrows = uncounted != current(m) && slack >= WORTH_UNCOUNTING;
    whole_mask(m, borrows ? uncounted : current(m), mask);
    if (!borrows) return;
    uint32_t known = MIN(slack, SLICE_MAX_LENGTH);
    const uint32_t *short_enough = m->trie->no_more + known * m->trie->mask_words;
    for (size_t i = 0, words = m->trie->mask_words; i < words; i++) mask[i] &= short_enough[i];
    m->held[HISTORY] = current(m);
    complete_mask(m, known, mask);
}

bool matcher_mask(Matcher *matcher, uint32_t *mask, Error *error) {
    const TokenTrie *trie = matcher->trie;
    make_room(matcher);
    text_mask(matcher, mask);
    const StateInfo *info = states_info(&matcher->states, current(matcher));
    for (uint32_t i = 0; i < info->waiting_count; i++) {
        int32_t token = states_awaited_token(&matcher->states, info->waiting[i]);
        if (token >= 0 && (uint32_t)token < trie->size) mask_add(mask, token);
    }
    if (!check_health(matcher, error)) return false;
    if (info->may_end) {
        for (size_t i = 0, words = trie->mask_words; i < words; i++) mask[i] |= trie->ends[i];
        return true;
    }
    for (size_t i = 0; i < trie->mask_words; i++)
        if (mask[i]) return true;
    return fail(error, ERROR_UNSUPPORTED, "the model has no token for the text that the grammar needs next");
}
