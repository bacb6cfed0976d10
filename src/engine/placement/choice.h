/* From a model's name to one checkpoint, choosing the quant if the name leaves that open. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "hub/view.h"
#include "weir.h"

/* As api_open_checkpoint. A repository with no QUANT and nothing stored gets the quant that suits this
 * machine, and a model that could not run is refused before it is downloaded. */
Checkpoint *choose_checkpoint(const char *name, const weir_model_options *options, Error *error);

/* A model as far as it can be seen without downloading it. */
typedef struct Sight {
    Checkpoint *checkpoint; /* unless `stored`, only its settings and its list of tensors can be used */
    bool stored;
    HubView *view;         /* NULL, or its repository */
    const HubOffer *offer; /* unless `stored` */
} Sight;

/* Opens the model if it is a path or is stored, and otherwise only its repository's view. Call sight_close
 * even after a failure. */
bool sight_open(const char *name, const weir_model_options *options, Sight *sight, Error *error);
/* For a model that is not stored: reads the headers of the view's first offer, or of the one that
 * choose_checkpoint would take. */
bool sight_take_first(Sight *sight, Error *error);
bool sight_choose(Sight *sight, const weir_model_options *options, Error *error);
void sight_close(Sight *sight);
