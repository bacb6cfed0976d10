#include "decode/grammar/states.h"

#include "base/size.h"

enum { CROWDED_BYTES = 8 << 20, CROWDED_STATES = 1 << 14, MAX_BYTES = 128 << 20 };
/* In cells visited: what one token may take, and what tokens may take on average. */
enum { WORK_AT_ONCE = 1 << 22, WORK_PER_TOKEN = 1 << 18 };

static size_t bytes_held(const States *s) {
    return interner_bytes(&s->threads.cells) + interner_bytes(&s->sets) + s->arena.total +
           s->sets.count * (sizeof *s->moves + sizeof *s->infos);
}

static bool is_healthy(States *s) {
    if (s->failure) return false;
    if (threads_out_of_memory(&s->threads) || s->sets.failed || s->scratch.failed)
        s->failure = ERROR_OUT_OF_MEMORY;
    else if (s->threads.work > s->threads.work_limit || s->sets.count > UINT16_MAX ||
             bytes_held(s) > MAX_BYTES)
        s->failure = ERROR_UNSUPPORTED;
    return !s->failure;
}

/* The state for the threads in `scratch`, which it clears. */
static State make_state(States *s) {
    size_t known = s->sets.count;
    s->sets.failed |= !mem_grow(&s->moves, &s->moves_capacity, known + 1, sizeof *s->moves) ||
                      !mem_grow(&s->infos, &s->infos_capacity, known + 1, sizeof *s->infos);
    words_make_set(&s->scratch);
    uint32_t state = is_healthy(s) ? intern_words(&s->sets, &s->scratch) : STATE_DEAD;
    s->scratch.count = 0;
    if (s->sets.count > known) {
        memset(s->moves[state], 0, sizeof *s->moves);
        s->infos[state] = (StateInfo){0};
    }
    return is_healthy(s) ? state : STATE_DEAD;
}

static bool open_empty(States *s, const Grammar *grammar) {
    *s = (States){0};
    threads_open(&s->threads, grammar, false);
    s->threads.work_limit = WORK_AT_ONCE;
    words_add(&s->scratch, UINT32_MAX); /* no real set, so it can hold the number of STATE_UNKNOWN */
    make_state(s);
    make_state(s);
    return is_healthy(s);
}

State states_open(States *states, const Grammar *grammar) {
    if (!open_empty(states, grammar)) return STATE_DEAD;
    words_add(&states->scratch, thread_make(&states->threads, (Cell){grammar->root}));
    return make_state(states);
}

void states_close(States *states) {
    threads_close(&states->threads);
    interner_free(&states->sets);
    mem_free(states->moves);
    mem_free(states->infos);
    arena_free(&states->arena);
    words_free(&states->scratch);
}

void states_earn_work(States *states) {
    Threads *threads = &states->threads;
    threads->work_limit = MIN(threads->work_limit + WORK_PER_TOKEN, threads->work + WORK_AT_ONCE);
}

static uint8_t literal_byte(const Grammar *grammar, const Cell *cell) {
    return ((const uint8_t *)rule_fields(grammar, cell->rule))[sizeof(uint32_t) + cell->count];
}

/* The bytes that a waiting thread takes. `room` may be used to hold them. */
static const uint32_t *awaited_bytes(const States *s, const Cell *cell, uint32_t room[8]) {
    const uint32_t *fields = rule_fields(s->threads.grammar, cell->rule);
    RuleKind kind = rule_kind(s->threads.grammar, cell->rule);
    if (kind == KIND_BYTES) return fields;
    memset(room, 0, 8 * sizeof *room);
    if (kind == KIND_LITERAL) {
        uint8_t byte = literal_byte(s->threads.grammar, cell);
        room[byte / 32] = 1u << byte % 32;
    }
    return room;
}

static Thread after_byte(States *s, const Cell *cell) {
    const uint32_t *fields = rule_fields(s->threads.grammar, cell->rule);
    bool goes_on = rule_kind(s->threads.grammar, cell->rule) == KIND_LITERAL && cell->count + 1 < fields[0];
    return goes_on ? thread_make(&s->threads, (Cell){cell->rule, cell->next, cell->count + 1}) : cell->next;
}

