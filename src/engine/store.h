/* From the public store options to the hub's. */
#pragma once

#include "engine/api.h"
#include "hub/hub.h"

bool store_config(const weir_store_options *store, HubConfig *config, Error *error);
/* Whether a model's name stands for a repository rather than a path. */
bool store_means_hub(const char *name, const weir_store_options *store);
