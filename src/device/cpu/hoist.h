/* Moves OP_SELECT as early as it can go. After a model's last mixer, nothing reads the rows that are not
 * selected, so a prefill step need not put them through the last feed-forward. */
#pragma once

#include "program/program.h"

/* `out` has its own ops and values in `arena`, and borrows the rest. Values keep their ids, and tapped ones
 * their rows. In `out`, any op without a state may work on selected rows, and OP_SELECT of those is a copy.
 */
bool hoist_selection(const Program *program, Arena *arena, Program *out);
