/* Persistent threads that share out loops. The caller is worker 0.
 *
 * A loop is over when its items are done, not when every thread has checked in, so a thread that has lost its
 * core holds nobody up unless it is in the middle of an item. */
#pragma once

#include <stddef.h>

#include "base/error.h"

typedef struct Team Team;

/* Does items [begin, end). */
typedef void TeamJob(void *context, uint32_t begin, uint32_t end, uint32_t worker);

Team *team_open(uint32_t threads, Error *error);
void team_close(Team *team);
/* Threads sleep soon after the last loop. Called more often than that, this keeps them ready. */
void team_keep_awake(Team *team);
/* Hands out items 0 to count - 1 in runs that shrink towards `grain`, and returns when all are done. A loop
 * of at most `grain` items stays on the calling thread. Jobs treat subnormal floats as zero where they are
 * slow. */
void team_run(Team *team, uint32_t count, uint32_t grain, TeamJob *job, void *context);
