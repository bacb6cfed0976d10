#include "decode/grammar/rules.h"

#include "base/size.h"

enum { WORK_LIMIT = 1 << 24, WORK_PER_RULE = 8 };

bool builder_spend(GrammarBuilder *builder, uint64_t work) {
    builder->work += work;
    if (builder->work > WORK_LIMIT)
        (void)builder_fail(builder, ERROR_UNSUPPORTED, "the schema or pattern is too large to compile");
    return builder_ok(builder);
}

void builder_forgive(GrammarBuilder *builder) {
    if (builder->error.code != ERROR_OUT_OF_MEMORY) builder->error = (Error){0};
}

bool automaton_can_finish(const Automaton *automaton, uint32_t state, uint32_t steps) {
    uint32_t distance = automaton_distance(automaton, state, automaton->min - MIN(steps, automaton->min));
    return distance != GRAMMAR_UNBOUNDED && (uint64_t)steps + distance <= automaton->max;
}

static uint32_t flags_of(const Grammar *grammar, Rule rule) {
    return grammar->rules.entries[rule].mark;
}

static uint32_t members_flags(const Grammar *grammar, const Members *members) {
    uint32_t required = 0, live = 0;
    for (uint32_t i = 0; i < members->count; i++) {
        bool is_live = rule_is(grammar, members->list[i].rule, FLAG_LIVE);
        if (members->list[i].required && !is_live) return 0;
        required += members->list[i].required;
        live += is_live;
    }
    uint32_t least = MAX(required, members->min);
    if (least > members->max || (least > live && !rule_is(grammar, members->extra, FLAG_LIVE))) return 0;
    return least ? FLAG_LIVE : FLAG_LIVE | FLAG_NULLABLE;
}

/* A rule's flags, from those that its parts have now. */
static uint32_t derive_flags(const Grammar *grammar, Rule rule) {
    const uint32_t *fields = rule_fields(grammar, rule);
    uint32_t count = rule_field_count(grammar, rule), all = FLAG_LIVE | FLAG_NULLABLE, any = 0;
    switch (rule_kind(grammar, rule)) {
    case KIND_CHOICE:
        for (uint32_t i = 0; i < count; i++) any |= flags_of(grammar, fields[i]);
        return any;
    case KIND_SEQUENCE:
        for (uint32_t i = 0; i < count; i++) all &= flags_of(grammar, fields[i]);
        return all;
    case KIND_REPEAT: {
        const Repeat *repeat = rule_fields(grammar, rule);
        return repeat->min ? flags_of(grammar, repeat->body) : all;
    }
    case KIND_AUTOMATON: {
        const Automaton *automaton = rule_fields(grammar, rule);
        if (!automaton_can_finish(automaton, 0, 0)) return 0;
        return automaton_distance(automaton, 0, automaton->min) ? FLAG_LIVE : all;
    }
    case KIND_MEMBERS: return members_flags(grammar, rule_fields(grammar, rule));
    case KIND_CALL: return flags_of(grammar, rule_link(grammar, rule));
    default: return FLAG_LIVE;
    }
}

static Rule make_rule(GrammarBuilder *builder, const uint32_t *words, size_t count) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    Interner *rules = &builder->grammar.rules;
    size_t known = rules->count;
    Rule rule = intern(rules, words, count);
    if (rules->failed) return builder_fail_memory(builder);
    builder->work += count;
    if (rule == known) {
        builder->work += WORK_PER_RULE;
        rules->entries[rule].mark = derive_flags(&builder->grammar, rule);
    }
    return rule;
}

/* Gives `rule`, unless the list that it was made from was cut short. */
static Rule consume(GrammarBuilder *builder, Words *words, Rule rule) {
    if (words->failed) rule = builder_fail_memory(builder);
    words_free(words);
    return rule;
}

Rule rule_from(GrammarBuilder *builder, Words *words) {
    return consume(builder, words,
                   words->failed ? RULE_NOTHING : make_rule(builder, words->at, words->count));
}

Rule rule_sequence_of(GrammarBuilder *builder, Words *rules) {
    return consume(builder, rules, grammar_sequence(builder, rules->at, rules->count));
}

Rule rule_choice_of(GrammarBuilder *builder, Words *rules) {
    words_make_set(rules);
    return consume(builder, rules, grammar_choice(builder, rules->at, rules->count));
}

/* A sequence or a choice, without the `neutral` rules that make no difference to it. */
static Rule make_list(GrammarBuilder *builder, RuleKind kind, const Rule *rules, size_t count, Rule neutral) {
    size_t kept = 0;
    Rule last = neutral;
    for (size_t i = 0; i < count; i++)
        if (rules[i] != neutral) kept++, last = rules[i];
    if (kept < 2) return last;
    Words words = {0};
    words_add(&words, kind);
    for (size_t i = 0; i < count; i++)
        if (rules[i] != neutral) words_add(&words, rules[i]);
    return rule_from(builder, &words);
}

Rule grammar_sequence(GrammarBuilder *builder, const Rule *rules, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (rules[i] == RULE_NOTHING) return RULE_NOTHING;
    return make_list(builder, KIND_SEQUENCE, rules, count, RULE_EMPTY);
}

Rule grammar_choice(GrammarBuilder *builder, const Rule *rules, size_t count) {
    return make_list(builder, KIND_CHOICE, rules, count, RULE_NOTHING);
}

Rule rule_optional(GrammarBuilder *builder, Rule rule) {
    return GRAMMAR_CHOICE(builder, rule, RULE_EMPTY);
}

