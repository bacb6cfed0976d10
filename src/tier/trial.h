/* Finds the faster of two ways to do the same work by doing it both ways, and keeps checking.
 *
 * Work is timed in rounds. Now and then a round takes the other way, and is compared with the round just
 * before it, since a disk's speed and a cache's contents drift too much for older figures to count. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Set `round_work`, and leave the rest zero. It starts with the way that is off. */
typedef struct Trial {
    double round_work;
    bool on;          /* the way to take now */
    double advantage; /* the logarithm of how much faster `on` has been */
    double work, seconds, last_rate;
    uint32_t rounds, comparisons; /* the former since the last of the latter */
} Trial;

/* Notes work that was done in the way that `on` said, and may change `on`. */
void trial_record(Trial *trial, double work, double seconds);
/* Whether `on` has proved the faster. */
bool trial_verdict(const Trial *trial);