const StateInfo *states_info(States *states, State state) {
    static const StateInfo failed = {0};
    StateInfo *info = &states->infos[state];
    if (states->failure) return &failed;
    if (info->waiting) return info;
    Threads *threads = &states->threads;
    threads_expand(threads, states->sets.entries[state].words, states->sets.entries[state].count);
    size_t count = threads->waiting.count;
    words_append(&threads->waiting, threads->chars.at, threads->chars.count);
    Thread *waiting = ARENA_NEW(&states->arena, Thread, MAX(threads->waiting.count, 1));
    if (!waiting) states->failure = ERROR_OUT_OF_MEMORY;
    if (!waiting || !is_healthy(states)) return &failed;
    if (count) memcpy(waiting, threads->waiting.at, threads->waiting.count * sizeof *waiting);
    info->waiting = waiting;
    info->waiting_count = count;
    info->chars_count = threads->chars.count;
    info->may_end = threads->may_end;
    return info;
}

static void set_moves(State moves[256], const uint32_t bytes[8], State to) {
    for (size_t word = 0; word < 8; word++) {
        State *part = moves + 32 * word;
        if (bytes[word] == UINT32_MAX)
            for (size_t i = 0; i < 32; i++) part[i] = to;
        else
            for (uint32_t bits = bytes[word]; bits; bits &= bits - 1) part[__builtin_ctz(bits)] = to;
    }
}

/* Settles at once every byte that just the same threads take. */
State states_find_move(States *states, State from, uint8_t byte) {
    StateInfo info = *states_info(states, from);
    uint32_t alike[8], room[8];
    memset(alike, 0xFF, sizeof alike);
    for (uint32_t i = 0; i < info.waiting_count; i++) {
        const Cell *cell = thread_cell(&states->threads, info.waiting[i]);
        const uint32_t *bytes = awaited_bytes(states, cell, room);
        bool takes = bytes[byte / 32] >> byte % 32 & 1;
        for (size_t word = 0; word < 8; word++) alike[word] &= takes ? bytes[word] : ~bytes[word];
        if (takes) words_add(&states->scratch, after_byte(states, cell));
    }
    states->threads.work += info.waiting_count / 4 + states->scratch.count;
    State to = states->scratch.count || states->scratch.failed ? make_state(states) : STATE_DEAD;
    set_moves(states->moves[from], alike, to);
    return to;
}

State states_move_wide(States *states, State from, Ranges characters) {
    const Grammar *grammar = states->threads.grammar;
    const StateInfo *info = states_info(states, from);
    bool alike = true;
    for (uint32_t i = 0; alike && i < info->waiting_count + info->chars_count; i++) {
        const Cell *cell = thread_cell(&states->threads, info->waiting[i]);
        if (rule_kind(grammar, cell->rule) == KIND_LITERAL) alike = literal_byte(grammar, cell) < 0x80;
        if (rule_kind(grammar, cell->rule) != KIND_CHARS) continue;
        uint32_t found = ranges_compare(rule_ranges(grammar, cell->rule), characters);
        if (found == SOME_INSIDE) words_add(&states->scratch, cell->next);
        alike = found != (SOME_INSIDE | SOME_OUTSIDE);
    }
    if (alike) return make_state(states);
    states->scratch.count = 0;
    return STATE_UNKNOWN;
}

/* If the cell counts characters, moves it back to the start of its stretch: that below the minimum, or that
 * above it. Returns how many more characters are sure to keep both versions in that stretch. */
static uint32_t uncount(const Grammar *grammar, Cell *cell) {
    const Repeat *repeat = rule_fields(grammar, cell->rule);
    const Automaton *automaton = rule_fields(grammar, cell->rule);
    RuleKind kind = rule_kind(grammar, cell->rule);
    uint32_t count = cell->count;
    if (kind == KIND_REPEAT && rule_kind(grammar, repeat->body) == KIND_CHARS) {
        cell->count = count < repeat->min ? 0 : repeat->min;
        if (cell->count != count) return (count < repeat->min ? repeat->min - 1 : repeat->max) - count;
    } else if (kind == KIND_AUTOMATON && count > automaton->min) {
        /* No state is further from an end than there are states. */
        cell->count = automaton->min;
        return automaton->max - count - MIN(automaton->max - count, automaton->states);
    }
    return UINT32_MAX;
}

