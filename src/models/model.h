/* A checkpoint as a program, and what the engine needs to know beside it. */
#pragma once

#include "models/draft/drafter.h"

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

enum { MOST_ADDITIONS = 8 };

/* Which rows of a text make its embedding. */
typedef enum Pooling { POOLING_NONE, POOLING_MEAN, POOLING_FIRST, POOLING_LAST } Pooling;

typedef enum DiffusionKind {
    DIFFUSION_NONE,
    DIFFUSION_UNIFORM,      /* a canvas starts as random tokens, after a prompt that is read as any other */
    DIFFUSION_MASKED,       /* it starts as masks, and every token sees every other */
    DIFFUSION_MASKED_BLOCKS /* or sees its own block and those before */
} DiffusionKind;

typedef struct Diffusion {
    DiffusionKind kind;
    uint32_t block; /* tokens that are denoised together */
    /* For the uniform kind: a row's hint is the mean of these rows, by its last probabilities, times the
     * factor. */
    Matrix table;
    float factor;
} Diffusion;

struct Model {
    const Family *family;
    Program program; /* reads from the checkpoint, which must outlive it */
    uint32_t width, layers, vocabulary;
    uint32_t streams;   /* residual ones, each of that width */
    float epsilon;      /* of its norms */
    uint32_t additions; /* an embedding from a tower goes on with one to add after each of so many layers */
    bool lacks_image_biases; /* of its routers, so it cannot be shown images */
    bool may_recur;          /* a drafter can give it recurrent state */
    bool sees_blocks;        /* an image's rows see each other, so a step must hold all of them */
    uint32_t context;        /* the length that it was trained for */
    /* Tapped values, on the selected rows. */
    ValueId hidden;     /* after the last norm */
    ValueId logits;     /* [vocabulary] */
    ValueId candidates; /* the highest logits, as picks */

    /* An encoder keeps no state and gives no logits, and its `hidden` has every row. */
    Pooling pooling; /* none for a model that generates */
    bool unit_length;

    Drafter drafter;
    Diffusion diffusion;

    Checkpoint *ngram_volume; /* as in Reading */
};

static inline bool model_unmasks(const Model *model) {
    return model->diffusion.kind >= DIFFUSION_MASKED;
}

static inline uint32_t model_input_width(const Model *model) {
    return model->width * (1 + model->additions);
}

static inline ValueId model_chain_source(const Model *model) {
    return model->drafter.source ? model->drafter.source : model->hidden;
}

/* What a caller may ask beyond the model as it is. */
typedef struct Reading {
    Export *export; /* is told how a folder's settings and tensors are written as GGUF */
    bool outline; /* reads the headers alone. Vectors are left at zero, so only the program's sizes are right
                   */
    float yarn_factor; /* if above 1, YaRN makes the context this much longer */
    KvFormat key_format, value_format;
    const Checkpoint *drafter; /* the model's own or another, which must outlive it too; or NULL */
    bool short_head;           /* the drafter scores only the commonest tokens */
    uint32_t context;          /* the longest that it will be given, if that is known */
    const char *ngram_volume;  /* the checkpoint that holds its n-gram table, or NULL */
    const char *mmproj;        /* its tower's file, which may hold biases for its routers; or NULL */
    /* tokenizer_fold, from the layer above. A folder's Engram tables need it, except in an outline. */
    bool (*fold_tokens)(const Checkpoint *checkpoint, int32_t *classes, uint32_t size, Error *error);
} Reading;

/* Checks every setting and tensor shape, and reads the small vectors but no matrix. */
bool model_build(const Checkpoint *checkpoint, Reading reading, Model *model, Error *error);
/* Reads its n-gram tables into its own memory. */
bool model_hold_ngrams(Model *model, Error *error);
void model_free(Model *model);
