/* What the drafters' builders share. */
#pragma once

#include "models/blocks/blocks.h"

enum { CHAIN_CANDIDATES = 16, MOST_CHAINED = 15 };

/* A loader for the drafter's checkpoint, which goes on with the model's program. */
Loader drafter_enter(Loader *model);
void drafter_leave(Loader *drafter, Loader *model);

/* The model's head, or with `--lm-head-draft` its first rows. */
Linear drafter_shared_head(Loader *model);
void drafter_outputs(const Trunk *trunk, ValueId x, Linear head, uint32_t candidates, Drafter *drafter);

/* The model's residual stream as it enters a layer, or with `layers` as it leaves the last. */
ValueId stream_entering(Loader *loader, const Model *model, uint32_t layer);

/* Called by a family once its head is built, with the shapes of its attending layers. */
void mtp_build(const Trunk *model_trunk, const Attention *shape, const Networks *networks, Model *model);
void dflash_build(Loader *outer, Model *model);
