/* Runs a grammar along all its paths at once. A thread is a stack of rules in progress; stacks are interned
 * cells that share their tails, so a thread is one number and equal threads are one. */
#pragma once

#include "decode/grammar/rules.h"

typedef uint32_t Thread;

enum { THREAD_DONE }; /* the empty stack */

/* With RULE_NOTHING it is a fork, which goes on both as `next` and as the thread in `count`. Threads that
 * make the same call are joined so, which keeps ambiguous recursion from doubling them at each level. */
typedef struct Cell {
    Rule rule;
    Thread next;       /* what follows the rule; always a lower number */
    uint32_t count;    /* the parts, bytes, turns, members or steps so far */
    uint32_t place[2]; /* the members used, or an automaton's state */
} Cell;

typedef struct Threads {
    const Grammar *grammar;
    bool by_character; /* threads stop at KIND_CHARS rules, and do not go on to their bytes */
    Interner cells;
    uint32_t epoch; /* marks the cells that this expansion has met */
    Words pending, calls;
    Words waiting; /* after threads_expand, the threads that wait for a byte or a token */
    Words chars;   /* those that came to a KIND_CHARS rule */
    bool may_end;  /* and whether any finished */
    uint64_t work; /* cells visited; an expansion stops early once this passes `work_limit` */
    uint64_t work_limit;
} Threads;

bool threads_open(Threads *threads, const Grammar *grammar, bool by_character);
void threads_close(Threads *threads);
bool threads_out_of_memory(const Threads *threads);

static inline const Cell *thread_cell(const Threads *threads, Thread thread) {
    return (const Cell *)threads->cells.entries[thread].words;
}

Thread thread_make(Threads *threads, Cell cell);
/* Moves threads on until each waits for input or is done. */
void threads_expand(Threads *threads, const Thread *from, size_t count);
