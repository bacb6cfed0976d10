/* A deterministic automaton over bytes, built as it is needed. A state is a set of threads, stacks and all,
 * so one table serves for tokens that end a string, close two objects and begin a key. */
#pragma once

#include "decode/grammar/chars.h"
#include "decode/grammar/threads.h"

typedef uint16_t State;

enum { STATE_UNKNOWN, STATE_DEAD };

typedef struct StateInfo {
    const Thread *waiting;               /* NULL until the state is expanded */
    uint32_t waiting_count, chars_count; /* Threads.chars follow Threads.waiting */
    bool may_end;
    /* Notes that reach.c keeps. */
    bool tried_wide;
    State after_wide;
    uint32_t visit, visit_depth;
} StateInfo;

typedef struct States {
    Threads threads;
    Interner sets;       /* the threads of each state */
    State (*moves)[256]; /* by state and byte */
    StateInfo *infos;
    size_t moves_capacity, infos_capacity;
    Arena arena;
    Words scratch;
    size_t bytes_kept;   /* by the last states_collect */
    uint32_t generation; /* counts collections, each of which renumbers the states */
    ErrorCode failure;   /* once it is set, every new move leads to STATE_DEAD */
} States;

/* Gives the grammar's first state. Even after a failure, `states` needs closing. */
State states_open(States *states, const Grammar *grammar);
void states_close(States *states);

/* Adds to the allowance of work, as each token does. A grammar that uses it up fails with ERROR_UNSUPPORTED.
 */
void states_earn_work(States *states);

State states_find_move(States *states, State from, uint8_t byte);

static inline State states_move(States *states, State from, uint8_t byte) {
    State to = states->moves[from][byte];
    return to != STATE_UNKNOWN ? to : states_find_move(states, from, byte);
}

/* The state that all these characters, none of them ASCII, lead to; STATE_UNKNOWN if they may differ. */
State states_move_wide(States *states, State from, Ranges characters);

/* A state that treats texts of up to `*slack` characters just as `state` does, but has forgotten how many
 * came before them. All the places in a string of bounded length share one, and so they share its mask. */
State states_uncounted(States *states, State state, uint32_t *slack);

/* The expanded state; the pointer lasts until the next move. */
const StateInfo *states_info(States *states, State state);
/* The token that a waiting thread names, or -1 if it waits for a byte. */
int32_t states_awaited_token(const States *states, Thread thread);
/* Where `token` leads from `from`, if its bytes lead to `spelled` and it `ends` the text or not. */
State states_take_token(States *states, State from, int32_t token, State spelled, bool ends);

bool states_are_crowded(const States *states);
/* Forgets all but the states in `kept`, which it renumbers in place. */
void states_collect(States *states, State *kept, size_t count);
