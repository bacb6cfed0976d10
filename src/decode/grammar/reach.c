#include "decode/grammar/reach.h"

#include "base/size.h"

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

/* Whether all the characters from `first` to `last`, or what is left of them, lead to the state `*to`, which
 * the first one sets. An empty `first` or `last` leaves that side open. */
static bool lead_alike(States *states, State from, Str first, Str last, size_t size, State *to) {
    if (!size || from == STATE_DEAD) {
        if (*to == STATE_UNKNOWN) *to = from;
        return *to == from;
    }
    uint32_t low = first.size ? (uint8_t)first.data[0] : 0x80,
             high = last.size ? (uint8_t)last.data[0] : 0xBF;
    State checked = STATE_UNKNOWN;
    for (uint32_t byte = low; byte <= high; byte++) {
        State next = states_move(states, from, byte);
        if (next == checked) continue;
        Str floor = first.size && byte == low ? str_slice(first, 1, size) : STR("");
        Str ceiling = last.size && byte == high ? str_slice(last, 1, size) : STR("");
        if (!lead_alike(states, next, floor, ceiling, size - 1, to)) return false;
        if (!floor.size && !ceiling.size) checked = next;
    }
    return true;
}

/* The state that every wide letter leads to, or STATE_UNKNOWN if they differ. */
static State move_wide(States *states, State from) {
    if (states->infos[from].tried_wide) return states->infos[from].after_wide;
    State to = STATE_UNKNOWN;
    bool alike = true;
    for (size_t i = 0; alike && i < WIDE_RANGES; i++) {
        Str first = str_from(wide_letters[i][0]);
        alike = lead_alike(states, from, first, str_from(wide_letters[i][1]), first.size, &to);
    }
    states->infos[from].tried_wide = true;
    return states->infos[from].after_wide = alike ? to : STATE_UNKNOWN;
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
