#include "decode/grammar/threads.h"

#include "base/size.h"

/* In a KIND_MEMBERS cell's count: the separator has been read, so a member must follow. */
static const uint32_t AFTER_SEPARATOR = 1u << 31;

bool threads_open(Threads *threads, const Grammar *grammar, bool by_character) {
    *threads = (Threads){.grammar = grammar, .by_character = by_character, .work_limit = UINT64_MAX};
    thread_make(threads, (Cell){0});
    return !threads->cells.failed;
}

void threads_close(Threads *threads) {
    interner_free(&threads->cells);
    words_free(&threads->pending);
    words_free(&threads->calls);
    words_free(&threads->waiting);
    words_free(&threads->chars);
}

bool threads_out_of_memory(const Threads *threads) {
    return threads->cells.failed || threads->pending.failed || threads->calls.failed ||
           threads->waiting.failed || threads->chars.failed;
}

Thread thread_make(Threads *threads, Cell cell) {
    const uint32_t words[] = {cell.rule, cell.next, cell.count, cell.place[0], cell.place[1]};
    return intern(&threads->cells, words, COUNT_OF(words));
}

static void visit(Threads *t, Thread thread) {
    Interned *entry = &t->cells.entries[thread];
    t->work++;
    if (entry->mark == t->epoch) return;
    entry->mark = t->epoch;
    words_add(&t->pending, thread);
}

static bool is_live(const Threads *t, Rule rule) {
    return rule_is(t->grammar, rule, FLAG_LIVE);
}

static void enter(Threads *t, Rule rule, Thread next) {
    if (is_live(t, rule)) visit(t, rule == RULE_EMPTY ? next : thread_make(t, (Cell){rule, next}));
}

/* A count that no longer matters stops growing, so that a loop comes back to the same thread. */
static uint32_t count_on(uint32_t count, uint32_t min, uint32_t max) {
    return max == GRAMMAR_UNBOUNDED ? MIN(count + 1, min) : count + 1;
}

/* Past its minimum, a repeat can do all that the same one with more turns can. Dropping the latter also ends
 * the turns of a body that matches nothing. */
static bool is_outdone(Threads *t, const Cell *cell) {
    Thread record = thread_make(t, (Cell){cell->rule, cell->next, 0, {1}});
    Interned *least = &t->cells.entries[record];
    if (least->mark == t->epoch && least->value <= cell->count) return true;
    least->mark = t->epoch;
    least->value = cell->count;
    return false;
}

static void expand_repeat(Threads *t, const Cell *cell, const Repeat *repeat) {
    if (cell->count >= repeat->min) {
        if (repeat->max != GRAMMAR_UNBOUNDED && is_outdone(t, cell)) return;
        visit(t, cell->next);
    }
    if (cell->count == repeat->max) return;
    Cell again = {cell->rule, cell->next, count_on(cell->count, repeat->min, repeat->max)};
    enter(t, repeat->body, thread_make(t, again));
}

static void expand_automaton(Threads *t, const Cell *cell, const Automaton *automaton) {
    uint32_t state = cell->place[0], steps = count_on(cell->count, automaton->min, automaton->max);
    if (cell->count >= automaton->min && automaton_distance(automaton, state, 0) == 0) visit(t, cell->next);
    const uint32_t *end = automaton_edges(automaton, state + 1);
    for (const uint32_t *edge = automaton_edges(automaton, state); edge < end; edge += 2)
        if (automaton_can_finish(automaton, edge[1], steps))
            enter(t, edge[0], thread_make(t, (Cell){cell->rule, cell->next, steps, {edge[1]}}));
}

/* In order, `place` is the first member still to come; otherwise it has a bit for each one used. */
static bool is_available(const Threads *t, const Cell *cell, const Members *members, uint32_t i) {
    bool used = members->ordered ? i < cell->place[0] : cell->place[i / 32] >> i % 32 & 1;
    return !used && is_live(t, members->list[i].rule);
}

/* Starts member `i`, or with i == count an extra one. Returns false if there is no need to offer others,
 * because the separator comes first. */
