#pragma once

#include "checkpoint/checkpoint.h"

/* Tells one set of weights from another, for state that is kept in a file. */
bool checkpoint_fingerprint(const Checkpoint *checkpoint, uint64_t *sum, Error *error);
/* The same without the files' times, which an edit in place changes, but so does a copy. */
bool checkpoint_contents(const Checkpoint *checkpoint, uint64_t *sum, Error *error);
