/* What a grammar is made of. A rule is an interned list of words: its kind, then the fields shown below. */
#pragma once

#include "decode/grammar/grammar.h"
#include "decode/grammar/intern.h"

typedef enum RuleKind {
    KIND_CHOICE,    /* rules */
    KIND_SEQUENCE,  /* rules */
    KIND_BYTES,     /* 256 bits: one byte out of a set */
    KIND_LITERAL,   /* the size, then the bytes */
    KIND_TOKEN,     /* the id */
    KIND_CHARS,     /* the Spelling, then ranges of code points. It links to the rule for their bytes */
    KIND_REPEAT,    /* a Repeat */
    KIND_MEMBERS,   /* a Members */
    KIND_AUTOMATON, /* an Automaton */
    KIND_CALL       /* a serial number. It links to a rule made later, which is how grammars recurse */
} RuleKind;

typedef struct Repeat {
    Rule body;
    uint32_t min, max;
} Repeat;

enum { MEMBERS_MAX_UNORDERED = 64 };

/* Between `min` and `max` members in all: each listed one at most once, and `extra` any number of times. */
typedef struct Members {
    Rule separator, extra;
    uint32_t min, max, ordered, count;
    struct {
        Rule rule;
        uint32_t required;
    } list[];
} Members;

/* A deterministic automaton over characters that starts in state 0 and takes `min` to `max` steps. The table
 * has three parts: where each state's edges begin, [states + 1]; the edges, each a KIND_CHARS rule and a
 * state; and automaton_distance, [min + 1][states]. */
typedef struct Automaton {
    uint32_t min, max, states;
    uint32_t table[];
} Automaton;

static inline const uint32_t *automaton_edges(const Automaton *automaton, uint32_t state) {
    return automaton->table + automaton->states + 1 + 2 * (size_t)automaton->table[state];
}

/* The fewest steps from `state` to an end that are at least `floor`, or GRAMMAR_UNBOUNDED. */
static inline uint32_t automaton_distance(const Automaton *automaton, uint32_t state, uint32_t floor) {
    return automaton_edges(automaton, automaton->states)[(size_t)floor * automaton->states + state];
}

/* Whether a text that has reached `state` in `steps` can be finished. */
bool automaton_can_finish(const Automaton *automaton, uint32_t state, uint32_t steps);

struct Grammar {
    Interner rules; /* `value` is the link, and `mark` holds the flags */
    Rule root;
};

/* A live rule matches some text. Only live rules are ever entered, so there are no dead ends. */
enum { FLAG_LIVE = 1, FLAG_NULLABLE = 2 };

static inline RuleKind rule_kind(const Grammar *grammar, Rule rule) {
    return (RuleKind)grammar->rules.entries[rule].words[0];
}

static inline const void *rule_fields(const Grammar *grammar, Rule rule) {
    return grammar->rules.entries[rule].words + 1;
}

static inline uint32_t rule_field_count(const Grammar *grammar, Rule rule) {
    return grammar->rules.entries[rule].count - 1;
}

static inline Rule rule_link(const Grammar *grammar, Rule rule) {
    return grammar->rules.entries[rule].value;
}

static inline bool rule_is(const Grammar *grammar, Rule rule, uint32_t flag) {
    return grammar->rules.entries[rule].mark & flag;
}

struct GrammarBuilder {
    Grammar grammar;
    Error error;      /* once it is set, every new rule is RULE_NOTHING */
    uint64_t work;    /* roughly, words stored and read */
    Dialect dialect;  /* of the schema that is being compiled */
    Rule any_json[3]; /* for each dialect, made on first use */
};

static inline bool builder_ok(const GrammarBuilder *builder) {
    return builder && builder->error.code == ERROR_NONE;
}

/* Keeps the first failure, and gives RULE_NOTHING. */
#define builder_fail(builder, ...)                                                                           \
    (builder_ok(builder) ? error_set(&(builder)->error, __VA_ARGS__) : (void)0, (Rule)RULE_NOTHING)
#define builder_fail_memory(builder) builder_fail(builder, ERROR_OUT_OF_MEMORY, "out of memory")

/* Counts work, and fails the builder once it has done too much. Returns builder_ok. */
bool builder_spend(GrammarBuilder *builder, uint64_t work);
/* Forgets a failure, unless memory ran out. */
void builder_forgive(GrammarBuilder *builder);

/* These take a list's contents and free it. For rule_from, the list starts with the kind. */
Rule rule_from(GrammarBuilder *builder, Words *words);
Rule rule_sequence_of(GrammarBuilder *builder, Words *rules);
Rule rule_choice_of(GrammarBuilder *builder, Words *rules);
Rule rule_forked_choice_of(GrammarBuilder *builder, Words *rules); /* faster if many are literals */
/* `list` holds pairs: a rule, and whether it is required. They give the shape's `count`. */
Rule rule_members_of(GrammarBuilder *builder, const Members *shape, Words *list);

Rule rule_bytes(GrammarBuilder *builder, const uint32_t set[8]);
Rule rule_optional(GrammarBuilder *builder, Rule rule);

/* A rule to be defined later. Its definition must not be empty, nor begin with a call. */
Rule rule_call(GrammarBuilder *builder);
void rule_set_link(GrammarBuilder *builder, Rule rule, Rule link);
/* Once the calls from `first` on are defined, finds which of the rules made since are live. */
void rules_settle(GrammarBuilder *builder, Rule first);