static bool offer_member(Threads *t, const Cell *cell, const Members *members, uint32_t i) {
    Cell after = *cell;
    if (cell->count && !(cell->count & AFTER_SEPARATOR)) {
        after.count |= AFTER_SEPARATOR;
        enter(t, members->separator, thread_make(t, after));
        return false;
    }
    after.count = count_on(cell->count & ~AFTER_SEPARATOR, MAX(members->min, 1), members->max);
    if (i < members->count && members->ordered) after.place[0] = i + 1;
    if (i < members->count && !members->ordered) after.place[i / 32] |= 1u << i % 32;
    enter(t, i < members->count ? members->list[i].rule : members->extra, thread_make(t, after));
    return true;
}

/* Offers just the members after which the required ones still fit, and the minimum can still be reached. */
static void expand_members(Threads *t, const Cell *cell, const Members *members) {
    uint64_t count = cell->count & ~AFTER_SEPARATOR, required = 0, available = 0;
    for (uint32_t i = 0; i < members->count; i++)
        if (is_available(t, cell, members, i)) required += members->list[i].required, available++;
    t->work += members->count / 8;
    if (!required && count >= members->min && !(cell->count & AFTER_SEPARATOR)) visit(t, cell->next);
    bool has_room = count + required < members->max, has_extra = is_live(t, members->extra);
    if (has_room && has_extra && !offer_member(t, cell, members, members->count)) return;
    for (uint32_t i = 0; i < members->count && (has_extra || count + available >= members->min); i++) {
        if (!is_available(t, cell, members, i)) continue;
        if ((has_room || members->list[i].required) && !offer_member(t, cell, members, i)) return;
        if (members->ordered && members->list[i].required) return;
        available -= members->ordered;
    }
}

static void expand_cell(Threads *t, Thread thread) {
    const Cell *cell = thread_cell(t, thread);
    const void *fields = rule_fields(t->grammar, cell->rule);
    const Rule *parts = fields;
    uint32_t count = rule_field_count(t->grammar, cell->rule);
    switch (rule_kind(t->grammar, cell->rule)) {
    case KIND_CHOICE:
        if (cell->rule == RULE_NOTHING) visit(t, cell->next), visit(t, cell->count);
        for (uint32_t i = 0; i < count; i++) enter(t, parts[i], cell->next);
        break;
    case KIND_SEQUENCE: {
        Cell rest = {cell->rule, cell->next, cell->count + 1};
        if (count) enter(t, parts[cell->count], rest.count < count ? thread_make(t, rest) : cell->next);
        if (!count) visit(t, cell->next);
        break;
    }
    case KIND_CHARS:
        words_add(&t->chars, thread);
        if (!t->by_character) enter(t, rule_link(t->grammar, cell->rule), cell->next);
        break;
    case KIND_REPEAT: expand_repeat(t, cell, fields); break;
    case KIND_MEMBERS: expand_members(t, cell, fields); break;
    case KIND_AUTOMATON: expand_automaton(t, cell, fields); break;
    case KIND_CALL: words_add_pair(&t->calls, cell->rule, cell->next); break;
    default: words_add(&t->waiting, thread);
    }
}

/* Enters each called rule once, for all its callers. */
static void make_calls(Threads *t) {
    words_sort_pairs(&t->calls);
    const uint32_t *calls = t->calls.at;
    for (size_t i = 0; i < t->calls.count;) {
        Rule call = calls[i];
        Thread next = calls[i + 1];
        for (i += 2; i < t->calls.count && calls[i] == call; i += 2)
            next = thread_make(t, (Cell){RULE_NOTHING, calls[i + 1], next});
        enter(t, rule_link(t->grammar, call), next);
    }
    t->calls.count = 0;
}

void threads_expand(Threads *threads, const Thread *from, size_t count) {
    threads->epoch++;
    threads->pending.count = threads->calls.count = threads->waiting.count = threads->chars.count = 0;
    threads->may_end = false;
    for (size_t i = count; i-- > 0;) visit(threads, from[i]);
    while (threads->pending.count && threads->work <= threads->work_limit) {
        Thread thread = threads->pending.at[--threads->pending.count];
        if (thread == THREAD_DONE)
            threads->may_end = true;
        else
            expand_cell(threads, thread);
        if (!threads->pending.count) make_calls(threads);
    }
}
