/* The sizes that a model's own processor gives an image, and the views that its tower is then shown. */
#pragma once

#include "media/image.h"
#include "media/sound.h"
#include "program/step.h"

typedef struct Extent {
    uint32_t width, height;
} Extent;

/* View 0 is the whole image, and the slices follow row by row. */
typedef struct Cut {
    Extent whole, slice; /* pixels */
    Extent grid;         /* slices; zero if there are none */
    Extent inset;        /* if set, the image takes only this much of the whole */
} Cut;

/* `frames` is the number sampled from a video, or 0 for an image. */
Cut cut_choose(const Tower *tower, Extent size, uint32_t frames);

static inline uint32_t cut_views(const Cut *cut) {
    return 1 + cut->grid.width * cut->grid.height;
}

/* A view's size in tokens. */
Extent cut_view_tokens(const Tower *tower, const Cut *cut, uint32_t view);

/* An image at the sizes of a cut. */
typedef struct Frame {
    Image whole, sliced;
} Frame;

/* The most that frame_open takes for an image of this size, with its result. */
uint64_t frame_bytes(const Cut *cut, Extent size);
/* Call frame_free even after a failure. */
bool frame_open(const Tower *tower, const Image *image, const Cut *cut, Frame *frame, Error *error);
void frame_free(Frame *frame);

/* patches.c */

typedef struct View {
    const Tower *tower;
    const Processing *processing;
    const Frame *frames[TOWER_MAX_FRAMES];
    const Cut *cut;
    uint32_t number;
    Sound sound; /* a piece of one, in place of the frames */
} View;

Extent view_patch_grid(const View *view);
uint32_t view_patches(const View *view);
/* Gives each patch its row and column as its height and width. Returns how many windows it has written. */
uint32_t view_place_patches(const View *view, Position *positions, StepSequence *windows);
/* The first stage's input, for the patches and the registers. */
bool view_write_patches(const View *view, const Position *positions, uint32_t threads, float *rows,
                        int32_t *tokens, Error *error);
