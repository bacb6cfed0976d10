/* What the drafters' builders share. */
#pragma once

#include "models/blocks/sparse.h"

enum { CHAIN_CANDIDATES = 16, MOST_CHAINED = 15, MOST_BLOCK = 16, DSPARK_CANDIDATES = 32 };

/* A loader for the drafter's checkpoint, which goes on with the model's program. */
static inline Loader drafter_enter(Loader *model) {
    return loader_visit(model, model->drafter);
}

void drafter_leave(Loader *drafter, Loader *model);

/* The model's head, or with `--lm-head-draft` its first rows. */
Linear drafter_shared_head(Loader *model);
void drafter_outputs(const Trunk *trunk, ValueId x, Linear head, uint32_t candidates, Drafter *drafter);

/* The model's residual streams as they enter a layer, or with `layers` as they leave the last. */
ValueId stream_entering(Loader *loader, const Model *model, uint32_t layer);

/* Their means, side by side, at each of a list of layers raised by `shift`. */
ValueId means_entering(Loader *loader, const Model *model, const Json *layers, int64_t shift);

/* Refuses a drafter's own checkpoint if it has tensors left that matter. */
void drafter_check_all_read(Loader *loader);
/* Refuses one that is not among the model's tokens. */
int32_t drafter_mask(Loader *loader, const Model *model, const Json *token);

/* The shapes of a family's attending layers, which are the drafter's to change. */
typedef struct MtpLayer {
    Attention *attention;
    LatentAttention *latent; /* in its place */
    const Networks *networks;
    Streams *streams; /* if they are gated */
} MtpLayer;

/* Called by a family once its head is built. */
void mtp_build(const Trunk *model_trunk, MtpLayer layer, Model *model);
void dflash_build(Loader *outer, Model *model);

/* What DeepSeek's drafter has in common with its model. */
typedef struct SparkShape {
    Streams streams;
    const NarrowAttention *attention;
    Mixture mixture;
} SparkShape;

/* As mtp_build. It leaves a drafter of any other kind alone. */
void dspark_build(const Trunk *model_trunk, SparkShape shape, Model *model);
