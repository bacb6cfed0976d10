/* A checkpoint as a program, and what the engine needs to know beside it. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "program/program.h"

typedef struct Model Model;
typedef struct Loader Loader;
typedef struct Export Export;

/* What a family's makers recommend, for checkpoints that do not say. */
typedef struct SamplingAdvice {
    float temperature, top_p;
    uint32_t top_k;
} SamplingAdvice;

/* A family's own words for part of a tensor's or setting's name. A list of these ends in a zeroed one. */
typedef struct Spelling {
    const char *usual, *own;
} Spelling;

typedef struct Family {
    const char *architecture;   /* GGUF's name */
    const char *model_types[2]; /* config.json's names */
    void (*build)(Loader *loader, Model *model);
    SamplingAdvice sampling;
    const Spelling *spellings;
} Family;

/* Which rows of a text make its embedding. */
typedef enum Pooling { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST } Pooling;

struct Model {
    const Family *family;
    Program program; /* reads from the checkpoint, which must outlive it */
    uint32_t width, layers, vocabulary;
    uint32_t context; /* the length that it was trained for */
    /* Tapped values, on the selected rows. */
    ValueId hidden;     /* after the last norm */
    ValueId logits;     /* [vocabulary] */
    ValueId candidates; /* the highest logits, as picks */

    /* An encoder keeps no state and gives no logits, and its `hidden` has every row. */
    Pooling pooling; /* none for a model that generates */
    bool unit_length;
};

/* Checks every setting and tensor shape, and reads the small vectors but no matrix. Given `export`, it also
 * notes there how a folder's settings and tensors are written as GGUF. */
bool model_build(const Checkpoint *checkpoint, Export *export, Model *model, Error *error);
/* The same from the headers alone. The vectors are left at zero, so the program is only good for its sizes.
 */
bool model_outline(const Checkpoint *checkpoint, Model *model, Error *error);
void model_free(Model *model);
