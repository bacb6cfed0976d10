/* A choice among many literals, as a tree of their shared beginnings, so that a long enum takes a few threads
 * and not one for each value. */
#include <stdlib.h>

#include "decode/grammar/rules.h"

enum { MAX_FORKS = 32, WORTH_FORKING = 8 };

static int compare_texts(const void *a, const void *b) {
    return str_compare(*(const Str *)a, *(const Str *)b);
}

/* The rests of sorted texts, which agree before `from`. */
static Rule fork_texts(GrammarBuilder *builder, const Str *texts, size_t count, size_t from, int depth) {
    Str first = texts[0], last = texts[count - 1];
    size_t shared = from;
    while (shared < first.size && shared < last.size && first.data[shared] == last.data[shared]) shared++;
    bool forks = count >= WORTH_FORKING && depth < MAX_FORKS;
    Words ways = {0};
    for (size_t i = 0, end = 1; i < count; i = end++) {
        while (forks && end < count && texts[i].size > shared &&
               texts[end].data[shared] == texts[i].data[shared])
            end++;
        words_add(&ways, end - i > 1 ? fork_texts(builder, texts + i, end - i, shared, depth + 1)
                                     : grammar_literal(builder, str_slice(texts[i], shared, texts[i].size)));
    }
    return GRAMMAR_SEQUENCE(builder, grammar_literal(builder, str_slice(first, from, shared)),
                            rule_choice_of(builder, &ways));
}

Rule rule_forked_choice_of(GrammarBuilder *builder, Words *rules) {
    Str *texts = rules->count >= WORTH_FORKING ? mem_alloc(rules->count, sizeof *texts) : NULL;
    size_t count = 0;
    for (size_t i = 0; texts && i < rules->count; i++) {
        if (rule_kind(&builder->grammar, rules->at[i]) != KIND_LITERAL) continue;
        const uint32_t *fields = rule_fields(&builder->grammar, rules->at[i]);
        texts[count++] = (Str){(const char *)(fields + 1), fields[0]};
        rules->at[i] = RULE_NOTHING;
    }
    if (count) {
        qsort(texts, count, sizeof *texts, compare_texts);
        words_add(rules, fork_texts(builder, texts, count, 0, 0));
    }
    mem_free(texts);
    return rule_choice_of(builder, rules);
}
