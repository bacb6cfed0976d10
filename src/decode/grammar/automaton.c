#include "decode/grammar/automaton.h"

#include "base/size.h"
#include "base/utf8.h"
#include "decode/grammar/threads.h"

/* One automaton may take only a part of a builder's work, so that the others still fit if it is dropped. */
enum { AUTOMATON_WORK_LIMIT = 1 << 22, WORK_PER_VISIT = 4 };

typedef struct Draft {
    GrammarBuilder *builder;
    uint64_t work_limit;
    Words begins, edges; /* as in an Automaton */
    Words distances;     /* at first 0 where a text may end, and GRAMMAR_UNBOUNDED elsewhere */
} Draft;

static Draft draft_begin(GrammarBuilder *builder) {
    return (Draft){builder, builder->work + AUTOMATON_WORK_LIMIT};
}

static bool draft_spend(Draft *draft, uint64_t work) {
    if (work > draft->work_limit - MIN(draft->builder->work, draft->work_limit))
        return builder_fail(draft->builder, ERROR_UNSUPPORTED, "enforcing it takes too many states");
    return builder_spend(draft->builder, work);
}

static void draft_add_state(Draft *draft, bool may_end) {
    words_add(&draft->begins, draft->edges.count / 2);
    words_add(&draft->distances, may_end ? 0 : GRAMMAR_UNBOUNDED);
}

/* One more than the least of `distances` over the state's edges. */
static uint32_t distance_through(const Draft *draft, const uint32_t *distances, size_t state) {
    uint32_t least = GRAMMAR_UNBOUNDED;
    for (size_t edge = draft->begins.at[state]; edge < draft->begins.at[state + 1]; edge++)
        least = MIN(least, distances[draft->edges.at[2 * edge + 1]]);
    return least + (least != GRAMMAR_UNBOUNDED);
}

static void measure_distances(Draft *draft, size_t states, uint32_t min) {
    Words *distances = &draft->distances;
    uint64_t pass_work = states + draft->edges.count / 8;
    for (bool changed = true; changed && draft_spend(draft, pass_work);) {
        changed = false;
        for (size_t state = states; state-- > 0;) {
            uint32_t distance = distance_through(draft, distances->at, state);
            if (distance < distances->at[state]) distances->at[state] = distance, changed = true;
        }
    }
    if (!draft_spend(draft, min * pass_work) || !words_grow(distances, min * states)) return;
    for (size_t floor = 0; floor < min; floor++)
        for (size_t state = 0; state < states; state++)
            words_add(distances, distance_through(draft, distances->at + floor * states, state));
}

static Rule draft_finish(Draft *draft, uint32_t min, uint32_t max) {
    size_t states = draft->begins.count;
    words_add(&draft->begins, draft->edges.count / 2);
    Words words = {.failed = draft->begins.failed || draft->edges.failed || draft->distances.failed};
    if (!words.failed && builder_ok(draft->builder)) measure_distances(draft, states, min);
    words_append(&words, (const uint32_t[]){KIND_AUTOMATON, min, max, states}, 4);
    Words *parts[] = {&draft->begins, &draft->edges, &draft->distances};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        words.failed |= parts[i]->failed;
        words_append(&words, parts[i]->at, parts[i]->count);
        words_free(parts[i]);
    }
    Rule rule = rule_from(draft->builder, &words);
    return rule_is(&draft->builder->grammar, rule, FLAG_LIVE) ? rule : RULE_NOTHING;
}

Rule rule_multiples(GrammarBuilder *builder, uint32_t divisor) {
    Rule digits[10], marks = rule_char_range(builder, '-', '.', SPELLING_UTF8);
    for (uint32_t d = 0; d < 10; d++) digits[d] = rule_char_range(builder, '0' + d, '0' + d, SPELLING_UTF8);
    Draft draft = draft_begin(builder);
    for (uint64_t remainder = 0; remainder < divisor && draft_spend(&draft, 64); remainder++) {
        draft_add_state(&draft, remainder == 0);
        words_add_pair(&draft.edges, marks, remainder);
        for (uint32_t d = 0; d < 10; d++)
            words_add_pair(&draft.edges, digits[d], (remainder * 10 + d) % divisor);
    }
    return draft_finish(&draft, 0, GRAMMAR_UNBOUNDED);
}

