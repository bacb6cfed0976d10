#include "decode/grammar/reach.h"

enum { MAX_SEARCHED = 256 };

/* A breadth-first search, a character at a time. */
typedef struct Search {
    States *states;
    uint32_t id, depth;
    State queue[MAX_SEARCHED];
    size_t count;
    bool some_dead, some_alive; /* among the characters tried at this depth */
    bool loops;                 /* some state is reached by texts of different lengths */
    bool too_wide;
} Search;

static void arrive(Search *search, State state) {
    StateInfo *info = &search->states->infos[state];
    search->some_alive = true;
    if (info->visit == search->id) {
        search->loops |= info->visit_depth != search->depth;
    } else if (search->count == MAX_SEARCHED) {
        search->too_wide = true;
    } else {
        info->visit = search->id;
        info->visit_depth = search->depth;
        search->queue[search->count++] = state;
    }
}

static bool is_settled(const Search *search) {
    return search->too_wide || (search->some_dead && search->some_alive);
}

static void try_move(Search *search, State to) {
    search->some_dead |= to == STATE_DEAD;
    search->too_wide |= to == STATE_UNKNOWN;
    if (to > STATE_DEAD) arrive(search, to);
}

static State move_wide(States *states, State from) {
    if (!states->infos[from].tried_wide) {
        State to = states_move_wide(states, from, wide_letters);
        states->infos[from].tried_wide = true;
        states->infos[from].after_wide = to;
    }
    return states->infos[from].after_wide;
}

static void try_alphabet(Search *search, State from, Alphabet alphabet) {
    State previous = STATE_UNKNOWN;
    for (uint32_t c = FIRST_ASCII_LETTER; c < LETTER_COUNT; c++) {
        State to = alphabet_has(alphabet, c) ? states_move(search->states, from, c) : previous;
        if (to != previous) try_move(search, to);
        previous = to;
    }
    if (alphabet_has(alphabet, LETTER_WIDE)) try_move(search, move_wide(search->states, from));
}

uint32_t reach_length(States *states, State from, Alphabet alphabet, uint32_t search_id) {
    Search search = {states, search_id};
    arrive(&search, from);
    for (size_t next = 0; search.depth < SLICE_MAX_LENGTH && next < search.count;) {
        search.depth++;
        search.some_alive = false;
        for (size_t end = search.count; next < end; next++) {
            try_alphabet(&search, search.queue[next], alphabet);
            if (is_settled(&search) || states_are_crowded(states)) return 0;
        }
        if (search.some_dead) return search.loops ? 0 : search.depth - 1;
    }
    return SLICE_MAX_LENGTH;
}

Alphabet reach_repeating_letters(States *states, State from) {
    Alphabet alphabet = {0};
    for (uint32_t c = FIRST_ASCII_LETTER; c < LETTER_COUNT; c++) {
        State once = states_move(states, from, c);
        if (once != STATE_DEAD && states_move(states, once, c) != STATE_DEAD) alphabet_add(&alphabet, c);
    }
    State once = move_wide(states, from);
    if (once > STATE_DEAD && move_wide(states, once) > STATE_DEAD) alphabet_add(&alphabet, LETTER_WIDE);
    return alphabet;
}