State states_uncounted(States *states, State state, uint32_t *slack) {
    Interned set = states->sets.entries[state];
    *slack = UINT32_MAX;
    for (uint32_t i = 0; i < set.count; i++) {
        Cell cell = *thread_cell(&states->threads, set.words[i]);
        uint32_t room = uncount(states->threads.grammar, &cell);
        *slack = MIN(*slack, room);
        words_add(&states->scratch, thread_make(&states->threads, cell));
    }
    return make_state(states);
}

int32_t states_awaited_token(const States *states, Thread thread) {
    const Grammar *grammar = states->threads.grammar;
    Rule rule = thread_cell(&states->threads, thread)->rule;
    return rule_kind(grammar, rule) == KIND_TOKEN ? *(const int32_t *)rule_fields(grammar, rule) : -1;
}

State states_take_token(States *states, State from, int32_t token, State spelled, bool ends) {
    const StateInfo *info = states_info(states, from);
    for (uint32_t i = 0; i < info->waiting_count; i++)
        if (states_awaited_token(states, info->waiting[i]) == token)
            words_add(&states->scratch, thread_cell(&states->threads, info->waiting[i])->next);
    if (ends && info->may_end) words_add(&states->scratch, THREAD_DONE);
    if (!states->scratch.count) return is_healthy(states) ? spelled : STATE_DEAD;
    words_append(&states->scratch, states->sets.entries[spelled].words, states->sets.entries[spelled].count);
    return make_state(states);
}

bool states_are_crowded(const States *states) {
    return states->sets.count > CROWDED_STATES || bytes_held(states) > CROWDED_BYTES + 2 * states->bytes_kept;
}

/* Copies the marked cells and all that they lead to, and leaves each one's new number in `copies`. */
static void copy_cells(const Threads *from, Threads *to, Thread *copies) {
    for (Thread thread = from->cells.count; thread-- > 1;) {
        const Cell *cell = thread_cell(from, thread);
        if (copies[thread]) copies[cell->next] = true;
        if (copies[thread] && cell->rule == RULE_NOTHING) copies[cell->count] = true;
    }
    copies[THREAD_DONE] = THREAD_DONE;
    for (Thread thread = 1; thread < from->cells.count; thread++) {
        if (!copies[thread]) continue;
        Cell cell = *thread_cell(from, thread);
        cell.next = copies[cell.next];
        if (cell.rule == RULE_NOTHING) cell.count = copies[cell.count];
        copies[thread] = thread_make(to, cell);
    }
}

static bool copy_states(const States *from, States *to, State *kept, size_t count) {
    Thread *copies = mem_alloc(from->threads.cells.count, sizeof *copies);
    if (!copies) return false;
    for (size_t i = 0; i < count; i++) {
        const Interned *set = &from->sets.entries[kept[i]];
        for (uint32_t j = 0; j < set->count; j++) copies[set->words[j]] = true;
    }
    copy_cells(&from->threads, &to->threads, copies);
    for (size_t i = 0; i < count; i++) {
        const Interned *set = &from->sets.entries[kept[i]];
        for (uint32_t j = 0; j < set->count; j++) words_add(&to->scratch, copies[set->words[j]]);
        kept[i] = make_state(to);
    }
    mem_free(copies);
    return true;
}

void states_collect(States *states, State *kept, size_t count) {
    if (states->failure) return;
    States fresh;
    if (!open_empty(&fresh, states->threads.grammar) || !copy_states(states, &fresh, kept, count)) {
        states->failure = ERROR_OUT_OF_MEMORY;
        states_close(&fresh);
        return;
    }
    fresh.bytes_kept = bytes_held(&fresh);
    fresh.generation = states->generation + 1;
    fresh.threads.work = states->threads.work;
    fresh.threads.work_limit = states->threads.work_limit;
    states_close(states);
    *states = fresh;
}
