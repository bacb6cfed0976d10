/* A vision tower: programs that turn the patches of one view of an image into rows for the text model.
 *
 * Patches come in the order that makes every merge a matter of reading four rows as one: the squares that
 * become one token go row by row, and each is divided into quarters, row by row, down to single patches. */
#pragma once

#include "models/model.h"

enum { TOWER_MAX_STAGES = 6, TOWER_MAX_FRAMES = 2, MERGED_ROWS = 4 };

/* A program keeps its number of rows, so a tower is cut into stages wherever that changes. */
typedef struct Stage {
    Program program;
    ValueId out;
    bool merges;    /* each of its rows is MERGED_ROWS of the last stage's */
    bool adds_mean; /* the caller adds the mean of those to the output */
    uint32_t span;  /* each run of this many rows is computed alone; 0 is all of them */
} Stage;

/* How an image becomes views, and those a part of the prompt. */
typedef enum TowerStyle {
    STYLE_GRID,   /* one view near the image's own size, whose tokens take their row and column as position */
    STYLE_SLICES, /* a thumbnail and then slices, between markers, at the positions of text */
    STYLE_CANVAS  /* the same, with every token placed where it lies in the image */
} TowerStyle;

typedef struct PixelRange {
    uint64_t least, most;
} PixelRange;

/* What the model's own processor does. */
typedef struct Processing {
    float mean[3], deviation[3]; /* of values from 0 to 1 */
    PixelRange pixels;           /* STYLE_GRID */
    uint32_t slice_side, most_slices;
    bool numbered; /* each image is announced by its number */
} Processing;

typedef struct Tower {
    TowerStyle style;
    Processing image, video; /* a video's pixels are those of all its frames */
    double frame_rate;       /* at which a video is sampled, within these bounds on the count */
    uint32_t least_frames, most_frames;

    uint32_t patch_side;   /* pixels */
    uint32_t token_side;   /* patches */
    uint32_t frames;       /* in a patch, which is [colour][frame][y][x]; an image is repeated */
    uint32_t most_patches; /* in a view */
    uint32_t most_tokens;  /* for an image or a frame, in all its views */

    /* Added to the first stage's output: a square of vectors, stretched over the view. */
    const float *places;
    uint32_t place_side;
    bool blends_places; /* bilinearly, corner to corner, rather than by taking the nearest before */

    Stage stages[TOWER_MAX_STAGES];
    uint32_t stage_count;
    uint32_t width, out_width;
    File *joined_patches; /* stands behind a matrix that the checkpoint has in pieces */
} Tower;

typedef struct TowerOptions {
    uint32_t most_tokens; /* 0 is the default */
    bool outline;         /* reads no weights, so the programs are only good for their sizes */
} TowerOptions;

/* Whether any tower that Weir knows is made for this text model. */
bool tower_could_serve(const Model *text);
/* `checkpoint` is the text model's folder or an mmproj file, and must outlive the tower. A folder without one
 * is ERROR_NOT_FOUND. Call tower_free even after a failure. */
bool tower_build(const Checkpoint *checkpoint, const Model *text, TowerOptions options, Tower *tower,
                 Error *error);
void tower_free(Tower *tower);

static inline uint32_t tower_patch_values(const Tower *tower) {
    return 3 * tower->frames * tower->patch_side * tower->patch_side;
}

static inline uint32_t tower_token_pixels(const Tower *tower) {
    return tower->patch_side * tower->token_side;
}