/* Sets `out` to what follows each waiting thread that takes `c`. */
static void take_character(const Threads *threads, const Thread *waiting, size_t count, uint32_t c,
                           Words *out) {
    out->count = 0;
    for (size_t i = 0; i < count; i++) {
        const Cell *cell = thread_cell(threads, waiting[i]);
        if (ranges_contain(rule_ranges(threads->grammar, cell->rule), c)) words_add(out, cell->next);
    }
    words_make_set(out);
}

static void add_counted(Words *out, const Words *list) {
    words_add(out, list->count);
    words_append(out, list->at, list->count);
    out->failed |= list->failed;
}

/* The subset construction, for all the conditions side by side. */
typedef struct Product {
    Draft draft;
    const Words *conditions;
    Spelling spelling;
    Threads threads;
    Interner states; /* for each condition, a count and that many threads */
    Words waiting;   /* the same, for the state in hand once it is expanded */
    Words cuts;      /* the code points at which what its threads take may change */
    Words moves;     /* pairs: a state, and the number of the cut from which characters lead there */
    Words taken, next;
} Product;

static void add_cuts(Product *p) {
    for (size_t i = 0; i < p->threads.chars.count && builder_ok(p->draft.builder); i++) {
        Ranges ranges =
            rule_ranges(p->threads.grammar, thread_cell(&p->threads, p->threads.chars.at[i])->rule);
        for (size_t at = 0; at < ranges.count; at++) words_add(&p->cuts, ranges.at[at] + at % 2);
        draft_spend(&p->draft, ranges.count);
    }
}

static void expand_state(Product *p, uint32_t state) {
    const uint32_t *part = p->states.entries[state].words;
    bool may_end = true;
    p->waiting.count = p->cuts.count = 0;
    words_add_pair(&p->cuts, 0, LAST_CODE_POINT + 1);
    for (size_t i = 0; i < p->conditions->count; i += 2, part += 1 + part[0]) {
        p->threads.work = 0;
        threads_expand(&p->threads, part + 1, part[0]);
        may_end &= p->threads.may_end == p->conditions->at[i + 1];
        add_counted(&p->waiting, &p->threads.chars);
        if (draft_spend(&p->draft, WORK_PER_VISIT * p->threads.work)) add_cuts(p);
    }
    words_make_set(&p->cuts);
    draft_add_state(&p->draft, may_end);
    if (p->waiting.failed) (void)builder_fail_memory(p->draft.builder);
}

static void add_move(Product *p, uint32_t cut) {
    const uint32_t *part = p->waiting.at;
    p->next.count = 0;
    for (size_t i = 0; i < p->conditions->count; i += 2, part += 1 + part[0]) {
        take_character(&p->threads, part + 1, part[0], p->cuts.at[cut], &p->taken);
        if (!p->taken.count && p->conditions->at[i + 1]) return;
        add_counted(&p->next, &p->taken);
    }
    words_add_pair(&p->moves, intern_words(&p->states, &p->next), cut);
}

static void add_edges(Product *p) {
    p->moves.count = 0;
    for (uint32_t cut = 0; cut + 1 < p->cuts.count && draft_spend(&p->draft, p->waiting.count); cut++)
        add_move(p, cut);
    words_sort_pairs(&p->moves);
    for (size_t i = 0; i < p->moves.count && draft_spend(&p->draft, 1);) {
        const uint32_t *moves = p->moves.at, target = moves[i];
        Words ranges = {0};
        for (; i < p->moves.count && moves[i] == target; i += 2)
            words_add_pair(&ranges, p->cuts.at[moves[i + 1]], p->cuts.at[moves[i + 1] + 1] - 1);
        Rule chars = rule_chars_of(p->draft.builder, &ranges, p->spelling);
        if (chars != RULE_NOTHING) words_add_pair(&p->draft.edges, chars, target);
    }
}