Rule grammar_repeat(GrammarBuilder *builder, Rule rule, uint32_t min, uint32_t max) {
    if (!builder_ok(builder) || min > max || (rule == RULE_NOTHING && min)) return RULE_NOTHING;
    if (max == 0 || rule == RULE_NOTHING || rule == RULE_EMPTY) return RULE_EMPTY;
    if (max == 1) return min ? rule : rule_optional(builder, rule);
    /* Empty turns could make up any minimum, so there is no need to count them. */
    if (rule_is(&builder->grammar, rule, FLAG_NULLABLE)) min = 0;
    return make_rule(builder, (const uint32_t[]){KIND_REPEAT, rule, min, max}, 4);
}

Rule rule_bytes(GrammarBuilder *builder, const uint32_t set[8]) {
    uint32_t words[9] = {KIND_BYTES};
    memcpy(words + 1, set, 8 * sizeof *set);
    return make_rule(builder, words, COUNT_OF(words));
}

Rule grammar_literal(GrammarBuilder *builder, Str text) {
    if (!text.size) return RULE_EMPTY;
    Words words = {0};
    words_add_pair(&words, KIND_LITERAL, text.size);
    for (size_t at = 0; at < text.size; at += 4) {
        uint32_t word = 0;
        memcpy(&word, text.data + at, MIN(text.size - at, 4));
        words_add(&words, word);
    }
    return rule_from(builder, &words);
}

Rule grammar_tag(GrammarBuilder *builder, Str text, int32_t token) {
    Rule whole = token < 0 ? RULE_NOTHING : make_rule(builder, (const uint32_t[]){KIND_TOKEN, token}, 2);
    return GRAMMAR_CHOICE(builder, whole, text.size ? grammar_literal(builder, text) : RULE_NOTHING);
}

Rule rule_members_of(GrammarBuilder *builder, const Members *shape, Words *list) {
    uint32_t count = list->count / 2, ordered = shape->ordered || count > MEMBERS_MAX_UNORDERED;
    uint32_t max = shape->separator == RULE_NOTHING ? MIN(shape->max, 1) : shape->max;
    Words words = {0};
    words_append(
        &words,
        (const uint32_t[]){KIND_MEMBERS, shape->separator, shape->extra, shape->min, max, ordered, count}, 7);
    words_append(&words, list->at, list->count);
    return consume(builder, list, rule_from(builder, &words));
}

Rule grammar_any_order(GrammarBuilder *builder, const GrammarMember *members, size_t count, Rule separator) {
    Words list = {0};
    for (size_t i = 0; i < count; i++) words_add_pair(&list, members[i].rule, members[i].required);
    return rule_members_of(builder, &(Members){.separator = separator, .max = GRAMMAR_UNBOUNDED}, &list);
}

Rule rule_call(GrammarBuilder *builder) {
    return make_rule(builder, (const uint32_t[]){KIND_CALL, builder->grammar.rules.count}, 2);
}

void rule_set_link(GrammarBuilder *builder, Rule rule, Rule link) {
    if (rule != RULE_NOTHING) builder->grammar.rules.entries[rule].value = link;
}

void rules_settle(GrammarBuilder *builder, Rule first) {
    Grammar *grammar = &builder->grammar;
    /* Each pass reaches one call further out. Most grammars need a few, and only later ones are charged, so
     * that the loose rule which replaces a schema can be made when the work has run out. */
    enum { FREE_PASSES = 4 };
    for (uint32_t pass = 0, changed = true; changed && builder_ok(builder); pass++) {
        changed = false;
        uint64_t work = (grammar->rules.count - first) / 4;
        for (Rule rule = first; rule < grammar->rules.count; rule++) {
            if (rule_is(grammar, rule, FLAG_LIVE)) continue;
            uint32_t flags = derive_flags(grammar, rule);
            changed |= flags != flags_of(grammar, rule);
            grammar->rules.entries[rule].mark = flags;
            work += rule_field_count(grammar, rule) / 4;
        }
        if (pass >= FREE_PASSES) builder_spend(builder, work);
    }
}

GrammarBuilder *grammar_begin(void) {
    GrammarBuilder *builder = mem_alloc(1, sizeof *builder);
    if (!builder) return NULL;
    make_rule(builder, (const uint32_t[]){KIND_CHOICE}, 1);
    if (make_rule(builder, (const uint32_t[]){KIND_SEQUENCE}, 1) == RULE_EMPTY) return builder;
    interner_free(&builder->grammar.rules);
    mem_free(builder);
    return NULL;
}

Grammar *grammar_finish(GrammarBuilder *builder, Rule root, Error *error) {
    if (!builder) return (void)fail_memory(error), NULL;
    if (!rule_is(&builder->grammar, root, FLAG_LIVE))
        (void)builder_fail(builder, ERROR_INVALID_ARGUMENT, "no text satisfies the schema or pattern");
    Grammar *grammar = builder_ok(builder) ? mem_alloc(1, sizeof *grammar) : NULL;
    if (grammar) {
        *grammar = (Grammar){builder->grammar.rules, root};
    } else {
        (void)builder_fail_memory(builder);
        *error = builder->error;
        interner_free(&builder->grammar.rules);
    }
    mem_free(builder);
    return grammar;
}

void grammar_free(Grammar *grammar) {
    if (grammar) interner_free(&grammar->rules);
    mem_free(grammar);
}