static Rule build_product(GrammarBuilder *builder, const Conditions *conditions, Spelling spelling) {
    Product p = {draft_begin(builder), &conditions->rules, spelling};
    if (threads_open(&p.threads, &builder->grammar, true)) {
        p.threads.work_limit = AUTOMATON_WORK_LIMIT / WORK_PER_VISIT;
        for (size_t i = 0; i < conditions->rules.count; i += 2) {
            Rule rule = conditions->rules.at[i];
            words_add(&p.next, rule != RULE_NOTHING);
            if (rule != RULE_NOTHING) words_add(&p.next, thread_make(&p.threads, (Cell){rule}));
        }
        intern_words(&p.states, &p.next);
    }
    for (uint32_t state = 0; state < p.states.count && builder_ok(builder); state++) {
        expand_state(&p, state);
        add_edges(&p);
    }
    bool failed = threads_out_of_memory(&p.threads) || p.states.failed;
    Words *lists[] = {&p.waiting, &p.cuts, &p.moves, &p.taken, &p.next};
    for (size_t i = 0; i < COUNT_OF(lists); i++) failed |= lists[i]->failed, words_free(lists[i]);
    if (failed) (void)builder_fail_memory(builder);
    threads_close(&p.threads);
    interner_free(&p.states);
    return draft_finish(&p.draft, conditions->min, conditions->max);
}

static Rule meet(GrammarBuilder *builder, const Conditions *conditions, Spelling spelling) {
    const Words *rules = &conditions->rules;
    if (rules->failed) return builder_fail_memory(builder);
    if (!builder_ok(builder) || conditions->min > conditions->max) return RULE_NOTHING;
    if (!rules->count) return rule_any_text(builder, conditions->min, conditions->max, spelling);
    bool any_length = conditions->min == 0 && conditions->max == GRAMMAR_UNBOUNDED;
    if (rules->count == 2 && rules->at[1] && any_length) return rules->at[0];
    return build_product(builder, conditions, spelling);
}

Rule rule_meeting(GrammarBuilder *builder, Conditions *conditions, Spelling spelling) {
    Rule rule = meet(builder, conditions, spelling);
    words_free(&conditions->rules);
    return rule;
}

void conditions_forbid(GrammarBuilder *builder, Conditions *conditions, Str part) {
    Rule any = rule_any_text(builder, 0, GRAMMAR_UNBOUNDED, SPELLING_UTF8);
    conditions_add(conditions, GRAMMAR_SEQUENCE(builder, any, rule_text(builder, part, SPELLING_UTF8), any),
                   false);
}

Rule grammar_text_without(GrammarBuilder *builder, Str delimiter) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    /* A delimiter comes from the program, so no schema's size may keep it out. */
    uint64_t work = builder->work;
    builder->work = 0;
    Conditions conditions = {.max = GRAMMAR_UNBOUNDED};
    if (delimiter.size) conditions_forbid(builder, &conditions, delimiter);
    Rule rule = rule_meeting(builder, &conditions, SPELLING_UTF8);
    builder->work = work;
    return rule;
}

bool rule_matches(GrammarBuilder *builder, Rule rule, Str text) {
    if (rule == RULE_NOTHING) return false;
    Threads threads;
    if (!threads_open(&threads, &builder->grammar, true))
        return threads_close(&threads), builder_fail_memory(builder);
    threads.work_limit = AUTOMATON_WORK_LIMIT / WORK_PER_VISIT;
    Words now = {0};
    words_add(&now, thread_make(&threads, (Cell){rule}));
    threads_expand(&threads, now.at, now.count);
    for (size_t at = 0; at < text.size && now.count && threads.work <= threads.work_limit;) {
        take_character(&threads, threads.chars.at, threads.chars.count, utf8_next(text, &at), &now);
        threads_expand(&threads, now.at, now.count);
    }
    if (now.failed || threads_out_of_memory(&threads)) (void)builder_fail_memory(builder);
    Draft draft = draft_begin(builder);
    bool matches = draft_spend(&draft, WORK_PER_VISIT * threads.work) && threads.may_end;
    words_free(&now);
    threads_close(&threads);
    return matches;
}
